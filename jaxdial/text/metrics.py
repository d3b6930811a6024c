"""Exact match and F1, as the SQuAD 2.0 and KorQuAD 1.0 scorers define them."""

import re
import string
from collections import Counter
from collections.abc import Sequence
from typing import Literal

from jaxdial.text.normalize import nfc

type Metric = Literal["squad", "korquad"]

_DROP_PUNCTUATION = str.maketrans("", "", string.punctuation)
_BLANK_QUOTES = str.maketrans(dict.fromkeys("'\"《》<>〈〉()‘’", " "))
_ARTICLE = re.compile(r"\b(?:a|an|the)\b")


def answer_words(text: str, metric: Metric) -> list[str]:
    """The words that the official scorer compares."""
    if metric == "korquad":
        return nfc(text).translate(_BLANK_QUOTES).lower().translate(_DROP_PUNCTUATION).split()
    return _ARTICLE.sub(" ", text.lower().translate(_DROP_PUNCTUATION)).split()


def answer_scores(prediction: str, answers: Sequence[str], metric: Metric = "squad") -> tuple[float, float]:
    """Exact match and F1 from 0 to 1, each against its best answer. With no answers, only "" is right.

    >>> answer_scores("the red fox", ["a fox", "red fox!"])
    (1.0, 1.0)
    """
    predicted = answer_words(prediction, metric)
    golds = [words for answer in answers if (words := answer_words(answer, metric))] or [[]]
    return float(predicted in golds), max(_f1(_terms(predicted, metric), _terms(x, metric)) for x in golds)


def f1_terms(text: str, metric: Metric) -> Sequence[str]:
    """What F1 counts in `text`."""
    return _terms(answer_words(text, metric), metric)


def percent(scores: Sequence[float]) -> float:
    """The mean of scores from 0 to 1, in percent."""
    return 100 * sum(scores) / len(scores)


def _terms(words: list[str], metric: Metric) -> Sequence[str]:
    """KorQuAD counts characters, since a Korean word carries its particles."""
    return "".join(words) if metric == "korquad" else words


def _f1(predicted: Sequence[str], gold: Sequence[str]) -> float:
    if not predicted and not gold:
        return 1.0
    shared = (Counter(predicted) & Counter(gold)).total()
    return 2 * shared / (len(predicted) + len(gold))
