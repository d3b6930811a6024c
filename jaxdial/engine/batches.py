"""From groups of token sequences to packs, and from packs to the arrays of one call.

A pack is a few rows of tokens that hold whole groups. Packs are planned from lengths alone; the number of
devices only decides how many of them share a call, which changes no result.
"""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import batched, groupby
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import DTypeLike

from jaxdial.backbones.tokenizer import Tokens
from jaxdial.text.packing import Row, bucket, fill_rows

type Arrays = dict[str, Any]

_ROWS_PER_PACK = 2  # What keeps a layer's activations in a CPU's cache.
_SEQUENCES_PER_ROW = 16
_SHORTEST_ROW = 16
_WORTH_VARYING = 256


class Group(Protocol):
    """Sequences that the model must see together."""

    @property
    def sequences(self) -> Sequence[Tokens]: ...


@dataclass(frozen=True)
class Pack[G: Group]:
    """Groups laid out in `shape` = (rows, length). Sequence i begins at `offsets[i]` of the flat tokens."""

    groups: Sequence[G]
    shape: tuple[int, int]
    offsets: Sequence[int]

    @cached_property
    def sequences(self) -> list[Tokens]:
        return [sequence for group in self.groups for sequence in group.sequences]

    def spread(self, values: Iterable[Any], dtype: DTypeLike = np.int32, *features: int) -> np.ndarray:
        """Lays out a value, or one for each token, for each sequence. Padding gets 0."""
        flat = np.zeros((np.prod(self.shape), *features), dtype)
        for offset, sequence, value in zip(self.offsets, self.sequences, values, strict=True):
            flat[offset : offset + len(sequence.ids)] = value
        return flat.reshape(*self.shape, *features)

    def tokens(self) -> Arrays:
        """An encoder's inputs. Sequence i is segment i + 1."""
        return {
            "ids": self.spread(sequence.ids for sequence in self.sequences),
            "types": self.spread(sequence.types for sequence in self.sequences),
            "segments": self.spread(range(1, len(self.sequences) + 1)),
        }


def most_sequences(rows: int) -> int:
    """No pack of this many rows holds more sequences."""
    return rows * _SEQUENCES_PER_ROW


