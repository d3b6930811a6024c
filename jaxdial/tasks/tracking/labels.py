"""The words, goals, slots, values and acts that a tracker knows, by number. Number 0 is always "none"."""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import cached_property
from operator import itemgetter
from typing import Self

import numpy as np
from pydantic import BaseModel

from jaxdial.tasks.tracking.config import Model
from jaxdial.tasks.tracking.data import Act, Dialogue, Frame, State, changes, forgets_between_goals
from jaxdial.tasks.tracking.schema import DONTCARE, Schema, plain
from jaxdial.text.syllables import split_tokens, words_of

#: The decoder's outputs begin with these. END as a first step leaves the slot as it is.
END, CLEAR, ANY = range(3)
MAX_VALUE_TOKENS = 47

#: An act with its slot, and the intent that it names if it names one.
type Argument = tuple[str, str, str]


def argument_of(act: Act) -> Argument:
    return act.act, act.slot, act.values[0] if act.slot == "intent" and act.values else ""


def restarts(frame: Frame, forgets: bool) -> bool:
    """Whether the state is emptied before this frame writes to it."""
    return forgets and "INFORM_INTENT" in frame.types


def to_write(frame: Frame, states: Mapping[str, State], carry: bool, forgets: bool) -> State:
    """The values that the decoder is to write for a frame. One without spellings empties its slot."""
    if not carry or restarts(frame, forgets):
        return frame.state
    before = states.get(frame.service, {})
    # Whatever the user says again is written again, which lets a tracker recover from its mistakes.
    said = {*changes(before, frame.state), *(act.slot for act in frame.acts if act.act == "INFORM")}
    emptied = {slot: () for slot in before if slot not in frame.state}
    return {slot: values for slot, values in frame.state.items() if slot in said} | emptied


def _numbers[T: Hashable](items: Iterable[T], first: int = 1) -> dict[T, int]:
    return {item: number for number, item in enumerate(items, start=first)}


