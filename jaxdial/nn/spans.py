"""Scoring and decoding spans among packed sequences."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

#: The logit of what cannot happen. Unlike -inf, it can be subtracted from itself.
NEVER = -1e9


def segment_log_softmax(
    logits: Float[Array, " n"], segments: Int[Array, " n"], mask: Bool[Array, " n"], count: int
) -> Float[Array, " n"]:
    """`x_i - log sum_j exp(x_j)` over the unmasked j of i's segment, numbered below `count`; -inf if masked.

    >>> segments = jnp.array([1, 1, 2])
    >>> jnp.exp(segment_log_softmax(jnp.zeros(3), segments, segments > 0, 3)).tolist()
    [0.5, 0.5, 1.0]
    """
    peak = jax.ops.segment_max(jnp.where(mask, jax.lax.stop_gradient(logits), -jnp.inf), segments, count)
    shifted = jnp.where(mask, logits - peak[segments], -jnp.inf)
    total = jax.ops.segment_sum(jnp.exp(shifted), segments, count)
    return shifted - jnp.log(jnp.where(mask, total[segments], 1))


def span_logits(
    start_logits: Float[Array, " n"], end_logits: Float[Array, " n"], segments: Int[Array, " n"], longest: int
) -> Float[Array, "n longest"]:
    """`start_logits[i] + end_logits[i + further]` at [i, further], or -inf if that leaves i's segment."""
    n = len(segments)
    ends = jnp.arange(n)[:, None] + jnp.arange(longest)
    inside = (ends < n) & (segments.take(ends, mode="clip") == segments[:, None])
    return jnp.where(inside, start_logits[:, None] + end_logits.take(ends, mode="clip"), -jnp.inf)


class BestSpans(NamedTuple):
    """For each segment, its spans from best to worst. A score of -inf means that there are no more."""

    scores: Float[Array, "count k"]
    starts: Int[Array, "count k"]
    ends: Int[Array, "count k"]
    log_total: Float[Array, " count"]


def best_spans(
    start_logits: Float[Array, " n"],
    end_logits: Float[Array, " n"],
    segments: Int[Array, " n"],
    *,
    count: int,
    longest: int,
    k: int = 1,
) -> BestSpans:
    """The `k` best spans of each of the segments 1 to `count`, by `start_logits[i] + end_logits[j]`.

    A span has i <= j < i + longest inside one segment; `ends` holds j. Set a logit to -inf to forbid it.
    `log_total` is the log of the summed exponentials of all of a segment's spans.

    >>> spans = best_spans(jnp.array([0., 2, 1]), jnp.array([5., 0, 1]), jnp.ones(3, int), count=1, longest=2)
    >>> spans.starts.tolist(), spans.ends.tolist()
    ([[0]], [[0]])
    """
    n, scores = len(segments), span_logits(start_logits, end_logits, segments, longest)

    def of_segment(number: Array) -> BestSpans:
        member = segments == number
        # The k best spans begin at the k best starts, so only those need sorting.
        _, starts = jax.lax.top_k(jnp.where(member, scores.max(axis=-1), -jnp.inf), min(k, n))
        candidates = jnp.where(member[starts, None], scores[starts], -jnp.inf).reshape(-1)
        best, picked = jax.lax.top_k(candidates, min(k, len(candidates)))
        starts = starts[picked // longest]
        log_total = jax.nn.logsumexp(jax.nn.logsumexp(scores, axis=-1), where=member)
        return BestSpans(best, starts, starts + picked % longest, log_total)

    return jax.vmap(of_segment)(jnp.arange(1, count + 1))
