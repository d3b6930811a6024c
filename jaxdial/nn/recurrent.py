"""A bidirectional GRU."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float

from jaxdial.nn.dense import Dense, product


class BiGRU(nn.Module):
    """PyTorch's GRU in both directions, in one scan, with the input products taken out of the loop.

    A masked position passes its state on unchanged. So the last position holds the forward direction's
    final state and the first the backward's, however the sequence is padded.
    """

    features: int
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(
        self, x: Float[Array, "batch length width"], mask: Bool[Array, "batch length"]
    ) -> Float[Array, "batch length 2*features"]:
        size = self.features

        def uniform(key: Array, shape: tuple[int, ...]) -> Array:
            return jax.random.uniform(key, shape, minval=-(size**-0.5), maxval=size**-0.5)

        weights = self.param("recurrent_weights", uniform, (2, 3 * size, size))
        bias = self.param("recurrent_bias", nn.initializers.zeros, (2, 1, 3 * size))
        forward, backward = jnp.split(
            Dense(6 * size, self.dtype, uniform, name="input")(x.swapaxes(0, 1)), 2, -1
        )

        def step(state: Array, at: tuple[Array, Array]) -> tuple[Array, Array]:
            from_input, present = at
            x_reset, x_update, x_new = jnp.split(from_input, 3, -1)
            h_reset, h_update, h_new = jnp.split(
                product("dbi,doi->dbo", state, weights, jnp.float32) + bias, 3, -1
            )
            reset, update = nn.sigmoid(x_reset + h_reset), nn.sigmoid(x_update + h_update)
            new = jnp.tanh(x_new + reset * h_new)
            state = jnp.where(present[..., None], (1 - update) * new + update * state, state)
            return state, state

        both = jnp.stack([forward, backward[::-1]], axis=1), jnp.stack([mask.T, mask.T[::-1]], axis=1)
        _, states = jax.lax.scan(step, jnp.zeros((2, len(x), size)), both)
        return jnp.concatenate([states[:, 0], states[::-1, 1]], axis=-1).swapaxes(0, 1)
