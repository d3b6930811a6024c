"""Questions and linked passages. Both are a text with a blank that an entity fills."""

import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import pydantic

from jaxdial.engine.task import Purpose
from jaxdial.errors import InputError
from jaxdial.records import FilledText, validate
from jaxdial.tasks.facts.dumps.passages import parse_passage
from jaxdial.tasks.facts.metaqa import read_metaqa_questions
from jaxdial.tasks.facts.tables import tidy

MASK = "[MASK]"
MAX_QUESTION_CHARACTERS = 5_000


class Mention(NamedTuple):
    start: int
    end: int
    entity: str


@dataclass(frozen=True)
class Example:
    """`text[blank[0]:blank[1]]` is hidden from the model. A question has None for its `mentions`."""

    text: str
    blank: tuple[int, int]
    answers: tuple[str, ...] = ()
    mentions: tuple[Mention, ...] | None = None
    id: Any = None


class _Question(pydantic.BaseModel, coerce_numbers_to_str=True):
    question: FilledText = pydantic.Field(max_length=MAX_QUESTION_CHARACTERS)
    answers: list[str] = []
    id: Any = None


def parse_example(record: Any, place: str, purpose: Purpose) -> Example:
    if purpose != "predict" and isinstance(record, Mapping) and "text" in record and "question" not in record:
        return _passage(record, place)
    given = validate(_Question, record, place)
    if purpose != "predict" and not given.answers:
        raise InputError(f"{place}: answers is missing or empty; list the ids of the right entities")
    text = tidy(given.question)
    if text.count(MASK) > 1:
        raise InputError(f"{place}: question has {text.count(MASK)} {MASK} tokens; keep one")
    text = text if MASK in text else f"{text} {MASK}"
    blank = text.index(MASK)
    return Example(text, (blank, blank + len(MASK)), tuple(map(tidy, given.answers)), id=given.id)


def read_examples(path: str, purpose: Purpose) -> list[Example]:
    return [parse_example(*question, purpose) for question in read_metaqa_questions(path)]


def _passage(record: Mapping[str, Any], place: str) -> Example:
    """Evaluation always masks the same mention. Training draws one on each visit."""
    passage = parse_passage(record, place)
    mentions = tuple(Mention(x.start, x.end, x.entity) for x in passage.mentions)
    if not mentions:
        return Example(passage.text, (0, 0), (), (), record.get("id"))
    masked = mentions[zlib.crc32(passage.text.encode()) % len(mentions)]
    return Example(passage.text, masked[:2], (masked.entity,), mentions, record.get("id"))
