"""Creating a task's parameters directly in their shards."""

import jax
from flax.traverse_util import flatten_dict, unflatten_dict
from jax.sharding import Mesh

from jaxdial.backbones.hub import Params
from jaxdial.engine.mesh import place, shardings, with_shardings
from jaxdial.engine.task import AnyTask


def abstract_params(task: AnyTask, mesh: Mesh) -> Params:
    """The parameters' shapes and shardings, without allocating them."""
    return with_shardings(jax.eval_shape(task.init, jax.random.key(0)), task.sharding, mesh)


def abstract_fixed(task: AnyTask, mesh: Mesh) -> Params:
    return with_shardings(task.fixed(mesh.shape["model"]), task.sharding, mesh)


def place_fixed(task: AnyTask, mesh: Mesh) -> Params:
    return move_arrays(task, dict(task.fixed(mesh.shape["model"])), mesh)


def move_arrays(task: AnyTask, arrays: Params, mesh: Mesh) -> Params:
    """Places `arrays` one at a time and empties it, so that each copy can take the memory of the last."""
    wanted, structure = jax.tree.flatten(shardings(with_shardings(arrays, task.sharding, mesh)))
    leaves = jax.tree.leaves(arrays)
    arrays.clear()
    return jax.tree.unflatten(structure, [place(leaves.pop(0), x).block_until_ready() for x in wanted])


def initial_params(task: AnyTask, abstract: Params, pretrained: Params) -> Params:
    """The `pretrained` arrays where there are any, and random ones from the config's seed elsewhere."""
    wanted, given = flatten_dict(shardings(abstract)), flatten_dict(pretrained)
    params = {path: place(array, wanted[path]) for path, array in given.items()}
    if missing := {path: sharding for path, sharding in wanted.items() if path not in given}:

        def draw() -> Params:  # The compiler drops the draws that are not returned.
            drawn = flatten_dict(task.init(jax.random.key(task.config.seed)))
            return {path: drawn[path] for path in missing}

        params |= jax.jit(draw, out_shardings=missing)()
    return unflatten_dict(params)
