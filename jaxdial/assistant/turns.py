"""A conversation as an immutable value: what was said, and what each reply rests on."""

import os
from collections.abc import Callable
from typing import Annotated, Literal, NamedTuple, Self

from pydantic import BaseModel, Field

from jaxdial.records import read_json, validate, write_text
from jaxdial.tasks.tracking.data import Act
from jaxdial.text.printing import printable

MAX_TURN_CHARACTERS = 5_000

type Component = Literal["tracker", "facts", "documents", "none"]
#: Slots with their values.
type Values = tuple[tuple[str, str], ...]


class _Value(BaseModel, frozen=True, extra="forbid"):
    pass


class Passage(_Value, frozen=True):
    """`text` is the characters `start` to `end` of the file `source`."""

    kind: Literal["passage"] = "passage"
    source: str
    start: int
    end: int
    text: str

    def __str__(self) -> str:
        return f"{self.source}, characters {self.start}-{self.end}: {' '.join(self.text.split())}"


class Fact(_Value, frozen=True):
    """A fact that was read, by its entities' names."""

    kind: Literal["fact"] = "fact"
    subject: str
    relation: str
    object: str
    score: float

    def __str__(self) -> str:
        return f"fact: {self.subject} | {self.relation} | {self.object}"


class Goal(_Value, frozen=True):
    """What the tracker has understood."""

    kind: Literal["goal"] = "goal"
    service: str
    intent: str
    slots: Values

    def __str__(self) -> str:
        return f"understood: {self.intent}({_listed(self.slots)})"


class Call(_Value, frozen=True):
    """One of the user's functions has run. `error` is what it raised."""

    kind: Literal["call"] = "call"
    function: str
    arguments: Values
    error: str | None = None

    def __str__(self) -> str:
        return f"called: {self.function}({_listed(self.arguments)})" + f", {self.error}" * bool(self.error)


class Suggestion(_Value, frozen=True):
    type: str
    topic: str


class Reply(_Value, frozen=True):
    text: str
    component: Component
    evidence: tuple[Annotated[Passage | Fact | Goal | Call, Field(discriminator="kind")], ...] = ()
    suggestion: Suggestion | None = None

    def __str__(self) -> str:
        """For a terminal. Whatever a document or a function has put in it, it is only text."""
        notes = [*map(str, self.evidence)] or ["no evidence"]
        if self.suggestion:
            notes.append(f"next: {self.suggestion.topic} ({self.suggestion.type})")
        return printable("\n".join([self.text, *(f"  [{note}]" for note in notes)]))


class Exchange(_Value, frozen=True):
    """`acts`, and their `wording` in the tracker's corpus, are how the tracker remembers its reply."""

    user: str = Field(max_length=MAX_TURN_CHARACTERS)
    reply: Reply
    acts: tuple[Act, ...] = ()
    wording: str = ""


class State(_Value, frozen=True):
    format: Literal[1] = 1
    exchanges: tuple[Exchange, ...] = ()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes JSON, whole or not at all."""
        write_text(path, self.model_dump_json(exclude_none=True) + "\n")

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        return cls(exchanges=validate(_Saved, read_json(path), os.fspath(path)).exchanges)


class _Saved(_Value, frozen=True):
    """Without defaults, so that no other file passes for a state and is then replaced."""

    format: Literal[1]
    exchanges: tuple[Exchange, ...]


class Claim(NamedTuple):
    """A component's bid for a turn, from 0 to 1. Only the winner's `answer` is called, since it may act."""

    strength: float
    answer: Callable[[], Exchange]


def margin(value: float, least: float) -> float:
    """Puts measures with different thresholds on one scale: 0 at `least`, and 1 at 1."""
    return (value - least) / (1 - least)


def _listed(values: Values) -> str:
    return ", ".join(f"{slot}={value!r}" for slot, value in values)
