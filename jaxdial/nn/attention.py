"""Attention over rows that hold several sequences."""

from functools import partial
from typing import Literal

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxdial.errors import InputError
from jaxdial.nn import fused_attention
from jaxdial.nn.dense import product
from jaxdial.nn.dropout import keep_scale

type Kernel = Literal["auto", "xla", "splash"]

_TOKENS_IN_CACHE = 2048
_FEW_TOKENS = 256  # With no more, all heads' scores fit in a CPU's cache together.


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
    if kernel != "splash":
        mask = segments[:, :, None] == segments[:, None, :]
        return _attend(query, key, value, mask, heads, dtype, kernel, dropout, dropout_key)
    if dropout:
        raise InputError("splash attention has no dropout: set the attention dropout to 0")
    q, k, v = (x.reshape(*x.shape[:2], heads, -1) for x in _operands(query, key, value, heads, dtype))
    return fused_attention.splash(q, k, v, segments).reshape(query.shape)


@partial(jax.jit, static_argnames=("heads", "dtype", "kernel", "dropout"))
def masked_attention(
    query: Float[Array, "rows queries width"],
    key: Float[Array, "rows keys width"],
    value: Float[Array, "rows keys width"],
    mask: Bool[Array, "rows queries keys"],
    *,
    heads: int,
    dtype: DTypeLike = jnp.float32,
    kernel: Kernel = "auto",
    dropout: float = 0.0,
    dropout_key: PRNGKeyArray | None = None,
) -> Float[Array, "rows queries width"]:
    """Attention to the keys that `mask` allows. A query that is allowed none gets 0.

    The options are `self_attention`'s, but "splash" falls back on XLA.
    """
    blind = ~mask.any(axis=-1, keepdims=True)
    read = _attend(query, key, value, mask | blind, heads, dtype, kernel, dropout, dropout_key)
    return jnp.where(blind, 0, read)


def _operands(query: Array, key: Array, value: Array, heads: int, dtype: DTypeLike) -> list[Array]:
    return [x.astype(dtype) for x in (query * (query.shape[-1] // heads) ** -0.5, key, value)]


def _attend(
    query: Array,
    key: Array,
    value: Array,
    mask: Array,
    heads: int,
    dtype: DTypeLike,
    kernel: Kernel,
    dropout: float,
    dropout_key: PRNGKeyArray | None,
) -> Array:
    rows, length, width = query.shape
    fused = all(fused_attention.cudnn_supports(dtype, size, width // heads) for size in mask.shape[1:])
    if kernel == "auto" and fused and not dropout:
        q, k, v = (x.reshape(*x.shape[:2], heads, -1).astype(dtype) for x in (query, key, value))
        return fused_attention.cudnn(q, k, v, mask).reshape(query.shape)

    seed = jnp.uint32(0)
    if dropout:
        if dropout_key is None:
            raise ValueError("attention dropout needs a dropout_key")
        seed = jax.random.bits(dropout_key)
    seeds = seed + jnp.arange(rows * heads, dtype=jnp.uint32).reshape(rows, heads)
    inputs = *_operands(query, key, value, heads, dtype), mask, seeds
    if jax.default_backend() != "cpu" or rows * max(mask.shape[1:]) <= _FEW_TOKENS:
        return jax.vmap(partial(_heads_at_once, dropout))(*inputs)
    if rows * length <= _TOKENS_IN_CACHE:
        return jax.vmap(partial(_heads_in_turn, dropout))(*inputs)
    return jax.lax.map(lambda row: _heads_in_turn(dropout, *row), inputs)


def _heads_in_turn(dropout: float, q: Array, k: Array, v: Array, mask: Array, seeds: Array) -> Array:
    """One row on a CPU: a head's scores stay in the cache, and nothing is transposed."""
    heads = zip(*(jnp.split(x, len(seeds), axis=-1) for x in (q, k, v)), seeds, strict=True)
    return jnp.concatenate([_head(dropout, q, k, v, mask, seed) for q, k, v, seed in heads], axis=-1)


def _heads_at_once(dropout: float, q: Array, k: Array, v: Array, mask: Array, seeds: Array) -> Array:
    """One row on an accelerator, or a short one."""
    by_head = (x.reshape(len(x), len(seeds), -1) for x in (q, k, v))
    attend = jax.vmap(partial(_head, dropout), in_axes=(1, 1, 1, None, 0), out_axes=1)
    return attend(*by_head, mask, seeds).reshape(q.shape)


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _head(dropout: float, q: Array, k: Array, v: Array, mask: Array, seed: Array) -> Array:
    """One head of one row. Its gradient recomputes the weights instead of keeping them."""
    return _head_forward(dropout, q, k, v, mask, seed)[0]


def _scores(q: Array, k: Array, mask: Array) -> Array:
    return jnp.where(mask, product("qd,kd->qk", q, k, q.dtype), -jnp.inf)


def _head_forward(
    dropout: float, q: Array, k: Array, v: Array, mask: Array, seed: Array
) -> tuple[Array, tuple]:
    scores = _scores(q, k, mask)
    peak = scores.max(axis=-1, keepdims=True)
    weights = jnp.exp(scores - peak)
    total = weights.sum(axis=-1, keepdims=True)
    if dropout:
        weights *= keep_scale(seed, weights.shape, dropout)
    out = product("qk,kd->qd", weights, v, v.dtype) / total  # Fewer divisions than on the weights.
    return out.astype(v.dtype), (q, k, v, mask, seed, out, peak + jnp.log(total))


def _head_backward(dropout: float, saved: tuple, d_out: Array) -> tuple:
    q, k, v, mask, seed, out, log_total = saved
    weights = jnp.exp(_scores(q, k, mask) - log_total)
    kept = keep_scale(seed, weights.shape, dropout) if dropout else 1
    d_weights = product("qd,kd->qk", d_out, v, v.dtype) * kept
    d_scores = weights * (d_weights - (d_out * out).sum(axis=-1, keepdims=True))
    d_q = product("qk,kd->qd", d_scores, k, v.dtype)
    d_k = product("qk,qd->kd", d_scores, q, v.dtype)
    d_v = product("qk,qd->kd", weights * kept, d_out, v.dtype)
    return d_q.astype(v.dtype), d_k.astype(v.dtype), d_v.astype(v.dtype), None, None


_head.defvjp(_head_forward, _head_backward)
