"""A task with its weights on a mesh, and the one loop that turns examples into results."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from functools import partial
from itertools import batched, chain
from typing import Any

import flax.linen as nn
import jax
import numpy as np
from jax.sharding import Mesh

from jaxdial.backbones.hub import Params
from jaxdial.engine import runtime
from jaxdial.engine.batches import Arrays, Pack, plan_packs, stack_calls
from jaxdial.engine.config import Config
from jaxdial.engine.mesh import path_name, place_call, replicated
from jaxdial.engine.progress import progress_bar
from jaxdial.engine.task import AnyTask, Result

type Program = Callable[[Params, Arrays], Any]
type Advance = Callable[[int], Any]

#: Examples that are packed together. Fixed, so that the packs do not depend on the hardware.
CHUNK = 512
_PACKS_PER_ACCELERATOR = 32


@dataclass(frozen=True)
class _Started:
    examples: Sequence[Any]
    packs: Sequence[Pack]
    calls: Sequence[Future]


class Model:
    """Call it with one example's fields, or give `batch` a list of them.

    `module` and `params` are plain Flax, for your own `jit` and `grad`.
    """

    def __init__(self, task: AnyTask, params: Params, mesh: Mesh) -> None:
        self.task, self.mesh = task, mesh
        self.params = params
        self.load_seconds = 0.0
        self.compile_seconds = 0.0
        self.compiled: dict[tuple, Program] = {}
        # Two calls in flight fill each other's gaps. Several devices must get their calls in one order.
        self._workers = ThreadPoolExecutor(2 if mesh.size == 1 else 1)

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
        # Products would round their kernels on every call.
        self._rounded = jax.tree.map_with_path(
            lambda path, x: x.astype(dtype) if path_name(path).endswith("kernel") else x, params
        )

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
        previous = current = _Started([], [], [])
        try:
            for examples in chain(chunks, [[]]):
                previous, current = current, self._start(examples, current.calls, advance)
                yield from self._finish(previous)
        finally:
            for call in (*previous.calls, *current.calls):
                call.cancel()

    def _start(self, examples: Sequence[Any], in_flight: Sequence[Future], advance: Advance) -> _Started:
        if not examples:
            return _Started([], [], [])
        packs = plan_packs(self.task.encode(examples, train=False), self.task.row_length)
        each = self.config.mesh.packs_per_device or (1 if runtime.on_cpu() else _PACKS_PER_ACCELERATOR)
        calls = list(stack_calls([self.task.collate(pack) for pack in packs], self.mesh.shape["data"], each))
        programs = [self._program(arrays, in_flight) for arrays in calls]
        shares = map(len, np.array_split(range(len(examples)), len(calls)))
        started = [
            self._workers.submit(self._call, program, arrays, partial(advance, share))
            for program, arrays, share in zip(programs, calls, shares, strict=True)
        ]
        return _Started(examples, packs, started)

    def _program(self, arrays: Arrays, in_flight: Sequence[Future]) -> Program:
        shapes = tuple(array.shape for array in arrays.values())
        if shapes not in self.compiled:
            wait(in_flight)  # Or their work would be counted as compiling.
            began = time.perf_counter()
            predict = jax.vmap(self.task.predict, in_axes=(None, 0), spmd_axis_name="data")
            with jax.set_mesh(self.mesh):
                jitted = jax.jit(predict, out_shardings=replicated(self.mesh))
                lowered = jitted.lower(self._rounded, place_call(arrays, self.mesh))
                self.compiled[shapes] = lowered.compile(runtime.compiler_options())
            self.compile_seconds += time.perf_counter() - began
        return self.compiled[shapes]

    def _call(self, program: Program, arrays: Arrays, report: Callable[[], Any]) -> Any:
        outputs = program(self._rounded, place_call(arrays, self.mesh))
        # An accelerator queues its calls; a CPU runs them side by side only if each thread waits for its own.
        if runtime.on_cpu():
            jax.block_until_ready(outputs)
        report()
        return outputs

    def _finish(self, started: _Started) -> list[Result]:
        outputs = []
        for call in started.calls:
            leaves, structure = jax.tree.flatten(jax.device_get(call.result()))
            outputs += [jax.tree.unflatten(structure, pack) for pack in zip(*leaves, strict=True)]
        # The last call may end in empty packs.
        return self.task.decode(started.examples, zip(started.packs, outputs, strict=False))
