import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxdial.nn import attentive_pool, segment_max, segment_mean

SEGMENTS = np.array([0, 0, 3, 1, 1, 1, 3])
X = np.random.default_rng(0).normal(size=(7, 3)).astype(np.float32)


@pytest.mark.parametrize(
    ("pool", "of_one"),
    [
        (lambda x: segment_max(x, SEGMENTS, 4), lambda x: x.max(axis=0)),
        (lambda x: segment_mean(x, SEGMENTS, 4), lambda x: x.mean(axis=0)),
        (lambda x: segment_mean(x, SEGMENTS, 4, x[:, 0] ** 2), lambda x: jnp.average(x, 0, x[:, 0] ** 2)),
        (lambda x: attentive_pool(x, x[:, 0], SEGMENTS, 4), lambda x: jax.nn.softmax(x[:, 0]) @ x),
    ],
)
def test_pooling_and_its_gradient_equal_a_loop_over_segments(pool, of_one):
    def loop(x):
        return jnp.stack([of_one(x[n == SEGMENTS]) if n != 2 else jnp.zeros(3) for n in range(4)])

    ours, plain = (jax.jit(lambda x, f=f: (f(x), jax.jacrev(f)(x)))(X) for f in (pool, loop))
    chex.assert_trees_all_close(ours, plain, atol=1e-4)
