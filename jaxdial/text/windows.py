"""Overlapping windows over a long run of tokens."""

from collections.abc import Iterable
from itertools import pairwise
from typing import NamedTuple


class Window(NamedTuple):
    """Tokens `start` to `stop`. Spans that begin among `own_start` to `own_stop` are scored here only."""

    start: int
    stop: int
    own_start: int
    own_stop: int


def cut_windows(length: int, size: int, overlap: int, longest_span: int) -> list[Window]:
    """Covers `length` tokens with windows of at most `size` that share `overlap` tokens.

    Each token is owned by exactly one window, so no span is scored twice. Ownership changes in the middle
    of an overlap, where both sides have context, or earlier if `longest_span` tokens would not fit after it.
    """
    if not 0 <= overlap < size:
        raise ValueError(f"an overlap of {overlap} does not fit windows of {size}")
    starts = range(0, max(length - overlap, 1), size - overlap)
    lead = max(0, min(overlap // 2, overlap - longest_span + 1))
    handovers = [0, *(start + lead for start in starts[1:]), length]
    return [
        Window(start, min(start + size, length), handovers[index], handovers[index + 1])
        for index, start in enumerate(starts)
    ]


def cut_between(lengths: Iterable[int], size: int) -> list[slice]:
    """Cuts spans of these token counts, laid end to end, into runs of at most `size` tokens.

    A span is cut in two only if it is longer than a run.
    """
    cuts, reached = [0], 0
    for length in lengths:
        if reached + length - cuts[-1] > size and length <= size:
            cuts.append(reached)
        reached += length
        while reached - cuts[-1] > size:
            cuts.append(cuts[-1] + size)
    return [slice(start, stop) for start, stop in pairwise([*cuts, reached])]
