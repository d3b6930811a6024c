"""A dialogue as arrays. Its tokens, utterances, turns and so on are each numbered from 1, and 0 is none."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from jaxdial.engine.batches import Arrays
from jaxdial.tasks.tracking.base import BaseSystems
from jaxdial.tasks.tracking.config import TrackingConfig
from jaxdial.tasks.tracking.data import Act, Dialogue, Frame
from jaxdial.tasks.tracking.labels import ANY, CLEAR, END, Labels, argument_of, restarts, to_write
from jaxdial.tasks.tracking.schema import DONTCARE, plain
from jaxdial.text.syllables import split_tokens, words_of

POSITIONS = 64

#: What the decoder writes in one step: a token's number, or 0 and one of the vocabulary's outputs.
type Step = tuple[int, int]


@dataclass(frozen=True)
class Encoded:
    dialogue: Dialogue
    arrays: Arrays
    #: The gazetteer's (utterance, slot, span) triples.
    matches: np.ndarray
    #: The task lays out its own rows.
    sequences: tuple[()] = ()


class _Text:
    """A dialogue's tokens, and where its values are among them."""

    def __init__(self, dialogue: Dialogue) -> None:
        self.dialogue = dialogue
        self.utterances = [split_tokens(turn.text) for turn in dialogue.turns]
        self.tokens = [token for utterance in self.utterances for token in utterance]
        self.firsts = [*accumulate(map(len, self.utterances), initial=0)]

    @cached_property
    def marked(self) -> list[tuple[str, int, int]]:
        """The annotated spans, as slots and ranges of tokens."""
        spans = []
        for turn, tokens, first in zip(self.dialogue.turns, self.utterances, self.firsts, strict=False):
            for slot, start, end in (span for frame in turn.frames for span in frame.spans):
                if inside := [n for n, x in enumerate(tokens, first) if x.end > start and x.start < end]:
                    spans.append((slot, inside[0], inside[-1] + 1))
        return sorted(spans, key=lambda span: span[1])

    @cached_property
    def words(self) -> tuple[str, ...]:
        return tuple(token.word for token in self.tokens)

    def find(self, spellings: Sequence[str], turn: int) -> range | None:
        """The latest mention of a value up to this turn: an annotated one, if there is one."""
        wanted = [*dict.fromkeys(map(words_of, spellings))]
        for _, start, stop in reversed(self.marked):
            if stop <= self.firsts[turn + 1] and self.words[start:stop] in wanted:
                return range(start, stop)
        for first, end in reversed([*zip(self.firsts, self.firsts[1 : turn + 2], strict=False)]):
            for words in wanted:
                for start in range(end - len(words), first - 1, -1):
                    if self.words[start : start + len(words)] == words:
                        return range(start, start + len(words))
        return None


