"""MetaQA's own files. Neither kind has a header or quoting."""

import io
import posixpath
from collections.abc import Iterator
from functools import cache
from typing import Any

import regex

from jaxdial.errors import InputError
from jaxdial.records import read_text
from jaxdial.tasks.facts.tables import Row, tidy

_TOPIC = regex.compile(r"\[(.*)\]")
_FIRST_TRIPLE = regex.compile(r"\s*+[^|\t\r\n]++\|[^|\t\r\n]++\|[^|\t\r\n]++(?:[\r\n]|\Z)")


def read_metaqa_questions(path: str) -> Iterator[tuple[dict[str, Any], str]]:
    """Each line of a qa_*.txt as a record, with its place. The brackets around the topic are removed."""
    stem = posixpath.basename(path).partition(".")[0]
    for index, (line, number) in enumerate(_lines(read_text(path))):
        place = f"{path}, line {number}"
        question, *rest = line.split("\t")
        answers = [tidy(answer) for cell in rest for answer in cell.split("|") if answer.strip()]
        if len(rest) != 1 or not answers:
            raise InputError(f"{place}: should be a question, a tab, and answers split by |")
        if topic := _TOPIC.match(question, pos=max(question.find("["), 0)):
            question = question[: topic.start()] + topic[1] + question[topic.end() :]
        yield {"id": f"{stem}-{index}", "question": tidy(question), "answers": answers}, place


def is_metaqa_kb(text: str) -> bool:
    return bool(_FIRST_TRIPLE.match(text))


def metaqa_triples(text: str, path: str) -> Iterator[Row]:
    """The lines of kb.txt."""
    value = cache(tidy)
    for line, number in _lines(text):
        triple = tuple(map(value, line.split("|")))
        if len(triple) != 3 or "" in triple:
            raise InputError(
                f"{path}, line {number}: should be subject|relation|object, as the first line is"
            )
        yield triple


def _lines(text: str) -> Iterator[tuple[str, int]]:
    for number, line in enumerate(io.StringIO(text, newline=None), start=1):
        if filled := line.strip():
            yield filled, number
