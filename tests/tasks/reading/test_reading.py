import unicodedata

import chex
import jax
import numpy as np
import pytest

import jaxdial
from jaxdial import InputError
from jaxdial.engine.batches import shared_packs
from jaxdial.engine.sources import open_source
from jaxdial.tasks.reading import Reading
from tests import toy

LONG = " ".join(toy.FILLER * 6 + ["the fox is red and blue."] + toy.FILLER * 6)


@pytest.fixture(scope="module")
def untrained(files):
    settings = {"windows": {"length": 32, "overlap": 8}, "answers.max_tokens": 4, "mesh.data": 1}
    return jaxdial.load(files / "encoder", settings | {"precision": "float32"})


def excerpts(model, question, context, answers=()):
    record = {"question": question, "context": context, "answers": list(answers)}
    return model.task.encode([model.task.parse(record, "", "train")], train=True)


def test_an_answer_is_found_anywhere_in_a_long_document(reader):
    filler = " ".join(toy.FILLER * 300)
    for context in (
        f"day the fox is red. {filler}",
        f"{filler} the fox is red. {filler}",
        f"{filler} the fox is red.",
    ):
        result = reader(question="what colour is the fox?", context=context)
        assert result["answer"] == context[result["start"] : result["end"]] == "red"
    result = reader(question="what colour is the fox?", context="day the fox is there. it rained")
    assert (result["answer"], result["start"], result["end"]) == ("", 0, 0)


def test_a_long_question_leaves_room_for_every_token_of_the_document(untrained):
    found = excerpts(untrained, "what " * 500, LONG)
    owned = [e.sequences[0].ids[e.shift + e.window.own_start : e.shift + e.window.own_stop] for e in found]
    assert np.concatenate(owned).tolist() == untrained.task.backbone.tokenizer.ids([LONG])[0].tolist()
    assert all(len(e.sequences[0].ids) <= 32 for e in found)
    assert found[0].window.stop >= 14


def test_only_a_window_with_the_whole_answer_is_a_positive(untrained):
    answer = "the fox is red and blue"
    answer_ids, kinds = untrained.task.backbone.tokenizer.ids([answer])[0].tolist(), set()
    for lead in range(20):
        for excerpt in excerpts(untrained, "what?", "day " * lead + LONG, [answer]):
            ids, (first, last) = excerpt.sequences[0].ids.tolist(), excerpt.target
            whole = any(ids[at : at + 6] == answer_ids for at in range(len(ids)))
            assert ids[first : last + 1] == answer_ids if whole else excerpt.target == (0, 0)
            kinds.add("whole" if whole else "part" if answer_ids[3] in ids else "none")
    assert kinds == {"whole", "part", "none"}


def test_composed_and_decomposed_hangul_give_the_same_answers(untrained):
    def answers(form):
        question, context = (unicodedata.normalize(form, text) for text in ("수도는 어디인가?", toy.KOREAN))
        found = untrained(question=question, context=context, top_k=20)["answers"]
        assert all(context[a["start"] : a["end"]] == a["answer"] for a in found)
        return [(unicodedata.normalize("NFC", a["answer"]), a["score"]) for a in found]

    assert answers("NFD") == answers("NFC")


@pytest.mark.parametrize(
    ("context", "answer"), [(toy.KOREAN, "서울"), (toy.KOREAN, "1443"), (toy.CHINESE, "北京")]
)
def test_an_answer_can_end_before_a_particle_or_inside_unspaced_text(untrained, context, answer):
    excerpt = next(e for e in excerpts(untrained, "누가?", context, [answer]) if e.target != (0, 0))
    first, last = (token - excerpt.shift for token in excerpt.target)
    assert context[excerpt.text.starts[first] : excerpt.text.ends[last]] == answer
    assert answer in [a["answer"] for a in untrained(question="누가?", context=context, top_k=500)["answers"]]


def test_a_script_that_the_tokenizer_cannot_read_is_named(config, reader, tmp_path):
    record = {"question": "что?", "context": "Москва — столица России", "answers": ["Москва"]}
    with pytest.raises(InputError, match=r"the tokenizer of .*encoder cannot read this text's script"):
        jaxdial.train(config, [record, *toy.questions(5)], out=tmp_path / "run")
    with pytest.raises(InputError, match=r"example 1: .* cannot read this text's script"):
        reader.batch([*toy.questions(1), record])


