"""Cutting a paragraph into passages that fit the model, between sentences where that is possible."""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import regex

from jaxdial.backbones.tokenizer import Tokenizer
from jaxdial.tasks.facts.dumps.passages import Mention, Passage
from jaxdial.text.splitting import split_spans

_WORD = regex.compile(r"\s*+\S{1,40}|\s++")
_INSIDE_WORD, _BETWEEN_WORDS, _BETWEEN_SENTENCES = range(3)


class _Unit(NamedTuple):
    """A word or a mention, which is never cut. `seam` is how good a cut before it would be."""

    start: int
    end: int
    tokens: int
    seam: int
    entity: str | None


class Cutter:
    """`tokens` counts the special tokens that the model puts around a passage."""

    def __init__(self, tokenizer: Tokenizer, tokens: int, mentions: int) -> None:
        self._tokenizer = tokenizer
        self._room = tokens - tokenizer.special_count(1)
        self._mentions = mentions
        self._count = lru_cache(2**17)(lambda word: len(tokenizer.ids([word])[0]))

    def cut(self, paragraph: Passage) -> Iterator[Passage]:
        """Leaves out passages with nothing to learn from: those without a mention, or with nothing else."""
        readable = [x for x in paragraph.mentions if self._count(paragraph.text[x.start : x.end])]
        for passage in self._fit(Passage(paragraph.text, readable), self._room):
            if len(passage.mentions) > 1 or any(map(str.isalnum, "".join(passage.segments()[::2]))):
                yield passage

    def _fit(self, passage: Passage, room: int) -> Iterator[Passage]:
        if not passage.mentions:
            return
        fits = len(passage.mentions) <= self._mentions
        if fits and sum(map(len, self._tokenizer.ids(passage.segments()))) <= self._room:
            yield passage
        elif room:
            # Some tokenizers split a word otherwise at the edge of a text, so each piece is counted again.
            for units in self._runs(self._units(passage), room):
                yield from self._fit(_joined(passage.text, units), room * 7 // 8)

    def _units(self, passage: Passage) -> list[_Unit]:
        text, position = passage.text, 0
        spans: list[tuple[int, int, str | None]] = []
        for mention in passage.mentions:
            spans += [(x.start(), x.end(), None) for x in _WORD.finditer(text, position, mention.start)]
            spans.append((mention.start, position := mention.end, mention.entity))
        spans += [(x.start(), x.end(), None) for x in _WORD.finditer(text, position)]

        sentences = {start for start, _ in split_spans(text)}
        units = []
        for start, end, entity in spans:
            word = text[start:end]
            if end - len(word.lstrip()) in sentences:
                seam = _BETWEEN_SENTENCES
            else:
                seam = _BETWEEN_WORDS if word[0].isspace() else _INSIDE_WORD
            units.append(_Unit(start, end, self._count(word), seam, entity))
        return units

    def _runs(self, units: list[_Unit], room: int) -> Iterator[list[_Unit]]:
        """Each run ends at the last of the best seams in its reach. A unit too long for any is dropped."""
        first = 0
        while first < len(units):
            stop, tokens, mentions = first, 0, 0
            while stop < len(units):
                tokens += units[stop].tokens
                mentions += units[stop].entity is not None
                if tokens > room or mentions > self._mentions:
                    break
                stop += 1
            if first < stop < len(units):
                stop = max(range(first + 1, stop + 1), key=lambda index: (units[index].seam, index))
            if first < stop:
                yield units[first:stop]
            first = max(stop, first + 1)


def _joined(text: str, units: list[_Unit]) -> Passage:
    start, end = units[0].start, units[-1].end
    piece = text[start:end]
    # White space at the ends is dropped, but not out of a mention.
    linked = [unit for unit in units if unit.entity]
    start = min([end - len(piece.lstrip()), *(unit.start for unit in linked[:1])])
    end = max([units[0].start + len(piece.rstrip()), *(unit.end for unit in linked[-1:])])
    return Passage(text[start:end], [Mention(x.start - start, x.end - start, x.entity or "") for x in linked])