class Labels(BaseModel, frozen=True):
    services: Schema
    words: list[str]
    #: The values of categorical slots, each written in one step.
    choices: list[tuple[str, str, str]]
    #: The tokens of the training values that their dialogues do not spell out.
    pieces: list[str]
    #: The sets of act types that a system turn can have.
    actions: list[tuple[str, ...]]
    arguments: list[Argument]
    #: For each goal, the slots that the decoder is asked about.
    asked: list[list[str]]
    longest_value: int
    forgets: bool

    @classmethod
    def collect(cls, schema: Schema, dialogues: Sequence[Dialogue], model: Model) -> Self:
        words, forgets = Counter[str](), forgets_between_goals(dialogues)
        choices = {
            (service.service_name, slot.name, plain(value)): value
            for service in schema.services
            for slot in service.slots
            for value in slot.possible_values
            if slot.is_categorical
        }
        pieces, longest, touched = set(), 1, set()
        for dialogue in dialogues:
            tokens = [token for turn in dialogue.turns for token in split_tokens(turn.text)]
            words.update({name for token in tokens for name in (token.word, token.stem)})
            for number, turn, before, _ in dialogue.exchanges():
                said = " \n ".join(" ".join(words_of(x.text)) for x in dialogue.turns[: number + 1])
                for frame in turn.frames:
                    new = to_write(frame, before, model.carry, forgets)
                    touched |= {(frame.service, frame.intent, slot) for slot in new}
                    for slot, values in filter(itemgetter(1), new.items()):
                        if schema.service[frame.service].slot[slot].is_categorical:
                            choices.setdefault((frame.service, slot, plain(values[0])), values[0])
                            continue
                        longest = max(longest, *(len(words_of(value)) for value in values))
                        if not any(f" {' '.join(words_of(value))} " in f" {said} " for value in values):
                            pieces |= {token.piece for token in split_tokens(values[0])}
        replies = [x.reply for dialogue in dialogues for x in dialogue.exchanges() if x.reply]
        return cls(
            services=schema,
            # A word of one dialogue alone stands in for those that training never sees.
            words=sorted(word for word, count in words.items() if count > 1),
            choices=[(*key[:2], value) for key, value in choices.items() if key[2] != DONTCARE],
            pieces=sorted(pieces - {DONTCARE}),
            actions=sorted({tuple(sorted({act.act for act in reply})) for reply in replies}),
            arguments=sorted({argument_of(act) for reply in replies for act in reply}),
            asked=[
                [
                    x
                    for x in service.slot
                    if not model.goal_first or x in intent.slots or (name, intent.name, x) in touched
                ]
                for name, service in schema.service.items()
                for intent in service.intent.values()
            ],
            longest_value=min(longest + 2, MAX_VALUE_TOKENS),
            forgets=forgets,
        )

    @cached_property
    def goals(self) -> list[tuple[str, str]]:
        return [("", ""), *((name, x) for name, one in self.services.service.items() for x in one.intent)]

    @cached_property
    def slots(self) -> list[tuple[str, str]]:
        return [("", ""), *((name, x) for name, one in self.services.service.items() for x in one.slot)]

    @cached_property
    def outputs(self) -> list[str]:
        return ["", "", DONTCARE, *(value for _, _, value in self.choices), *self.pieces]

    @cached_property
    def output_texts(self) -> np.ndarray:
        """Outputs of one text share a vector, so the "2" of tickets helps the "2" of riders."""
        numbers = _numbers(self.outputs[ANY:], ANY)
        return np.array([END, CLEAR, *(numbers[text] for text in self.outputs[ANY:])])

    @cached_property
    def word_number(self) -> dict[str, int]:
        return _numbers(self.words)

    @cached_property
    def goal_number(self) -> dict[tuple[str, str], int]:
        return _numbers(self.goals, 0)

    @cached_property
    def slot_number(self) -> dict[tuple[str, str], int]:
        return _numbers(self.slots, 0)

    @cached_property
    def name_number(self) -> dict[str, int]:
        """Slots of one name share what is learned about them, across services."""
        return _numbers(dict.fromkeys(name for _, name in self.slots), 0)

    @cached_property
    def choice_number(self) -> dict[tuple[str, str, str], int]:
        return _numbers(((service, slot, plain(x)) for service, slot, x in self.choices), ANY + 1)

    @cached_property
    def piece_number(self) -> dict[str, int]:
        return _numbers(self.pieces, ANY + 1 + len(self.choices))

    @cached_property
    def action_number(self) -> dict[tuple[str, ...], int]:
        return _numbers(self.actions)

    @cached_property
    def argument_number(self) -> dict[Argument, int]:
        return _numbers(self.arguments)

    @cached_property
    def slots_of_goal(self) -> np.ndarray:
        """The numbers of `asked`, then zeros."""
        table = np.zeros((len(self.goals), max(1, *map(len, self.asked))), np.int32)
        for goal, (service, _) in enumerate(self.goals[1:], start=1):
            numbers = [self.slot_number[service, slot] for slot in self.asked[goal - 1]]
            table[goal, : len(numbers)] = numbers
        return table

    @cached_property
    def required(self) -> np.ndarray:
        """Which of `slots_of_goal` its intent requires."""
        table = np.zeros_like(self.slots_of_goal, bool)
        for row, goal, asked in zip(table[1:], self.goals[1:], self.asked, strict=True):
            row[: len(asked)] = [slot in self.services.intent(*goal).required_slots for slot in asked]
        return table

    @cached_property
    def is_open(self) -> np.ndarray:
        """Whether a slot's values are spelled out, rather than chosen."""
        schema = self.services
        return np.array([False, *(not schema.service[x].slot[y].is_categorical for x, y in self.slots[1:])])

    @cached_property
    def first_outputs(self) -> np.ndarray:
        """What each slot's value may begin with. Row 0 is for the later steps of any."""
        allowed = np.zeros((len(self.slots), len(self.outputs)), bool)
        allowed[0, END] = allowed[1:, : ANY + 1] = True
        allowed[[0, *np.flatnonzero(self.is_open)], ANY + 1 + len(self.choices) :] = True
        for (service, slot, _), number in self.choice_number.items():
            allowed[self.slot_number[service, slot], number] = True
        return allowed
