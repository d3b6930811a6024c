"""int8 matrix products for inference: a scale for each output's weights, and one for each token."""

import jax.numpy as jnp
from jaxtyping import Array, Float, Int8

_LARGEST = 127


def to_int8(x: Float[Array, "rows width"]) -> tuple[Int8[Array, "rows width"], Float[Array, " rows"]]:
    """Each row as integers times a scale.

    >>> values, scales = to_int8(jnp.array([[254.0, -100.0]]))
    >>> values.tolist(), scales.tolist()
    ([[127, -50]], [2.0])
    """
    scales = jnp.maximum(jnp.abs(x.astype(jnp.float32)).max(axis=-1), 1e-12) / _LARGEST
    return jnp.round(x * (1 / scales[:, None])).astype(jnp.int8), scales


def int8_product(
    x: Float[Array, "tokens in"], kernel: Int8[Array, "out in"], kernel_scales: Float[Array, " out"]
) -> Float[Array, "tokens out"]:
    """`x W^T`. A token's result does not depend on the other tokens."""
    values, scales = to_int8(x)
    sums = jnp.einsum("ni,oi->no", values, kernel, preferred_element_type=jnp.int32)
    return sums * scales[:, None] * kernel_scales
