"""Packing sequences into rows of a fixed length."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

_OPEN_BINS = 256
_ATTENTION_PARITY = 2200  # The row length at which attention would cost a base encoder as much as the rest.


def bucket(size: int, smallest: int = 1) -> int:
    """Rounds up to one of 1, 2, 3, 4, 6, 8, 12, ... times `smallest`, so that few shapes are compiled."""
    multiple = max(1, -(-size // smallest))
    step = 1 << max(0, (multiple - 1).bit_length() - 2)
    return -(-multiple // step) * step * smallest


class Row(NamedTuple):
    capacity: int
    members: list[int]


def fill_rows(lengths: Sequence[int], capacities: Sequence[int]) -> list[Row]:
    """Assigns the indices of `lengths` to rows, each with one of the `capacities`. Longer rows come first.

    A row takes the longest sequence left, then the subset of the others that fills it best, at the
    capacity where a token then costs least.
    """
    if not all(0 < length <= max(capacities) for length in lengths):
        raise ValueError(f"every length must be between 1 and {max(capacities)}")
    waiting: dict[int, list[int]] = defaultdict(list)
    for index in sorted(range(len(lengths)), key=lambda index: (-lengths[index], -index)):
        waiting[lengths[index]].append(index)

    def take(length: int) -> int:
        index = waiting[length].pop()
        if not waiting[length]:
            del waiting[length]
        return index

    rows = []
    while waiting:
        longest = next(iter(waiting))
        first = take(longest)
        fills = {size: _best_fill(waiting, size - longest) for size in capacities if size >= longest}
        costs = {
            size: size * (_ATTENTION_PARITY + size) / (longest + sum(fill)) for size, fill in fills.items()
        }
        capacity = min(costs, key=costs.__getitem__)
        rows.append(Row(capacity, [first, *map(take, fills[capacity])]))
    return sorted(rows, key=lambda row: -row.capacity)


def first_fit(sizes: np.ndarray, room: ArrayLike) -> list[list[int]]:
    """Puts each row of `sizes` in the first of the latest bins that has `room` on every axis, or a new one.

    >>> first_fit(np.array([[3, 1], [2, 1], [1, 1], [0, 1]]), room=[4, 2])
    [[0, 2], [1, 3]]
    """
    bins: list[list[int]] = []
    used = np.zeros_like(sizes)
    for index, size in enumerate(sizes):
        first = max(0, len(bins) - _OPEN_BINS)
        place = first + int(np.append((used[first : len(bins)] + size <= room).all(axis=1), True).argmax())
        bins += [[]] * (place == len(bins))
        bins[place].append(index)
        used[place] += size
    return bins


def _best_fill(waiting: dict[int, list[int]], room: int) -> list[int]:
    """Subset sum, longest first. Bit n of `totals` says that some of the lengths tried add up to n."""
    if room in waiting:
        return [room]
    totals, within_room = 1, (2 << room) - 1
    tried = []
    for length, indices in waiting.items():
        if length > room:
            continue
        for _ in range(min(len(indices), room // length)):
            tried.append((length, totals))
            totals = (totals | totals << length) & within_room
        if totals >> room:
            break
    target = totals.bit_length() - 1
    chosen = []
    for length, totals_without in reversed(tried):
        if not totals_without >> target & 1:
            chosen.append(length)
            target -= length
    return chosen
