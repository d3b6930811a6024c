"""The (data, model) mesh, and placing arrays on it by rules on their paths."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
import regex
from jax.sharding import AbstractMesh, AxisType, Mesh, NamedSharding, PartitionSpec

from jaxdial.engine import config
from jaxdial.errors import InputError

type Rules = Sequence[tuple[str, PartitionSpec]]


def make_mesh(settings: config.Mesh) -> Mesh:
    """By default, the data axis takes all the devices that the model axis leaves."""
    available = jax.device_count()
    shape = abstract_mesh(settings)
    data, needed = shape.shape["data"], shape.size
    if needed > available or (jax.process_count() > 1 and needed != available):
        raise InputError(
            f"mesh.data = {data} and mesh.model = {settings.model} make {needed} devices, "
            f"but there are {available}"
        )
    return jax.make_mesh(shape.axis_sizes, shape.axis_names, shape.axis_types, devices=jax.devices()[:needed])


def abstract_mesh(settings: config.Mesh) -> Any:
    """A mesh of any size, without devices. Shapes can be worked out on it, and programs lowered."""
    data = settings.data or max(1, jax.device_count() // settings.model)
    return AbstractMesh((data, settings.model), ("data", "model"), (AxisType.Auto,) * 2)


def path_name(path: jax.tree_util.KeyPath) -> str:
    return jax.tree_util.keystr(path, simple=True, separator="/")


def with_shardings(shapes: Any, rules: Rules, mesh: Mesh) -> Any:
    """`shapes` with a sharding on each leaf. An optimiser's moments match their parameter's rule."""

    def shard(path: jax.tree_util.KeyPath, leaf: jax.ShapeDtypeStruct) -> jax.ShapeDtypeStruct:
        name = path_name(path)
        spec = next((spec for pattern, spec in rules if regex.search(pattern, name)), PartitionSpec())
        for size, axis in zip(leaf.shape, spec, strict=False):
            if axis and size % mesh.shape[axis]:
                raise InputError(f"mesh.{axis} = {mesh.shape[axis]} does not divide {name} {leaf.shape}")
        return jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=NamedSharding(mesh, spec))

    return jax.tree.map_with_path(shard, shapes)


def shardings(tree: Any) -> Any:
    return jax.tree.map(lambda leaf: leaf.sharding, tree)


def place(array: np.ndarray, sharding: jax.sharding.Sharding) -> jax.Array:
    """Sends each of this host's devices its own part of an array that every host has."""
    return jax.make_array_from_callback(array.shape, sharding, array.__getitem__)


def place_call(arrays: Any, mesh: Mesh) -> Any:
    by_pack = NamedSharding(mesh, PartitionSpec("data"))
    return jax.tree.map(lambda array: place(array, by_pack), arrays)


def replicated(mesh: Mesh) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec())
