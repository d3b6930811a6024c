import re

import chex
import jax
import jax.numpy as jnp
import numpy as np

from jaxdial.nn import product

LEFT, RIGHT = np.random.default_rng(0).normal(size=(2, 5, 7)).astype(np.float32)


def gradients(multiply):
    return jax.jit(jax.grad(lambda a, b: jnp.sin(multiply(a, b[:3])).sum(), argnums=(0, 1)))


def test_float32_gradients_equal_plain_autodiff():
    ours = gradients(lambda a, b: product("ni,oi->no", a, b, jnp.float32))
    chex.assert_trees_all_close(ours(LEFT, RIGHT), gradients(lambda a, b: a @ b.T)(LEFT, RIGHT), atol=1e-5)


def test_both_passes_multiply_in_bfloat16_and_gradients_stay_float32():
    ours = gradients(lambda a, b: product("ni,oi->no", a, b, jnp.bfloat16))
    products = [line for line in ours.lower(LEFT, RIGHT).as_text().splitlines() if "dot_general" in line]
    assert len(products) == 3
    assert all(re.search(r"bf16>, tensor<\w+bf16>\) -> tensor<\w+f32>", line) for line in products)
    assert [x.dtype for x in ours(LEFT, RIGHT)] == [jnp.float32] * 2
