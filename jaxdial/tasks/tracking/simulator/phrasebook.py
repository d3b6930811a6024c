"""Generation: an utterance dictionary from acts to wording, learned from a corpus."""

import random
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple, Self

from jaxdial.tasks.tracking.data import Act, Dialogue, Frame, Span
from jaxdial.tasks.tracking.schema import DONTCARE, NO_INTENT, plain
from jaxdial.text.korean import agree

#: An act, its slot, and the value that the wording fixes, or "" if a value is filled in or there is none.
type Key = tuple[str, str, str]
#: Texts, with the name of a slot between each two.
type Template = tuple[str, ...]
#: A service and an intent.
type Scope = tuple[str, str]

#: INFORM of a slot that the system has just asked for. Its wording may be the bare value.
ANSWER = "ANSWER"


class Entry(NamedTuple):
    scope: Scope
    keys: tuple[Key, ...]
    template: Template


def fill(template: Template, values: Mapping[str, str]) -> tuple[str, list[Span]]:
    """The text, in which Korean particles agree with the values before them, and where those are."""
    text, spans = template[0], []
    for slot, following in zip(template[1::2], template[2::2], strict=True):
        spans.append(Span(slot, len(text), len(text) + len(values[slot])))
        text += values[slot] + agree(values[slot], following)
    return text, spans


def bare_template(act: str, slot: str, has_value: bool) -> Template:
    """For an act that the corpus has no words for."""
    if act == ANSWER:
        return "", slot, ""
    words = f"{act} {slot}".replace("_", " ").strip()
    return (f"{words.lower()}: ", slot, "") if has_value else (words.lower(),)


class Phrasebook:
    def __init__(self, entries: Sequence[Entry]) -> None:
        self.entries = entries
        self._templates: dict[Scope, dict[tuple[Key, ...], list[Template]]] = defaultdict(dict)
        for (service, intent), keys, template in entries:
            for scope in ((service, intent), (service, "")):
                self._templates[scope].setdefault(keys, []).append(template)
        self._fixed = {"", DONTCARE, *(value for entry in entries for _, _, value in entry.keys)}
        self._cover = cache(self._cover_anew)

    @classmethod
    def learn(cls, dialogues: Sequence[Dialogue], role: str) -> Self:
        return cls([entry for dialogue in dialogues for entry in _entries(dialogue, role)])

    def commonest(self) -> Phrasebook:
        """One wording for each meaning, among those whose values can be told apart again."""
        kept: dict[tuple, Entry] = {}
        for entry, _ in Counter(self.entries).most_common():
            if all(text.strip() for text in entry.template[2:-1:2]) and any(entry.template[::2]):
                kept.setdefault(entry[:2], entry)
        return Phrasebook([*kept.values()])

    def to_json(self) -> Any:
        return self.entries

    @classmethod
    def from_json(cls, entries: Any) -> Self:
        return cls([Entry(tuple(scope), tuple(map(tuple, keys)), tuple(x)) for scope, keys, x in entries])

    def say(
        self,
        scope: Scope,
        acts: Sequence[Act],
        rng: random.Random,
        asked: Collection[str] = (),
        borrow: bool = False,
    ) -> list[str]:
        """As few utterances as say all of `acts`. With `borrow`, other intents lend their wording."""
        values = {act.slot: act.values[0] for act in acts if act.values}
        meanings = tuple((_name(act, asked), act.slot, plain(values.get(act.slot, ""))) for act in acts)
        # Only a value that some wording fixes can matter, which keeps the cache small.
        known = tuple((act, slot, value if value in self._fixed else "*") for act, slot, value in meanings)
        choices, left = self._cover(scope, known, borrow)
        texts = [fill(rng.choice(templates), values)[0] for templates in choices]
        # A user's "no" or "thanks" can go unsaid beside something else.
        unsaid = [x for x in left if x[1] or not (borrow and texts)]
        return texts + [fill(bare_template(act, slot, bool(value)), values)[0] for act, slot, value in unsaid]

    def _cover_anew(
        self, scope: Scope, meanings: tuple[Key, ...], borrow: bool
    ) -> tuple[list[list[Template]], list[Key]]:
        """Greedily, the largest entries that fit; and the meanings that none says."""
        choices, left = [], list(meanings)
        attempts = [(scope, False), *[((scope[0], ""), False), ((scope[0], ""), True)] * borrow]
        for own_scope, loosely in attempts:
            book = self._templates[own_scope]
            for keys in sorted(book, key=lambda keys: (keys[0][0] != "INFORM_INTENT", -len(keys), keys)):
                said = [x for x in left if any(_says(key, x, book[keys][0], loosely) for key in keys)]
                if len(said) == len(keys):
                    choices.append(book[keys])
                    left = [x for x in left if x not in said]
        return choices, left


def _says(key: Key, meaning: Key, template: Template, loosely: bool) -> bool:
    """Loosely, an answer's wording also serves to inform, and the reverse."""
    same_act = key[0] == meaning[0] or (loosely and {key[0], meaning[0]} == {ANSWER, "INFORM"})
    fits = meaning[2] not in ("", DONTCARE) if key[1] in template[1::2] else key[2] == meaning[2]
    return same_act and key[1] == meaning[1] and fits


def _name(act: Act, asked: Collection[str]) -> str:
    return ANSWER if act.act == "INFORM" and act.slot in asked else act.act


def _entries(dialogue: Dialogue, role: str) -> Iterator[Entry]:
    asked: set[str] = set()
    intents: dict[str, str] = {}
    for turn in dialogue.turns:
        if turn.role == "user":
            intents |= {frame.service: frame.intent for frame in turn.frames}
        if turn.role == role and len(turn.frames) == 1 and (frame := turn.frames[0]).acts:
            scope = frame.service, intents.get(frame.service, NO_INTENT)
            if entry := _entry(scope, " ".join(turn.text.splitlines()), frame, asked):
                yield entry
        asked = {act.slot for act in turn.acts if act.act == "REQUEST" and turn.role == "agent"}


def _entry(scope: Scope, text: str, frame: Frame, asked: Collection[str]) -> Entry | None:
    """None if the spans do not stand one each for the acts' values."""
    acts = [act._replace(values=()) if act.act == "REQUEST" else act for act in frame.acts]
    spans = sorted(frame.spans, key=lambda span: span.start)
    slots, template, end = [span.slot for span in spans], [], 0
    for span in spans:
        if (
            span.start < end
            or slots.count(span.slot) > 1
            or not any(x.slot == span.slot and x.values for x in acts)
        ):
            return None
        template += [text[end : span.start], span.slot]
        end = span.end
    keys = {(_name(x, asked), x.slot, "" if x.slot in slots else plain("".join(x.values[:1]))) for x in acts}
    ordered = sorted(keys, key=lambda key: (key[0] != "INFORM_INTENT", key))
    return Entry(scope, tuple(ordered), (*template, text[end:]))
