"""The parts that recurrent readers share: comparing two texts word by word, and fusing what was read."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float

from jaxdial.nn.dense import Linear, product
from jaxdial.nn.spans import NEVER


def weights_of(scores: Float[Array, "..."], mask: Bool[Array, "..."], axis: int = -1) -> Float[Array, "..."]:
    """The softmax over what `mask` allows. Where it allows nothing, the weights are even."""
    return jax.nn.softmax(jnp.where(mask, scores, NEVER), axis)


def mix(
    weights: Float[Array, "rows queries keys"], values: Float[Array, "rows keys width"], dtype: DTypeLike
) -> Float[Array, "rows queries width"]:
    return product("rqk,rkd->rqd", weights, values, dtype)


class Similarity(nn.Module):
    """`relu(U x) . relu(V y) / sqrt(features)` for each pair. If `symmetric`, `relu(U x) D relu(U y)`."""

    features: int
    dtype: DTypeLike = jnp.float32
    symmetric: bool = False

    @nn.compact
    def __call__(
        self, x: Float[Array, "rows queries width"], y: Float[Array, "rows keys width"]
    ) -> Float[Array, "rows queries keys"]:
        u = Linear(self.features, self.dtype, name="u")
        left = nn.relu(u(x))
        if self.symmetric:
            right = left if y is x else nn.relu(u(y))
            right *= self.param("diagonal", nn.initializers.ones, (self.features,))
        else:
            right = nn.relu(Linear(self.features, self.dtype, name="v")(y))
        return product("rqd,rkd->rqk", left * self.features**-0.5, right, self.dtype)


class Gate(nn.Module):
    """`x * sigmoid(W x)`."""

    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, x: Float[Array, "... width"]) -> Float[Array, "... width"]:
        return x * nn.sigmoid(Linear(x.shape[-1], self.dtype, name="gate")(x))


class Fusion(nn.Module):
    """`g relu(W z) + (1 - g) x` with `g = sigmoid(V z)`. Given `y`, z is `[x; y; x * y]`; or else it is x.

    Without `y` this is a highway layer. Some papers add `x - y` to z, which W and V can make from the rest.
    """

    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, x: Float[Array, "... width"], y: Array | None = None) -> Float[Array, "... width"]:
        z = x if y is None else jnp.concatenate([x, y, x * y], axis=-1)
        gate = nn.sigmoid(Linear(x.shape[-1], self.dtype, name="gate")(z))
        return gate * nn.relu(Linear(x.shape[-1], self.dtype, name="candidate")(z)) + (1 - gate) * x


class Additive(nn.Module):
    """`w . tanh(W [x; y; ...])`: one score for each position."""

    features: int
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, *parts: Float[Array, "... _width"]) -> Float[Array, "..."]:
        hidden = jnp.tanh(Linear(self.features, self.dtype, name="hidden")(jnp.concatenate(parts, axis=-1)))
        return Linear(1, self.dtype, name="score")(hidden)[..., 0]
