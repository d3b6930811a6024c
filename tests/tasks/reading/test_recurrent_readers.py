import gzip
import shutil
import unicodedata
from functools import cache

import chex
import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxdial
from jaxdial import InputError, tasks
from jaxdial.engine.config import override, read_settings
from jaxdial.engine.sources import open_source
from jaxdial.tasks.reading import Reading
from jaxdial.tasks.reading.vectors import WordVectors, read_vectors
from tests import toy

KINDS = ["rnet", "fusionnet", "conductor", "mnemonic"]
LINES = ["the 0.5 -1 2", "fox 1e-1 0 3", ", 4 5 6"]


def write_vectors(path, words):
    vectors = np.random.default_rng(0).standard_normal((len(words), 8)).round(3)
    path.write_text(
        "".join(f"{word} {' '.join(map(str, x))}\n" for word, x in zip(words, vectors, strict=True))
    )
    return path


@pytest.fixture(scope="module")
def trained(config, tmp_path_factory):
    """R-Net reads a GloVe file, and the others an encoder's table."""

    @cache
    def train(kind):
        folder = tmp_path_factory.mktemp(kind)
        settings = {"model": {"kind": kind, "width": 8}, "train.steps": 150, "optimizer.learning_rate": 1e-2}
        if kind == "rnet":
            words = ["the", "is", "what", *toy.THINGS, *toy.COLOURS, *toy.FILLER]
            settings["model.vectors"] = write_vectors(folder / "vectors.txt", words)
        run = jaxdial.train(
            config, out=folder / "run", overrides=settings | {"windows.length": 40, "data.eval": None}
        )
        (folder / "vectors.txt").unlink(missing_ok=True)
        return jaxdial.load(shutil.move(run, folder / "moved"), {"mesh.data": 1})

    return train


@pytest.mark.parametrize("kind", KINDS)
def test_each_reader_learns_to_answer_and_to_abstain(trained, kind):
    metrics = jaxdial.evaluate(trained(kind), toy.questions(60, seed=2, longest=3))
    assert min(metrics["has_answer_f1"], metrics["no_answer_f1"]) > 90


@pytest.mark.parametrize("kind", KINDS)
def test_a_packed_neighbour_changes_no_score(trained, kind):
    records = toy.questions(60, seed=2, longest=3)
    together, reordered = trained(kind).batch(records), trained(kind).batch(records[:0:-1])[::-1]
    assert [x["answer"] for x in together[1:]] == [x["answer"] for x in reordered]
    np.testing.assert_allclose(
        *([np.log(1.0001 - x["score"]) for x in y] for y in (together[1:], reordered)), atol=0.02
    )


def test_long_odd_and_decomposed_texts_are_read(trained):
    reader, filler = trained("conductor"), " ".join(toy.FILLER * 40)
    assert (
        reader(question="what colour is the fox?", context=f"{filler} the fox is red. day")["answer"] == "red"
    )
    assert reader(question="\u200b", context="\u200b")["answer"] == ""
    composed, decomposed = (
        reader(
            question=unicodedata.normalize(form, "수도는?"), context=unicodedata.normalize(form, toy.KOREAN)
        )
        for form in ("NFC", "NFD")
    )
    assert composed["score"] == decomposed["score"]


def test_labels_change_no_input(trained):
    task = trained("conductor").task

    def inputs(answers):
        example = task.parse({"question": "what?", "context": "a red fox", "answers": answers}, "", "train")
        (pack,) = task.pack(task.encode([example], train=True), train=True)
        return {name: x for name, x in task.collate(pack).items() if name not in ("start", "end")}

    chex.assert_trees_all_equal(inputs(["red"]), inputs(["fox"]), inputs([]))


