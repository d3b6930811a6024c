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


def locate(part: str, text: str, start: int | None = None) -> tuple[int, int] | None:
    """Where `part` is in `text`, less its outer white space: at `start` if that is given, or else first.

    A file that was decomposed after it was labelled keeps its old offsets, so those count too.
    """
    for composed, wanted in ((Composed(text, None), part), (compose(text), nfc(part))):
        at = composed.text.find(wanted) if start is None else start
        if at >= 0 and wanted.strip() and composed.text.startswith(wanted, at):
            trimmed = [at + len(wanted) - len(wanted.lstrip()), at + len(wanted.rstrip())]
            first, last = composed.to_original(np.array([trimmed]))[0].tolist()
            return first, last
    return None