def shared_packs[G: Group](groups: Sequence[G], row_length: int, vary: bool = False) -> list[Pack[G]]:
    """Packs of two rows' worth of tokens, for groups of one sequence each.

    With `vary`, many groups also get shorter rows. Those are fuller and attend more cheaply, but each
    length is one more shape to compile.
    """
    sequences = [only for (only,) in (group.sequences for group in groups)]
    vary = vary and len(groups) >= _WORTH_VARYING
    shorter = [row_length * sixths // 6 for sixths in (3, 4, 5) if vary]
    rows = deque(_rows(sequences, [*shorter, row_length]))
    if len(rows) == 1:  # One short request need not pay for a full row.
        needed = bucket(sum(len(sequence.ids) for sequence in sequences), _SHORTEST_ROW)
        rows[0] = rows[0]._replace(capacity=min(row_length, needed))
    packs = []
    while rows:
        length = rows[0].capacity
        height = round(_ROWS_PER_PACK * row_length / length)
        some = [rows.popleft() for _ in range(min(height, len(rows)))]
        offsets = _offsets(sequences, some, length)
        shape = height if vary else len(some), length
        packs.append(Pack([groups[index] for index in offsets], shape, [*offsets.values()]))
    return packs


def row_packs[G: Group](groups: Sequence[G], row_lengths: Sequence[int]) -> list[Pack[G]]:
    """A pack for each row, at whichever length it fills best, for groups of one long sequence each."""
    sequences = [only for (only,) in (group.sequences for group in groups)]
    rows = [(row, _offsets(sequences, [row], row.capacity)) for row in _rows(sequences, row_lengths)]
    return [Pack([groups[n] for n in at], (1, row.capacity), [*at.values()]) for row, at in rows]


def even_packs[G: Group](groups: Sequence[G], row_length: int, height: int, train: bool) -> list[Pack[G]]:
    """Packs of `height` rows, for groups of one sequence each. A lone row of requests stays alone."""
    sequences = [only for (only,) in (group.sequences for group in groups)]
    rows = _rows(sequences, [row_length])
    if len(rows) == 1 and not train:
        return shared_packs(groups, row_length)
    offsets = [_offsets(sequences, some, row_length) for some in batched(rows, height)]
    return [Pack([groups[n] for n in at], (height, row_length), [*at.values()]) for at in offsets]


def own_packs[G: Group](groups: Sequence[G], row_length: int) -> list[Pack[G]]:
    """A pack for each group, as tall as it needs. Packs of like height come together, to share calls."""
    return sorted((one_pack([group], row_length) for group in groups), key=lambda x: x.shape, reverse=True)


def one_pack[G: Group](groups: Sequence[G], row_length: int) -> Pack[G]:
    """All of `groups`, in their order, in as many rows as they need."""
    sequences = [sequence for group in groups for sequence in group.sequences]
    rows = _rows(sequences, [row_length])
    offsets = _offsets(sequences, rows, row_length)
    return Pack(groups, (bucket(len(rows)), row_length), [offsets[i] for i in sorted(offsets)])


def _rows(sequences: Sequence[Tokens], capacities: Sequence[int]) -> list[Row]:
    least = -(-max(capacities) // _SEQUENCES_PER_ROW)
    return fill_rows([max(least, len(sequence.ids)) for sequence in sequences], capacities)


def _offsets(sequences: Sequence[Tokens], rows: Sequence[Row], row_length: int) -> dict[int, int]:
    offsets = {}
    for number, row in enumerate(rows):
        offset = number * row_length
        for index in row.members:
            offsets[index] = offset
            offset += len(sequences[index].ids)
    return offsets


def padded(values: Any, *shape: int, dtype: DTypeLike = np.int32) -> np.ndarray:
    """`values` with zeros after them on each axis, up to `shape`."""
    given = np.asarray(values, dtype)
    array = np.zeros(shape, dtype)
    array[tuple(map(slice, given.shape))] = given
    return array


class Call(NamedTuple):
    """The arrays of one call. The first `packs` of their leading axis are real, and the rest empty."""

    arrays: Arrays
    packs: int


def stack_calls(
    packs: Iterable[Arrays], devices: int, packs_per_device: int, train: bool = False
) -> Iterator[Call]:
    """Stacks packs in order along a new axis that `devices` divides, padding them with zeros."""
    # Longer rows would move the tokens that offsets point at.
    for _, alike in groupby(packs, lambda pack: pack["ids"].shape[1]):
        for some, each in _calls(list(alike), devices, packs_per_device, train):
            count = devices * each
            yield Call(
                {name: _stack([np.asarray(x[name]) for x in some], count) for name in some[0]}, len(some)
            )


def devices_of(packs: int, devices: int, packs_per_device: int) -> list[int]:
    """Where `stack_calls` sends each of a training step's so many packs of one row length."""
    calls = _calls(range(packs), devices, packs_per_device, train=True)
    return [place // each for some, each in calls for place in range(len(some))]


def _calls[T](packs: Sequence[T], devices: int, most: int, train: bool) -> list[tuple[Sequence[T], int]]:
    """Each call's packs, and how many of them a device gets.

    Training steps are all about as large, so their calls can be equal and nearly full, yet have few shapes.
    Requests vary, so a short call of theirs is padded to a power of two.
    """
    if train:
        needed = -(-len(packs) // devices)
        each = -(-needed // -(-needed // most))
        step = 1 << max(0, each.bit_length() - 4)
        each = min(most, -(-each // step) * step)
        return [(some, each) for some in batched(packs, devices * each)]
    calls = batched(packs, devices * most)
    return [(some, min(most, 1 << ((len(some) - 1) // devices).bit_length())) for some in calls]


def _stack(arrays: Sequence[np.ndarray], count: int) -> np.ndarray:
    shape = [max(sizes) for sizes in zip(*(array.shape for array in arrays), strict=True)]
    stacked = np.zeros((count, *shape), arrays[0].dtype)
    for index, array in enumerate(arrays):
        stacked[index, ...][tuple(map(slice, array.shape))] = array
    return stacked
