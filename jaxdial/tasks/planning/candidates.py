"""The ranker's listed candidates, which are the training topics and the profile's values, and their features.

Some features are votes of the training dialogues that resemble this one. A training dialogue never counts
itself, so a topic that only it has is as new to it as an unseen topic is in use.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from hashlib import sha256
from itertools import groupby, pairwise
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from jaxdial.tasks.planning.data import Profile, Turn, Utterance, plain
from jaxdial.text.lexical import GramIndex

_COMMON = 0.04  # A profile's key, or a fact of it, is a feature if this share of dialogues has it.
_MOST_KEYS = 96
_SHARPNESS = (4, 16)


class Listed(NamedTuple):
    names: list[str]
    #: [turns, candidates, features], and whether each is a candidate at all.
    features: np.ndarray
    present: np.ndarray
    #: [turns, candidates]: how much of a training dialogue's own is in the counts of its gold type.
    own: np.ndarray
    #: [utterances, features]: what the topics that are named so far say of the types, and the profile.
    hints: np.ndarray


def fingerprint(text: str) -> str:
    """A run keeps these instead of its training profiles."""
    return sha256(text.encode(errors="replace")).hexdigest()[:10]


def collect_precedents(turns: Sequence[Turn], types: Sequence[str], topics: Sequence[str]) -> dict[str, Any]:
    type_number, topic_number = ({plain(x): n for n, x in enumerate(names)} for names in (types, topics))
    dialogues = defaultdict(list)
    for turn in turns:
        dialogues[turn.dialogue].append(turn)
    precedents = {}
    for name, own in dialogues.items():
        steps = [(type_number[plain(x.goal_type)], topic_number[plain(x.topic)]) for x in own]
        named = np.flatnonzero(_mentions([*topic_number], own[-1].history).any(axis=0))
        keys = {*_values(own[-1].profile), *(plain(topics[n]) for n in named.tolist())}
        precedents[fingerprint(name)] = {
            "keys": sorted(map(fingerprint, keys)),
            "steps": [[*x] for x, _ in groupby(steps)],
        }

    def common(names: Iterable[str]) -> list[str]:
        return sorted(
            x
            for x, count in Counter(names).most_common(_MOST_KEYS)
            if count > max(1, _COMMON * len(dialogues))
        )

    profiles = [own[-1].profile for own in dialogues.values()]
    return {
        "precedents": precedents,
        "profile_keys": common(key for profile in profiles for key, _ in profile),
        "profile_facts": common(fact for profile in profiles for fact in _facts(profile)),
    }


class Candidates:
    def __init__(self, learned: dict[str, Any]) -> None:
        self._topics, precedents = learned["topics"], learned["precedents"]
        self._profile_keys, self._profile_facts = learned["profile_keys"], learned["profile_facts"]
        self._number = {name: number for number, name in enumerate(precedents)}
        steps = [x["steps"] for x in precedents.values()]
        #: Rows of (dialogue, type, topic), and of (dialogue, topic, the type and the topic that come next).
        self._steps = np.array(sorted({(n, *step) for n, own in enumerate(steps) for step in own}))
        self._next = np.reshape(
            [(n, a[1], *b) for n, own in enumerate(steps) for a, b in pairwise(own)], (-1, 4)
        ).astype(int)
        self.counts = np.zeros((len(learned["types"]), len(self._topics)), np.float32)
        np.add.at(self.counts, tuple(self._steps.T[1:]), 1)

        self._key_number = {
            x: n for n, x in enumerate(sorted({k for x in precedents.values() for k in x["keys"]}))
        }
        pairs = [(n, self._key_number[key]) for n, x in enumerate(precedents.values()) for key in x["keys"]]
        shape = len(precedents), len(self._key_number)
        self._keys = scipy.sparse.csc_array(
            (np.ones(len(pairs)), np.reshape(pairs, (-1, 2)).astype(int).T), shape
        )

    def __call__(self, turns: Sequence[Turn], types: Sequence[int], trained_on: bool) -> Listed:
        """The turns continue each other. `types` are their gold ones, and count only if `trained_on`."""
        history, profile = turns[-1].history, turns[-1].profile
        names = {plain(x): x for x in self._topics}
        names |= {key: x for key, x in _values(profile).items() if key not in names}
        keys, known = [*names], len(self._topics)
        itself = self._number.get(fingerprint(turns[0].dialogue), -1) if trained_on else -1
        own = np.zeros((len(self.counts), len(keys)), np.float32)
        own[*self._steps[self._steps[:, 0] == itself].T[1:]] = 1
        counts = np.pad(self.counts, ((0, 0), (0, len(keys) - known))) - own

        listed = np.zeros((len(keys), len(self._profile_keys) + 3), np.float32)
        for key, values in profile:
            column = self._profile_keys.index(key) if key in self._profile_keys else -1
            for place, value in enumerate(values):
                listed[keys.index(plain(value)), [column, -1]] = 1
                listed[keys.index(plain(value)), -3:-1] = place == 0, place == len(values) - 1
        seen = counts.sum(axis=0)
        present = (seen > 0) | (listed[:, -1] > 0)
        constant = [np.log1p(seen), seen > 0, np.log([len(key) + 1 for key in keys]) / 3, *listed.T]

        named = _mentions(keys, history) * present
        cosines = GramIndex([*names.values()]).cosines([x.text for x in history])
        by_agent = np.array([[x.role == "agent"] for x in history])
        kinds = counts / np.maximum(seen, 1)
        facts = {*_facts(profile), *(key for key, _ in profile)}
        about = [x in facts for x in (*self._profile_keys, *self._profile_facts)]
        features, hints, latest = {}, [], -1
        for said in range(1, len(history) + 1):
            if named[said - 1, :known].any():
                latest = int((named[said - 1, :known] * [len(key) for key in keys[:known]]).argmax())
            so_far = [keys[n] for n in np.flatnonzero(named[:said, :known].any(axis=0))]
            votes = [self._votes(x, latest, itself) for x in ([*so_far, *_values(profile)], so_far)]
            hints.append(np.concatenate([kinds @ named[said - 1], *(x for _, x in votes), about]))
            if any(len(turn.history) == said for turn in turns):
                recent = [x[max(0, said - n)] * (n <= said) for x in (named, cosines) for n in range(1, 5)]
                fading = 0.7 ** np.arange(said)[::-1, None]
                mentions = [
                    (x[:said] * y[:said]).max(axis=0)
                    for x in (named, cosines)
                    for y in (by_agent, ~by_agent, fading)
                ]
                voted = np.pad(np.concatenate([x for x, _ in votes]), ((0, 0), (0, len(keys) - known)))
                features[said] = np.stack(
                    [*recent, *mentions, np.arange(len(keys)) == latest, *voted, *constant], axis=1
                )
        return Listed(
            [*names.values()],
            np.array([features[len(turn.history)] for turn in turns], np.float16),
            np.tile(present, (len(turns), 1)),
            own[types] if trained_on else np.zeros((len(turns), len(keys)), np.float32),
            np.array(hints, np.float32),
        )

    def _votes(self, keys: Sequence[str], latest: int, itself: int) -> tuple[np.ndarray, np.ndarray]:
        """The topics and the types of like dialogues: at all, and right after the latest topic."""
        columns = sorted({self._key_number.get(fingerprint(key), -1) for key in keys} - {-1})
        has = self._keys[:, columns].toarray()
        others = np.arange(len(has)) != itself
        shared = has[others].sum(axis=0)
        rarity = np.log((1 + others.sum()) / (1 + shared)) * (shared > 0)
        likeness = has @ rarity / max(rarity.sum(), 1) * others
        (dialogue, kind, topic), following = self._steps.T, self._next[self._next[:, 1] == latest].T
        topics, types = [], []
        for sharpness in _SHARPNESS:
            weights = np.exp(sharpness * likeness) * others
            for weight, its_type, its_topic in (
                (weights[dialogue] / max(weights.sum(), 1), kind, topic),
                (weights[following[0]] / max(weights[following[0]].sum(), 1), *following[2:]),
            ):
                topics.append(np.sqrt(np.bincount(its_topic, weight, len(self._topics))))
                types.append(np.sqrt(np.bincount(its_type, weight, len(self.counts))))
        closest = np.zeros(len(self._topics))
        np.maximum.at(closest, topic, likeness[dialogue])
        return np.array([*topics, closest]), np.concatenate(types)


def _values(profile: Profile) -> dict[str, str]:
    return {plain(value): value for _, values in profile for value in values}


def _facts(profile: Profile) -> list[str]:
    """Each key with each of its values, and with their number."""
    facts = (f"{key}: {fact}" for key, values in profile for fact in (*map(plain, values), f"#{len(values)}"))
    return sorted({*map(fingerprint, facts)})


def _mentions(keys: Sequence[str], history: Sequence[Utterance]) -> np.ndarray:
    """[utterances, keys]"""
    texts, spaced = [f" {plain(x.text)} " for x in history], [f" {key} " for key in keys]
    return np.array([[key in text for key in spaced] for text in texts], np.float32)
