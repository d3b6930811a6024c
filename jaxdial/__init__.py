"""Knowledge-grounded dialogue in JAX, for Korean and English."""

import importlib
from typing import TYPE_CHECKING, Any

from jaxdial.errors import InputError

if TYPE_CHECKING:
    from jaxdial.api import Model, Run, compare, dry_run, evaluate, export, generate, load, simulate, train

__all__ = [
    "InputError",
    "Model",
    "Run",
    "compare",
    "dry_run",
    "evaluate",
    "export",
    "generate",
    "load",
    "simulate",
    "train",
]


def __getattr__(name: str) -> Any:
    """JAX is imported on first use, so that `jaxdial --help` is instant."""
    if name in __all__:
        return getattr(importlib.import_module("jaxdial.api"), name)
    if name in ("backbones", "facts", "nn"):
        return importlib.import_module(f"jaxdial.{name}")
    raise AttributeError(f"module 'jaxdial' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "backbones", "facts", "nn"]