def test_the_self_critic_term_teaches_a_reader(config, tmp_path):
    """Cross-entropy points at the first answer, a full stop. Only the reward knows the second."""
    wrong = [
        {"question": "what?", "context": f". it rained all day {colour}", "answers": [".", colour]}
        for colour in toy.COLOURS
    ]
    settings = {"train.steps": 30, "optimizer.learning_rate": 1e-2}
    settings |= {"self_critic": {"form": "scst", "weight": 30, "samples": 16}, "data.eval": None}
    run = jaxdial.train(config, wrong, out=tmp_path, overrides=settings)
    assert jaxdial.evaluate(jaxdial.load(run, {"mesh.data": 1}), wrong)["f1"] > 90
    assert len(toy.logged(run, "train/self_critic_loss")) == 30


@pytest.mark.parametrize("kind", KINDS)
def test_the_full_recipes_have_a_step_on_real_vectors(kind):
    vectors = toy.real_data("format-samples/glove.6B.50d-part.txt")
    task_type, config = tasks.configure(
        override(read_settings(f"reading/{kind}"), {"model.vectors": vectors}), ""
    )
    examples = open_source(Reading, toy.questions(4), "train").examples
    task, _ = task_type.prepare(config, examples)
    params = jax.eval_shape(task.init, jax.random.key(0)) | task.fixed(1)
    (pack,) = task.pack(task.encode(examples, train=True), train=True)
    assert "self_critic_loss" in jax.eval_shape(task.loss, params, task.collate(pack), jax.random.key(0))
    assert task.vectors.table.shape[1] == 50


def test_vectors_keep_the_commonest_words_and_those_of_the_data(tmp_path):
    path = write_vectors(tmp_path / "v.txt", ["the", "a", "hat", "fox", "서울", "은"])
    vectors = WordVectors.from_file(str(path), ["The Fox, 서울은"], most=2, split_particles=True)
    assert vectors.tokenizer.ids(["THE hat fox 서울은"])[0].tolist() == [4, 1, 6, 7, 8]
    assert vectors.table.shape == (9, 8)


@given(
    st.sampled_from(["", "3 3\n", "My vectors\n\n", "\ufeff"]),
    st.sampled_from([" ", "\t", "  "]),
    st.sampled_from(["\n", "\r\n", " \n\n", "\n. . . 1 2 3\n", "\n\xa0 1 2 3\n"]),
)
def test_vectors_are_read_however_they_were_saved(tmp_path_factory, title, separator, ending):
    path = tmp_path_factory.mktemp("vectors") / "v.txt.gz"
    path.write_bytes(gzip.compress((title + ending.join(x.replace(" ", separator) for x in LINES)).encode()))
    read = {word: x.tolist() for word, x in read_vectors(str(path), 9, set()).items()}
    assert read == {"the": [0.5, -1, 2], "fox": [pytest.approx(0.1), 0, 3], ",": [4, 5, 6]}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"the 1 2 3\nfox 1 2\n", "line 2: has 2 numbers"),
        (b"the 1 2 3\nfox 1 nan 3\n", "line 2: the vector of 'fox'"),
        (b"the 1 2 3\nfox 1 two 3\n", "line 2: the vector of 'fox'"),
        (b"the,1,2\nfox,1,2\n", "holds no word vectors"),
        (b"2 3\nthe \xff\x00\x80", "not UTF-8"),
        pytest.param(b"the" + b" 1" * 100_000, "line 1: longer than", id="long"),
    ],
)
def test_bad_vectors_are_named(tmp_path, content, message):
    (tmp_path / "v.txt").write_bytes(content)
    with pytest.raises(InputError, match=f"v.txt.*{message}"):
        read_vectors(str(tmp_path / "v.txt"), 9, set())


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ({"kind": "rnet"}, "needs an encoder or vectors"),
        ({"encoder": "x", "vectors": "y"}, "only the recurrent"),
    ],
)
def test_a_model_without_fitting_vectors_is_refused(model, message):
    with pytest.raises(InputError, match=message):
        tasks.configure({"task": "reading", "model": model}, "")
