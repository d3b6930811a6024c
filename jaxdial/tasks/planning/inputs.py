"""Histories and profiles as tokens, and which turns can share a pass."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from jaxdial.backbones.tokenizer import Tokenizer, Tokens
from jaxdial.tasks.planning.data import Profile, Turn, Utterance


@dataclass(frozen=True)
class Inputs:
    tokenizer: Tokenizer
    length: int

    def utterances(self, turns: Sequence[Turn]) -> dict[Utterance, np.ndarray]:
        """Each distinct utterance under its role."""
        said = [*dict.fromkeys(x for turn in turns for x in turn.history[-self.length :])]
        return dict(zip(said, self.tokenizer.ids([f" {x.role}: {x.text}" for x in said]), strict=True))

    def profiles(self, turns: Sequence[Turn]) -> dict[Profile, np.ndarray]:
        """Each distinct profile, in at most half of an input."""
        profiles = [*dict.fromkeys(turn.profile for turn in turns)]
        texts = ["".join(f" {key}: {', '.join(values)}." for key, values in x) for x in profiles]
        return {
            x: ids[: self.length // 2] for x, ids in zip(profiles, self.tokenizer.ids(texts), strict=True)
        }

    def pairs(self, turns: Sequence[Turn]) -> Iterator[Tokens]:
        """For a model that reads each turn anew: the latest history, and the profile after it."""
        said, profiles = self.utterances(turns), self.profiles(turns)
        for turn in turns:
            after = [profiles[turn.profile]] * bool(turn.profile)
            room = self.length - self.tokenizer.special_count(1 + len(after)) - sum(map(len, after))
            history = np.concatenate([said[x] for x in turn.history[-self.length :]])
            yield self.tokenizer.join(history[-room:], *after)[0]


def shared_passes(turns: Sequence[Turn], fits: Callable[[list[int]], bool]) -> Iterator[list[int]]:
    """Runs of turns that each continue the one before, as long as `fits` takes them whole."""
    numbers: list[int] = []
    for number, turn in enumerate(turns):
        if numbers and not (turn.continues(turns[numbers[-1]]) and fits([*numbers, number])):
            yield numbers
            numbers = []
        numbers.append(number)
    yield numbers
