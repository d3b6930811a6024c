"""The system's words, and the user's understanding of them: one utterance dictionary, read both ways."""

import random
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import regex

from jaxdial.tasks.tracking.data import Act
from jaxdial.tasks.tracking.labels import Argument
from jaxdial.tasks.tracking.simulator.phrasebook import Key, Phrasebook, Scope, Template, bare_template
from jaxdial.text.korean import either_form


class Heard(NamedTuple):
    acts: Sequence[Act]
    #: The goals that the system words in this way. Empty if the words do not tell.
    scopes: frozenset[Scope] = frozenset()

    def slots(self, act: str) -> dict[str, str]:
        return {x.slot: "".join(x.values[:1]) for x in self.acts if x.act == act}


class _Reading(NamedTuple):
    #: Words that the utterance must hold, which are cheaper to look for than the pattern.
    anchor: str
    pattern: regex.Pattern
    template: Template
    keys: dict[tuple[Key, ...], set[Scope]]


class Understanding:
    def __init__(self, wording: Phrasebook, arguments: Sequence[Argument]) -> None:
        self._wording = wording
        meanings: dict[Template, dict[tuple[Key, ...], set[Scope]]] = defaultdict(lambda: defaultdict(set))
        for scope, keys, template in wording.entries:
            meanings[template][keys].add(scope)
        for act, slot, _ in arguments:
            for has_value in (False, True):
                meanings[bare_template(act, slot, has_value)].setdefault(((act, slot, ""),), set())
        most_specific = sorted(meanings, key=lambda template: -sum(map(len, template[::2])))
        self._readings = [_Reading(_anchor(x), _pattern(x), x, meanings[x]) for x in most_specific]

    def word(self, scope: Scope, acts: Sequence[Act], rng: random.Random) -> str:
        """What the system says, an utterance of the dictionary on each line."""
        return "\n".join(self._wording.say(scope, acts, rng))

    def __call__(self, text: str, expected: Scope) -> Heard:
        """Words that have several meanings are taken in the one that fits the user's own goal."""
        acts, scopes = [], set()
        for line in text.split("\n"):
            for anchor, pattern, template, meanings in self._readings:
                if anchor in line and (match := pattern.fullmatch(line)):
                    values = dict(zip(template[1::2], match.groups(), strict=True))
                    keys = max(meanings, key=lambda keys: expected in meanings[keys])
                    said = ((act, slot, values.get(slot, fixed)) for act, slot, fixed in keys)
                    acts += [Act(act, slot, (value,) if value else ()) for act, slot, value in said]
                    scopes |= meanings[keys]
                    break
        return Heard(acts, frozenset(scopes))


def _anchor(template: Template) -> str:
    """A particle after a value can change, so the first word there does not count."""
    return max([template[0], *(text.partition(" ")[2] for text in template[2::2])], key=len)


def _pattern(template: Template) -> regex.Pattern:
    return regex.compile("(.+?)".join([regex.escape(template[0]), *map(either_form, template[2::2])]))
