"""The dialogues of tracking, and a `history` as users write it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Any, NamedTuple

from pydantic import BaseModel, Field

from jaxdial.errors import InputError
from jaxdial.records import Said, validate
from jaxdial.tasks.tracking.schema import NO_INTENT, Schema, plain, unknown
from jaxdial.text.normalize import nfc
from jaxdial.text.syllables import split_tokens

MAX_TURNS, MAX_TOKENS, MAX_CHARACTERS = 256, 8192, 100_000
#: With one of these, the system has called its service.
EXECUTING = frozenset({"NOTIFY_SUCCESS", "NOTIFY_FAILURE", "OFFER", "INFORM_COUNT"})

#: Each slot's equal spellings.
type State = Mapping[str, tuple[str, ...]]


class Act(NamedTuple):
    act: str
    slot: str = ""
    values: tuple[str, ...] = ()

    def to_json(self) -> dict[str, Any]:
        return {"act": self.act, "slot": self.slot, "values": list(self.values)}


class Span(NamedTuple):
    slot: str
    start: int
    end: int


@dataclass(frozen=True)
class Frame:
    """What a turn says about one service. Only a user's has an intent and a state."""

    service: str
    acts: tuple[Act, ...] = ()
    spans: tuple[Span, ...] = ()
    intent: str = NO_INTENT
    state: State = field(default_factory=dict)

    @property
    def types(self) -> tuple[str, ...]:
        return tuple(sorted({act.act for act in self.acts}))


@dataclass(frozen=True)
class Turn:
    """The first frame is the one that the dialogue goes on with."""

    role: str
    text: str
    frames: tuple[Frame, ...] = ()

    @property
    def acts(self) -> tuple[Act, ...]:
        return tuple(act for frame in self.frames for act in frame.acts)


class Exchange(NamedTuple):
    """A user's turn, the state of each service before it, and the acts of the reply."""

    number: int
    turn: Turn
    before: Mapping[str, State]
    reply: tuple[Act, ...]


@dataclass(frozen=True, eq=False)
class Dialogue:
    turns: tuple[Turn, ...]
    id: Any = None
    place: str = field(default="", repr=False)
    schema: Schema | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        texts = [turn.text for turn in self.turns]
        if not any(turn.role == "user" for turn in self.turns):
            raise InputError(f"{self.place}: has no turn of the user")
        size = sum(map(len, texts))
        if (
            len(texts) > MAX_TURNS
            or size > MAX_CHARACTERS
            or (size > MAX_TOKENS and sum(len(split_tokens(text)) for text in texts) > MAX_TOKENS)
        ):
            raise InputError(f"{self.place}: a dialogue may have {MAX_TURNS} turns and {MAX_TOKENS:,} tokens")

    @property
    def labelled(self) -> bool:
        return any(turn.frames for turn in self.turns if turn.role == "user")

    def exchanges(self) -> Iterator[Exchange]:
        states: dict[str, State] = {}
        for number, (turn, following) in enumerate(zip_longest(self.turns, self.turns[1:])):
            if turn.role == "user":
                reply = following.acts if following and following.role == "agent" else ()
                yield Exchange(number, turn, states, reply)
                states = states | {frame.service: frame.state for frame in turn.frames}

    def check(self, schema: Schema) -> None:
        """Refuses names that the schema does not have."""
        for number, turn in enumerate(self.turns):
            for frame in turn.frames:
                if cause := _fault(frame, schema):
                    raise InputError(f"{self.place}, turn {number}: {cause}")


def _fault(frame: Frame, schema: Schema) -> str | None:
    if not (service := schema.service.get(frame.service)):
        return unknown(frame.service, "a service of the schema", schema.service)
    if frame.intent not in service.intent:
        return unknown(frame.intent, f"an intent of {frame.service}", service.intent)
    for slot in (*frame.state, *(span.slot for span in frame.spans)):
        if slot not in service.slot:
            return unknown(slot, f"a slot of {frame.service}", service.slot)
    return None


def same_value(one: Sequence[str], other: Sequence[str]) -> bool:
    """Whether two lists of spellings share one."""
    return not set(map(plain, one)).isdisjoint(map(plain, other))


def changes(before: State, after: State) -> State:
    return {slot: values for slot, values in after.items() if not same_value(values, before.get(slot, ()))}


def forgets_between_goals(dialogues: Sequence[Dialogue]) -> bool:
    """Whether a new goal usually empties the state. In SGD and MultiWOZ it does not."""
    dropped = [
        not exchange.before[frame.service].keys() <= frame.state.keys()
        for dialogue in dialogues
        for exchange in dialogue.exchanges()
        for frame in exchange.turn.frames
        if "INFORM_INTENT" in frame.types and exchange.before.get(frame.service)
    ]
    return 2 * sum(dropped) > len(dropped)


class ActRecord(BaseModel):
    act: str
    slot: str = ""
    values: list[str] = []

    def to_act(self) -> Act:
        return Act(self.act.upper(), self.slot, tuple(map(nfc, self.values)))


class _Said(Said):
    acts: list[ActRecord] = []


class _Request(BaseModel):
    id: Any = None
    history: list[_Said] = Field(max_length=MAX_TURNS)


def parse_history(record: Any, place: str) -> Dialogue:
    request = validate(_Request, record, place)
    turns = tuple(
        Turn(x.role, nfc(x.text), (Frame("", tuple(map(ActRecord.to_act, x.acts))),) * (x.role == "agent"))
        for x in request.history
    )
    if not any(turn.text.strip() for turn in turns):
        raise InputError(f"{place}: history is empty")
    return Dialogue(turns, request.id, place)
