from functools import cache, partial
from itertools import product

import jax
import numpy as np
import pytest

from jaxdial.backbones import GPT2, Tokenizer, Trie, generate, generate_labels, load_generator
from jaxdial.backbones.hub import model_folder
from tests import toy

END, VOCABULARY = 2, 12
TYPES = [[5], [5, 6], [7, 8, 9]]
TOPICS = [[3], [3, 4], [3, 4, 4], [3, 5, 6], [6, 7], [6, 8], [9, 9, 9], [3], [10], [11, 3], [11, 4]]
TRIE = Trie.build(TYPES, TOPICS, [], [[4, 4]], end=END)

# Two packed rows. For GPT-2 the first holds a dialogue whose two turns each end in a branch.
IDS = np.array([[3, 4, 11, 5, 6, 11, 7, 999], [8, 9, 10, 3, 5, 999, 999, 999]])
SEGMENTS = np.array([[1, 1, 1, 1, 1, 1, 2, 0], [3, 3, 3, 4, 4, 0, 0, 0]])
BRANCHES = np.array([[0, 0, 1, 0, 0, 2, 0, 0], [0] * 8])
LAST = np.array([10, 2, 5, 12, 6])
ALONE = {
    "gpt2": [(8, 9, 10), (3, 4, 11), (3, 4, 5, 6, 11), (3, 5), (7,)],
    "bart": [(8, 9, 10), (3, 4, 11, 5, 6, 11), (3, 4, 11, 5, 6, 11), (3, 5), (7,)],
}
STARTS = np.array([2, 2, 4, 2, 2])

IN_TRANSFORMERS = """
import json, sys, torch, transformers as t
name, *texts = sys.argv[1:]
config, tokenizer = t.AutoConfig.from_pretrained(name), t.AutoTokenizer.from_pretrained(name)
kind = t.AutoModelForSeq2SeqLM if config.is_encoder_decoder else t.AutoModelForCausalLM
model = kind.from_pretrained(name)
# The checkpoint's own settings force tokens and forbid repeats.
model.generation_config = t.GenerationConfig(
    eos_token_id=config.eos_token_id, decoder_start_token_id=getattr(config, "decoder_start_token_id", None)
)
results = []
for text in texts:
    inputs = tokenizer(text, return_tensors="pt")
    out = model.generate(**inputs, max_new_tokens=12, output_logits=True, return_dict_in_generate=True)
    tokens, logits = out.sequences[0, -len(out.logits) :], torch.cat(out.logits)
    score = logits.double().log_softmax(-1).gather(1, tokens[:, None]).sum()
    results.append([inputs.input_ids[0].tolist(), tokens.tolist(), score.item(), logits[0].tolist()])
print(json.dumps(results))
"""


class Model:
    """A tiny generator: its packed prompts, and its next-token probabilities without a cache."""

    def __init__(self, family):
        self.family = family
        self.module, self.params = load_generator(toy.ROOT / "tests/references" / family)
        self.prompts = jax.jit(self.read)(IDS, SEGMENTS, LAST)
        self.following, self._logits = cache(self._following), jax.jit(self._all_logits)

    def read(self, ids, segments, last, per_row=3):
        own = {"branches": BRANCHES} if self.family == "gpt2" else {"starts": STARTS}
        return self.module.bind({"params": self.params}).prompts(
            ids, segments, last=last, per_row=per_row, **own
        )

    def _all_logits(self, *inputs):
        bound = self.module.bind({"params": self.params})
        return jax.nn.log_softmax(bound.logits(bound(*inputs)))

    def _following(self, generation, written):
        prompt = ALONE[self.family][generation]
        runs = [prompt + written] if self.family == "gpt2" else [prompt, (STARTS[generation], *written)]
        inputs = [np.pad(x, (0, 12 - len(x)))[None] for run in runs for x in (run, [1] * len(run))]
        return np.asarray(self._logits(*inputs))[0, len(runs[-1]) - 1]

    def score(self, generation, tokens, among=None):
        """With `among`, each softmax is over the tokens that continue one of those sequences."""
        total = 0.0
        for n, token in enumerate(tokens):
            scores = self.following(generation, tokens[:n])
            allowed = [*{x[n] for x in among if x[:n] == tokens[:n]}] if among else slice(None)
            total += scores[token] - np.logaddexp.reduce(scores[allowed])
        return total


@pytest.fixture(scope="module", params=["gpt2", "bart"])
def model(request):
    return Model(request.param)


def textbook_search(score, sequences, beams):
    """The best of `sequences` that beam search finds, when every prefix is scored from scratch."""
    kept = [()]
    for length in range(1, max(map(len, sequences), default=0) + 1):
        longer = {x[:length] for x in sequences if x[: length - 1] in kept}
        kept = sorted(longer, key=score, reverse=True)[:beams]
    return [x for x in kept if x in sequences]


