"""Scoring a model on a data set, with what is needed to repeat the result."""

import platform
import time
from collections.abc import Callable
from importlib.metadata import version
from typing import Any

import jax.numpy as jnp

from jaxdial.engine import runtime
from jaxdial.engine.config import flatten
from jaxdial.engine.model import Model
from jaxdial.engine.sources import Source
from jaxdial.engine.task import Result

type Metrics = dict[str, Any]

_LIBRARIES = ("jaxdial", "jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "tokenizers", "transformers")


def evaluate(model: Model, source: Source) -> tuple[Metrics, list[Result]]:
    """The rate runs from tokenising through decoding. Compiling is reported beside it."""
    examples = list(source.examples)
    results, seconds, compile_seconds = timed(model, lambda: model.predict(examples, "eval"))
    metrics = {
        **model.task.score(examples, results),
        "examples": len(examples),
        "examples_per_second": len(examples) / seconds,
        "load_seconds": model.load_seconds,
        "compile_seconds": compile_seconds,
        **source.describe("data"),
    }
    return metrics | circumstances(model), results


def timed[T](model: Model, work: Callable[[], T]) -> tuple[T, float, float]:
    """The work's result, its seconds without compiling, and those of compiling."""
    compiled_before, began = model.caller.compile_seconds, time.perf_counter()
    result = work()
    compile_seconds = model.caller.compile_seconds - compiled_before
    return result, time.perf_counter() - began - compile_seconds, compile_seconds


def circumstances(model: Model) -> Metrics:
    precision = model.config.precision
    return {
        "precision": precision if precision == "int8" else jnp.dtype(runtime.compute_dtype(precision)).name,
        "device": model.mesh.devices.flat[0].device_kind,
        "devices": model.mesh.size,
        **flatten(model.config.settings(), "config."),
        "version.python": platform.python_version(),
        **{f"version.{library}": version(library) for library in _LIBRARIES},
    }
