"""GRUs, with PyTorch's equations and the input products taken out of the loop."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float

from jaxdial.nn.dense import Dense, product


def _update(state: Array, from_input: Array, from_state: Array) -> Array:
    x_reset, x_update, x_new = jnp.split(from_input, 3, -1)
    h_reset, h_update, h_new = jnp.split(from_state, 3, -1)
    reset, update = nn.sigmoid(x_reset + h_reset), nn.sigmoid(x_update + h_update)
    return (1 - update) * jnp.tanh(x_new + reset * h_new) + update * state


def _uniform(key: Array, shape: tuple[int, ...]) -> Array:
    bound = shape[-1] ** -0.5
    return jax.random.uniform(key, shape, minval=-bound, maxval=bound)


class GRU(nn.Module):
    """The state after each input, along the first axis. It returns to `initial` before each of `restarts`."""

    features: int
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(
        self,
        x: Float[Array, "length batch width"],
        initial: Float[Array, "batch features"] | None = None,
        restarts: Bool[Array, "length batch"] | None = None,
    ) -> Float[Array, "length batch features"]:
        weights = self.param("recurrent_weights", _uniform, (3 * self.features, self.features))
        bias = self.param("recurrent_bias", nn.initializers.zeros, (3 * self.features,))
        first = jnp.zeros((x.shape[1], self.features)) if initial is None else initial

        def step(state: Array, at: tuple[Array, Array | None]) -> tuple[Array, Array]:
            from_input, restart = at
            state = state if restart is None else jnp.where(restart[:, None], first, state)
            state = _update(state, from_input, product("bi,oi->bo", state, weights, self.dtype) + bias)
            return state, state

        from_inputs = Dense(3 * self.features, self.dtype, _uniform, name="input")(x)
        return jax.lax.scan(step, first, (from_inputs, restarts))[1]


class BiGRU(nn.Module):
    """Both directions, in one scan.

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
            from_state = product("dbi,doi->dbo", state, weights, jnp.float32) + bias
            state = jnp.where(present[..., None], _update(state, from_input, from_state), state)
            return state, state

        both = jnp.stack([forward, backward[::-1]], axis=1), jnp.stack([mask.T, mask.T[::-1]], axis=1)
        _, states = jax.lax.scan(step, jnp.zeros((2, len(x), size)), both)
        return jnp.concatenate([states[:, 0], states[::-1, 1]], axis=-1).swapaxes(0, 1)
