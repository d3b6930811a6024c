"""What F1 compares, for every span of a text at once, as arrays that a device can count in.

The scorers normalise each run of visible characters apart from the others. So a span's terms are those of
the words inside it, and of the parts of words at its ends. A table has a row for each term of each such part.
"""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from jaxdial.text.metrics import Metric, f1_terms
from jaxdial.text.packing import bucket

_WORD = re.compile(r"\S+")
_FEWEST_ANSWERS = 6  # As many as SQuAD gives, so that one shape is compiled.
_terms_of = lru_cache(maxsize=2**16)(f1_terms)


class TextTerms(NamedTuple):
    bounds: np.ndarray
    ids: np.ndarray
    vocabulary: dict[str, int]
    metric: Metric


class Terms(NamedTuple):
    """Rows of zeros count for nothing, and neither do answers of size 0."""

    #: [rows, 4]: where the row's word starts and ends in its text, and where the part of it does.
    bounds: Any
    #: [rows]: equal for the equal terms of one example, and less than the number of rows.
    ids: Any
    #: [rows]: the example that the row belongs to.
    examples: Any
    #: [rows, answers]: how often each of the example's answers has the row's term.
    in_answers: Any
    #: [examples, answers]: the number of terms in each answer.
    answer_sizes: Any


def text_terms(
    text: str, starts: Sequence[int], ends: Sequence[int], metric: Metric, longest: int | None = None
) -> TextTerms:
    """For spans from one of the ascending `starts` to one of the `ends`, over at most `longest` ends."""
    rows: list[int] = []
    vocabulary: dict[str, int] = {}
    for word in _WORD.finditer(text, starts[0], ends[-1]) if len(starts) and len(ends) else ():
        left, right = word.span()
        inner_starts = starts[bisect_right(starts, left) : bisect_left(starts, right)]
        part_ends = [*dict.fromkeys(ends[bisect_right(ends, left) : bisect_left(ends, right)]), right]
        for start in dict.fromkeys([left, *inner_starts]):
            for end in part_ends[bisect_right(part_ends, start) :][:longest]:
                for term in _terms_of(text[start:end], metric):
                    rows += left, right, start, end, vocabulary.setdefault(term, len(vocabulary))
    table = np.array(rows, np.int32).reshape(-1, 5)
    return TextTerms(table[:, :4], table[:, 4], vocabulary, metric)


def answer_terms(text: TextTerms, answers: Sequence[str]) -> Terms:
    """One example's table. With no answers, only an empty span is right."""
    distinct = [f1_terms(answer, text.metric) for answer in dict.fromkeys(answers)]
    counts = np.zeros((len(text.vocabulary) + 1, len(distinct)), np.int32)
    for column, terms in zip(counts.T, distinct, strict=True):
        np.add.at(column, [text.vocabulary.get(term, -1) for term in terms], 1)
    sizes = np.array([[len(terms) for terms in distinct]], np.int32)
    return Terms(text.bounds, text.ids, np.zeros_like(text.ids), counts[text.ids], sizes)


def join_terms(tables: Sequence[Terms], examples: int = 0, rows: int = 1) -> Terms:
    """The examples' tables as one, with room for at least so many `examples`, in a multiple of `rows`."""
    rows = bucket(sum(len(table.ids) for table in tables), rows)
    answers = bucket(max(table.answer_sizes.size for table in tables), _FEWEST_ANSWERS)
    shapes = (rows, 4), rows, rows, (rows, answers), (max(examples, len(tables)), answers)
    joined, first = Terms(*(np.zeros(shape, np.int32) for shape in shapes)), 0
    for number, table in enumerate(tables):
        own, own_answers = slice(first, first + len(table.ids)), slice(table.answer_sizes.size)
        joined.bounds[own], joined.ids[own], joined.examples[own] = table.bounds, first + table.ids, number
        joined.in_answers[own, own_answers] = table.in_answers
        joined.answer_sizes[number, own_answers] = table.answer_sizes[0]
        first = own.stop
    return joined
