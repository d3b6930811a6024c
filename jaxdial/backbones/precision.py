"""Rounding a model's kernels once, ahead of inference."""

from typing import Any

import jax
import jax.numpy as jnp
from flax.traverse_util import flatten_dict, unflatten_dict
from jax.typing import DTypeLike

from jaxdial.errors import InputError
from jaxdial.nn import to_int8

# The products of a transformer layer, which are nearly all of a backbone's work.
_IN_LAYERS = {
    "query",
    "key",
    "value",
    "attention_out",
    "source_query",
    "source_attention_out",
    "expand",
    "contract",
}


def quantize(params: dict[str, Any]) -> dict[str, Any]:
    """`params` with the kernels of all transformer layers in int8. The same module infers with them."""
    flat = flatten_dict(params)
    chosen = [
        x
        for x in flat
        if x[-1] == "kernel" and x[-2] in _IN_LAYERS and x[:-2] and x[-3].startswith(("layer_", "source_"))
    ]
    if not chosen:
        raise InputError("precision = 'int8' is for transformer backbones, and this model has none")
    for path in chosen:
        flat[path], flat[*path[:-1], "scales"] = jax.jit(to_int8)(flat[path])
    return unflatten_dict(flat)


def round_kernels(params: dict[str, Any], dtype: DTypeLike) -> dict[str, Any]:
    """`params` with its floating-point kernels in `dtype`, which each product would otherwise round anew."""

    def rounded(path: jax.tree_util.KeyPath, x: Any) -> Any:
        return x.astype(dtype) if path[-1] == jax.tree_util.DictKey("kernel") and x.dtype != jnp.int8 else x

    return jax.tree.map_with_path(rounded, params)
