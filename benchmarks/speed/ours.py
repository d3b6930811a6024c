"""jaxdial's side of each case. Tokenising and decoding are part of the timed work."""

import random
import tempfile
from collections.abc import Sequence
from itertools import batched, chain
from typing import Any

import jax
import jax.numpy as jnp
from operations import counting, product_operations, real_share
from sizes import ACCELERATOR_PASSES
from workers import Work

import jaxdial
from jaxdial import tasks
from jaxdial.backbones.hub import Params
from jaxdial.engine import runtime
from jaxdial.engine.config import override, read_settings
from jaxdial.engine.mesh import make_mesh
from jaxdial.engine.model import CHUNK
from jaxdial.engine.params import abstract_params, initial_params
from jaxdial.engine.pipeline import read_ahead, training_steps
from jaxdial.engine.sources import open_source
from jaxdial.engine.step import Stepper
from jaxdial.engine.task import AnyTask
from jaxdial.nn import BiGRU


def answering(model: str, records: list[dict], singly: bool, precision: str) -> Work:
    reader = jaxdial.load(model, {"precision": precision})

    def run() -> list[str]:
        return [x["answer"] for x in ([reader(**x) for x in records] if singly else reader.batch(records))]

    return Work(run, len(records), counting(reader.caller, run))


def prepared(
    config: str, overrides: dict, units: int | None = None, records: list[dict] | None = None
) -> tuple[AnyTask, Params, list[Sequence[Any]]]:
    """A new task, its pretrained parameters, and some of what it trains on."""
    runtime.start()
    kind, resolved = tasks.configure(override(read_settings(config), overrides | {"train.epochs": 1}), config)
    examples = open_source(kind, records or resolved.data.train, "train").examples
    task, pretrained = kind.prepare(resolved, examples)
    everything = task.units(examples)
    chosen = random.Random(0).sample(range(len(everything)), min(len(everything), units or len(everything)))
    return task, pretrained, [everything[n] for n in chosen]


def training(**arguments: Any) -> Work:
    task, pretrained, units = prepared(**arguments)
    stepper = Stepper(task, make_mesh(task.config.mesh), steps=1000)
    state = stepper.begin(initial_params(task, stepper.abstract.params, pretrained))
    examples = list(chain(*units))
    steps, passes = training_steps(task, examples), 1 if runtime.on_cpu() else ACCELERATOR_PASSES

    def run() -> None:
        nonlocal state
        for step, packs in enumerate(read_ahead(steps.repeat(passes, reseed_each_epoch=False))):
            state, _ = stepper(state, packs, step)
        jax.block_until_ready(state)

    def loss(params: Params, fixed: Params, pack: dict) -> jax.Array:
        return task.loss(params | fixed, pack, jax.random.key(0))["loss"]

    run()  # Compiles.
    run()  # Faults in the memory that later steps reuse.
    gradient = jax.jit(jax.grad(loss))
    operations = [
        (product_operations(gradient, state.params, stepper.fixed, x), real_share(x)) for x in chain(*steps)
    ]
    return Work(run, passes * len(examples), passes * sum(count * share for count, share in operations))


def predicting(
    config: str, overrides: dict, count: int, singly: bool = False, trained_steps: int = 0
) -> Work:
    if trained_steps:
        with tempfile.TemporaryDirectory() as folder:
            model = jaxdial.load(
                jaxdial.train(config, out=folder, overrides=overrides | {"train.steps": trained_steps})
            )
    else:
        task, pretrained, _ = prepared(config, overrides, units=1)
        mesh = make_mesh(task.config.mesh)
        model = jaxdial.Model(task, initial_params(task, abstract_params(task, mesh), pretrained), mesh)
    examples = open_source(type(model.task), model.config.data.eval, "eval").examples[:count]

    def run() -> None:
        model.cache.clear()
        getattr(model.task, "documents", {}).clear()
        for chunks in ([[x]] for x in examples) if singly else [batched(examples, CHUNK)]:
            list(model.run(chunks))

    return Work(run, len(examples), counting(model.caller, run))


def gru(length: int, batch: int, width: int, repeats: int, precision: str) -> Work:
    """The gradients of one layer, for its weights and its input."""
    runtime.start()
    layer, mask = BiGRU(width, jnp.dtype(precision)), jnp.ones((batch, length), bool)
    x = jax.random.normal(jax.random.key(0), (batch, length, 2 * width))
    params = jax.jit(layer.init)(jax.random.key(0), x, mask)
    both = jax.grad(lambda params, x, mask: jnp.sum(layer.apply(params, x, mask) ** 2), (0, 1))
    program = jax.jit(both, compiler_options=runtime.compiler_options(train=True))

    def run() -> None:
        for _ in range(repeats):
            jax.block_until_ready(program(params, x, mask))

    run()
    return Work(run, repeats, repeats * product_operations(jax.jit(both), params, x, mask))
