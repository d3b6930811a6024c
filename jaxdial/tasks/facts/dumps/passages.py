"""Text with linked mentions, as passages.jsonl holds it."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import pairwise
from typing import Any

import msgspec

from jaxdial.errors import InputError
from jaxdial.records import MAX_TEXT_CHARACTERS, parse_json
from jaxdial.tasks.facts.dumps.streams import Lines
from jaxdial.tasks.facts.tables import tidy


class Mention(msgspec.Struct):
    start: int
    end: int
    entity: str


class Passage(msgspec.Struct):
    """Its mentions are in the text's order, and do not overlap."""

    text: str
    mentions: list[Mention]

    def segments(self) -> list[str]:
        """The text between mentions and inside them, in turn."""
        edges = [edge for mention in self.mentions for edge in (mention.start, mention.end)]
        return [self.text[start:end] for start, end in pairwise([0, *edges, len(self.text)])]


def encode_passages(passages: Iterable[Passage]) -> bytes:
    return msgspec.json.Encoder().encode_lines(passages)


def parse_passages(lines: Lines) -> Iterator[Passage]:
    return (_checked(decode(line, _PASSAGE, place), place) for line, place in lines.numbered())


def parse_passage(record: Mapping[str, Any], place: str) -> Passage:
    """A line of passages.jsonl, or a record of the corpus, where TFDS makes `mentions` a dict of lists."""
    try:
        if isinstance(columns := record.get("mentions"), Mapping):
            rows = zip(*columns.values(), strict=True)
            record = {**record, "mentions": [dict(zip(columns, row, strict=True)) for row in rows]}
        passage = msgspec.convert(record, Passage)
        passage.text.encode()  # A lone surrogate would fail in the tokenizer, which names no place.
    except (msgspec.ValidationError, TypeError, ValueError) as error:
        raise InputError(f"{place}: not a passage with text and mentions ({error})") from None
    return _checked(passage, place)


def decode[Record](content: bytes | msgspec.Raw, decoder: msgspec.json.Decoder[Record], place: str) -> Record:
    """Typed JSON, several times faster than `records.validate` gives it."""
    try:
        return decoder.decode(content)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        parse_json(bytes(content), place)  # It words faults of syntax and encoding.
        raise InputError(f"{place}: {error}") from None


def _checked(passage: Passage, place: str) -> Passage:
    if len(passage.text) > MAX_TEXT_CHARACTERS:
        raise InputError(f"{place}: text is longer than the limit of {MAX_TEXT_CHARACTERS:,} characters")
    passage.mentions.sort(key=lambda mention: mention.start)
    free = 0
    for mention in passage.mentions:
        mention.entity = tidy(mention.entity)
        if fault := _fault(mention, passage.text, free):
            raise InputError(f"{place}: the mention from {mention.start} to {mention.end} {fault}")
        free = mention.end
    return passage


def _fault(mention: Mention, text: str, free: int) -> str | None:
    if not 0 <= mention.start < mention.end <= len(text):
        return f"is not a span of the text's {len(text)} characters"
    if mention.start < free:
        return "overlaps the one before it"
    return None if mention.entity else "has an empty entity"


_PASSAGE = msgspec.json.Decoder(Passage)
