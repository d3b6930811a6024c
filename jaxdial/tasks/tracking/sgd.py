"""Dialogues in and out of the schema-guided format, as SGD and MultiWOZ 2.2 ship it."""

import posixpath
from collections.abc import Sequence
from dataclasses import replace
from fnmatch import fnmatch
from itertools import zip_longest
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator

from jaxdial.errors import InputError
from jaxdial.records import Text, filesystem_of, read_json, validate
from jaxdial.tasks.tracking.data import Act, ActRecord, Dialogue, Frame, Span, State, Turn, changes
from jaxdial.tasks.tracking.schema import NO_INTENT, Schema, read_schema
from jaxdial.text.normalize import nfc

_ROLES = {"USER": "user", "SYSTEM": "agent"}


class _Span(BaseModel):
    slot: str
    # MultiWOZ also lists values that are copied from another slot. They have no place.
    start: int | None = None
    exclusive_end: int | None = None


class _State(BaseModel):
    active_intent: str
    slot_values: dict[str, Annotated[list[str], BeforeValidator(lambda x: [x] if isinstance(x, str) else x)]]


class _Frame(BaseModel):
    service: str
    actions: list[ActRecord] = []
    slots: list[_Span] = []
    state: _State | None = None


class _Turn(BaseModel):
    speaker: Annotated[
        Literal["USER", "SYSTEM"], BeforeValidator(lambda x: x.upper() if isinstance(x, str) else x)
    ]
    utterance: Text
    frames: list[_Frame] = []


class _Dialogue(BaseModel):
    dialogue_id: Any = None
    turns: list[_Turn]


def corpus_files(path: str) -> list[str]:
    """The schema, which is beside the dialogues or one folder up, and then a folder's dialogue files."""
    filesystem, inner = filesystem_of(path)
    is_folder = filesystem.isdir(inner)
    folder = (path.rstrip("/") if is_folder else posixpath.dirname(path)) or "."
    names = sorted(map(posixpath.basename, filesystem.ls(inner, detail=False))) if is_folder else []
    files = [f"{folder}/{name}" for name in names if fnmatch(name.lower(), "dialogues*.json*")]
    if is_folder and not files:
        raise InputError(f"{path}: has no dialogues_*.json; name a folder such as train or dev")
    above = posixpath.dirname(folder) if posixpath.basename(folder).strip(".") else f"{folder}/.."
    for schema in (f"{folder}/schema.json", f"{above or '.'}/schema.json"):
        if filesystem.exists(filesystem_of(schema)[1]):
            return [schema, *files]
    raise InputError(f"{path}: there is no schema.json in {folder} or in the folder above it")


def read_corpus(path: str) -> list[Dialogue]:
    schema_file, *files = corpus_files(path)
    schema, dialogues = read_schema(schema_file), []
    for file in files or [path]:
        if not isinstance(records := read_json(file), list):
            raise InputError(f"{file}: should be a list of dialogues")
        dialogues += [parse_dialogue(x, f"{file}, dialogue {n}", schema) for n, x in enumerate(records)]
    return dialogues


def parse_dialogue(record: Any, place: str, schema: Schema | None = None) -> Dialogue:
    given = validate(_Dialogue, record, place)
    turns: list[Turn] = []
    latest: dict[str, Frame] = {}
    for number, (turn, following) in enumerate(zip_longest(given.turns, given.turns[1:])):
        frames = [_frame(frame, turn, f"{place}, turn {number}") for frame in turn.frames]
        if turn.speaker == "USER":
            if not frames:
                raise InputError(f"{place}, turn {number}: a user's turn needs a frame with its state")
            frames = _active(frames, latest, [x.service for x in following.frames] if following else [])
            for frame in frames[::-1]:
                latest.pop(frame.service, None)
                latest[frame.service] = frame
        turns.append(Turn(_ROLES[turn.speaker], nfc(turn.utterance), tuple(frames)))
    dialogue = Dialogue(tuple(turns), given.dialogue_id, place, schema)
    if schema:
        dialogue.check(schema)
    return dialogue


def _frame(frame: _Frame, turn: _Turn, place: str) -> Frame:
    spans = []
    for span in frame.slots:
        if span.start is not None and span.exclusive_end is not None:
            if not 0 <= span.start < span.exclusive_end <= len(turn.utterance):
                raise InputError(f"{place}: the span of {span.slot} is not inside the utterance")
            ends = (len(nfc(turn.utterance[:at])) for at in (span.start, span.exclusive_end))
            spans.append(Span(span.slot, *ends))
    said = Frame(frame.service, tuple(map(ActRecord.to_act, frame.actions)), tuple(spans))
    if turn.speaker == "SYSTEM":
        return said
    if not frame.state:
        raise InputError(f"{place}: the user's frame for {frame.service} has no state")
    values = {slot: tuple(nfc(x) for x in xs if x.strip()) for slot, xs in frame.state.slot_values.items()}
    state = {slot: spellings for slot, spellings in values.items() if spellings}
    return replace(said, intent=frame.state.active_intent, state=state)


def _active(frames: list[Frame], latest: dict[str, Frame], answered: Sequence[str]) -> list[Frame]:
    """MultiWOZ has no acts, and in each turn a frame for every service. The state shows what was said."""
    active = []
    for frame in frames:
        before = latest.get(frame.service, Frame(frame.service))
        if frame.acts or frame.intent != NO_INTENT or frame.state != before.state:
            active.append(frame if frame.acts else replace(frame, acts=_implied_acts(before, frame)))
    recency = {service: number for number, service in enumerate(latest)}
    active = active or [max(frames, key=lambda frame: recency.get(frame.service, -1))]
    return sorted(active, key=lambda frame: (frame.service not in answered, frame.intent == NO_INTENT))


def _implied_acts(before: Frame, frame: Frame) -> tuple[Act, ...]:
    begins = frame.intent not in (before.intent, NO_INTENT)
    informed = (
        Act("INFORM", slot, values[:1]) for slot, values in changes(before.state, frame.state).items()
    )
    return *[Act("INFORM_INTENT", "intent", (frame.intent,))] * begins, *informed


def state_json(intent: str, state: State) -> dict[str, Any]:
    values = {slot: list(spellings) for slot, spellings in state.items()}
    return {"active_intent": intent, "requested_slots": [], "slot_values": values}


def dialogue_json(dialogue: Dialogue) -> dict[str, Any]:
    def frame_json(frame: Frame, role: str) -> dict[str, Any]:
        return {
            "service": frame.service,
            "actions": [act.to_json() for act in frame.acts],
            "slots": [{"slot": x.slot, "start": x.start, "exclusive_end": x.end} for x in frame.spans],
        } | ({"state": state_json(frame.intent, frame.state)} if role == "user" else {})

    return {
        "dialogue_id": dialogue.id,
        "services": list(dict.fromkeys(frame.service for turn in dialogue.turns for frame in turn.frames)),
        "turns": [
            {
                "speaker": "USER" if turn.role == "user" else "SYSTEM",
                "utterance": turn.text,
                "frames": [frame_json(frame, turn.role) for frame in turn.frames],
            }
            for turn in dialogue.turns
        ],
    }
