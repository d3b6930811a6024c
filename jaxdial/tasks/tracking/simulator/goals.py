"""The goal generator: what a corpus's users want, and in which order."""

import random
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from jaxdial.errors import InputError
from jaxdial.tasks.tracking.data import EXECUTING, Dialogue, Frame, changes, forgets_between_goals
from jaxdial.tasks.tracking.schema import DONTCARE, NO_INTENT, Schema, plain
from jaxdial.tasks.tracking.simulator.phrasebook import Scope

MAX_GOALS = 6


@dataclass(frozen=True)
class Goal:
    service: str
    intent: str
    slots: Mapping[str, str] = field(default_factory=dict)
    #: The slots that the user names at once. The others are given when asked for, or were given before.
    opening: Sequence[str] = ()
    #: Those that were given for an earlier goal.
    inherited: Sequence[str] = ()

    @property
    def scope(self) -> Scope:
        return self.service, self.intent


class GoalGenerator:
    """Each goal follows the one before as often as in the corpus, and is one of its goals with new values."""

    def __init__(self, schema: Schema, dialogues: Sequence[Dialogue]) -> None:
        self._schema, self._forgets = schema, forgets_between_goals(dialogues)
        self._following: dict[Scope | None, list[Goal | None]] = defaultdict(list)
        self._values: dict[tuple[str, str], list[str]] = defaultdict(list)
        for dialogue in dialogues:
            if goals := list(_reached_goals(dialogue, schema)):
                for before, goal in zip([None, *goals], [*goals, None], strict=True):
                    self._following[before.scope if before else None].append(goal)
            for turn in dialogue.turns:
                for frame in turn.frames:
                    for slot, start, end in frame.spans:
                        self._values[frame.service, slot].append(turn.text[start:end])
        if not self._following:
            raise InputError(f"{dialogues[0].place}: no dialogue here reaches a goal that the tracker knows")

    def value(self, service: str, slot: str, rng: random.Random) -> str | None:
        """One that the corpus spells out for this slot, if there are any."""
        values = self._values.get((service, slot))
        return rng.choice(values) if values else None

    def __call__(self, rng: random.Random) -> list[Goal]:
        goals: list[Goal] = []
        states: dict[str, dict[str, str]] = defaultdict(dict)
        while len(goals) < MAX_GOALS and (
            model := rng.choice(self._following[goals[-1].scope if goals else None])
        ):
            state = {} if self._forgets else states[model.service]
            opening = [*model.opening, *(slot for slot in model.inherited if slot not in state)]
            asked = [x for x in model.slots if x not in (*model.opening, *model.inherited)]
            for slot in (*opening, *(x for x in asked if x not in state)):
                is_open = plain(model.slots[slot]) != DONTCARE
                state[slot] = (is_open and self.value(model.service, slot, rng)) or model.slots[slot]
            slots = {slot: state[slot] for slot in self._schema.intent(*model.scope).slots if slot in state}
            goals.append(Goal(model.service, model.intent, slots, opening))
        return goals


def _reached_goals(dialogue: Dialogue, schema: Schema) -> Iterator[Goal]:
    """Each goal as it stood when the system first carried it out."""
    has_acts = any(turn.acts for turn in dialogue.turns if turn.role == "agent")
    pending, asked = Frame(""), set[str]()
    earlier: Mapping[str, tuple[str, ...]] = {}
    for _, turn, before, reply in dialogue.exchanges():
        frame = turn.frames[0]
        if frame.service not in schema.service or frame.intent not in schema.service[frame.service].intent:
            continue
        if {"INFORM_INTENT", "AFFIRM_INTENT"} & {*frame.types} and frame.intent != NO_INTENT:
            pending, earlier, asked = frame, before.get(frame.service, {}), set()
        asked |= {act.slot for act in reply if act.act == "REQUEST"}
        executed = not EXECUTING.isdisjoint(act.act for act in reply) or not has_acts
        if executed and (pending.service, pending.intent) == (frame.service, frame.intent):
            intent = schema.intent(frame.service, frame.intent)
            slots = {slot: frame.state[slot][0] for slot in intent.slots if slot in frame.state}
            said = {*changes(earlier, frame.state), *(act.slot for act in pending.acts)}
            # An optional slot that came up later is no part of what the user set out to do.
            for slot in said - asked - {*intent.required_slots} - {act.slot for act in pending.acts}:
                slots.pop(slot, None)
            unasked = [slot for slot in slots if slot not in asked]
            if all(slot in slots for slot in intent.required_slots):
                opening, inherited = ([x for x in unasked if (x in said) == new] for new in (True, False))
                yield Goal(frame.service, frame.intent, slots, opening, inherited)
            pending = Frame("")
