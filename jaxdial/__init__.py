"""Knowledge-grounded dialogue in JAX, for Korean and English."""

import importlib
from typing import TYPE_CHECKING, Any

from jaxdial.errors import InputError

if TYPE_CHECKING:
    from jaxdial.api import Model, Run, compare, dry_run, evaluate, export, generate, load, simulate, train
    from jaxdial.assistant import Assistant

__all__ = [
    "Assistant",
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
_MODULES = ("assistant", "backbones", "data", "facts", "nn", "show")


def __getattr__(name: str) -> Any:
    """JAX is imported on first use, so that `jaxdial --help` is instant."""
    if name in __all__:
        return getattr(
            importlib.import_module("jaxdial.assistant" if name == "Assistant" else "jaxdial.api"), name
        )
    if name in _MODULES:
        return importlib.import_module(f"jaxdial.{name}")
    raise AttributeError(f"module 'jaxdial' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, *_MODULES]
