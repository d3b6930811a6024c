"""What a training run will hold on each device, worked out from shapes alone."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jaxdial.backbones.hub import Params
from jaxdial.engine.batches import Arrays
from jaxdial.engine.mesh import abstract_mesh
from jaxdial.engine.params import abstract_fixed
from jaxdial.engine.pipeline import training_steps
from jaxdial.engine.step import ACCELERATOR_PACKS, Stepper
from jaxdial.engine.task import AnyTask


def memory_per_device(task: AnyTask, examples: Sequence[Any]) -> dict[str, Any]:
    """Mebibytes on one accelerator of the configured mesh, whatever devices this machine has.

    The activations are what the first step's largest pack keeps for the backward pass, times the packs of a
    call. They are counted before fusion, and as if the model axis split none of them.
    """
    mesh, steps = abstract_mesh(task.config.mesh), training_steps(task, examples)
    state, packs = Stepper(task, mesh, len(steps)).abstract, steps[0]
    each = min(task.config.mesh.packs_per_device or ACCELERATOR_PACKS, -(-len(packs) // mesh.shape["data"]))
    largest = max(packs, key=lambda pack: sum(np.size(array) for array in pack.values()))
    whole = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), (state.params, task.fixed(1)))
    one, two = (_kept_bytes(task, whole[0], whole[1], largest, copies) for copies in (1, 2))
    sizes = {
        "parameters": _shard_bytes(state.params),
        # One copy is the step's running sum, and one is the call's.
        "gradients": 2 * _shard_bytes(state.params),
        "optimizer": _shard_bytes(state.optimizer),
        "tables": _shard_bytes(abstract_fixed(task, mesh)),
        "activations": each * (two - one),
    }
    return {
        "mesh": f"{mesh.shape['data']} x {mesh.shape['model']}",
        "parameter_count": sum(leaf.size for leaf in jax.tree.leaves(state.params)),
        **{f"{name}_mib": size / 2**20 for name, size in (sizes | {"total": sum(sizes.values())}).items()},
    }


def _shard_bytes(tree: Any) -> int:
    return sum(math.prod(x.sharding.shard_shape(x.shape)) * x.dtype.itemsize for x in jax.tree.leaves(tree))


def _kept_bytes(task: AnyTask, params: Params, fixed: Params, pack: Arrays, copies: int) -> int:
    def backward(params: Params, fixed: Params, packs: Arrays) -> Any:
        def losses(params: Params) -> jax.Array:
            return jax.vmap(lambda pack: task.loss(params | fixed, pack, jax.random.key(0))["loss"])(packs)

        return jax.vjp(losses, params)[1]

    kept = jax.eval_shape(backward, params, fixed, {name: np.stack([x] * copies) for name, x in pack.items()})
    return sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(kept))
