"""Matrix products in a chosen precision, in both passes."""

from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from jaxdial.nn.quantized import int8_product


@partial(jax.custom_vjp, nondiff_argnums=(0, 3))
def product(spec: str, left: Array, right: Array, dtype: DTypeLike) -> Array:
    """`jnp.einsum(spec, left, right)` with operands in `dtype` and a float32 result.

    Casting the operands alone leaves the cotangent in float32, and the two backward products with it.
    Here those run in `dtype` too. Every axis of `spec` must appear in two of its three terms.

    >>> product("ij,kj->ik", jnp.ones((2, 3)), jnp.ones((4, 3)), jnp.bfloat16).dtype
    dtype('float32')
    """
    # Accelerators round float32 operands unless they are asked not to.
    precision = "highest" if jnp.dtype(dtype) == jnp.float32 else None
    return jnp.einsum(
        spec, left.astype(dtype), right.astype(dtype), precision=precision, preferred_element_type=jnp.float32
    )


def _forward(spec: str, left: Array, right: Array, dtype: DTypeLike) -> tuple[Array, tuple]:
    # The backward pass needs the rounded operands, and of the originals only their types.
    originals = jnp.zeros((), left.dtype), jnp.zeros((), right.dtype)
    left, right = left.astype(dtype), right.astype(dtype)
    return product(spec, left, right, dtype), (left, right, originals)


def _backward(spec: str, dtype: DTypeLike, saved: tuple, cotangent: Array) -> tuple[Array, Array]:
    left, right, originals = saved
    left_axes, right_axes, out_axes = spec.replace("->", ",").split(",")
    return (
        product(f"{out_axes},{right_axes}->{left_axes}", cotangent, right, dtype).astype(originals[0].dtype),
        product(f"{out_axes},{left_axes}->{right_axes}", cotangent, left, dtype).astype(originals[1].dtype),
    )


product.defvjp(_forward, _backward)


class Dense(nn.Module):
    """`x W^T + b`, multiplied in `dtype`. The kernel is stored [out, in], as in Hub checkpoints.

    For inference the kernel may be in int8, with its `scales` beside it. The result is float32, unless
    it is `narrow` and on an accelerator, where memory is the bound: then it stays in `dtype`.
    """

    features: int
    dtype: DTypeLike = jnp.float32
    kernel_init: nn.initializers.Initializer = nn.initializers.normal(0.02)
    narrow: bool = False

    @nn.compact
    def __call__(self, x: Float[Array, "... width"]) -> Float[Array, "... features"]:
        kernel = self.param("kernel", self.kernel_init, (self.features, x.shape[-1]))
        bias = self.param("bias", nn.initializers.zeros, (self.features,))
        tokens = x.reshape(-1, x.shape[-1])
        out = jnp.dtype(self.dtype if self.narrow and jax.default_backend() != "cpu" else jnp.float32)
        if kernel.dtype == jnp.int8:
            y = int8_product(tokens, kernel, self.get_variable("params", "scales")) + bias
        elif out == jnp.float32:
            y = product("ni,oi->no", tokens, kernel, self.dtype) + bias
        else:
            y = jnp.einsum("ni,oi->no", tokens.astype(out), kernel.astype(out)) + bias.astype(out)
        return y.astype(out).reshape(*x.shape[:-1], self.features)


#: A `Dense` for layers that are trained from scratch: it starts out keeping its input's variance.
Linear = partial(Dense, kernel_init=nn.initializers.variance_scaling(1, "fan_out", "normal"))
