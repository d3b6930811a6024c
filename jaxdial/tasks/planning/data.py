"""The examples of planning: from DuRecDial 2.0, and single records as users write them."""

import io
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Annotated, Any, Self

import pydantic
import regex
from pydantic import BaseModel, BeforeValidator, Field

from jaxdial.engine.task import Purpose
from jaxdial.records import SAYS_SOMETHING, FilledText, Said, Text, json_lines, read_bytes, validate
from jaxdial.text.normalize import nfc
from jaxdial.text.syllables import words_of

MAX_TURNS, MAX_PROFILE_VALUES, MAX_NAME = 1000, 500, 500

# The dialogue's place in its goal plan, which would give the label away.
_MARKER = regex.compile(r"\[\s*\d+\s*\]\s*")

type Profile = tuple[tuple[str, tuple[str, ...]], ...]
type Name = Annotated[FilledText, Field(max_length=MAX_NAME)]


@lru_cache(maxsize=2**16)
def plain(name: str) -> str:
    """Names that differ only in case, spacing and punctuation are one name."""
    words = words_of(nfc(name))
    return " ".join([word for word in words if word[0].isalnum()] or words)


#: The paper scores these, here in DuRecDial's English and Chinese.
FOUR_TYPES = {
    plain(name): key
    for key, names in {
        "qa": ("Q&A", "问答"),
        "poi": ("POI recommendation", "兴趣点推荐"),
        "movie": ("Movie recommendation", "电影推荐"),
        "music": ("Music recommendation", "音乐推荐"),
    }.items()
    for name in names
}
_GREETINGS = (plain("Greetings"), plain("寒暄"))


@dataclass(frozen=True)
class Utterance:
    """`goal_type` is a training target, and never an input."""

    role: str
    text: str
    goal_type: str = field(default="", compare=False)


@dataclass(frozen=True)
class Turn:
    """A history for the agent to answer. `given_type` is an input; `goal_type` and `topic` are labels."""

    history: tuple[Utterance, ...]
    profile: Profile = ()
    given_type: str = ""
    goal_type: str = ""
    topic: str = ""
    id: Any = None
    #: The turns of one dialogue share this.
    dialogue: str = ""

    def continues(self, earlier: Turn) -> bool:
        return self.profile == earlier.profile and self.history[: len(earlier.history)] == earlier.history


def _tidy(text: str) -> str:
    return " ".join(nfc(text).split())


def _listed(value: Any) -> Any:
    values = value if isinstance(value, list | tuple) else [] if value is None else [value]
    return [str(x) if isinstance(x, int | float) else x for x in values]


def _within_limit(profile: dict[str, list[str]]) -> dict[str, list[str]]:
    if sum(1 + len(values) for values in profile.values()) > MAX_PROFILE_VALUES:
        raise ValueError(f"has over {MAX_PROFILE_VALUES} keys and values")
    return profile


def _as_profile(profile: dict[str, list[str]]) -> Profile:
    """Sorted, as files list the keys in any order. Case is kept: two of DuRecDial's differ only in that."""
    tidied = ((_tidy(key), tuple(filter(None, map(_tidy, values)))) for key, values in profile.items())
    return tuple(sorted(entry for entry in tidied if entry[1]))


_Short = Annotated[str, Field(max_length=MAX_NAME)]
type _Profile = Annotated[
    dict[_Short, Annotated[list[_Short], BeforeValidator(_listed)]],
    BeforeValidator(lambda profile: {} if profile is None else profile),
    pydantic.AfterValidator(_within_limit),
]


class _Request(BaseModel):
    id: Any = None
    history: Annotated[list[Said], Field(max_length=MAX_TURNS), SAYS_SOMETHING]
    profile: _Profile = {}
    goal_type: Name | None = None


class _Record(_Request):
    goal_type: Name
    topic: Name
    dialogue_id: str | int | None = None


class _DuRecDial(BaseModel):
    """The goal plan and the knowledge are never read."""

    conversation: list[Text] = Field(max_length=MAX_TURNS)
    goal_type_list: list[Name]
    goal_topic_list: list[_Short]
    user_profile: _Profile = {}

    @pydantic.model_validator(mode="after")
    def _one_label_each(self) -> Self:
        for name in ("goal_type_list", "goal_topic_list"):
            if len(labels := getattr(self, name)) != len(self.conversation):
                raise ValueError(f"{name} has {len(labels)} entries for {len(self.conversation)} utterances")
        return self


def parse_turn(record: Any, place: str, purpose: Purpose) -> Turn:
    given = validate(_Request if purpose == "predict" else _Record, record, place)
    history = tuple(Utterance(said.role, _tidy(said.text)) for said in given.history)
    profile, goal_type = _as_profile(given.profile), _tidy(given.goal_type or "")
    if not isinstance(given, _Record):
        return Turn(history, profile, goal_type, id=given.id)
    dialogue = place if given.dialogue_id is None else str(given.dialogue_id)
    return Turn(history, profile, "", goal_type, _tidy(given.topic), given.id, dialogue)


def read_durecdial(path: str, purpose: Purpose) -> list[Turn]:
    """One example for each of the system's turns that has a history."""
    lines = json_lines(io.BytesIO(read_bytes(path)), path)
    return [turn for number, line in enumerate(lines) for turn in _turns(validate(_DuRecDial, *line), number)]


def _turns(dialogue: _DuRecDial, number: int) -> Iterator[Turn]:
    types, profile = [*map(_tidy, dialogue.goal_type_list)], _as_profile(dialogue.user_profile)
    roles = ("agent", "user") if types and plain(types[0]) in _GREETINGS else ("user", "agent")
    said = tuple(
        Utterance(roles[n % 2], _tidy(_MARKER.sub("", text)), types[n])
        for n, text in enumerate(dialogue.conversation)
    )
    for n in range(1, len(said)):
        if said[n].role == "agent":
            topic = _tidy(dialogue.goal_topic_list[n]) or types[n]
            yield Turn(said[:n], profile, "", types[n], topic, f"{number}_{n}", str(number))
