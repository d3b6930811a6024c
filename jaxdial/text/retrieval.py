"""Finding passages by their words, in Korean and English."""

import logging
from collections import Counter
from collections.abc import Iterable
from functools import cache, lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import regex
import Stemmer

from jaxdial.text.korean import PARTICLE_PATTERN
from jaxdial.text.normalize import nfc

_SYLLABIC = r"\p{Hangul}\p{Han}\p{Hira}\p{Kana}"
_WORD = regex.compile(rf"(?V1)[{_SYLLABIC}]+|[[\p{{L}}\p{{M}}\p{{N}}]--[{_SYLLABIC}]]+")
_HAS_SYLLABLES = regex.compile(f"[{_SYLLABIC}]")
_PARTICLE = regex.compile(PARTICLE_PATTERN)
# A Korean question word, a verb of asking or of being, or a particle that a number or Latin word has left.
_EMPTY_KOREAN = regex.compile(
    r"무엇|무슨|뭐|뭔|누구|누가|언제|어디|어느|어떤|어떻|얼마|알려|궁금|있[나는어습]|(?:왜|몇|줘|주세요|[은는이가을를의에와과로도])$"
)
_EMPTY_ENGLISH = (
    "could",
    "would",
    "please",
    "tell",
    "know",
    "want",
    "need",
    "like",
    "hi",
    "hello",
    "many",
    "much",
)
_MISSING = 2
_CONTEXT = 0.3  # The weight of the turn before.
_AS_IF_MORE = 20  # Passages. In a small folder, a word that none has is no rarer than one that one has.


class Hit(NamedTuple):
    number: int
    #: The share of the query's words that the passage holds, each weighed by its rarity. Two more rare
    #: words count as missing, so that a few common ones in small talk are no match.
    coverage: float


def terms_of(text: str) -> list[tuple[str, ...]]:
    """For each word that says something: its stem, or its pairs of syllables.

    >>> terms_of("When does the library open?"), terms_of("도서관은 언제 문을 여나요?")
    ([('librari',), ('open',)], [('도서', '서관'), ('문',), ('여나', '나요')])
    """
    return [terms for word in _WORD.findall(nfc(text).casefold()) if (terms := _terms(word))]


@lru_cache(maxsize=2**17)
def _terms(word: str) -> tuple[str, ...]:
    if not _HAS_SYLLABLES.match(word):
        return () if word in _stop_words() else (Stemmer.Stemmer("english", 0).stemWord(word),)
    stem = "" if _EMPTY_KOREAN.match(word) else _PARTICLE.sub("", word)
    return tuple(map("".join, pairwise(stem))) or tuple(stem)


@cache
def _stop_words() -> set[str]:
    from bm25s.stopwords import STOPWORDS_EN_PLUS  # Importing bm25s starts JAX.

    return {*STOPWORDS_EN_PLUS, *_EMPTY_ENGLISH}


class Index:
    """BM25 over some passages. It is false if they have no words."""

    def __init__(self, passages: Iterable[str]) -> None:
        import bm25s

        logging.getLogger("bm25s").setLevel(logging.WARNING)  # It sets itself to DEBUG.
        terms = [[term for word in terms_of(text) for term in word] for text in passages]
        self._size, self._holders = len(terms), Counter(term for own in terms for term in set(own))
        self._bm25 = bm25s.BM25()
        if self:
            self._bm25.index(terms, show_progress=False)

    def __bool__(self) -> bool:
        return bool(self._holders)

    def search(self, query: str, most: int, context: str = "") -> list[Hit]:
        """The best passages that hold any word of `query`. The words of `context` help to rank them."""
        words = [*dict.fromkeys(terms_of(query))]
        own = self._scores(term for word in words for term in word)
        scores = (own > 0) * (own + _CONTEXT * self._scores(x for word in terms_of(context) for x in word))
        best = [number for number in np.argsort(-scores, kind="stable")[:most].tolist() if scores[number] > 0]
        # A Korean word is known by its first syllables, since its ending changes.
        rarity = np.log([(self._size + _AS_IF_MORE) / max(1, self._holders[word[0]]) for word in words])
        held = np.array([self._scores(word[:1])[best] > 0 for word in words])
        total = rarity.sum() + _MISSING * np.log(self._size + _AS_IF_MORE)
        return [Hit(number, float(rarity @ held[:, n] / total)) for n, number in enumerate(best)]

    def _scores(self, terms: Iterable[str]) -> np.ndarray:
        known = [term for term in terms if term in self._holders]
        return self._bm25.get_scores(known) if known else np.zeros(self._size)
