"""Finding entities' names in a question, whatever its case, spacing and punctuation."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import ahocorasick_rs
import regex

from jaxdial.tasks.facts.knowledge import Entity
from jaxdial.text.korean import PARTICLE_PATTERN

_IGNORED = regex.compile(r"[\s\p{P}]+")
_QUALIFIER = regex.compile(r"\s*\([^()]*\)$")
# Korean writes particles and endings onto a name, and Chinese and Japanese have no spaces at all.
_INSIDE_WORD = regex.compile(
    r"(?V1)(?<=[\w--[\p{Han}\p{Hira}\p{Kana}]])[\w--[\p{Han}\p{Hira}\p{Kana}\p{Hangul}]]"
)
_INSIDE_KOREAN = regex.compile(r"(?<=\w)\p{Hangul}")
_PARTICLE = regex.compile(PARTICLE_PATTERN)


class Match(NamedTuple):
    """`text[start:end]` is a name of these entities."""

    start: int
    end: int
    entities: Sequence[int]
    #: A longer match holds this one.
    nested: bool
    #: It begins inside a Korean word, or what follows it there is no particle.
    ragged: bool


class NameIndex:
    """Entities are numbered from 1. "Mercury (planet)" also answers to "Mercury"."""

    def __init__(self, entities: Sequence[Entity]) -> None:
        bearers = defaultdict(list)
        for number, entity in enumerate(entities, start=1):
            for name in {_plain(x) for x in (entity.name, _QUALIFIER.sub("", entity.name), *entity.aliases)}:
                bearers[name].append(number)
        bearers.pop("", None)
        self._bearers = list(bearers.values())
        self._automaton = ahocorasick_rs.AhoCorasick(
            bearers, store_patterns=False, implementation=ahocorasick_rs.Implementation.ContiguousNFA
        )

    def find(self, text: str, most: int) -> list[Match]:
        """The `most` longest matches, longest first.

        >>> NameIndex([Entity("a", "New York"), Entity("b", "York")]).find("Is newyork old?", 5)
        [Match(start=3, end=10, entities=[1], nested=False, ragged=False)]
        """
        letters = list(map(_plain, text))
        places = [place for place, letter in enumerate(letters) for _ in letter]
        found = [
            (places[first], places[stop - 1] + 1, name)
            for name, first, stop in self._automaton.find_matches_as_indexes(
                "".join(letters), overlapping=True
            )
        ]
        whole = [x for x in found if not (_INSIDE_WORD.match(text, x[0]) or _INSIDE_WORD.match(text, x[1]))]
        matches: list[Match] = []
        for start, end, name in sorted(whole, key=lambda x: (x[0] - x[1], x[0]))[:most]:
            nested = any(longer.start <= start and end <= longer.end for longer in matches)
            runs_on = _INSIDE_KOREAN.match(text, end) and not _PARTICLE.match(text, end)
            ragged = bool(runs_on or _INSIDE_KOREAN.match(text, start))
            matches.append(Match(start, end, self._bearers[name], nested, ragged))
        return matches


def _plain(text: str) -> str:
    return _IGNORED.sub("", text).casefold()
