"""The paper's three base systems: a gazetteer for slots, and rules and word frequencies for the goal.

All three are counts over the training dialogues. For one of those, its own counts are taken away first, so
the network sees what a system trained on the others would say.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple, Self

import ahocorasick_rs
import numpy as np
from scipy.special import softmax

from jaxdial.records import read_json, write_json
from jaxdial.tasks.tracking.data import Dialogue
from jaxdial.tasks.tracking.labels import Labels
from jaxdial.text.familiarity import fingerprint
from jaxdial.text.syllables import words_of

_FEATURES = 2**16
_SMOOTHING = 0.1
# A word or a pair is a rule for a goal if it has been seen so often, and so seldom with another.
_RULE_COUNT, _RULE_PRECISION = 3, 0.95


class Match(NamedTuple):
    """Tokens `start` to `stop` of an utterance are a known value of a slot."""

    start: int
    stop: int
    slot: int


class BaseSystems:
    def __init__(self, labels: Labels, values: dict[str, list[list[int]]], counts: np.ndarray) -> None:
        """`values` has (slot, dialogues) pairs. `counts[feature, goal]` counts turns; row 0 counts all."""
        self._labels, self._values, self._counts = labels, values, counts
        self._totals = counts[1:].sum(axis=0)

    @classmethod
    def fit(cls, labels: Labels, dialogues: Sequence[Dialogue]) -> Self:
        values = defaultdict(list)
        seen = Counter(entry for dialogue in dialogues for entry in _entries(dialogue, labels))
        for (value, slot), count in sorted(seen.items()):
            values[value].append([slot, count])
        counts = np.zeros((_FEATURES, len(labels.goals)), np.int32)
        for dialogue in dialogues:
            for features, goal in _observations(dialogue, labels):
                counts[features, goal] += 1
        return cls(labels, dict(values), counts)

    def save(self, folder: Path) -> None:
        write_json(folder / "gazetteer.json", self._values)
        np.savez_compressed(folder / "goal_counts.npz", counts=self._counts)

    @classmethod
    def restore(cls, labels: Labels, folder: Path) -> Self:
        with np.load(folder / "goal_counts.npz") as arrays:
            return cls(labels, read_json(folder / "gazetteer.json"), arrays["counts"])

    @cached_property
    def _automaton(self) -> tuple[ahocorasick_rs.AhoCorasick, list[str]]:
        return ahocorasick_rs.AhoCorasick([f" {value} " for value in self._values]), list(self._values)

    def knows(self, gram: str) -> bool:
        """Whether a user has said this word or pair. Hashes collide, so each word must also be known."""
        known = self._labels.word_number
        return all(word in known for word in gram.split()) and bool(self._counts[_feature(gram)].any())

    def tag(self, dialogue: Dialogue, without: Dialogue | None = None) -> list[list[Match]]:
        """For each utterance, the longest known value of each slot."""
        automaton, values = self._automaton
        own = _entries(without, self._labels) if without else set()
        tagged = []
        for turn in dialogue.turns:
            text, best = f" {' '.join(words_of(turn.text))} ", {}
            found = automaton.find_matches_as_indexes(text, overlapping=True)
            places = np.cumsum(np.array([text]).view("U1") == " ") - 1
            for pattern, start, stop in sorted(found, key=lambda x: (x[2] - x[1], x[1])):
                for slot, count in self._values[values[pattern]]:
                    if count > ((values[pattern], slot) in own):
                        best[slot] = Match(int(places[start]), int(places[stop - 1]), slot)
            tagged.append(list(best.values()))
        return tagged

    def goals(self, dialogue: Dialogue, without: Dialogue | None = None) -> tuple[np.ndarray, np.ndarray]:
        """For each user turn, the goal of its commonest rule or 0, and naive Bayes's probabilities."""
        turns = [_features(turn.text) for turn in dialogue.turns if turn.role == "user"]
        left_out = _observations(without, self._labels) if without else []
        features = np.unique(np.concatenate([*turns, *(own for own, _ in left_out)]))
        counts, totals = self._counts[features], self._totals.copy()
        for own, goal in left_out:
            counts[np.searchsorted(features, own), goal] -= 1
            totals[goal] -= len(own) - 1

        seen, commonest = counts.sum(axis=1), counts.max(axis=1)
        is_rule = (features > 0) & (commonest >= _RULE_COUNT) & (commonest >= _RULE_PRECISION * seen)
        likelihoods = np.log((counts + _SMOOTHING) / (totals + _SMOOTHING * _FEATURES)) * (seen > 0)[:, None]
        likelihoods[0] = np.where(counts[0] > 0, np.log(counts[0] + _SMOOTHING), -1e9)  # The prior.
        rules, scores = [], []
        for rows in (np.searchsorted(features, turn) for turn in turns):
            strongest = rows[np.argmax((commonest * is_rule)[rows])]
            rules.append(counts[strongest].argmax() * is_rule[strongest])
            scores.append(likelihoods[rows].sum(axis=0))
        return np.array(rules), softmax(scores, axis=1).astype(np.float32)


def _entries(dialogue: Dialogue, labels: Labels) -> set[tuple[str, int]]:
    frames = (frame for turn in dialogue.turns for frame in turn.frames)
    spellings = {
        (x.service, slot, value) for x in frames for slot, values in x.state.items() for value in values
    }
    return {
        (" ".join(words_of(value)), labels.slot_number[service, slot]) for service, slot, value in spellings
    }


def _observations(dialogue: Dialogue, labels: Labels) -> list[tuple[np.ndarray, int]]:
    return [
        (_features(turn.text), labels.goal_number[turn.frames[0].service, turn.frames[0].intent])
        for turn in dialogue.turns
        if turn.role == "user"
    ]


def _features(text: str) -> np.ndarray:
    """The hashes of the distinct words and pairs of words, after a 0 that every text has."""
    words = words_of(text)
    grams = (*words, *map(" ".join, pairwise(words)))
    return np.array([0, *sorted(set(map(_feature, grams)))])


def _feature(gram: str) -> int:
    return fingerprint(gram) % (_FEATURES - 1) + 1
