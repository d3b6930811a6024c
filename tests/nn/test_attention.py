from functools import partial
from types import SimpleNamespace

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxdial import InputError
from jaxdial.engine import config
from jaxdial.engine.mesh import make_mesh
from jaxdial.nn import attention, fused_attention, keep_scale, self_attention

HEADS = 2
SEGMENTS = np.array([[1] * 4 + [2] * 5 + [0] * 3, [0] * 12])
*INPUTS, WEIGHTS = np.random.default_rng(0).normal(size=(4, 2, 12, 16)).astype(np.float32)


def textbook(query, key, value, kept=1.0):
    query, key, value = (x.reshape(2, 12, HEADS, 8) for x in (query, key, value))
    scores = jnp.einsum("bqhd,bkhd->bhqk", query, key) / 8**0.5
    weights = jax.nn.softmax(scores, where=SEGMENTS[:, None, :, None] == SEGMENTS[:, None, None, :])
    return jnp.einsum("bhqk,bkhd->bqhd", weights * kept, value).reshape(2, 12, 16)


def ours(query, key, value, **options):
    # Not the jitted function, whose cache does not know that a test has changed the platform.
    return self_attention.__wrapped__(query, key, value, SEGMENTS, heads=HEADS, **options).astype(jnp.float32)


def with_gradients(attend):
    def both(*inputs):
        out, pull = jax.vjp(attend, *inputs)
        return out, pull(WEIGHTS)

    return jax.jit(both)(*INPUTS)


@pytest.mark.parametrize("platform", ["cpu", "cpu, a row at a time", "gpu"])
@pytest.mark.parametrize("rate", [0.0, 0.3])
def test_outputs_and_gradients_equal_the_textbook(monkeypatch, platform, rate):
    monkeypatch.setattr(jax, "default_backend", lambda: platform[:3])
    if "row" in platform:
        monkeypatch.setattr(attention, "_TOKENS_IN_CACHE", 0)
    key = jax.random.key(1)
    seeds = jax.random.bits(key) + jnp.arange(2 * HEADS, dtype=jnp.uint32)
    kept = jnp.stack([keep_scale(seed, (12, 12), rate) for seed in seeds]).reshape(2, HEADS, 12, 12)
    chex.assert_trees_all_close(
        with_gradients(partial(ours, dropout=rate, dropout_key=key)),
        with_gradients(partial(textbook, kept=kept)),
        atol=1e-5,
    )


def test_masked_attention_reads_keys_of_another_length_and_zero_where_it_has_none():
    mask = np.random.default_rng(0).random((2, 12, 5)) < 0.4
    assert not mask.any(axis=-1).all()

    def expected(query, key, value):
        query, key, value = (x.reshape(2, -1, HEADS, 8) for x in (query, key[:, :5], value[:, :5]))
        weights = jax.nn.softmax(jnp.einsum("bqhd,bkhd->bhqk", query, key) / 8**0.5, where=mask[:, None])
        return jnp.einsum("bhqk,bkhd->bqhd", weights, value).reshape(2, 12, 16)

    chex.assert_trees_all_close(
        with_gradients(lambda q, k, v: attention.masked_attention(q, k[:, :5], v[:, :5], mask, heads=HEADS)),
        with_gradients(expected),
        atol=1e-5,
    )


def test_splash_equals_the_textbook_in_the_interpreter():
    chex.assert_trees_all_close(
        with_gradients(partial(ours, kernel="splash")), with_gradients(textbook), atol=1e-5
    )


@pytest.mark.parametrize("shards", [HEADS, 2 * HEADS])
def test_splash_runs_on_a_mesh_under_the_engines_vmap(shards):
    packs = [np.stack([x, x[::-1]]) for x in INPUTS]
    with jax.set_mesh(make_mesh(config.Mesh(data=2, model=shards))):
        out = jax.jit(jax.vmap(partial(ours, kernel="splash"), spmd_axis_name="data"))(*packs)
    np.testing.assert_allclose(out, jax.vmap(textbook)(*packs), atol=1e-5)


def test_splash_refuses_dropout():
    with pytest.raises(InputError, match="no dropout"):
        ours(*INPUTS, kernel="splash", dropout=0.1)


@pytest.mark.parametrize(
    ("capability", "options", "expected"),
    [
        ("9.0", {"dtype": jnp.bfloat16}, True),
        ("10.0", {"dtype": jnp.bfloat16}, True),
        ("7.5", {"dtype": jnp.bfloat16}, False),
        ("9.0", {"dtype": jnp.float32}, False),
        ("9.0", {"dtype": jnp.bfloat16, "kernel": "xla"}, False),
        ("9.0", {"dtype": jnp.bfloat16, "dropout": 1e-9, "dropout_key": np.zeros(2, np.uint32)}, False),
    ],
)
def test_cudnn_is_called_only_where_it_applies_and_on_its_terms(monkeypatch, capability, options, expected):
    """XLA stands in for the kernel itself, which needs a GPU."""
    calls, through_xla = [], jax.nn.dot_product_attention

    def stand_in(query, key, value, *, mask, implementation):
        calls.append((implementation, query.dtype, mask.shape))
        return through_xla(query, key, value, mask=mask)

    gpu = SimpleNamespace(platform="gpu", compute_capability=capability)
    monkeypatch.setattr(fused_attention.jax, "local_devices", lambda: [gpu])
    monkeypatch.setattr(jax.nn, "dot_product_attention", stand_in)
    np.testing.assert_allclose(ours(*INPUTS, **options), textbook(*INPUTS), atol=0.03)
    assert calls == [("cudnn", jnp.bfloat16, (2, HEADS, 12, 12))] * expected
