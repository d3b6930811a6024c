"""The examples of selection, and single records as users write them."""

from bisect import bisect_left, bisect_right
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import accumulate, pairwise
from typing import Annotated, Any

import pydantic
from pydantic import BaseModel, Field

from jaxdial.engine.task import Purpose
from jaxdial.errors import InputError
from jaxdial.records import MAX_TEXT_CHARACTERS, SAYS_SOMETHING, Said, Text, validate
from jaxdial.text.normalize import locate
from jaxdial.text.splitting import split_spans

MAX_SPANS = 100_000


@dataclass(frozen=True)
class Document:
    """`spans` are (start, end) offsets into `text`, in order."""

    text: str
    spans: tuple[tuple[int, int], ...]

    def span_texts(self) -> list[str]:
        return [self.text[start:end] for start, end in self.spans]

    def covering(self, start: int, end: int) -> tuple[int, int]:
        """The first and last span that these characters touch."""
        first = min(bisect_right(self.spans, start, key=lambda span: span[1]), len(self.spans) - 1)
        return first, max(first, bisect_left(self.spans, end, key=lambda span: span[0]) - 1)


@dataclass(frozen=True)
class Utterance:
    """`grounding` lists the spans that it rests on. It is a training target, and never an input."""

    role: str
    text: str
    grounding: tuple[int, ...] = field(default=(), compare=False)


@dataclass(frozen=True)
class Turn:
    """A history, oldest first, that the agent is about to answer. `span` locates the answer, for training."""

    history: tuple[Utterance, ...]
    document: Document
    id: Any = None
    answer: str = ""
    span: tuple[int, int] | None = None


class _Request(BaseModel):
    id: Any = None
    history: Annotated[list[Said], SAYS_SOMETHING]
    document: list[Text]

    @pydantic.field_validator("document", mode="before")
    @classmethod
    def _text_or_spans(cls, document: Any) -> Any:
        if not isinstance(document, str | list | tuple):
            raise ValueError("should be a text or a list of spans")
        return [document] if isinstance(document, str) else document


class _Record(_Request):
    answer: Text
    start: int | None = Field(default=None, ge=0)


def parse_turn(record: Any, place: str, purpose: Purpose) -> Turn:
    request = validate(_Request if purpose == "predict" else _Record, record, place)
    document = _document(tuple(request.document), is_split=not isinstance(record["document"], str))
    if not document.text.strip():
        raise InputError(f"{place}: document is empty")
    if len(document.text) > MAX_TEXT_CHARACTERS or len(document.spans) > MAX_SPANS:
        raise InputError(
            f"{place}: document has over {MAX_TEXT_CHARACTERS:,} characters or {MAX_SPANS:,} spans"
        )
    history = tuple(Utterance(said.role, said.text) for said in request.history)
    if not isinstance(request, _Record):
        return Turn(history, document, request.id)

    span = locate(request.answer, document.text, request.start) if purpose == "train" else None
    if purpose == "train" and span is None:
        where = "in the document" if request.start is None else f"at its start, {request.start}"
        raise InputError(f"{place}: the answer {request.answer[:60]!r} is not {where}")
    return Turn(history, document, request.id, request.answer, span)


@lru_cache(maxsize=16)
def _document(parts: tuple[str, ...], is_split: bool) -> Document:
    """Cached, since each turn of a conversation sends its document again."""
    text = "".join(parts)
    return Document(
        text, tuple(pairwise([0, *accumulate(map(len, parts))]) if is_split else split_spans(text))
    )
