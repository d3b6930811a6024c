import json
import unicodedata
from dataclasses import replace

import chex
import jax
import numpy as np
import pytest

import jaxdial
from jaxdial import tasks
from jaxdial.backbones import Encoder
from jaxdial.engine.batches import stack_calls
from jaxdial.engine.config import read_settings
from jaxdial.engine.sources import open_source
from jaxdial.nn import BiGRU
from jaxdial.tasks.selection import Selection
from tests import toy

KINDS = ["shared", "attentive", "tokens"]
SPANS = ["then hat is red, " if thing == "hat" else f"the {thing} is blue. " for thing in toy.THINGS]
every_kind = pytest.mark.parametrize("kind", KINDS)


def ask(*texts):
    return [
        {"role": "agent" if (len(texts) - n) % 2 == 0 else "user", "text": x} for n, x in enumerate(texts)
    ]


def examples(model, purpose):
    return open_source(Selection, model.config.data.eval, purpose).examples


@every_kind
def test_each_kind_learns_and_writes_official_predictions(loaded, kind, tmp_path):
    metrics = jaxdial.evaluate(loaded(kind), predictions=tmp_path / "out.json")
    assert metrics["examples"] == 33
    assert metrics["exact_match"] > 80
    written = json.loads((tmp_path / "out.json").read_text())
    assert [row["id"] for row in written[:3]] == [f"about_validation0_{turn}" for turn in (1, 3, 5)]
    assert written[0].keys() == {"id", "prediction_text", "no_answer_probability"}


@every_kind
def test_a_text_and_its_list_of_spans_give_one_answer(loaded, kind):
    history = ask("what is the hat?")
    result = loaded(kind)(history=history, document=SPANS, id=7)
    assert "".join(SPANS)[result["start"] : result["end"]] == result["answer"] == "then hat is red,"
    assert result["id"] == 7
    assert 0 < result["score"] <= 1
    assert loaded(kind)(history=history, document="\n".join(SPANS))["answer"] == result["answer"]


@every_kind
def test_a_200_turn_history_and_odd_documents_work(loaded, kind):
    history = ask(*["what is the fox?", "there it is."] * 100, "what is the kite?")
    assert loaded(kind)(history=history, document=SPANS)["answer"]
    for document in ("day " * 300, ["", " ", "fox", "\u200b"], "\u200b"):
        result = loaded(kind)(history=history, document=document)
        assert "".join(document)[result["start"] : result["end"]] == result["answer"]
        assert 0 <= result["score"] <= 1


@every_kind
def test_decomposed_hangul_gives_the_same_answer(loaded, kind):
    def answer(form):
        question, document = (unicodedata.normalize(form, text) for text in ("수도는 어디인가", toy.KOREAN))
        result = loaded(kind)(history=ask(question), document=document)
        return unicodedata.normalize("NFC", document[result["start"] : result["end"]]), result["score"]

    assert answer("NFD") == answer("NFC")


@every_kind
def test_predictions_are_equal_on_8_devices(trained, loaded, kind):
    turns = examples(loaded(kind), "eval")
    one, eight = (model.predict(turns, "") for model in (loaded(kind), jaxdial.load(trained(kind))))
    assert [(r["start"], r["end"]) for r in one] == [(r["start"], r["end"]) for r in eight]
    assert [r["score"] for r in one] == pytest.approx([r["score"] for r in eight], abs=1e-4)


@pytest.mark.parametrize("kind", ["shared", "attentive"])
def test_zero_padding_and_empty_packs_change_no_loss_or_gradient(loaded, kind):
    model = loaded(kind)
    long = Selection.parse(
        {"history": ask("day " * 9), "document": SPANS * 5, "answer": SPANS[0]}, "", "train"
    )
    small, large = (
        model.task.collate(model.task.pack(model.task.encode([turn], train=True), True)[0])
        for turn in (examples(loaded(kind), "train")[2], long)
    )
    ((call, _),) = stack_calls([small, large], devices=3, packs_per_device=1)

    @jax.jit
    def outcome(pack):
        return jax.value_and_grad(lambda p: model.task.loss(p, pack, jax.random.key(0))["loss"])(model.params)

    padded, empty = ({name: array[index] for name, array in call.items()} for index in (0, 2))
    chex.assert_trees_all_close(outcome(padded), outcome(small), atol=1e-4)
    assert not any(np.any(x) for x in jax.tree.leaves(outcome(empty)))


