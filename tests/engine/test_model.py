import hashlib
import random
from types import SimpleNamespace

import chex
import jax
import numpy as np
import pytest

import jaxdial
from jaxdial.engine import model, runtime
from jaxdial.engine.batches import shared_packs
from tests import toy


def spans(results):
    return [(result["id"], result["start"], result["end"]) for result in results]


@pytest.mark.parametrize(
    ("mesh", "chunk"),
    [({"data": 8}, 512), ({"data": 4, "model": 2}, 512), ({"data": 1, "packs_per_device": 4}, 7)],
)
def test_101_examples_count_as_101_with_equal_predictions(run, reader, monkeypatch, mesh, chunk):
    records = toy.questions(101, seed=1)
    expected, scores = reader.batch(records), jaxdial.evaluate(reader)
    monkeypatch.setattr(model, "CHUNK", chunk)
    other = jaxdial.load(run, {"mesh": mesh})
    results, metrics = other.batch(records), jaxdial.evaluate(other)
    assert spans(results) == spans(expected)
    assert [r["score"] for r in results] == pytest.approx([r["score"] for r in expected], abs=1e-5)
    assert (metrics["examples"], metrics["f1"]) == (101, scores["f1"])


def test_packed_neighbours_change_no_prediction(reader):
    records = toy.questions(30, seed=2, longest=3)
    together, alone = reader.batch(records), [reader(**record) for record in records]
    assert spans(together) == spans(alone)
    assert [r["score"] for r in together] == pytest.approx([r["score"] for r in alone], abs=1e-5)


@pytest.mark.parametrize("train", [True, False])
def test_garbage_in_padding_or_a_neighbour_changes_nothing(reader, train):
    task = reader.task
    record = {"question": "what?", "context": "the fox is red", "answers": ["red"]}
    (pack,) = shared_packs(task.encode([task.parse(record, "", "train")] * 3, train), task.row_length)
    clean = task.collate(pack)
    clean["real"][1:] = False
    garbage = np.random.default_rng(0).integers(5, 50, pack.shape)
    ids = np.select(
        [clean["segments"] == 1, clean["segments"] == 0], [clean["ids"], garbage * 10**6], garbage
    )

    @jax.jit
    def outcome(arrays):
        if train:
            return jax.value_and_grad(lambda p: task.loss(p, arrays, jax.random.key(0))["loss"])(
                reader.params
            )
        return jax.tree.map(lambda by_window: by_window[0], task.predict(reader.params, arrays))

    chex.assert_trees_all_equal(outcome(clean), outcome(clean | {"ids": ids}))


def test_random_lengths_compile_once_for_each_bucket(run, monkeypatch):
    fresh, rng, traced = jaxdial.load(run, {"mesh.data": 1}), random.Random(0), []
    predict = fresh.task.predict
    monkeypatch.setattr(
        fresh.task, "predict", lambda p, pack: traced.append(pack["ids"].shape) or predict(p, pack)
    )
    for seed in range(40):
        fresh.batch(toy.questions(rng.randint(1, 9), seed, longest=rng.randint(1, 60)))
    assert sorted(traced) == [(1, 32), (2, 32)]


def test_results_record_the_data_the_config_and_the_versions(reader, files):
    metrics = jaxdial.evaluate(reader, f"{files}/dev.json[50%:]")
    assert metrics["data_sha256"] == hashlib.sha256((files / "dev.json").read_bytes()).hexdigest()
    assert (metrics["data_split"], metrics["config.windows.length"]) == ("[50%:]", 32)
    assert metrics["version.jax"] == jax.__version__
    assert all(isinstance(value, str | int | float) for value in metrics.values())


@pytest.mark.parametrize(
    ("platform", "capability", "expected"),
    [
        ("gpu", "7.5", "float32"),
        ("gpu", "8.0", "bfloat16"),
        ("gpu", "gfx90a", "float32"),
        ("tpu", "", "bfloat16"),
    ],
)
def test_auto_precision_follows_the_hardware(monkeypatch, platform, capability, expected):
    device = SimpleNamespace(platform=platform, compute_capability=capability)
    monkeypatch.setattr(jax, "local_devices", lambda: [device])
    assert runtime.compute_dtype("auto") == expected


def test_rows_of_varied_lengths_change_no_prediction(run):
    wide = toy.questions(256, longest=20)
    varied, plain = (jaxdial.load(run, {"windows.length": 64, "mesh.data": data}) for data in (8, 1))
    expected = plain.batch(wide[:128]) + plain.batch(wide[128:])
    packs = varied.task.pack(varied.task.encode([varied.parse(x, "") for x in wide], False), False)
    assert len({pack.shape for pack in packs}) > 2
    results = varied.batch(wide)
    assert spans(results) == spans(expected)
    assert [r["score"] for r in results] == pytest.approx([r["score"] for r in expected], abs=1e-5)
