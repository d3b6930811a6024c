"""Questions, from single records and from files in SQuAD's format, which KorQuAD shares."""

from dataclasses import dataclass
from typing import Any

import pydantic
from pydantic import BaseModel, Field

from jaxdial.engine.task import Purpose
from jaxdial.errors import InputError
from jaxdial.records import FilledText, Text, read_json, validate
from jaxdial.text.normalize import locate

MAX_TOP_K = 1000


@dataclass(frozen=True, slots=True)
class Question:
    """`answers` is empty when the context has none. `span` locates the first, for training only."""

    question: str
    context: str
    id: Any = None
    top_k: int = 1
    title: str = ""
    answers: tuple[str, ...] = ()
    span: tuple[int, int] | None = None


class _Answer(BaseModel, coerce_numbers_to_str=True):
    text: Text
    answer_start: int | None = None


class _Labelled(BaseModel):
    id: str | int | None = None
    question: FilledText
    answers: list[_Answer]
    is_impossible: bool = False

    @pydantic.field_validator("answers", mode="before")
    @classmethod
    def _as_rows(cls, answers: Any) -> Any:
        """TFDS and the Hub's data sets store answers as columns; people write them as plain strings."""
        if isinstance(answers, dict) and isinstance(texts := answers.get("text"), list):
            starts = answers.get("answer_start", [None] * len(texts))
            if not isinstance(starts, list) or len(starts) != len(texts):
                raise ValueError("should have one answer_start for each text")
            return [{"text": text, "answer_start": start} for text, start in zip(texts, starts, strict=True)]
        return (
            [{"text": x} if isinstance(x, str) else x for x in answers]
            if isinstance(answers, list | tuple)
            else answers
        )


class _Record(_Labelled):
    context: FilledText
    title: str = ""


class _Request(BaseModel):
    id: Any = None
    question: FilledText
    context: FilledText
    top_k: int = Field(default=1, ge=1, le=MAX_TOP_K)


class _Paragraph(BaseModel):
    context: FilledText
    qas: list[_Labelled]


class _Article(BaseModel):
    title: str = ""
    paragraphs: list[_Paragraph]


class _File(BaseModel):
    data: list[_Article]


def parse_question(record: Any, place: str, purpose: Purpose) -> Question:
    if purpose == "predict":
        return Question(**dict(validate(_Request, record, place)))
    labelled = validate(_Record, record, place)
    return _question(labelled, labelled.context, labelled.title, place, purpose)


def read_squad(path: str, purpose: Purpose) -> list[Question]:
    return [
        _question(
            labelled, paragraph.context, article.title, f"{path}: data[{a}].paragraphs[{p}].qas[{q}]", purpose
        )
        for a, article in enumerate(validate(_File, read_json(path), path).data)
        for p, paragraph in enumerate(article.paragraphs)
        for q, labelled in enumerate(paragraph.qas)
    ]


def _question(labelled: _Labelled, context: str, title: str, place: str, purpose: Purpose) -> Question:
    answers = [answer for answer in labelled.answers if answer.text.strip()]
    if answers and labelled.is_impossible:
        raise InputError(f"{place}: is_impossible is true, yet it has an answer")
    span = _locate(answers[0], context, place) if answers and purpose == "train" else None
    texts = tuple(answer.text for answer in answers)
    return Question(labelled.question, context, labelled.id, title=title, answers=texts, span=span)


def _locate(answer: _Answer, context: str, place: str) -> tuple[int, int]:
    if span := locate(answer.text, context, answer.answer_start):
        return span
    where = "in the context" if answer.answer_start is None else f"at its answer_start, {answer.answer_start}"
    raise InputError(f"{place}: the answer {answer.text[:60]!r} is not {where}")
