"""Running a function of one pack over many packs: compiled once for each shape, and in the background."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import jax
from jax.sharding import Mesh

from jaxdial.backbones.hub import Params
from jaxdial.engine import runtime
from jaxdial.engine.batches import Arrays, Call, stack_calls
from jaxdial.engine.mesh import place_call, replicated

type Function = Callable[[Params, Arrays], Any]

_PACKS_PER_ACCELERATOR = 32


class Caller:
    def __init__(self, mesh: Mesh, packs_per_device: int | None) -> None:
        self.compile_seconds = 0.0
        self._mesh = mesh
        self._packs_per_device = packs_per_device or (1 if runtime.on_cpu() else _PACKS_PER_ACCELERATOR)
        self._programs: dict[tuple, Function] = {}
        self._in_flight: list[Future] = []
        # Two calls in flight fill each other's gaps. Several devices must get their calls in one order.
        self._workers = ThreadPoolExecutor(2 if mesh.size == 1 else 1)

    def start(self, function: Function, params: Params, packs: Iterable[Arrays]) -> list[Future]:
        calls = list(stack_calls(packs, self._mesh.shape["data"], self._packs_per_device))
        programs = [self._program(function, params, call.arrays) for call in calls]
        started = [
            self._workers.submit(self._call, program, params, call)
            for program, call in zip(programs, calls, strict=True)
        ]
        self._in_flight = started[-2:]
        return started

    def _program(self, function: Function, params: Params, arrays: Arrays) -> Function:
        key = (function, *(array.shape for array in arrays.values()))
        if key not in self._programs:
            # Earlier work must not be counted as compiling.
            jax.block_until_ready(
                [x.result() for x in self._in_flight if not (x.cancelled() or x.exception())]
            )
            began = time.perf_counter()
            with jax.set_mesh(self._mesh):
                mapped = jax.vmap(function, in_axes=(None, 0), spmd_axis_name="data")
                jitted = jax.jit(mapped, out_shardings=replicated(self._mesh))
                lowered = jitted.lower(params, place_call(arrays, self._mesh))
                self._programs[key] = lowered.compile(runtime.compiler_options())
            self.compile_seconds += time.perf_counter() - began
        return self._programs[key]

    def _call(self, program: Function, params: Params, call: Call) -> tuple[Any, int]:
        outputs = program(params, place_call(call.arrays, self._mesh))
        # An accelerator queues its calls; a CPU runs them side by side only if each thread waits for its own.
        return jax.block_until_ready(outputs) if runtime.on_cpu() else outputs, call.packs


def by_pack(calls: Sequence[Future]) -> Iterator[Any]:
    """Each pack's outputs on the host, in order."""
    for call in calls:
        outputs, packs = call.result()
        leaves, structure = jax.tree.flatten(jax.device_get(outputs))
        yield from (jax.tree.unflatten(structure, [leaf[pack] for leaf in leaves]) for pack in range(packs))
