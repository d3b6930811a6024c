"""Encoder states that are kept between requests, so that a document is read once."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import cachetools
import numpy as np

from jaxdial.backbones.hub import Params
from jaxdial.backbones.tokenizer import Tokens
from jaxdial.engine.batches import Pack, shared_packs
from jaxdial.engine.calls import Caller, Function, by_pack


class _Alone(NamedTuple):
    sequences: tuple[Tokens]


class StateCache:
    """Holds at most `max_bytes` of states on the host, and forgets the least recently used first."""

    def __init__(self, caller: Caller, max_bytes: int) -> None:
        self._caller = caller
        self._kept = cachetools.LRUCache[bytes, np.ndarray](max_bytes, lambda states: states.nbytes)

    @property
    def size(self) -> float:
        return self._kept.currsize

    def clear(self) -> None:
        self._kept.clear()

    def states(self, encode: Function, params: Params, packs: Sequence[Pack]) -> Iterator[np.ndarray]:
        """Each pack's states, [rows, length, width]. Only sequences that are not kept are encoded."""
        wanted = {_key(sequence): sequence for pack in packs for sequence in pack.sequences}
        found = {key: self._kept[key] for key in wanted if key in self._kept}
        new = shared_packs([_Alone((x,)) for key, x in wanted.items() if key not in found], packs[0].shape[1])
        calls = self._caller.start(encode, params, (pack.tokens() for pack in new))
        try:
            for pack, rows in zip(new, by_pack(calls), strict=True):
                flat = rows.reshape(-1, rows.shape[-1])
                for sequence, offset in zip(pack.sequences, pack.offsets, strict=True):
                    found[_key(sequence)] = states = flat[offset : offset + len(sequence.ids)].copy()
                    if states.nbytes <= self._kept.maxsize:
                        self._kept[_key(sequence)] = states
        finally:
            for call in calls:
                call.cancel()

        sample = next(iter(found.values()))
        return (
            p.spread((found[_key(x)] for x in p.sequences), sample.dtype, sample.shape[-1]) for p in packs
        )


def _key(sequence: Tokens) -> bytes:
    return sequence.ids.tobytes() + sequence.types.tobytes()