def test_the_top_k_are_distinct_and_equal_brute_force_across_windows(untrained):
    spans, nulls = {}, []
    logits = jax.jit(untrained.module.apply)
    for excerpt in excerpts(untrained, "what?", LONG):
        tokens, text, window = excerpt.sequences[0], excerpt.text, excerpt.window
        start, end = np.array(
            logits({"params": untrained.params}, tokens.ids[None], types=tokens.types[None])
        )[:, 0]
        nulls.append(start[0] + end[0])
        for first in range(window.own_start, window.own_stop):
            for last in range(first, min(first + 4, len(text))):
                spans[text.starts[first], text.ends[last]] = (
                    start[excerpt.shift + first] + end[excerpt.shift + last]
                )
    spans[0, 0] = min(nulls)
    assert len(nulls) > 3

    expected = sorted(spans, key=spans.get, reverse=True)
    total = np.exp(list(spans.values())).sum()
    for top_k in (2, 25, 1000):
        result = untrained(question="what?", context=LONG, top_k=top_k)
        found = {(a["start"], a["end"]): a["score"] for a in result["answers"]}
        assert len(found) == len(result["answers"])
        assert found == pytest.approx(
            {span: np.exp(spans[span]) / total for span in expected[:top_k]}, rel=1e-4
        )
        assert list(found.values()) == sorted(found.values(), reverse=True)
        assert (result["start"], result["end"]) == expected[0]


def test_the_loss_is_the_cross_entropy_over_the_context_and_no_answer(files):
    model = jaxdial.load(
        files / "encoder", {"model.dropout": 0, "model.attention_dropout": 0, "precision": "float32"}
    )
    found, expected = (
        excerpts(model, "what?", "the fox is red", ["is red"]) + excerpts(model, "it?", "a day"),
        0,
    )
    for excerpt, targets in zip(found, [(3, 4), (0, 0)], strict=True):
        tokens = excerpt.sequences[0]
        sides = model.module.apply({"params": model.params}, tokens.ids[None], types=tokens.types[None])
        for side, target in zip(np.array(sides)[:, 0], targets, strict=True):
            expected -= jax.nn.log_softmax(np.r_[side[0], side[excerpt.shift : -1]])[target] / 2
    (pack,) = shared_packs(found, 64)
    sums = jax.jit(model.task.loss)(model.params, model.task.collate(pack), jax.random.key(0))
    assert (float(sums["loss"]), int(sums["count"])) == (pytest.approx(float(expected), abs=1e-5), 2)


@pytest.mark.parametrize("train", [True, False])
def test_labels_change_no_input(untrained, train):
    def inputs(answers):
        example = Reading.parse({"question": "what?", "context": LONG, "answers": answers}, "", "train")
        packs = map(untrained.task.collate, shared_packs(untrained.task.encode([example], train), 32))
        return [{name: x for name, x in pack.items() if name not in ("start", "end")} for pack in packs]

    chex.assert_trees_all_equal(inputs(["red"]), inputs(["rained all"]), inputs([]))


def test_a_missing_prediction_is_an_error(reader):
    examples = open_source(Reading, toy.questions(3), "eval").examples
    with pytest.raises(ValueError, match="shorter"):
        reader.task.score(examples, reader.batch(toy.questions(2)))


def test_a_reader_trained_on_answerable_questions_always_answers(config, tmp_path):
    answerable = [record for record in toy.questions(40) if record["answers"]]
    run = jaxdial.train(config, answerable, out=tmp_path, overrides={"answers.none_bias": 99})
    assert all(result["answer"] for result in jaxdial.load(run).batch(answerable))
    assert not any(r["answer"] for r in jaxdial.load(run, {"answers.allow_none": True}).batch(answerable))


def test_korean_questions_are_scored_by_characters(untrained):
    examples = open_source(
        Reading, [{"question": "어디?", "context": "서울이다", "answers": ("서울",)}], "eval"
    ).examples
    scores = untrained.task.score(examples, [{"answer": "서울이"}])
    assert (scores["metric"], scores["f1"]) == ("korquad", pytest.approx(80))


def test_a_context_without_tokens_has_no_answer(untrained):
    assert untrained(question="what?", context="\u200b") == {"answer": "", "start": 0, "end": 0, "score": 1}


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"context": " "}, "context is empty"),
        ({"question": 3}, "question should be"),
        ({"top_k": 0}, "top_k"),
    ],
)
def test_a_bad_request_is_named(reader, fields, message):
    with pytest.raises(InputError, match=message):
        reader(**{"question": "what?", "context": "red"} | fields)


@pytest.mark.parametrize(
    ("name", "count", "answerable"),
    [("squad2/dev-v2.0.json", 11873, 5928), ("korquad1/KorQuAD_v1.0_dev.json", 5774, 5774)],
)
def test_the_official_files_are_read_whole(name, count, answerable):
    examples = open_source(Reading, toy.real_data(name), "train").examples
    assert (len(examples), sum(example.span is not None for example in examples)) == (count, answerable)


def test_the_published_reader_answers_real_questions():
    """The whole set, which gives the published score, takes minutes: see docs/reading.md."""
    data = f"{toy.real_data('squad2/dev-v2.0.json')}[:3%]"
    metrics = jaxdial.evaluate("deepset/roberta-base-squad2", data, overrides={"mesh.data": 1})
    assert metrics["examples"] == 208
    assert min(metrics["has_answer_f1"], metrics["no_answer_f1"]) > 75