@every_kind
def test_labels_change_no_input(loaded, kind):
    def inputs(turns):
        task = loaded(kind).task
        labels = ("start", "end", "target", "targets", "grounded")
        packs = map(task.collate, task.pack(task.encode(turns, train=True), True))
        return [{name: x for name, x in pack.items() if name not in labels} for pack in packs]

    turns = examples(loaded(kind), "train")[:3]
    others = [
        replace(
            turn, span=(0, 3), answer="the", history=tuple(replace(x, grounding=(5,)) for x in turn.history)
        )
        for turn in turns
    ]
    chex.assert_trees_all_equal(inputs(turns), inputs(others))


def test_a_turn_does_not_see_the_later_turns_that_share_its_document(loaded):
    model, said = loaded("shared"), ["what is there?", "the hat is red.", "what is the boat?"]
    requests = [{"history": ask(*said[:count]), "document": SPANS} for count in (1, 3)]
    assert len(model.task.encode([model.parse(request, "") for request in requests], train=False)) == 1
    for together, request in zip(model.batch(requests), requests, strict=True):
        assert together == pytest.approx(model(**request), abs=1e-5)


def test_a_document_is_encoded_once_and_the_cache_is_bounded(trained, monkeypatch):
    model, encoded = jaxdial.load(trained("shared"), {"mesh.data": 1, "cache_megabytes": 1}), []
    start = model.caller.start

    def counting(function, params, packs):
        packs = list(packs)
        if function == model.task.states:
            encoded.append(sum(int((pack["segments"] > 0).sum()) for pack in packs))
        return start(function, params, packs)

    monkeypatch.setattr(model.caller, "start", counting)
    first = model(history=ask("what is the hat?"), document=SPANS)
    model(history=ask("what is the hat?", "red", "fox"), document=SPANS)
    assert model(history=ask("what is the hat?"), document=SPANS) == first
    assert encoded == [32 + 7, 3 + 3, 0]

    model.batch({"history": ask("fox"), "document": [f"{n} " * 15]} for n in range(100, 400))
    assert 0.9 * 2**20 < model.cache.size <= 2**20
    assert model(history=ask("what is the hat?"), document=SPANS) == pytest.approx(first, abs=1e-5)
    assert encoded[-1] == 32 + 7


@pytest.mark.parametrize("kind", ["shared", "attentive"])
def test_no_array_grows_faster_than_the_document(loaded, kind):
    def largest(copies):
        task = loaded(kind).task
        turn = Selection.parse({"history": ask("fox"), "document": SPANS * copies}, "", "predict")
        pack = task.collate(task.pack(task.encode([turn], train=False), False)[0])
        equations = jax.make_jaxpr(task.predict)(loaded(kind).params, pack).eqns
        return max(out.aval.size for equation in equations for out in equation.outvars)

    assert largest(3200) <= 20 * largest(200)


def test_the_attentive_model_computes_the_papers_equations(loaded):
    """Window by window and span by span, without packing, masks or segments."""
    model = loaded("attentive")
    params, task, tokenizer = jax.device_get(model.params), model.task, model.task.backbone.tokenizer
    turn = model.parse({"history": ask("the fox?", "red.", "what is the hat?"), "document": SPANS * 2}, "")
    last, *rest = tokenizer.ids(["user: what is the hat?", "agent: red.", "user: the fox?"])
    history = np.concatenate([last, *rest])[:24]
    per_window = (64 - 3 - 24) // 5

    def attention(weights, query, memory):
        q, k, v = (
            np.einsum("td,dhe->hte", x, weights[name]["kernel"]) + weights[name]["bias"][:, None]
            for name, x in (("query", query), ("key", memory), ("value", memory))
        )
        read = jax.nn.softmax(q @ k.swapaxes(1, 2) / q.shape[-1] ** 0.5) @ v
        return np.einsum("hte,hed->td", read, weights["out"]["kernel"]) + weights["out"]["bias"]

    expected = []
    for first in range(0, 12, per_window):
        spans = tokenizer.ids((SPANS * 2)[first : first + per_window])
        tokens, (at, text_at) = tokenizer.join(history, np.concatenate(spans))
        inputs = tokens.ids[None], None, tokens.types[None]
        (states,) = Encoder(task.backbone.config).apply({"params": params["encoder"]}, *inputs)
        q, r = np.split(states[at : at + 24], [len(last)])
        q = attention(params["history"]["last_utterance"], q, q)
        c = np.concatenate([q, attention(params["history"]["earlier_turns"], r, q)])
        (h,) = BiGRU(16).apply({"params": params["history"]["gru"]}, c[None], np.ones((1, 24), bool))
        query = np.concatenate([h[-1, :16], h[0, 16:]])
        for span in np.split(states[text_at:-1], len(spans)):
            expected.append(
                params["heads"]["kernel"] @ (jax.nn.softmax(span @ query) @ span) + params["heads"]["bias"]
            )

    pack = task.collate(task.pack(task.encode([turn], train=False), False)[0])
    ours = np.array(jax.jit(model.module.apply)({"params": params}, pack))
    np.testing.assert_allclose(ours[:, :12].T, expected, atol=1e-4)


