"""How much of a text's wording a model has met in training."""

from collections.abc import Callable, Iterable
from itertools import groupby, pairwise
from zlib import crc32

from jaxdial.text.korean import has_hangul
from jaxdial.text.syllables import Token, split_tokens


def grams_of(text: str, holes: Iterable[tuple[int, int]] = ()) -> list[str]:
    """The words and pairs of neighbouring words, outside the (start, end) `holes`.

    >>> grams_of("Who wrote Emma, again?", [(10, 14)])
    ['who', 'wrote', 'who wrote', 'again']

    A Korean token is a syllable, and nearly any one has been met, so only their pairs count.

    >>> grams_of("불 켜 줘")
    ['불 켜', '켜 줘']
    """
    hidden = {place for hole in holes for place in range(*hole)}

    def counts(token: Token) -> bool:
        return token.kind != "mark" and token.start not in hidden

    runs = [[token.word for token in run] for kept, run in groupby(split_tokens(text), counts) if kept]
    grams = (gram for words in runs for gram in (*words, *map(" ".join, pairwise(words))))
    return [gram for gram in grams if len(gram) > 1 or not has_hangul(gram)]


def fingerprint(gram: str) -> int:
    return crc32(gram.encode(errors="replace"))


def familiarity(grams: list[str], knows: Callable[[str], bool]) -> float:
    """The share of `grams` that are known. With none to go by, it is 0."""
    return sum(map(knows, grams)) / max(1, len(grams))
