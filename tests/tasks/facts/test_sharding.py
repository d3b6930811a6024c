import json

import jax
import numpy as np
import pytest
import regex

import jaxdial
from jaxdial import tasks
from jaxdial.engine.batches import stack_calls
from jaxdial.engine.config import override, read_settings
from jaxdial.engine.mesh import abstract_mesh, make_mesh, with_shardings
from jaxdial.engine.params import abstract_fixed
from jaxdial.engine.pipeline import training_steps
from jaxdial.engine.sources import open_source
from jaxdial.engine.step import Stepper
from tests import toy
from tests.toy import logged

TRAIN_AND_COUNT = """
from jaxdial import cli
from jaxdial.tasks.facts import Facts
encode, read = Facts.encode, []
Facts.encode = lambda self, examples, train: read.extend(examples * train) or encode(self, examples, train)
try:
    cli.main(["train", *arguments, "--coordinator", address, "--processes", "2", "--process", rank])
finally:
    print(len(read))
"""


@pytest.fixture(scope="module")
def settings(world):
    return world.pretraining | {"train.batch_size": 32, "memory.readout": "vectors"}


@pytest.fixture(scope="module")
def on_one_device(world, settings, tmp_path_factory):
    return jaxdial.train(world.config, out=tmp_path_factory.mktemp("one"), overrides=settings)


def assert_same_training(run, expected):
    assert len(logged(run, "train/loss")) == 3
    for tag in ("loss", "entity_loss", "context_loss", "fact_loss", "answer_loss", "gradient_norm"):
        assert logged(run, f"train/{tag}") == pytest.approx(logged(expected, f"train/{tag}"), rel=1e-4)
    assert jaxdial.Run(run).metrics["hits@1"] == expected.metrics["hits@1"]


def abstract_step(config, overrides, make):
    """The stepper on the mesh that `make` gives, and the shapes of its first call."""
    kind, resolved = tasks.configure(override(read_settings(config), overrides), "")
    examples, mesh = open_source(kind, resolved.data.train, "train").examples, make(resolved.mesh)
    task, _ = kind.prepare(resolved, examples)
    stepper = Stepper(task, mesh, 3)
    call = next(stack_calls(training_steps(task, examples)[0], mesh.shape["data"], 1)).arrays
    call = with_shardings(call, [("", jax.P("data"))], mesh)
    return (
        stepper,
        mesh,
        (
            stepper.abstract.params,
            stepper.abstract.params,
            abstract_fixed(task, mesh),
            call,
            np.int32([0, 1]),
        ),
    )


def test_a_2_by_4_mesh_gives_the_losses_of_one_device(world, settings, on_one_device, tmp_path):
    overrides = settings | {"mesh": {"data": 2, "model": 4}}
    assert_same_training(jaxdial.train(world.config, out=tmp_path, overrides=overrides), on_one_device)


@pytest.mark.parametrize(("data", "model", "share"), [(2, 1, 48), (1, 2, 96)])
def test_two_hosts_give_them_too_and_read_only_their_share(
    world, settings, on_one_device, tmp_path, data, model, share
):
    overrides = settings | {"mesh.data": data, "mesh.model": model}
    options = [f"--set={key}={json.dumps(value)}" for key, value in overrides.items()]
    assert toy.on_two_hosts(TRAIN_AND_COUNT, world.config, "--out", tmp_path, *options) == [share] * 2
    assert_same_training(tmp_path, on_one_device)


def test_no_device_holds_or_gathers_a_whole_table_or_score_matrix(world, settings):
    stepper, mesh, arguments = abstract_step(
        world.config, settings | {"mesh": {"data": 2, "model": 4}}, make_mesh
    )
    whole = {len(arguments[0]["entities"]["kernel"]), len(arguments[2]["keys"]["objects"])}
    with jax.set_mesh(mesh):
        sums = jax.eval_shape(stepper.accumulate, *arguments)[1]
        programs = (
            stepper.accumulate.lower(*arguments),
            stepper.apply.lower(stepper.abstract, arguments[1], sums),
        )
        text = "".join(program.compile().as_text() for program in programs)
    shapes = [[*map(int, shape.split(","))] for shape in set(regex.findall(r"[fs]32\[([\d,]+)\]", text))]
    sizes = {size for shape in shapes if len(shape) > 1 for size in shape}
    assert {size // 4 for size in whole} <= sizes
    assert not whole & sizes
    # The memories exchange, for 8 masks, the 3 best keys of each of 4 shards, and their 4 objects.
    merged = regex.findall(r"32\[([\d,]+)\]\S* all-gather.*shard_map/all_gather", text)
    assert set(merged) == {"1,8,12", "1,8,12,4"}


@pytest.mark.parametrize("attention", ["xla", "splash"])
def test_the_step_lowers_for_64_tpus(world, settings, monkeypatch, attention):
    monkeypatch.setattr(jax, "default_backend", lambda: "tpu")
    overrides = {"mesh": {"data": 16, "model": 4}, "attention": attention, "precision": "bfloat16"}
    overrides |= {"model.width": 256, "model.attention_dropout": 0}
    stepper, mesh, arguments = abstract_step(world.config, settings | overrides, abstract_mesh)
    with jax.sharding.use_abstract_mesh(mesh):
        gradients = jax.export.export(stepper.accumulate, platforms=["tpu"])(*arguments)
        sums = jax.eval_shape(stepper.accumulate, *arguments)[1]
        update = jax.export.export(stepper.apply, platforms=["tpu"])(stepper.abstract, arguments[1], sums)
    assert [(x.platforms, x.nr_devices) for x in (gradients, update)] == [(("tpu",), 64)] * 2
    assert ("tpu_custom_call" in gradients.mlir_module()) == (attention == "splash")


def test_a_dry_run_gives_the_bytes_that_a_device_then_holds(world, facts_run):
    overrides = {"mesh": {"data": 2, "model": 4}}
    before = len(jax.live_arrays())
    sizes, pod = (jaxdial.dry_run(world.config, x) for x in (overrides, {"mesh": {"data": 512, "model": 4}}))
    assert len(jax.live_arrays()) <= before
    model = jaxdial.load(facts_run, overrides)
    for name, tree in (("parameters_mib", model.params), ("tables_mib", model.fixed)):
        assert (
            sizes[name]
            == pod[name]
            == sum(x.addressable_data(0).nbytes for x in jax.tree.leaves(tree)) / 2**20
        )
    assert sizes["optimizer_mib"] == pytest.approx(2 * sizes["parameters_mib"], rel=1e-3)
    assert sizes["activations_mib"] > 0