@pytest.mark.parametrize(
    ("name", "expected"), [("last2", "b c"), ("all", "a b c"), ("last2_r", "c b"), ("all_r", "c b a")]
)
def test_the_baselines_differ_in_the_history_that_they_read(loaded, name, expected):
    kind, config = tasks.configure(read_settings(f"selection/doc2dial_small_{name}"), name)
    task = kind.kinds["tokens"](config, loaded("tokens").task.backbone, set())
    said = task.history_ids(Selection.parse({"history": ask("a", "b", "c"), "document": "x"}, "", "predict"))
    assert [ids[-1] for ids in said] == task.backbone.tokenizer.ids([expected])[0].tolist()


def test_snapping_moves_an_answer_to_span_boundaries(trained):
    request, short = {"history": ask("what is the hat?"), "document": SPANS}, {"answers.max_tokens": 3}
    assert jaxdial.load(trained("tokens"), short)(**request)["answer"] + " " not in SPANS
    assert jaxdial.load(trained("tokens"), short | {"answers.snap": True})(**request)["answer"] + " " in SPANS


@pytest.mark.parametrize("kind", ["attentive", "tokens"])
def test_sampled_windows_keep_the_answer_and_vary(loaded, kind):
    task, kept = loaded(kind).task, set()
    document = [f"day {number}. " for number in range(100)]
    turn = Selection.parse(
        {"history": ask("fox"), "document": [*document, SPANS[0]], "answer": SPANS[0]}, "", "train"
    )
    groups = task.encode([turn], train=True)
    for seed in range(10):
        other, last = (
            x for group in task.sample(groups, np.random.default_rng(seed)) for x in group.sequences
        )
        assert last is groups[-1].sequences[-1]
        kept.add(other.ids.tobytes())
    assert len(kept) > 2


def test_answers_that_training_never_had_are_scored_apart(loaded):
    records = [
        {"history": ask("fox"), "document": text, "answer": text} for text in ("The fox is BLUE", "a day")
    ]
    scores = loaded("shared").task.score(
        open_source(Selection, records, "eval").examples, [{"answer": "day"}] * 2
    )
    assert (scores["exact_match"], scores["unseen_exact_match"], scores["unseen_examples"]) == (50, 100, 1)


@every_kind
def test_the_self_critic_term_rewards_the_answers_words(trained, kind):
    """An answer of punctuation alone has no words, so that only tokens without words earn anything."""
    settings = {"self_critic": {"form": "dcrl", "samples": 256}, "mesh.data": 1}
    task = jaxdial.load(trained(kind), settings).task
    params, loss = jax.jit(task.init)(jax.random.key(0)), jax.jit(task.loss)

    def term(answer):
        record = {"history": ask("what is the hat?"), "document": SPANS, "answer": answer}
        (pack,) = task.pack(task.encode([task.parse(record, "", "train")], train=True), train=True)
        sums = loss(params, task.collate(pack), jax.random.key(0))
        return float(sums["self_critic_loss"])

    assert term("then hat is red,") > 0.05
    assert term(",") > 0 if kind == "tokens" else term(",") == 0
