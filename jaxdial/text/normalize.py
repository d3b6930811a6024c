"""Unicode composition that remembers where each character came from."""

import unicodedata
from dataclasses import dataclass

import numpy as np
import regex

_GRAPHEME = regex.compile(r"\X")


@dataclass(frozen=True)
class Composed:
    """A text in NFC. `sources[i]` is the original (start, end) of character i, or None if nothing moved."""

    text: str
    sources: np.ndarray | None

    def to_original(self, offsets: np.ndarray) -> np.ndarray:
        """Maps non-empty (start, end) rows over `text` to the original string."""
        if self.sources is None:
            return offsets
        return np.stack([self.sources[offsets[:, 0], 0], self.sources[offsets[:, 1] - 1, 1]], axis=1)


def nfc(text: str) -> str:
    return unicodedata.normalize("NFC", text)


def compose(text: str) -> Composed:
    """Composes `text`, so that the decomposed Hangul that macOS writes reads like any other."""
    if unicodedata.is_normalized("NFC", text):
        return Composed(text, None)
    pieces: list[str] = []
    sources: list[tuple[int, int]] = []
    # Composition never crosses a grapheme boundary, so each grapheme can be mapped alone.
    for grapheme in _GRAPHEME.finditer(text):
        pieces.append(nfc(grapheme.group()))
        sources += [grapheme.span()] * len(pieces[-1])
    return Composed("".join(pieces), np.array(sources))
