"""Dropout from a hash of each element's index.

JAX's generator costs more than the attention it would drop from. A few integer operations fuse into their
neighbours, can be repeated in the backward pass, and give an element the same fate however its array is
padded or sharded.
"""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, UInt32


def keep_scale(seed: UInt32[Array, ""], shape: tuple[int, ...], rate: float) -> Float[Array, "..."]:
    """An array that is 0 with probability `rate`, and 1 / (1 - rate) elsewhere."""
    bits = seed
    for size in shape:  # All but the last round work on small arrays.
        bits = _scramble(bits[..., None] + jnp.arange(size, dtype=jnp.uint32) * jnp.uint32(0x9E3779B9))
    return jnp.where(bits >= jnp.uint32(int(rate * 2**32)), jnp.float32(1 / (1 - rate)), 0)


def _scramble(bits: Array) -> Array:
    bits = (bits ^ bits >> 16) * jnp.uint32(0x7FEB352D)
    return (bits ^ bits >> 15) * jnp.uint32(0x846CA68B)


class Dropout(nn.Module):
    """Zeroes a share `rate` of its input when `train` is set. Draws from the "dropout" stream."""

    rate: float

    def __call__(self, x: Array, train: bool) -> Array:
        if not train or not self.rate:
            return x
        return x * keep_scale(jax.random.bits(self.make_rng("dropout")), x.shape, self.rate)
