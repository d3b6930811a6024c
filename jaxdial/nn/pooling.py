"""Pooling rows by segment number, in time and memory linear in the rows. Empty segments give 0."""

from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxdial.nn.spans import segment_log_softmax


def segment_mean(
    x: Float[Array, "n width"],
    segments: Int[Array, " n"],
    count: int,
    weights: Float[Array, " n"] | None = None,
) -> Float[Array, "count width"]:
    """`sum_i w_i x_i / sum_i w_i` for each segment."""
    weights = jnp.ones((len(x), 1)) if weights is None else weights[:, None]
    total = jax.ops.segment_sum(weights, segments, count)
    return jax.ops.segment_sum(x * weights, segments, count) / jnp.where(total > 0, total, 1)


@partial(jax.custom_jvp, nondiff_argnums=(2,))
def segment_max(
    x: Float[Array, "n width"], segments: Int[Array, " n"], count: int
) -> Float[Array, "count width"]:
    """Each segment's largest values. Its gradient is cheaper than JAX's, and goes whole to each of a tie."""
    largest = jax.ops.segment_max(x, segments, count)
    return jnp.where(largest > -jnp.inf, largest, 0)


@segment_max.defjvp
def _segment_max_jvp(count: int, primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    x, segments = primals
    largest = segment_max(x, segments, count)
    return largest, jax.ops.segment_sum(jnp.where(x == largest[segments], tangents[0], 0), segments, count)


def attentive_pool(
    x: Float[Array, "n width"], logits: Float[Array, " n"], segments: Int[Array, " n"], count: int
) -> Float[Array, "count width"]:
    """`sum_i softmax(logits)_i x_i`, with the softmax taken within each segment."""
    weights = jnp.exp(segment_log_softmax(logits, segments, jnp.ones(len(x), bool), count))
    return jax.ops.segment_sum(weights[:, None] * x, segments, count)