@dataclass(frozen=True)
class Encoder:
    config: TrackingConfig
    labels: Labels
    base: BaseSystems

    def __call__(self, dialogue: Dialogue, train: bool = False, counted: Dialogue | None = None) -> Encoded:
        """`train` adds the targets. The base systems leave out the training dialogue `counted`."""
        text, turns, number = _Text(dialogue), dialogue.turns, self.labels.word_number
        arrays: dict[str, Any] = {
            "ids": [number.get(token.word, 0) for token in text.tokens],
            "stems": [number.get(token.stem, 0) for token in text.tokens],
            "shapes": [token.shape for token in text.tokens],
            "positions": [min(n, POSITIONS - 1) for tokens in text.utterances for n in range(len(tokens))],
            "utterance": np.repeat(np.arange(1, len(turns) + 1), np.diff(text.firsts)),
            "opening": [1] * len(turns),
            "is_user": [turn.role == "user" for turn in turns],
            "agent_acts": self._many_hot(turn.acts if turn.role == "agent" else () for turn in turns),
            "turns": [n for n, turn in enumerate(turns, start=1) if turn.role == "user"],
        }
        if self.config.base.intent != "none":
            arrays["rule_goal"], arrays["goal_odds"] = self.base.goals(dialogue, counted)
        tagged = self.base.tag(dialogue, counted) if self.config.base.slots != "none" else []
        found = [
            (n + 1, x.slot, (text.firsts[n] + x.start + 1, x.stop - x.start))
            for n, matches in enumerate(tagged)
            for x in matches
        ]
        spans = {span: n for n, span in enumerate(sorted({span for _, _, span in found}), start=1)}
        arrays["span_start"], arrays["span_length"] = np.reshape([*spans], (-1, 2)).T
        matches = np.reshape([(*place, spans[span]) for *place, span in found], (-1, 3)).astype(int)

        if train:
            arrays["tags"] = self._tags(text)
            arrays |= self._turn_targets(dialogue) | self._value_targets(text)
        typed = {
            name: np.asarray(x, np.float32 if name == "goal_odds" else np.int32) for name, x in arrays.items()
        }
        return Encoded(dialogue, typed, matches)

    def _many_hot(self, turns: Iterable[Sequence[Act]]) -> np.ndarray:
        numbers = [[self.labels.argument_number.get(argument_of(act), 0) for act in acts] for acts in turns]
        table = np.zeros((len(numbers), len(self.labels.arguments) + 1), np.int32)
        for row, own in zip(table, numbers, strict=True):
            row[own] = 1
        return table

    def _tags(self, text: _Text) -> np.ndarray:
        """Each token's slot name, and whether it begins a value."""
        tags = np.zeros(len(text.tokens), np.int32)
        for slot, start, stop in text.marked:
            tags[start:stop] = 2 * self.labels.name_number[slot]
            tags[start] += 1
        return tags

    def _turn_targets(self, dialogue: Dialogue) -> Arrays:
        exchanges, labels = list(dialogue.exchanges()), self.labels
        goals = [[labels.goal_number[x.service, x.intent] for x in one.turn.frames] for one in exchanges]
        # The goal that a turn leaves for another service is always decoded, so no head needs to name it.
        others = [[x for x in own[1:] if x != earlier[0]] for earlier, own in pairwise([[0], *goals])]
        return {
            "goals": [[own[0], *more, 0][:2] for own, more in zip(goals, others, strict=True)],
            "restarts": [restarts(x.turn.frames[0], labels.forgets) for x in exchanges],
            "action": [labels.action_number.get(Frame("", x.reply).types, 0) for x in exchanges],
            "arguments": self._many_hot(x.reply for x in exchanges),
        }

    def _value_targets(self, text: _Text) -> Arrays:
        """A query is one slot in one turn. Those that spell out a value go on for further steps."""
        labels = self.labels
        queries, values, written, later = [], [], [], []
        left: list[Frame] = []
        for turn, exchange in enumerate(text.dialogue.exchanges(), start=1):
            frames = exchange.turn.frames
            for frame in (*frames, *(x for x in left if all(x.service != y.service for y in frames))):
                goal = labels.goal_number[frame.service, frame.intent]
                new = to_write(frame, exchange.before, self.config.model.carry, labels.forgets)
                for slot in labels.asked[goal - 1]:
                    steps = self._steps(text, exchange.number, (frame.service, slot), new.get(slot))
                    queries.append((turn, goal, labels.slot_number[frame.service, slot], *steps[0]))
                    if len(steps) > 1:
                        values.append(len(queries))
                        written.append([*steps[:-1], *[(0, END)] * (labels.longest_value + 1 - len(steps))])
                        later += [(len(values), n, *step) for n, step in enumerate(steps[1:])]
            left = [replace(frames[0], acts=())]
        inputs = np.reshape(written, (-1, labels.longest_value, 2))
        arrays = {"value_query": values, "value_tokens": inputs[..., 0], "value_outputs": inputs[..., 1]}
        for prefix, rows, names in (
            ("query", queries, ("turn", "goal", "slot", "token", "output")),
            ("step", later, ("value", "number", "token", "output")),
        ):
            columns = np.reshape(rows, (-1, len(names))).T
            arrays |= {f"{prefix}_{name}": column for name, column in zip(names, columns, strict=True)}
        return arrays

    def _steps(
        self, text: _Text, turn: int, slot: tuple[str, str], spellings: Sequence[str] | None
    ) -> list[Step]:
        labels = self.labels
        if not spellings:
            return [(0, END if spellings is None else CLEAR)]
        if plain(spellings[0]) == DONTCARE:
            return [(0, ANY)]
        if not labels.is_open[labels.slot_number[slot]]:
            return [(0, labels.choice_number[*slot, plain(spellings[0])])]
        if mention := text.find(spellings, turn):
            steps = [(token + 1, END) for token in mention]
        else:
            steps = [(0, labels.piece_number.get(token.piece, END)) for token in split_tokens(spellings[0])]
        return [*steps[: labels.longest_value], (0, END)]
