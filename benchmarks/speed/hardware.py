"""The device's matrix-product ceilings, and a check of its attention kernels."""

import time
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxdial.engine import config, runtime
from jaxdial.engine.mesh import make_mesh
from jaxdial.nn import product, self_attention

TOLERANCE = 0.02  # Of the relative error. bfloat16 operands give less than 0.01.


def measure_device(precision: str) -> tuple[str, bool, str, dict[str, float]]:
    """Its name, whether it is an accelerator, the precision to use, and its ceilings."""
    runtime.start()
    dtype = jnp.dtype(runtime.compute_dtype(precision)).name
    name = f"{jax.devices()[0].device_kind}, jax {jax.__version__}"
    return name, not runtime.on_cpu(), dtype, {x: ceiling(x) for x in (dtype, "int8")}


def ceiling(dtype: str) -> float:
    """Operations per second in one large product, at best."""
    size = 2048 if runtime.on_cpu() else 8192
    x, times = (20 * jax.random.normal(jax.random.key(0), (size, size))).astype(dtype), []
    exact = partial(jnp.einsum, "ik,jk->ij", preferred_element_type=jnp.int32)
    multiply = jax.jit(exact if dtype == "int8" else lambda x, y: product("ik,jk->ij", x, y, dtype))
    for _ in range(30):
        began = time.perf_counter()
        jax.block_until_ready([multiply(x, x) for _ in range(2)])
        times.append((time.perf_counter() - began) / 2)
    return 2 * size**3 / min(times)


def check_attention(packs: int) -> str:
    """Forward and backward, mapped over packs on a mesh as the engine does."""
    runtime.start()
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
        found = []
        exact = both_passes("xla", "float32", segments, weights, *inputs)
        for kernel, dtype in (("xla", "bfloat16"), ("auto", "bfloat16"), ("auto", "float32")):
            work = partial(both_passes, kernel, dtype, segments, weights, *inputs)
            errors = [jnp.linalg.norm(x - y) / jnp.linalg.norm(y) for x, y in zip(work(), exact, strict=True)]
            cudnn = "cudnn" in both_passes.lower(*work.args).as_text()
            found.append(f"{'cuDNN' if cudnn else 'XLA'} as {kernel} in {dtype}, {np.max(errors):.4f}")
            if not np.max(errors) < TOLERANCE:
                raise SystemExit(f"the kernel {kernel} disagrees with float32")
    return f"Attention's relative error beside XLA in float32: {'; '.join(found)}."
