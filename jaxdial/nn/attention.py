"""Self-attention over rows that hold several sequences."""

from functools import partial
from typing import Literal

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxdial.errors import InputError
from jaxdial.nn import fused_attention
from jaxdial.nn.dense import product
from jaxdial.nn.dropout import keep_scale

type Kernel = Literal["auto", "xla", "splash"]

_TOKENS_IN_CACHE = 2048


@partial(jax.jit, static_argnames=("heads", "dtype", "kernel", "dropout"))
def self_attention(
    query: Float[Array, "rows length width"],
    key: Float[Array, "rows length width"],
    value: Float[Array, "rows length width"],
    segments: Int[Array, "rows length"],
    *,
    heads: int,
    dtype: DTypeLike = jnp.float32,
    kernel: Kernel = "auto",
    dropout: float = 0.0,
    dropout_key: PRNGKeyArray | None = None,
) -> Float[Array, "rows length width"]:
    """`softmax(q k^T / sqrt(d)) v` for each head, among the tokens of a row that share a segment number.

    Padding is a segment like any other, so every token has a key to attend to. The kernel "auto" is cuDNN
    where the GPU and the call support it, and XLA elsewhere; "splash" is the TPU kernel. The result has
    type `dtype`.
    """
    rows, length, width = query.shape
    head_width = width // heads
    query, key, value = (x.astype(dtype) for x in (query * head_width**-0.5, key, value))

    if kernel == "splash" and dropout:
        raise InputError("splash attention has no dropout: set the attention dropout to 0")
    if kernel == "splash" or (
        kernel == "auto" and not dropout and fused_attention.cudnn_supports(dtype, length, head_width)
    ):
        attend = fused_attention.splash if kernel == "splash" else fused_attention.cudnn
        query, key, value = (x.reshape(rows, length, heads, head_width) for x in (query, key, value))
        return attend(query, key, value, segments).reshape(rows, length, width)

    seed = jnp.uint32(0)
    if dropout:
        if dropout_key is None:
            raise ValueError("attention dropout needs a dropout_key")
        seed = jax.random.bits(dropout_key)
    seeds = seed + jnp.arange(rows * heads, dtype=jnp.uint32).reshape(rows, heads)
    inputs = query, key, value, segments, seeds
    if jax.default_backend() != "cpu":
        return jax.vmap(partial(_heads_at_once, dropout))(*inputs)
    if rows * length <= _TOKENS_IN_CACHE:
        return jax.vmap(partial(_heads_in_turn, dropout))(*inputs)
    return jax.lax.map(lambda row: _heads_in_turn(dropout, *row), inputs)


def _heads_in_turn(dropout: float, q: Array, k: Array, v: Array, segments: Array, seeds: Array) -> Array:
    """One row on a CPU: a head's scores stay in the cache, and nothing is transposed."""
    heads = zip(*(jnp.split(x, len(seeds), axis=-1) for x in (q, k, v)), seeds, strict=True)
    return jnp.concatenate([_head(dropout, q, k, v, segments, seed) for q, k, v, seed in heads], axis=-1)


def _heads_at_once(dropout: float, q: Array, k: Array, v: Array, segments: Array, seeds: Array) -> Array:
    """One row on an accelerator."""
    by_head = (x.reshape(len(x), len(seeds), -1) for x in (q, k, v))
    attend = jax.vmap(partial(_head, dropout), in_axes=(1, 1, 1, None, 0), out_axes=1)
    return attend(*by_head, segments, seeds).reshape(q.shape)


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _head(dropout: float, q: Array, k: Array, v: Array, segments: Array, seed: Array) -> Array:
    """One head of one row. Its gradient recomputes the weights instead of keeping them."""
    return _head_forward(dropout, q, k, v, segments, seed)[0]


def _scores(q: Array, k: Array, segments: Array) -> Array:
    return jnp.where(segments[:, None] == segments, product("qd,kd->qk", q, k, q.dtype), -jnp.inf)


def _head_forward(
    dropout: float, q: Array, k: Array, v: Array, segments: Array, seed: Array
) -> tuple[Array, tuple]:
    scores = _scores(q, k, segments)
    peak = scores.max(axis=-1, keepdims=True)
    weights = jnp.exp(scores - peak)
    total = weights.sum(axis=-1, keepdims=True)
    if dropout:
        weights *= keep_scale(seed, weights.shape, dropout)
    out = product("qk,kd->qd", weights, v, v.dtype) / total  # Fewer divisions than on the weights.
    return out.astype(v.dtype), (q, k, v, segments, seed, out, peak + jnp.log(total))


def _head_backward(dropout: float, saved: tuple, d_out: Array) -> tuple:
    q, k, v, segments, seed, out, log_total = saved
    weights = jnp.exp(_scores(q, k, segments) - log_total)
    kept = keep_scale(seed, weights.shape, dropout) if dropout else 1
    d_weights = product("qd,kd->qk", d_out, v, v.dtype) * kept
    d_scores = weights * (d_weights - (d_out * out).sum(axis=-1, keepdims=True))
    d_q = product("qk,kd->qd", d_scores, k, v.dtype)
    d_k = product("qk,qd->kd", d_scores, q, v.dtype)
    d_v = product("qk,qd->kd", weights * kept, d_out, v.dtype)
    return d_q.astype(v.dtype), d_k.astype(v.dtype), d_v.astype(v.dtype), None, None


_head.defvjp(_head_forward, _head_backward)
