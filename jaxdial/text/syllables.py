"""Tokens that need no vocabulary: a syllable of Korean or Chinese, a word of other scripts, a number."""

from functools import lru_cache
from typing import NamedTuple

import regex

_KINDS = ("mark", "syllable", "number", "word")
SHAPES = 8 * len(_KINDS)

_SYLLABIC = r"\p{Hangul}\p{Han}\p{Hira}\p{Kana}"
_TOKEN = regex.compile(rf"(?V1)([{_SYLLABIC}])|(\d+)|([\w--[\d{_SYLLABIC}]]+)|\S")


class Token(NamedTuple):
    start: int
    end: int
    #: As written, after a space if it had any before it.
    piece: str
    word: str
    #: A word's first letters, or a syllable with the character before it.
    stem: str
    #: Its script, its capital and the spaces around it, as a number below `SHAPES`.
    shape: int

    @property
    def kind(self) -> str:
        return _KINDS[self.shape // 8]


@lru_cache(maxsize=2**14)
def split_tokens(text: str) -> tuple[Token, ...]:
    """The tokens of a composed text.

    >>> [token.piece for token in split_tokens("TV를 7시에 켜 줘")]
    ['TV', '를', ' 7', '시', '에', ' 켜', ' 줘']
    """
    tokens = []
    for match in _TOKEN.finditer(text):
        (start, end), word = match.span(), match[0].casefold()
        before, after = text[start - 1 : start].isspace(), not text[end : end + 1].strip()
        kind = match.lastindex or 0
        stem = text[start - 1 : start].casefold() + word if kind == 1 else word[:4]
        shape = kind * 8 + match[0][0].isupper() * 4 + (before or not start) * 2 + after
        tokens.append(Token(start, end, " " * before + match[0], word, f"{stem}~", shape))
    return tuple(tokens)


def words_of(text: str) -> tuple[str, ...]:
    return tuple(token.word for token in split_tokens(text))
