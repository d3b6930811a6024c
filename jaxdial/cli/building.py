"""The `jaxdial facts` commands that turn dumps into a knowledge base, a tokenizer and a corpus."""

from collections.abc import Callable

COMMANDS: dict[str, Callable[..., None]] = {}
