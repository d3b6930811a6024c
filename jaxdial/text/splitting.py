"""Splitting plain text and Markdown, Korean and English, into the spans that a reply can rest on."""

from itertools import pairwise

import numpy as np
import regex

from jaxdial.text.normalize import compose

_LONGEST_SPAN = 400
_WRAPPED_LINE = 50  # Prose in a line of this many bytes may go on in the next.

_LINE = regex.compile(r"[^\n]+")
_HEADING_OR_ROW = r"#{1,6}\s|\||```|~~~|[-=*_]{3,}\s*$"
_BLOCK = regex.compile(rf"\s*(?:{_HEADING_OR_ROW}|>|[-*+•·]\s|(?:\d{{1,3}}|[가나다라마바사])[.)]\s)")
_WHOLE_LINE = regex.compile(rf"\s*(?:{_HEADING_OR_ROW})")
_FENCE = regex.compile(r"\s*(?:```|~~~)")
_SHORT_FORM = (
    r"(?:\b(?:Mr|Mrs|Ms|Dr|Prof|St|No|vs|etc|Inc|Ltd|Jr|[A-Z])|\b\w\.\w|^\W*(?:\d{1,3}|[가나다라마바사]))\."
)
_SENTENCE_END = regex.compile(
    rf"""[.!?…](?<!{_SHORT_FORM})["'”’)\]*_]{{0,4}}\s++(?!\p{{Ll}})|[。！？]\s*+|(?<=[다요까])[.!?](?=[가-힣])"""
)
# A leading condition is a span of its own, as in Doc2Dial: an agent asks about it before it answers.
_CONDITION = regex.compile(
    r"\W{0,8}(?:(?:If|When|Unless|Once|Because|Before|After|To)\b[^,]{8,200},|[^,]{4,100}(?:면|경우|경우에는|때),)\s+"
)


def split_spans(text: str) -> list[tuple[int, int]]:
    """(start, end) pairs that cover `text`: headings, items, table rows, code, conditions and sentences.

    >>> text = "# Fees\\nIf you renew online, you pay $10. Dr. Kim signs it."
    >>> [text[start:end] for start, end in split_spans(text)]
    ['# Fees\\n', 'If you renew online, ', 'you pay $10. ', 'Dr. Kim signs it.']
    """
    composed = compose(text)
    later = np.array(_starts(composed.text)[1:], int)
    starts = composed.to_original(np.stack([later, later + 1], axis=1))[:, 0]
    return list(pairwise([0, *starts.tolist(), len(text)]))


def _starts(text: str) -> list[int]:
    starts = []
    for start, end, is_prose in _blocks(text):
        sentences = [start]
        if is_prose:
            sentences += [start + found.end() for found in _SENTENCE_END.finditer(text[start:end])]
        for first, last in pairwise([*sentences, end]):
            condition = _CONDITION.match(text, first, last) if is_prose else None
            for piece in pairwise([first, condition.end(), last] if condition else [first, last]):
                starts += _cut_long(text, *piece)
    return starts


def _blocks(text: str) -> list[tuple[int, int, bool]]:
    """Runs of lines that belong together, and whether each is prose."""
    blocks: list[tuple[int, int, bool]] = []
    in_code = open_ended = False
    for found in _LINE.finditer(text):
        if not (line := found.group().rstrip()):
            continue
        fence = bool(_FENCE.match(line))
        adjacent = bool(blocks) and found.start() == blocks[-1][1] + 1
        if in_code or (open_ended and adjacent and not _BLOCK.match(line)):
            blocks[-1] = (blocks[-1][0], found.end(), blocks[-1][2])
        else:
            blocks.append((found.start(), found.end(), not _WHOLE_LINE.match(line)))
        in_code ^= fence
        open_ended = blocks[-1][2] and len(line.encode()) >= _WRAPPED_LINE and line[-1] != ":"
    return blocks


def _cut_long(text: str, start: int, end: int) -> list[int]:
    """Where the non-blank pieces of a run begin, none longer than a span may be."""
    starts = []
    while start < end:
        stop = min(end, start + _LONGEST_SPAN)
        if stop < end:
            stop = text.rfind(" ", start + _LONGEST_SPAN // 2, stop) + 1 or stop
        if text[start:stop].strip():
            starts.append(start)
        start = stop
    return starts
