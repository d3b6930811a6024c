"""From groups of token sequences to packs, and from packs to the arrays of one call.

A pack is a few rows of tokens that hold whole groups. Packs are planned from lengths alone; the hardware
only decides how many of them share a call, which changes no result.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import batched, chain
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

    def spread(self, values: Iterable[Any], dtype: DTypeLike = np.int32) -> np.ndarray:
        """Lays out a value, or one for each token, for each sequence. Padding gets 0."""
        flat = np.zeros(np.prod(self.shape), dtype)
        for offset, sequence, value in zip(self.offsets, self.sequences, values, strict=True):
            flat[offset : offset + len(sequence.ids)] = value
        return flat.reshape(self.shape)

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


def plan_packs[G: Group](groups: Sequence[G], row_length: int) -> list[Pack[G]]:
    """Groups of one sequence share packs. A larger group gets a pack of its own, as tall as it needs."""
    single = [group for group in groups if len(group.sequences) == 1]
    rows = _rows([group.sequences[0] for group in single], row_length)
    packs = []
    for some in batched(rows, _ROWS_PER_PACK):
        members = [single[index] for index in chain(*some)]
        lengths = [[len(single[index].sequences[0].ids) for index in row] for row in some]
        length = row_length
        if len(groups) == len(members) and len(some) == 1:  # One short request need not pay for a full row.
            length = min(row_length, bucket(sum(lengths[0]), _SHORTEST_ROW))
        packs.append(Pack(members, (len(some), length), _offsets(lengths, length)))

    for group in groups:
        if len(group.sequences) > 1:
            rows = _rows(group.sequences, row_length)
            lengths = [[len(group.sequences[index].ids) for index in row] for row in rows]
            offsets = [
                offset for _, offset in sorted(zip(chain(*rows), _offsets(lengths, row_length), strict=True))
            ]
            packs.append(Pack([group], (bucket(len(rows)), row_length), offsets))
    return sorted(packs, key=lambda pack: pack.shape, reverse=True)


def _rows(sequences: Sequence[Tokens], row_length: int) -> list[list[int]]:
    least = -(-row_length // _SEQUENCES_PER_ROW)
    return fill_rows([max(least, len(sequence.ids)) for sequence in sequences], row_length)


def _offsets(rows: Sequence[Sequence[int]], length: int) -> list[int]:
    return [
        number * length + sum(row[:index]) for number, row in enumerate(rows) for index in range(len(row))
    ]


def stack_calls(packs: Sequence[Arrays], devices: int, packs_per_device: int) -> Iterator[Arrays]:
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
