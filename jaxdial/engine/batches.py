"""From groups of token sequences to packs, and from packs to the arrays of one call.

A pack is a few rows of tokens that hold whole groups. Packs are planned from lengths alone; the hardware
only decides how many of them share a call, which changes no result.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import batched
from typing import Any, Protocol

import numpy as np
from numpy.typing import DTypeLike

from jaxdial.backbones.tokenizer import Tokens
from jaxdial.text.packing import bucket, fill_rows

type Arrays = dict[str, Any]

_ROWS_PER_PACK = 2  # What keeps a layer's activations in a CPU's cache.
_SEQUENCES_PER_ROW = 16
_SHORTEST_ROW = 64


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


def shared_packs[G: Group](groups: Sequence[G], row_length: int) -> list[Pack[G]]:
    """Packs of two rows, for groups of one sequence each."""
    sequences = [only for (only,) in (group.sequences for group in groups)]
    rows = _rows(sequences, row_length)
    if len(rows) == 1:  # One short request need not pay for a full row.
        row_length = min(row_length, bucket(sum(len(sequence.ids) for sequence in sequences), _SHORTEST_ROW))
    packs = []
    for some in batched(rows, _ROWS_PER_PACK):
        offsets = _offsets(sequences, some, row_length)
        packs.append(Pack([groups[index] for index in offsets], (len(some), row_length), [*offsets.values()]))
    return packs


def own_packs[G: Group](groups: Sequence[G], row_length: int) -> list[Pack[G]]:
    """A pack for each group, as tall as it needs. Packs of like height come together, to share calls."""
    packs = []
    for group in groups:
        rows = _rows(group.sequences, row_length)
        offsets = _offsets(group.sequences, rows, row_length)
        packs.append(Pack([group], (bucket(len(rows)), row_length), [offsets[i] for i in sorted(offsets)]))
    return sorted(packs, key=lambda pack: pack.shape, reverse=True)


def _rows(sequences: Sequence[Tokens], row_length: int) -> list[list[int]]:
    least = -(-row_length // _SEQUENCES_PER_ROW)
    return fill_rows([max(least, len(sequence.ids)) for sequence in sequences], row_length)


def _offsets(sequences: Sequence[Tokens], rows: Sequence[Sequence[int]], row_length: int) -> dict[int, int]:
    offsets = {}
    for number, row in enumerate(rows):
        offset = number * row_length
        for index in row:
            offsets[index] = offset
            offset += len(sequences[index].ids)
    return offsets


def padded(values: Any, *shape: int, dtype: DTypeLike = np.int32) -> np.ndarray:
    """`values` with zeros after them on each axis, up to `shape`."""
    given = np.asarray(values, dtype)
    array = np.zeros(shape, dtype)
    array[tuple(map(slice, given.shape))] = given
    return array


def stack_calls(packs: Iterable[Arrays], devices: int, packs_per_device: int) -> Iterator[Arrays]:
    """Stacks packs in order along a new axis that `devices` divides, padding every axis with zeros."""
    for some in batched(packs, devices * packs_per_device):
        each = -(-len(some) // devices)
        count = devices * min(packs_per_device, 1 << (each - 1).bit_length())
        yield {name: _stack([np.asarray(pack[name]) for pack in some], count) for name in some[0]}


def _stack(arrays: Sequence[np.ndarray], count: int) -> np.ndarray:
    shape = [max(sizes) for sizes in zip(*(array.shape for array in arrays), strict=True)]
    stacked = np.zeros((count, *shape), arrays[0].dtype)
    for index, array in enumerate(arrays):
        stacked[index, ...][tuple(map(slice, array.shape))] = array
    return stacked
