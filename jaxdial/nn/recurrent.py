"""GRUs, with PyTorch's equations and the input products taken out of the loop."""

from collections.abc import Sequence
from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.lax import optimization_barrier
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float, Int

from jaxdial.nn.dense import Dense, product

#: The reset gate's, the update gate's and the candidate's share of a product.
type Gates = Sequence[Array]


def _gates(x: Array) -> Gates:
    return jnp.split(x, 3, -1)


def _update(state: Array, from_input: Gates, from_state: Gates) -> Array:
    (x_reset, x_update, x_new), (h_reset, h_update, h_new) = from_input, from_state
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

        def step(state: Array, at: tuple[Gates, Array | None]) -> tuple[Array, Array]:
            from_input, restart = at
            state = state if restart is None else jnp.where(restart[:, None], first, state)
            from_state = product("bi,oi->bo", state, weights, self.dtype) + bias
            state = _update(state, from_input, _gates(from_state))
            return state, state

        from_inputs = Dense(3 * self.features, self.dtype, _uniform, name="input")(x)
        return jax.lax.scan(step, first, (_gates(from_inputs), restarts))[1]


class BiGRU(nn.Module):
    """Both directions, in one scan.

    A masked position passes its state on unchanged. So the last position holds the forward direction's
    final state and the first the backward's, however the sequence is padded. Where `segments` numbers
    several sequences in a row, each is read as if it were alone.
    """

    features: int
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(
        self,
        x: Float[Array, "batch length width"],
        mask: Bool[Array, "batch length"],
        segments: Int[Array, "batch length"] | None = None,
    ) -> Float[Array, "batch length 2*features"]:
        size = self.features

        def uniform(key: Array, shape: tuple[int, ...]) -> Array:
            return jax.random.uniform(key, shape, minval=-(size**-0.5), maxval=size**-0.5)

        def both_ways(forward: Array, backward: Array) -> Float[Array, "length 2 batch ..."]:
            return jnp.stack([forward, backward[::-1]], axis=1)

        weights = self.param("recurrent_weights", uniform, (2, 3 * size, size))
        bias = self.param("recurrent_bias", nn.initializers.zeros, (2, 1, 3 * size))
        products = Dense(6 * size, self.dtype, uniform, name="input")(x.swapaxes(0, 1))
        # One array a gate: XLA's CPU code does not vectorise a slice of the loop's slice.
        from_inputs = list(map(both_ways, *map(_gates, jnp.split(products, 2, -1)), strict=True))
        numbers = (jnp.ones_like(mask) if segments is None else segments).T[..., None]
        numbers = both_ways(numbers, numbers)
        goes_on, present = numbers == jnp.roll(numbers, 1, axis=0), mask.T[..., None]
        states = _scan(self.dtype, weights, bias, from_inputs, goes_on, both_ways(present, present))
        return jnp.concatenate([states[:, 0], states[::-1, 1]], axis=-1).swapaxes(0, 1)


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _scan(dtype: DTypeLike, weights: Array, bias: Array, x: Gates, goes_on: Array, present: Array) -> Array:
    """Each step's states. Its gradient leaves the weights' product for after the loop."""
    return _scan_forward(dtype, weights, bias, x, goes_on, present)[0]


def _masked_update(present: Array, state: Array, from_input: Gates, from_state: Gates) -> Array:
    return jnp.where(present, _update(state, from_input, from_state), state)


def _scan_forward(
    dtype: DTypeLike, weights: Array, bias: Array, x: Gates, goes_on: Array, present: Array
) -> tuple[Array, tuple]:
    transposed = weights.swapaxes(1, 2)

    def step(state: Array, at: tuple) -> tuple[Array, tuple]:
        from_input, goes_on, present = at
        before = jnp.where(goes_on, state, 0)
        from_state = product("dbi,dio->dbo", before, transposed, jnp.float32)
        state = _masked_update(present, before, from_input, _gates(from_state + bias))
        return state, (state, before, from_state)

    _, (states, *kept) = jax.lax.scan(step, jnp.zeros_like(x[0][0]), (x, goes_on, present))
    return states, (weights, bias, x, goes_on, present, *kept)


def _scan_backward(dtype: DTypeLike, saved: tuple, d_states: Array) -> tuple:
    weights, bias, *steps = saved

    def step(d_later: Array, at: tuple) -> tuple[Array, tuple]:
        d_state, from_input, goes_on, present, before, from_state = at
        from_state = _gates(optimization_barrier(from_state) + bias)
        _, pull = jax.vjp(partial(_masked_update, present), before, from_input, from_state)
        d_before, *d_gates = pull(d_later + d_state)
        d_input, d_from_state = optimization_barrier(d_gates)
        d_from_state = jnp.concatenate(d_from_state, axis=-1)
        d_before += product("dbo,doi->dbi", d_from_state, weights, jnp.float32)
        return jnp.where(goes_on, d_before, 0), (d_input, d_from_state)

    _, (d_x, d_products) = jax.lax.scan(step, jnp.zeros_like(d_states[0]), (d_states, *steps), reverse=True)
    d_weights = product("ldbo,ldbi->doi", d_products, steps[3], dtype)
    return d_weights, d_products.sum(axis=(0, 2))[:, None], d_x, None, None


_scan.defvjp(_scan_forward, _scan_backward)
