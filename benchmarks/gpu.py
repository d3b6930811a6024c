"""Checks the attention kernels against float32, and times a training step against the device's ceiling.

Only the encoder's config and tokenizer are read. The reader that this writes has random weights, and
`reading.py --model` takes it.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import typer
from timing import seconds

from jaxdial import tasks
from jaxdial.backbones import Checkpoint, SpanReader, Tokenizer, save_reader
from jaxdial.engine import config, runtime
from jaxdial.engine.mesh import make_mesh
from jaxdial.engine.params import initial_params
from jaxdial.engine.sources import open_source
from jaxdial.engine.step import Stepper
from jaxdial.nn import self_attention

TOLERANCE = 0.02  # Of the relative error. bfloat16 operands give less than 0.01.


def ceiling(size: int) -> float:
    """bfloat16 operations per second in one large product."""
    x = jax.random.normal(jax.random.key(0), (size, size), jnp.bfloat16)
    return 2 * size**3 / seconds(partial(jax.jit(jnp.matmul), x, x))


def check_attention(packs: int) -> None:
    """Forward and backward, mapped over packs on a mesh as the engine does."""
    *inputs, weights = jax.random.normal(jax.random.key(0), (4, packs, 2, 384, 768))
    cuts = np.random.default_rng(0).integers(384, size=(packs, 2, 1, 3))
    segments = jnp.asarray((np.arange(384)[:, None] < cuts).sum(axis=-1))

    @partial(jax.jit, static_argnums=(0, 1))
    def both_passes(kernel: str, dtype: str, segments: jax.Array, weights: jax.Array, *inputs: Any) -> Any:
        attend = jax.vmap(
            partial(self_attention, heads=12, dtype=dtype, kernel=kernel), spmd_axis_name="data"
        )
        out, pull = jax.vjp(lambda *qkv: attend(*qkv, segments).astype(jnp.float32), *inputs)
        return out, *pull(weights)

    with jax.set_mesh(make_mesh(config.Mesh(data=1))):
        exact = both_passes("xla", "float32", segments, weights, *inputs)
        for kernel in ("xla", "auto"):
            work = partial(both_passes, kernel, "bfloat16", segments, weights, *inputs)
            errors = [jnp.linalg.norm(x - y) / jnp.linalg.norm(y) for x, y in zip(work(), exact, strict=True)]
            cudnn = "cudnn" in both_passes.lower(*work.args).as_text()
            print(f"attention {kernel} ({cudnn=}): error {np.max(errors):.4f}, {1000 * seconds(work):.2f} ms")
            if not np.max(errors) < TOLERANCE:
                raise SystemExit(f"the kernel {kernel} disagrees with float32")


def write_random_reader(encoder: str, folder: Path) -> None:
    checkpoint = Checkpoint.open(encoder)
    params = jax.jit(SpanReader(checkpoint.config).init)(jax.random.key(0), jnp.zeros((1, 1), int))["params"]
    folder.mkdir(exist_ok=True)
    save_reader(folder, checkpoint.config, jax.device_get(params))
    Tokenizer(checkpoint.folder, encoder).save(folder)


def training_step(
    reader: Path, data: str, packs: int, overrides: dict[str, Any]
) -> tuple[Callable, int, int]:
    """A warm step on packed questions, with its tokens and the operations that they need."""
    settings = {"task": "reading", "precision": "bfloat16", "model": {"encoder": str(reader)}}
    kind, resolved = tasks.configure(config.override(settings, overrides), "the benchmark")
    task, pretrained = kind.prepare(resolved, [])
    examples = open_source(kind, data, "train").examples[::7]
    full = task.pack(task.encode(examples[: 8 * packs], train=True), train=True)[:packs]
    batch = [task.collate(pack) | {"number": np.int32(n)} for n, pack in enumerate(full)]
    stepper = Stepper(task, make_mesh(resolved.mesh), steps=1000)
    state = stepper.begin(initial_params(task, stepper.abstract.params, pretrained))

    def step() -> Any:
        nonlocal state
        state, report = stepper(state, batch, 1)
        return report

    jax.block_until_ready([step(), step()])
    sizes = task.backbone.config
    lengths = np.array([len(sequence.ids) for pack in full for sequence in pack.sequences])
    per_token = 2 * sizes.hidden_size * (2 * sizes.hidden_size + sizes.intermediate_size + lengths)
    return step, lengths.sum(), 6 * sizes.num_hidden_layers * per_token @ lengths


def main(
    reader: Path,
    encoder: str = "FacebookAI/roberta-base",
    data: str = "squad2/dev-v2.0.json",
    packs: int = 32,
    product_size: int = 8192,
) -> None:
    runtime.start()
    peak = ceiling(product_size)
    print(f"{jax.devices()[0].device_kind}, jax {jax.__version__}: {peak / 1e12:.1f} TFLOP/s in bfloat16")
    check_attention(packs)
    write_random_reader(encoder, reader)
    variants = [
        {},
        {"mesh.packs_per_device": packs},
        {"mesh.packs_per_device": packs, "model.attention_dropout": 0.0},
        {"mesh.packs_per_device": packs, "model.attention_dropout": 0.0, "attention": "xla"},
    ]
    with ThreadPoolExecutor() as compilers:
        steps = list(compilers.map(partial(training_step, reader, data, packs), variants))
    for overrides, (step, tokens, operations) in zip(variants, steps, strict=True):
        taken = seconds(step)
        share = operations / taken / peak
        print(f"training {overrides}: {1000 * taken:.1f} ms, {tokens / taken:,.0f} tokens/s, {share:.0%}")


if __name__ == "__main__":
    typer.run(main)
