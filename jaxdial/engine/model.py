"""A task with its weights on a mesh, and the one loop that turns examples into results."""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from itertools import batched, chain
from typing import Any

import flax.linen as nn
import numpy as np
from jax.sharding import Mesh

from jaxdial.backbones import quantize, round_kernels
from jaxdial.backbones.hub import Params
from jaxdial.engine import runtime
from jaxdial.engine.batches import Pack
from jaxdial.engine.calls import Caller, by_pack
from jaxdial.engine.config import Config
from jaxdial.engine.params import place_fixed
from jaxdial.engine.progress import progress_bar
from jaxdial.engine.states import StateCache
from jaxdial.engine.task import AnyTask, EncodesApart, Result

type Advance = Callable[[int], Any]

#: Examples that are packed together. Fixed, so that the packs do not depend on the hardware.
CHUNK = 512


@dataclass(frozen=True)
class _Started:
    examples: Sequence[Any] = ()
    packs: Sequence[Pack] = ()
    calls: Sequence[Future] = ()


class Model:
    """Call it with one example's fields, or give `batch` a list of them.

    `module` and `params` are plain Flax, for your own `jit` and `grad`.
    """

    def __init__(self, task: AnyTask, params: Params, mesh: Mesh, fixed: Params | None = None) -> None:
        self.task, self.mesh = task, mesh
        self.fixed = place_fixed(task, mesh) if fixed is None else fixed
        self.caller = Caller(mesh, task.config.mesh.packs_per_device)
        self.cache = StateCache(self.caller, task.config.cache_megabytes * 2**20)
        self.params = params
        self.load_seconds = 0.0
        self._starting = threading.Lock()

    @property
    def config(self) -> Config:
        return self.task.config

    @property
    def module(self) -> nn.Module:
        return self.task.module

    @property
    def params(self) -> Params:
        return self._params

    @params.setter
    def params(self, params: Params) -> None:
        dtype = runtime.compute_dtype(self.config.precision)
        self._params = params
        self._rounded = self.fixed | round_kernels(
            quantize(params) if self.config.precision == "int8" else params, dtype
        )
        self.cache.clear()

    def __call__(self, **fields: Any) -> Result:
        return next(self.run([[self.parse(fields, "the example")]]))

    def batch(self, records: Iterable[Any]) -> list[Result]:
        """One result for each record, in order."""
        examples = [self.parse(record, f"example {number}") for number, record in enumerate(records)]
        return self.predict(examples, "predict")

    def parse(self, record: Any, place: str) -> Any:
        example = self.task.parse(record, place, "predict")
        self.task.check([example], place)
        return example

    def predict(self, examples: Sequence[Any], label: str) -> list[Result]:
        with progress_bar(label, len(examples), "examples") as bar:
            return list(self.run(batched(examples, CHUNK), bar.update))

    def run(self, chunks: Iterable[Sequence[Any]], advance: Advance = lambda _: None) -> Iterator[Result]:
        """Results in order. A chunk is tokenised while the devices work on the one before.

        An empty chunk therefore flushes: all earlier results come out before the next chunk is asked for.
        """
        previous = current = _Started()
        try:
            for examples in chain(chunks, [[]]):
                previous, current = current, self._start(examples, advance) if examples else _Started()
                outputs = zip(previous.packs, by_pack(previous.calls), strict=True)
                yield from self.task.decode(previous.examples, outputs)
        finally:
            for call in (*previous.calls, *current.calls):
                call.cancel()

    def _start(self, examples: Sequence[Any], advance: Advance) -> _Started:
        task = self.task
        with self._starting:
            packs = task.pack(task.encode(examples, train=False), train=False)
            arrays = map(task.collate, packs)
            if isinstance(task, EncodesApart):
                states = self.cache.states(task.states, self._rounded, packs)
                arrays = map(lambda own, kept: own | {"states": kept}, arrays, states, strict=True)
            calls = self.caller.start(task.predict, self._rounded, arrays)
        for call, share in zip(calls, np.array_split(range(len(examples)), len(calls)), strict=True):
            call.add_done_callback(partial(_report, advance, len(share)))
        return _Started(examples, packs, calls)


def _report(advance: Advance, count: int, call: Future) -> None:
    if not call.cancelled():
        advance(count)
