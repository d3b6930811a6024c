import chex
import jax
import numpy as np
import pytest

import jaxdial
from jaxdial import InputError
from jaxdial.engine import config as settings
from jaxdial.engine.optimizer import make_schedule
from jaxdial.engine.pipeline import training_steps
from tests import toy
from tests.toy import logged, weights

TRAIN_AND_EVALUATE = """
from jaxdial.engine.runtime import join_cluster
join_cluster(address, 2, int(rank))
config, out = arguments
run = jaxdial.train(config, out=out, overrides={"mesh.data": 2})
print(json.dumps(jaxdial.evaluate(run)))
"""


@pytest.fixture(scope="module")
def short_run(config, tmp_path_factory):
    return jaxdial.train(config, out=tmp_path_factory.mktemp("short"))


def test_training_learns_and_leaves_events_and_a_profile(run):
    assert run.metrics["f1"] > 90
    assert list(logged(run, "eval/f1")) == [40, 80, 120]
    assert logged(run, "train/loss")[120] < logged(run, "train/loss")[1] / 4
    assert list(run.events.glob("plugins/profile/*/*.xplane.pb"))


@pytest.mark.parametrize("mesh", [{"data": 8}, {"data": 4, "model": 2}, {"data": 1, "packs_per_device": 16}])
def test_losses_agree_on_any_mesh_with_dropout_on(config, short_run, tmp_path, mesh):
    other = jaxdial.train(config, out=tmp_path, overrides={"mesh": mesh})
    assert len(logged(other, "train/loss")) == 6
    for tag in ("train/loss", "train/gradient_norm"):
        assert logged(other, tag) == pytest.approx(logged(short_run, tag), abs=1e-5)
    assert other.metrics["f1"] == short_run.metrics["f1"]


def test_two_hosts_give_the_losses_and_scores_of_one(config, short_run, tmp_path):
    reports = toy.on_two_hosts(TRAIN_AND_EVALUATE, config, tmp_path)
    assert [(r["examples"], r["devices"], r["f1"]) for r in reports] == [
        (101, 2, short_run.metrics["f1"])
    ] * 2
    assert logged(tmp_path, "train/loss") == pytest.approx(logged(short_run, "train/loss"), abs=1e-5)


def test_a_batch_depends_on_the_seed_and_the_step_alone(run):
    def steps(overrides):
        task = jaxdial.load(run, overrides).task
        return training_steps(task, [task.parse(record, "", "train") for record in toy.questions(101)])

    in_order = list(steps({"train.steps": 9}))
    chex.assert_trees_all_equal(steps({"mesh.data": 2})[7], in_order[7])
    assert steps({"seed": 1})[7][0]["ids"].tolist() != in_order[7][0]["ids"].tolist()


@pytest.mark.parametrize("batch_size", [1, 7, 200])
def test_an_epoch_of_101_examples_trains_on_each_once(run, monkeypatch, batch_size):
    task, seen = jaxdial.load(run, {"train.epochs": 1, "train.batch_size": batch_size}).task, []
    monkeypatch.setattr(task, "encode", lambda batch, train: seen.extend(batch) or [])
    list(training_steps(task, range(101)))
    assert sorted(seen) == list(range(101))


def test_the_best_weights_are_kept_not_the_last(config, tmp_path, monkeypatch):
    scores, seen = iter([10.0, 30.0, 20.0]), []

    def evaluate(model, source):
        seen.append(jax.tree.map(np.array, model.params))
        return {"f1": next(scores)}, []

    monkeypatch.setattr("jaxdial.engine.training.evaluate", evaluate)
    run = jaxdial.train(config, out=tmp_path, overrides={"train.eval_every": 2})
    assert (run.metrics["best_step"], run.metrics["f1"]) == (4, 30)
    chex.assert_trees_all_equal(weights(run), seen[1])


def test_init_from_starts_at_another_runs_weights_and_a_rate_of_0_freezes(config, run, tmp_path):
    overrides = {"init_from": run, "optimizer.rates": {"^encoder/": 0}, "data.eval": None}
    before, after = (
        weights(run),
        weights(jaxdial.train(config, toy.questions(9), out=tmp_path, overrides=overrides)),
    )
    chex.assert_trees_all_equal(after["encoder"], before["encoder"])
    assert 0 < np.abs(after["pointer"]["kernel"] - before["pointer"]["kernel"]).max() < 0.05


def test_a_loss_that_is_not_finite_stops_the_run_before_it_is_saved(config, tmp_path):
    with pytest.raises(InputError, match="not finite at step 2"):
        jaxdial.train(
            config, out=tmp_path, overrides={"optimizer.learning_rate": 1e30, "train.checkpoint_every": 2}
        )
    assert not list(tmp_path.glob("checkpoints/*"))


def test_the_schedule_warms_up_then_decays():
    schedule = make_schedule(settings.Optimizer(warmup=0.25), 8)
    assert [float(schedule(n)) for n in range(8)] == pytest.approx([1 / 3, 2 / 3, *np.arange(6, 0, -1) / 6])
    assert make_schedule(settings.Optimizer(), 1)(0) == 1
