"""Fitting the work to the hardware. Nothing here runs on import."""

import os
from functools import cache
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import platformdirs
from jax.typing import DTypeLike

from jaxdial.engine.allocator import keep_freed_blocks, share_one_arena
from jaxdial.errors import InputError
from jaxdial.nn.fused_attention import is_ampere_or_later


@cache
def start() -> None:
    """Runs when the first model is loaded or trained. Whatever the user has set stays as it is."""
    keep_freed_blocks()
    share_one_arena()  # Before the backend starts its threads.
    if jax.config.jax_compilation_cache_dir is None:
        jax.config.update(
            "jax_compilation_cache_dir", str(platformdirs.user_cache_path("jaxdial") / "compiled")
        )
        if "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS" not in os.environ:
            jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)


def join_cluster(coordinator: str | None, processes: int | None, process: int | None) -> None:
    """Connects the hosts. With no arguments, JAX finds them on a TPU pod or under a scheduler."""
    given = [x is not None for x in (coordinator, processes, process)]
    if any(given) and not all(given):
        raise InputError("give --coordinator, --processes and --process together, or --distributed alone")
    start()
    try:
        detection = "deactivate" if all(given) else None
        jax.distributed.initialize(coordinator, processes, process, cluster_detection_method=detection)
    except (ValueError, RuntimeError) as error:
        raise InputError(f"the hosts could not be connected: {error}") from None


def compute_dtype(precision: str) -> DTypeLike:
    """The type that matrix products run in: for "auto", bfloat16 where the hardware multiplies it.

    With "int8", this is the type of the products that stay in floating point.
    """
    if precision in ("auto", "int8"):
        precision = "bfloat16" if has_bfloat16(jax.local_devices()[0]) else "float32"
    return jnp.dtype(precision)


def has_bfloat16(device: jax.Device) -> bool:
    if device.platform == "cpu":
        cpu = Path("/proc/cpuinfo")
        return cpu.exists() and "avx512_bf16" in cpu.read_text()
    return device.platform == "tpu" or is_ampere_or_later(device)


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def compiler_options(train: bool = False) -> dict[str, Any]:
    cpu: dict[str, Any] = {"xla_cpu_prefer_vector_width": 512}
    if train:  # The default schedule holds much more at once, and a CPU pays for each page that it faults in.
        cpu["xla_cpu_scheduler_type"] = "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED"
    return cpu if on_cpu() else {}


def is_main_process() -> bool:
    return jax.process_index() == 0
