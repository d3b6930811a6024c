"""Layer normalisation."""

import flax.linen as nn
import jax
from jaxtyping import Array, Float


class LayerNorm(nn.LayerNorm):
    """Flax's layer norm, kept apart from its neighbours on a CPU.

    XLA's CPU compiler otherwise repeats the residual sum before it, and the normalisation itself, inside
    each of their consumers.
    """

    def __call__(self, x: Float[Array, "... width"], *, mask: Array | None = None) -> Array:
        if jax.default_backend() != "cpu":
            return super().__call__(x, mask=mask)
        return jax.lax.optimization_barrier(super().__call__(jax.lax.optimization_barrier(x), mask=mask))
