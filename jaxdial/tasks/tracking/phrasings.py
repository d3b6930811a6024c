"""A domain file's phrasings: text with `{slot}` for a value and `(this|that)` for a choice of words."""

import random
from collections.abc import Collection
from functools import lru_cache

import regex

from jaxdial.tasks.tracking.schema import unknown
from jaxdial.tasks.tracking.simulator.phrasebook import Template

_SLOT = regex.compile(r"\{\s*([^{}]*?)\s*\}")
_CHOICE = regex.compile(r"\(([^()|]*\|[^()]*)\)")
# A line about whichever slot has one of these.
VALUE, LABEL = "value", "label"


@lru_cache(maxsize=2**14)
def slots_in(phrasing: str) -> tuple[str, ...]:
    return tuple(_SLOT.findall(phrasing))


def fault(phrasing: str, known: Collection[str], kind: str) -> str | None:
    """Why this cannot be a phrasing that names only `known`, each of which is `kind`."""
    names = slots_in(phrasing)
    if regex.search(r"[{}]", _SLOT.sub("", phrasing)):
        return "has a { or a } without its partner"
    if "|" in _CHOICE.sub("", phrasing):
        return "has a | outside a choice; write (this|that), and put no brackets inside one"
    if any(slots_in(choice) for choice in _CHOICE.findall(phrasing)):
        return "has a slot inside a choice; write a phrasing for each"
    for name in names:
        if name not in known:
            return unknown(name, kind, known)
        if names.count(name) > 1:
            return f"names {name} twice"
    return None


def draw(phrasing: str, rng: random.Random) -> Template:
    """One way to say it.

    >>> draw("(please|) dim the {room}", random.Random(0))
    ('dim the ', 'room', '')
    """
    text = _CHOICE.sub(lambda choice: rng.choice(choice[1].split("|")), phrasing)
    return tuple(_SLOT.split(" ".join(text.split())))
