"""The keys and values that generation keeps, and one step's attention to them.

Nothing is copied when beams fork. A prompt's keys stay in its packed row, where every generation that
continues some part of that row reads them through a mask. Each beam's new keys stay where they were
written, and its descendants find them through another mask.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float, Int

from jaxdial.nn import product

# Finite, so that a query with no keys gets no weight instead of NaN.
_UNSEEN = -1e30

type Beams = Float[Array, "generations beams width"]


class Reading(NamedTuple):
    """Attention's result over some keys, with the log of its softmax's denominator."""

    values: Float[Array, "groups queries heads head_width"]
    log_total: Float[Array, "groups queries heads 1"]

    def joined(self, other: Reading) -> Array:
        """The values of one softmax over both sets of keys."""
        share = jax.nn.sigmoid(self.log_total - other.log_total)
        return share * self.values + (1 - share) * other.values


class Memory(NamedTuple):
    """One layer's keys and values."""

    keys: Float[Array, "groups heads length head_width"]
    values: Float[Array, "groups heads length head_width"]

    @classmethod
    def of(cls, keys: Array, values: Array, heads: int, dtype: DTypeLike) -> Self:
        """From arrays of [groups, length, width]."""
        return cls(*(x.astype(dtype).reshape(*x.shape[:2], heads, -1).swapaxes(1, 2) for x in (keys, values)))

    def written(self, keys: Beams, values: Beams, step: Array) -> Memory:
        """With each beam's key and value at `step * beams + beam`."""
        new = Memory.of(keys, values, self.keys.shape[1], self.keys.dtype)
        at = step * keys.shape[1]
        return jax.tree.map(lambda old, x: jax.lax.dynamic_update_slice_in_dim(old, x, at, axis=2), self, new)

    def read(
        self, queries: Float[Array, "groups queries width"], mask: Bool[Array, "groups queries length"]
    ) -> Reading:
        _, heads, _, head_width = self.keys.shape
        queries = queries.reshape(*queries.shape[:2], heads, head_width).swapaxes(1, 2) * head_width**-0.5
        scores = product("ghqd,ghkd->ghqk", queries, self.keys, self.keys.dtype)
        scores = jnp.where(mask[:, None], scores, _UNSEEN)
        peak = scores.max(axis=-1, keepdims=True)
        weights = jnp.exp(scores - peak)
        total = weights.sum(axis=-1, keepdims=True)
        values = product("ghqk,ghkd->ghqd", weights, self.values, self.values.dtype) / total
        return Reading(values.swapaxes(1, 2), (peak + jnp.log(total)).swapaxes(1, 2))


class Prompts(NamedTuple):
    """What a model has read, and where each generation starts from. Made by the model's `prompts`."""

    layers: Sequence[Memory]
    #: The tokens of its row that a generation sees. Its first step reads `tokens` at `positions`.
    visible: Bool[Array, "generations length"]
    tokens: Int[Array, " generations"]
    positions: Int[Array, " generations"]
    real: Bool[Array, " generations"]
    #: The generations of each row, and for each generation its row and its place there.
    members: Int[Array, "rows per_row"]
    rows: Int[Array, " generations"]
    places: Int[Array, " generations"]

    @classmethod
    def of(
        cls,
        layers: Sequence[Memory],
        segments: Int[Array, "rows length"],
        last: Int[Array, " generations"],
        per_row: int | None,
        *,
        visible: Array,
        tokens: Array,
        positions: Array,
    ) -> Self:
        rows = last // segments.shape[1]
        in_row = rows == jnp.arange(len(segments))[:, None]
        members = jnp.argsort(~in_row, axis=1, stable=True)[:, :per_row]
        places = jnp.cumsum(in_row, axis=1)[rows, jnp.arange(len(last))] - 1
        real = (segments.reshape(-1)[last] != 0) & (places < members.shape[1])
        return cls(layers, visible, tokens, positions, real, members, rows, places)

    def read(self, layer: int, queries: Beams) -> Reading:
        """All the beams of a row's generations attend to it in one product."""
        _, beams, width = queries.shape
        mask = jnp.repeat(self.visible[self.members], beams, axis=1)
        reading = self.layers[layer].read(queries[self.members].reshape(len(mask), -1, width), mask)
        return jax.tree.map(
            lambda x: x.reshape(*self.members.shape, beams, *x.shape[2:])[self.rows, self.places], reading
        )


def last_tokens(segments: Int[Array, "rows length"]) -> Int[Array, " rows"]:
    """The flat index of the last token in each row that is not padding."""
    rows, length = segments.shape
    return jnp.arange(rows) * length + jnp.where(segments != 0, jnp.arange(length), 0).max(axis=1)
