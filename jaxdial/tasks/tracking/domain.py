"""A domain file: intents, slots, values and phrasings, from which a corpus is generated."""

from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from jaxdial.engine.config import Section
from jaxdial.errors import InputError
from jaxdial.records import FilledText, read_toml, validate
from jaxdial.tasks.tracking import schema
from jaxdial.tasks.tracking.labels import MAX_VALUE_TOKENS
from jaxdial.tasks.tracking.phrasings import LABEL, VALUE, fault, slots_in
from jaxdial.tasks.tracking.schema import DONTCARE, NO_INTENT, Schema, plain, unknown
from jaxdial.text.normalize import nfc
from jaxdial.text.syllables import split_tokens

_COMMON = Path(__file__).parents[2] / "domains" / "common"


def _as_text(value: Any) -> Any:
    return str(value) if type(value) is int else value


type Line = Annotated[
    FilledText, BeforeValidator(_as_text), Field(max_length=300), AfterValidator(lambda x: nfc(x).strip())
]
type Lines = Annotated[list[Line], BeforeValidator(lambda x: [x] if isinstance(x, str) else x)]


class Slot(Section, frozen=True):
    label: Line | None = None
    values: Lines = []
    choices: dict[Line, Lines] = {}
    dontcare: bool = False
    ask: Lines = []
    answer: Lines = []


class Intent(Section, frozen=True):
    required: Lines = []
    say: Lines
    confirm: Lines = []
    done: Lines = []
    then: Lines = []


class User(Section, frozen=True):
    before: Lines
    answer: Lines
    dontcare: Lines
    correct: Lines
    yes: Lines
    no: Lines
    bye: Lines


class Agent(Section, frozen=True):
    ask: Lines
    detail: Lines
    dontcare: Lines
    done: Lines
    bye: Lines


class Domain(Section, frozen=True):
    name: Line
    language: Literal["en", "ko"]
    dialogues: int = Field(default=2400, ge=10, le=100_000)
    held_out: float = Field(default=0.2, ge=0, le=0.5)
    seed: int = 0
    slots: dict[Line, Slot] = Field(default={}, max_length=schema.MAX_SLOTS)
    intents: dict[Line, Intent] = Field(min_length=1, max_length=schema.MAX_INTENTS)
    user: User
    agent: Agent

    def label(self, slot: str) -> str:
        return self.slots[slot].label or slot.replace("_", " ")

    def to_schema(self) -> Schema:
        """An intent's optional slots are the others that its phrasings name."""
        slots = [
            schema.Slot(name=name, is_categorical=bool(slot.choices), possible_values=[*slot.choices])
            for name, slot in self.slots.items()
        ]
        intents = [
            schema.Intent(
                name=name,
                is_transactional=bool(intent.confirm),
                required_slots=intent.required,
                optional_slots={
                    x: DONTCARE for line in intent.say for x in slots_in(line) if x not in intent.required
                },
            )
            for name, intent in self.intents.items()
        ]
        return Schema(services=[schema.Service(service_name=self.name, slots=slots, intents=intents)])


def read_domain(path: str) -> Domain:
    """`[user]` and `[agent]` have defaults for the language, which a file may replace key by key."""
    given = read_toml(path)
    language = str(given.get("language", "")).lower()
    if language in ("en", "ko"):
        for table, common in read_toml(_COMMON / f"{language}.toml").items():
            own = given.get(table, {})
            given |= {"language": language, table: common | own if isinstance(own, dict) else own}
    domain = validate(Domain, given, path)
    for place, cause in _faults(domain):
        if cause:
            raise InputError(f"{path}: {place} {cause}")
    return domain


def _faults(domain: Domain) -> Iterator[tuple[str, Any]]:
    """Each place that is checked, with what is wrong there if anything is."""
    for name, slot in domain.slots.items():
        place = f"slots.{name}"
        yield place, name in (VALUE, LABEL, "intent") and "has a reserved name; choose another"
        yield place, bool(slot.values) == bool(slot.choices) and "needs either values or choices"
        yield place, len({*map(plain, slot.values)}) == 1 and "needs two values or more, as some are held out"
        for number, value in enumerate(slot.values):
            yield f"{place}.values[{number}]", _value_fault(value)
        for choice, words in slot.choices.items():
            yield f"{place}.choices.{choice}", _value_fault(choice) or (not words and "needs a word for it")
        yield from _line_faults(f"{place}.ask", slot.ask, [], "allowed in a question")
        yield from _line_faults(f"{place}.answer", slot.answer, [name], "this slot", needs=name)
    for name, intent in domain.intents.items():
        place = f"intents.{name}"
        yield place, name == NO_INTENT and "has a reserved name; choose another"
        yield f"{place}.say", len({*intent.say}) < 2 and "needs two phrasings or more, as some are held out"
        for key, known, kind in (("required", domain.slots, "a slot"), ("then", domain.intents, "an intent")):
            for other in getattr(intent, key):
                yield f"{place}.{key}:", other not in known and unknown(other, kind, known)
        yield from _line_faults(f"{place}.say", intent.say, domain.slots, "a slot")
        for key in ("confirm", "done"):
            yield from _line_faults(
                f"{place}.{key}", getattr(intent, key), intent.required, "a required slot"
            )
    for table, phrases in (("user", domain.user), ("agent", domain.agent)):
        for key, lines in phrases:
            needs = VALUE if key in ("answer", "correct", "detail") else None
            allowed = [VALUE, LABEL] if needs else [LABEL] * (key == "ask")
            yield f"{table}.{key}", not lines and "is empty"
            yield from _line_faults(f"{table}.{key}", lines, allowed, "allowed here", needs)


def _value_fault(value: str) -> str | None:
    if plain(value) in (DONTCARE, ""):
        return "is empty or reserved; for a user who has no preference, set dontcare = true"
    return f"has over {MAX_VALUE_TOKENS} tokens" if len(split_tokens(value)) > MAX_VALUE_TOKENS else None


def _line_faults(
    place: str, lines: list[str], known: Collection[str], kind: str, needs: str | None = None
) -> Iterator[tuple[str, Any]]:
    for number, line in enumerate(lines):
        lacks = needs and needs not in slots_in(line) and f"lacks {{{needs}}}"
        yield f"{place}[{number}], {line!r}:", fault(line, known, kind) or lacks
