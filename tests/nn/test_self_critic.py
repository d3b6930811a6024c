import json
import unicodedata

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxdial.backbones import Tokenizer
from jaxdial.backbones.hub import model_folder
from jaxdial.nn import self_critic_loss, span_f1, span_logits
from jaxdial.text.metrics import answer_scores
from jaxdial.text.terms import answer_terms, join_terms, text_terms
from tests import toy

TEXT = "the red fox, a red hat"
STARTS, ENDS = np.array([0, 4, 8, 11, 13, 15, 19]), np.array([3, 7, 11, 12, 14, 18, 22])
SPANS = [(first, last) for first in range(7) for last in range(first, min(first + 3, 7))]
LOGITS = jax.random.normal(jax.random.key(1), (15,))  # Seven starts, seven ends, and "no answer".


def sampled_loss(logits, answers, form):
    terms = join_terms([answer_terms(text_terms(TEXT, STARTS, ENDS, "squad"), answers)])

    def reward(start, stop):
        return span_f1(terms, jnp.array(STARTS)[start], jnp.array(ENDS)[stop - 1] * (stop > 0))

    spans = span_logits(logits[:7], logits[7:14], jnp.ones(7, int), 3)[None]
    key = jax.random.key(0)
    return self_critic_loss(key, spans, reward, none_logits=logits[14:], form=form, samples=100_000)[0]


def enumerated(logits, answers):
    """Every action's log-probability and official F1."""
    texts = [TEXT[STARTS[first] : ENDS[last]] for first, last in SPANS] + [""]
    scores = jnp.array([logits[first] + logits[7 + last] for first, last in SPANS] + [logits[14]])
    return jax.nn.log_softmax(scores), np.array([answer_scores(text, answers)[1] for text in texts])


@pytest.mark.parametrize("answers", [["red fox"], ["red", "a hat"], []])
def test_the_mean_scst_gradient_is_that_of_the_expected_f1(answers):
    def expected_f1(logits):
        log_probabilities, f1s = enumerated(logits, answers)
        return jnp.exp(log_probabilities) @ f1s

    exact = jax.jit(jax.grad(expected_f1))(LOGITS)
    sampled = jax.jit(jax.grad(lambda x: sampled_loss(x, answers, "scst")))(LOGITS)
    assert np.abs(exact).max() > 0.05
    np.testing.assert_allclose(sampled, -exact, atol=3e-3)


def test_the_mean_dcrl_loss_and_gradient_are_those_of_its_formula():
    def expected(logits):
        log_probabilities, f1s = enumerated(logits, ["red fox"])
        greedy = log_probabilities.argmax()
        gains = f1s - jnp.array(f1s)[greedy]
        each = -jax.nn.relu(gains) * log_probabilities - jax.nn.relu(-gains) * log_probabilities[greedy]
        return jax.lax.stop_gradient(jnp.exp(log_probabilities)) @ each

    logits = LOGITS.at[jnp.array([1, 8])].set(2.5)  # The greedy "red" can be bettered, and worsened.
    sampled = jax.jit(jax.value_and_grad(lambda x: sampled_loss(x, ["red fox"], "dcrl")))(logits)
    for ours, exact in zip(sampled, jax.jit(jax.value_and_grad(expected))(logits), strict=True):
        np.testing.assert_allclose(ours, exact, atol=5e-3)


def test_packed_examples_keep_to_their_own_positions_and_an_empty_one_has_no_gradient():
    segments = jnp.array([1, 1, 1, 2, 2, 0])
    own = segments == jnp.array([[1], [2], [3]])

    def loss(logits, example):
        spans = span_logits(logits, logits, segments, 2)[None]
        return self_critic_loss(jax.random.key(0), spans, lambda start, _: start / 6, where=own, samples=50)[
            example
        ]

    gradients = np.array([jax.jit(jax.grad(loss))(LOGITS[:6], example) for example in range(3)])
    np.testing.assert_array_equal(gradients != 0, own)


def device_f1(cases, metric):
    """Each case is a text, its tokens' starts and ends, its answers, and some spans."""
    tables = [answer_terms(text_terms(*case[:3], metric, 30), case[3]) for case in cases]
    spans = np.array([case[4] for case in cases]).T
    return jax.jit(jax.vmap(span_f1, (None, 0, 0), 1))(join_terms(tables, rows=512), *spans)


def official_f1(cases, metric):
    return [[answer_scores(x[0][start:end], x[3], metric)[1] for start, end in x[4]] for x in cases]


@pytest.mark.parametrize(
    ("data", "encoder", "metric", "form"),
    [
        ("squad2/dev-v2.0.json", "sentence-transformers/all-MiniLM-L6-v2", "squad", "NFC"),
        ("squad2/dev-v2.0.json", "FacebookAI/roberta-base", "squad", "NFC"),
        ("korquad1/KorQuAD_v1.0_dev.json", "google-bert/bert-base-multilingual-cased", "korquad", "NFC"),
        ("korquad1/KorQuAD_v1.0_dev.json", "FacebookAI/xlm-roberta-base", "korquad", "NFD"),
    ],
)
def test_the_reward_is_the_official_f1_on_real_passages(data, encoder, metric, form):
    articles, rng = json.loads(toy.real_data(data).read_text())["data"], np.random.default_rng(0)
    paragraphs = [paragraph for article in articles for paragraph in article["paragraphs"]][::6]
    tokenizer, cases = Tokenizer(model_folder(encoder, weights=False), encoder), []
    for paragraph in paragraphs:
        answers = paragraph["qas"][rng.integers(len(paragraph["qas"]))]["answers"]
        (text,) = tokenizer.tokenize([unicodedata.normalize(form, paragraph["context"])])
        starts, ends = text.starts[text.can_start], text.ends[text.can_end]
        before = unicodedata.normalize(
            form, paragraph["context"][: answers[0]["answer_start"] if answers else 0]
        )
        near = np.searchsorted(starts, len(before)) + rng.integers(-6, 4, 20)
        firsts = np.r_[near, rng.integers(len(starts), size=10)].clip(0, len(starts) - 1)
        lasts = np.minimum(firsts + rng.integers([8] * 25 + [30] * 5), len(ends) - 1)
        spans = [*zip(starts[firsts], ends[lasts], strict=True), (0, 0)]
        cases.append((text.text, starts.tolist(), ends.tolist(), [x["text"] for x in answers], spans))
    expected = np.array(official_f1(cases, metric))
    assert expected.size > 4000
    assert ((expected > 0) & (expected < 1)).mean() > 0.1
    np.testing.assert_allclose(device_f1(cases, metric), expected, atol=1e-6)


PIECES = st.sampled_from(["the", "a", "An", "fox", "x", " ", " ", "\n", "-", "–", "“", "(", "서울", "울"])


@settings(max_examples=40)
@given(
    st.lists(PIECES, min_size=8, max_size=8),
    st.lists(st.lists(PIECES, max_size=5).map("".join), max_size=3),
    st.sampled_from(["squad", "korquad"]),
)
def test_the_reward_is_the_official_f1_wherever_words_are_cut(pieces, answers, metric):
    cuts = np.cumsum([0, *map(len, pieces)]).tolist()
    spans = [(start, end) for n, start in enumerate(cuts) for end in cuts[n + 1 :]]
    cases = [("".join(pieces), cuts[:-1], cuts[1:], answers, spans)]
    np.testing.assert_allclose(device_f1(cases, metric), official_f1(cases, metric), atol=1e-6)
