"""Dialogues side by side in rows of one shape, so that a run compiles its step once."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import batched, groupby
from typing import NamedTuple

import numpy as np

from jaxdial.engine.batches import Arrays, Pack
from jaxdial.tasks.tracking.encoding import Encoded
from jaxdial.text.packing import first_fit

_TOKENS_PER_PACK = 1024
_SHORTEST_ROW = 256


class Room(NamedTuple):
    """The length of each axis of a row. The first place of each is kept for "none"."""

    tokens: int
    utterances: int
    turns: int
    spans: int
    queries: int
    values: int
    steps: int


_ARRAYS = {
    "tokens": ("ids", "stems", "shapes", "positions", "utterance", "tags"),
    "utterances": ("opening", "is_user", "agent_acts"),
    "turns": (
        "turns",
        "rule_goal",
        "goal_odds",
        "last_span",
        "earlier_span",
        "goals",
        "restarts",
        "action",
        "arguments",
    ),
    "spans": ("span_start", "span_length"),
    "queries": ("query_turn", "query_goal", "query_slot", "query_token", "query_output"),
    "values": ("value_query", "value_tokens", "value_outputs"),
    "steps": ("step_value", "step_number", "step_token", "step_output"),
}
# These arrays hold places on another axis, which move when a dialogue is not first in its row.
_PLACES = {
    "tokens": ("span_start", "query_token", "value_tokens", "step_token"),
    "utterances": ("utterance", "opening", "turns"),
    "turns": ("query_turn",),
    "spans": ("last_span", "earlier_span"),
    "queries": ("value_query",),
    "values": ("step_value",),
}
_AXIS = {name: Room._fields.index(axis) for axis, names in _ARRAYS.items() for name in names}
_TARGET = {name: Room._fields.index(axis) for axis, names in _PLACES.items() for name in names}


@dataclass(frozen=True)
class Rows(Pack[Encoded]):
    """Dialogue i, which is example `numbers[i]`, is in row `offsets[i]` after `before[i]` places."""

    room: Room
    before: Sequence[Room]
    numbers: Sequence[int]


def size_of(encoded: Encoded) -> list[int]:
    return [len(encoded.arrays.get(names[0], ())) for names in _ARRAYS.values()]


def choose_room(dialogues: Sequence[Encoded]) -> Room:
    """A row that holds nearly any of these, and whose axes fill up together."""
    sizes = np.array([size_of(dialogue) for dialogue in dialogues])
    largest = 1.1 * np.percentile(sizes, 99.9, axis=0, method="higher") + 1
    tokens = max(_SHORTEST_ROW, int(-(-largest[0] // 64) * 64))
    usual = 1.15 * tokens * sizes.sum(axis=0) / max(1, int(sizes[:, 0].sum()))
    return Room(tokens, *(int(-(-x // 8) * 8) for x in np.maximum(largest, usual)[1:]))


def pack_rows(dialogues: Sequence[Encoded], room: Room) -> list[Rows]:
    """A dialogue that needs more room gets twice as much, and so on. One alone may get a quarter."""
    sizes = np.array([size_of(dialogue) for dialogue in dialogues])
    alone = len(dialogues) == 1
    needed = ((sizes + 1) / room).max(axis=1)
    scales = np.where(alone & (needed <= 0.25), 0.25, 2 ** np.ceil(np.log2(np.maximum(needed, 1))))
    packs = []
    for scale, numbers in groupby(np.argsort(-needed, kind="stable").tolist(), lambda n: scales[n]):
        scaled = Room(*(int(scale * length) for length in room))
        height = 1 if alone or scale > 1 else max(1, round(_TOKENS_PER_PACK / room.tokens))
        alike = np.array([*numbers])
        for rows in batched(first_fit(sizes[alike], np.array(scaled) - 1), height):
            members = [
                (int(n), row, Room(*sizes[alike[own[:place]]].sum(axis=0).tolist()))
                for row, own in enumerate(rows)
                for place, n in enumerate(alike[own])
            ]
            order, in_rows, befores = zip(*members, strict=True)
            groups = [dialogues[n] for n in order]
            packs.append(Rows(groups, (height, scaled.tokens), in_rows, scaled, befores, order))
    return packs


def collate_rows(pack: Rows, slots: int) -> Arrays:
    """`slots` is 0 if the gazetteer is not used."""
    arrays: Arrays = {}
    for encoded, row, before in zip(pack.groups, pack.offsets, pack.before, strict=True):
        for name, own in (encoded.arrays | (_tagged(encoded, slots) if slots else {})).items():
            if name not in arrays:
                arrays[name] = np.zeros((pack.shape[0], pack.room[_AXIS[name]], *own.shape[1:]), own.dtype)
            if name in _TARGET:
                own = own + before[_TARGET[name]] * (own > 0)
            first = before[_AXIS[name]] + 1
            arrays[name][row, first : first + len(own)] = own
    return arrays


def _tagged(encoded: Encoded, slots: int) -> Arrays:
    """For each turn and slot, the gazetteer's span in the user's utterance, and its latest before that."""
    utterances, own_slots, spans = encoded.matches.T
    table = np.zeros((len(encoded.arrays["is_user"]) + 1, slots), np.int32)
    table[utterances, own_slots] = spans
    turns = encoded.arrays["turns"]
    return {"last_span": table[turns], "earlier_span": np.maximum.accumulate(table)[turns - 1]}
