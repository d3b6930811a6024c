"""One optimiser step: gradients are summed over as many calls as the batch needs, then applied."""

from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax.traverse_util import flatten_dict
from jax.sharding import Mesh
from jaxtyping import Array

from jaxdial.backbones.hub import Params
from jaxdial.engine import runtime
from jaxdial.engine.allocator import keep_freed_blocks
from jaxdial.engine.batches import Arrays, stack_calls
from jaxdial.engine.mesh import place_call, replicated, shardings, with_shardings
from jaxdial.engine.optimizer import make_optimizer, peak_rates
from jaxdial.engine.params import abstract_params, place_fixed
from jaxdial.engine.task import AnyTask

type Report = dict[str, Array]

ACCELERATOR_PACKS = 8


class State(NamedTuple):
    params: Params
    optimizer: Any


class Stepper:
    """The compiled programs of a run of `steps` steps. Calling it consumes the state that it is given.

    Nothing is allocated before the first call, so the mesh may be abstract.
    """

    def __init__(self, task: AnyTask, mesh: Mesh, steps: int) -> None:
        self._task, self._mesh = task, mesh
        params = abstract_params(task, mesh)
        self._optimizer = make_optimizer(task.config.optimizer, steps, params)
        moments = with_shardings(jax.eval_shape(self._optimizer.init, params), task.sharding, mesh)
        self.abstract = State(params, moments)

        jit = partial(jax.jit, compiler_options=runtime.compiler_options(train=True))
        state, report = shardings(self.abstract), replicated(mesh)
        self.accumulate = jit(self._add_gradients, donate_argnums=1, out_shardings=(state.params, report))
        self.apply = jit(self._update, donate_argnums=(0, 1), out_shardings=(state, state.params, report))
        self.packs_per_device = task.config.mesh.packs_per_device or (
            1 if runtime.on_cpu() else ACCELERATOR_PACKS
        )
        self._last_shapes: set[tuple] = set()

    @cached_property
    def fixed(self) -> Params:
        return place_fixed(self._task, self._mesh)

    @cached_property
    def _gradients(self) -> Params:
        params = self.abstract.params
        return jax.jit(partial(optax.tree.zeros_like, params), out_shardings=shardings(params))()

    def begin(self, params: Params) -> State:
        return State(
            params, jax.jit(self._optimizer.init, out_shardings=shardings(self.abstract.optimizer))(params)
        )

    def __call__(self, state: State, packs: Sequence[Arrays], step: int) -> tuple[State, Report]:
        calls = list(stack_calls(packs, self._mesh.shape["data"], self.packs_per_device, train=True))
        shapes = {tuple(array.shape for array in call.arrays.values()) for call in calls}
        keep_freed_blocks(of_any_size=runtime.on_cpu() and len(shapes) == 1 and shapes == self._last_shapes)
        self._last_shapes = shapes
        with jax.set_mesh(self._mesh):
            totals = []
            for arrays, _ in calls:
                call = place_call(arrays, self._mesh)
                self._gradients, sums = self.accumulate(
                    state.params, self._gradients, self.fixed, call, np.int32([self._task.config.seed, step])
                )
                totals.append(sums)
            sums = jax.tree.map(lambda *parts: sum(parts[1:], parts[0]), *totals)
            state, self._gradients, report = self.apply(state, self._gradients, sums)
        return state, report

    def pause(self) -> None:
        """Leaves the steps' largest temporaries to other work, until the steps repeat again."""
        self._last_shapes = set()
        keep_freed_blocks()

    def _add_gradients(
        self, params: Params, gradients: Params, fixed: Params, packs: Arrays, moment: Array
    ) -> tuple[Params, Report]:
        seed, step = moment  # As an argument, the seed lets runs share one compiled program.
        step_key = jax.random.fold_in(jax.random.key(seed), step)

        def total_loss(params: Params) -> tuple[Array, Report]:
            # A frozen parameter needs no backward pass, and must not count toward clipping.
            rates = peak_rates(self._task.config.optimizer, params)
            params = jax.tree.map(lambda x, rate: x if rate else jax.lax.stop_gradient(x), params, rates)

            def of_pack(pack: Arrays) -> Report:
                return self._task.loss(params | fixed, pack, jax.random.fold_in(step_key, pack["number"]))

            sums = jax.tree.map(jnp.sum, jax.vmap(of_pack, spmd_axis_name="data")(packs))
            return sums["loss"], sums

        more, sums = jax.grad(total_loss, has_aux=True)(params)
        return optax.tree.add(gradients, more), sums

    def _update(self, state: State, gradients: Params, sums: Report) -> tuple[State, Params, Report]:
        count = jnp.maximum(sums["count"], 1)
        means = self._unless_frozen(optax.tree.scale(1 / count, gradients), optax.tree.zeros_like(gradients))
        updates, moments = self._optimizer.update(means, state.optimizer, state.params)
        report = {name: total / count for name, total in sums.items() if name != "count"}
        report["gradient_norm"] = optax.tree.norm(means)
        updated = State(optax.apply_updates(state.params, updates), moments), optax.tree.zeros_like(gradients)
        return *self._unless_frozen(updated, (state, gradients)), report

    def _unless_frozen[T](self, new: T, old: T) -> T:
        """`old` for whatever belongs to a frozen parameter, so that no pass is made over it."""
        rates = flatten_dict(peak_rates(self._task.config.optimizer, self.abstract.params))

        def pick(path: tuple, one: Array, other: Array) -> Array:
            return one if rates.get(tuple(x.key for x in path if hasattr(x, "key")), 1) else other

        return jax.tree.map_with_path(pick, new, old)