@pytest.mark.parametrize(("beams", "steps"), [(1, 4), (3, 4), (140, 2)])
def test_beam_search_equals_the_textbook_and_with_enough_beams_brute_force(model, beams, steps):
    found = jax.device_get(
        generate(model.module, model.params, model.prompts, max_new_tokens=steps, end=END, beams=beams)
    )
    every = {x[: (*x, END).index(END) + 1] for x in product(range(VOCABULARY), repeat=steps)}
    for number, (tokens, lengths, scores) in enumerate(zip(*found, strict=True)):
        score = partial(model.score, number)
        expected = (
            sorted(every, key=score, reverse=True)
            if beams > len(every)
            else textbook_search(score, every, beams)
        )
        ours = [tuple(x[:length]) for x, length in zip(tokens, lengths, strict=True) if length]
        assert sorted(ours) == sorted(expected)
        np.testing.assert_allclose(scores[: len(ours)], [*map(score, ours)], atol=1e-4)
        assert (scores[:-1] >= scores[1:]).all() and (scores[len(ours) :] == -np.inf).all()
        assert (tokens[np.arange(steps) >= lengths[:, None]] == END).all()


@pytest.mark.parametrize(("beams", "renormalize"), [(4, True), (4, False), (12, True)])
def test_a_trie_gives_distinct_valid_labels_best_first(model, beams, renormalize):
    roots, sets = np.array([2, 1, 2, 3, 4]), [TOPICS, TYPES, TOPICS, [], [[4, 4]]]
    found = generate_labels(
        model.module, model.params, model.prompts, TRIE, roots, beams=beams, renormalize=renormalize
    )
    for number, (indices, scores, labels) in enumerate(zip(*jax.device_get(found), sets, strict=True)):
        ended = [(*label, END) for label in labels]
        score = partial(model.score, number, among=ended if renormalize else None)
        expected = (
            sorted({*ended}, key=score, reverse=True)
            if beams > len(ended)
            else textbook_search(score, ended, beams)
        )
        missing = beams - min(beams, len({*ended}))
        assert indices.tolist() == [*map(ended.index, expected)] + [-1] * missing
        np.testing.assert_allclose(scores, [*map(score, expected)] + [-np.inf] * missing, atol=1e-4)


def test_under_vmap_padding_and_crowded_out_generations_get_nothing(model):
    def labels(ids, segments, last, roots):
        prompts = model.read(ids, segments, last, per_row=2)
        return generate_labels(model.module, model.params, prompts, TRIE, roots, beams=4)

    roots = np.array([2, 1, 2, 0, 2])
    found = jax.device_get(
        jax.jit(jax.vmap(labels))(*(np.stack([x, 0 * x]) for x in (IDS, SEGMENTS, LAST, roots)))
    )
    alone = generate_labels(model.module, model.params, model.prompts, TRIE, roots, beams=4, renormalize=True)
    np.testing.assert_array_equal(found.indices[0, :3], alone.indices[:3])
    np.testing.assert_allclose(found.scores[0, :3], alone.scores[:3], atol=1e-5)
    for indices, scores in ((found.indices[0, 3:], found.scores[0, 3:]), (found.indices[1], found.scores[1])):
        assert (indices == -1).all() and (scores == -np.inf).all()


def test_generation_stops_at_the_models_last_position():
    module, params = load_generator(toy.ROOT / "tests/references/gpt2")

    @jax.jit
    def both(ids, segments):
        prompts = module.bind({"params": params}).prompts(ids, segments)
        texts = generate(module, params, prompts, max_new_tokens=4, end=None)
        return texts, generate_labels(module, params, prompts, TRIE, beams=3, renormalize=False)

    texts, labels = jax.device_get(
        both(np.full((2, 19), 3), (np.arange(19) < np.array([[19], [5]])).astype(int))
    )
    assert texts.lengths.tolist() == [[2], [4]] and np.isfinite(texts.scores).all()
    assert labels.indices[0].tolist() == [0, -1, -1] and sorted(labels.indices[1]) == [0, 1, 2]


def test_a_label_cannot_hold_the_end_token():
    with pytest.raises(ValueError, match="label 1 holds the end token"):
        Trie.build([[3], np.array([4, END, 5])], end=END)


@pytest.mark.parametrize("name", ["openai-community/gpt2", "facebook/bart-base"])
def test_a_real_model_writes_what_it_writes_in_transformers(name):
    texts = "Who is the lead singer of Queen? I would like to hear one of their songs.", "Good morning!"
    ids, tokens, scores, logits = zip(*toy.run_with_pytorch(IN_TRANSFORMERS, name, *texts), strict=True)
    (module, params), tokenizer = load_generator(name), Tokenizer(model_folder(name), name)
    causal = isinstance(module, GPT2)
    assert [(x if causal else tokenizer.join(x)[0].ids).tolist() for x in tokenizer.ids(texts)] == [*ids]
    row, segments = np.concatenate(ids)[None], np.repeat([1, 2], [*map(len, ids)])[None]
    last = np.cumsum([*map(len, ids)]) - 1

    @jax.jit
    def run(params):
        model, start = module.bind({"params": params}), np.full((1, 2), END)
        states = (
            model(row, segments)[0, last] if causal else model(row, segments, start, np.array([[1, 2]]))[0]
        )
        prompts = model.prompts(row, segments, last=last)
        return model.logits(states), generate(
            module, params, prompts, max_new_tokens=12, end=tokenizer.end_id
        )

    our_logits, ours = jax.device_get(run(params))
    assert [x[0, :n].tolist() for x, (n,) in zip(ours.tokens, ours.lengths, strict=True)] == [*tokens]
    np.testing.assert_allclose(ours.scores[:, 0], scores, atol=1e-3)
    # GPT-2's logits are near -100, where float32 has steps of 1e-5.
    np.testing.assert_allclose(our_logits, logits, atol=1e-4, rtol=1e-5)
