"""The memory network: a cell for each token of a row, and hops over the cells that a turn may see."""

from functools import partial
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float, Int

from jaxdial.engine.batches import Arrays
from jaxdial.nn import GRU, NEVER, Dense, Dropout, Linear, product
from jaxdial.tasks.tracking.config import Model
from jaxdial.tasks.tracking.encoding import POSITIONS
from jaxdial.text.syllables import SHAPES

HOPS = 3
_RECENT = 6

Embed = partial(nn.Embed, embedding_init=nn.initializers.normal(0.3))


class View(NamedTuple):
    """How each query sees each utterance. Utterance 0 is the <NONE> cell, and the last is the padding."""

    ages: Float[Array, "queries utterances features"]
    visible: Bool[Array, "queries utterances"]

    def of(self, queries: Int[Array, " queries"]) -> View:
        return View(self.ages[queries], self.visible[queries])


def turn_views(row: Arrays) -> View:
    """A turn sees its own dialogue up to its own utterance, and <NONE>."""
    turns, opening = row["turns"][:, None], jnp.append(row["opening"], 0)
    number = jnp.arange(len(opening))
    age = jnp.maximum(turns - number, 0)[..., None]
    features = jnp.concatenate([age == jnp.arange(_RECENT), jnp.log1p(age), age / 16], axis=-1)
    said = (opening > 0) & (opening == opening[turns]) & (number <= turns)
    return View(features * said[..., None], said | (number == 0))


def membership(row: Arrays) -> Float[Array, "tokens utterances"]:
    count = len(row["opening"])
    return jax.nn.one_hot(jnp.where(row["utterance"] > 0, row["utterance"], count).at[0].set(0), count + 1)


class Cells(nn.Module):
    """Each token's cell, and a summary of each utterance. Neither depends on a later utterance."""

    settings: Model
    words: int
    dtype: DTypeLike

    @nn.compact
    def __call__(
        self, row: Arrays, train: bool
    ) -> tuple[Float[Array, "tokens width"], Float[Array, "utterances width"]]:
        width, layers = self.settings.width, self.settings.context
        dense, drop = partial(Linear, dtype=self.dtype), Dropout(self.settings.dropout)
        member = membership(row)[:, :-1]
        spread = partial(product, "nu,ud->nd", member, dtype=self.dtype)
        gather = partial(product, "nu,nd->ud", member, dtype=self.dtype)
        ids, stems, shapes, positions = (
            jnp.where(row["utterance"] > 0, row[name], 0) for name in ("ids", "stems", "shapes", "positions")
        )

        speakers = Embed(2, width, name="speakers")(row["is_user"])
        if self.settings.agent_acts:
            speakers += Dense(width, self.dtype, name="acts")(row["agent_acts"].astype(jnp.float32))
        words = Embed(self.words, width, name="words")
        marks = jax.nn.one_hot(shapes, SHAPES)
        if not layers:  # Or else repeated syllables would look the same. Context is a better guide.
            marks = jnp.concatenate([marks, jax.nn.one_hot(positions, POSITIONS)], axis=-1)
        x = drop(words(ids) + words(stems) + dense(width, name="marks")(marks) + spread(speakers), train)
        if not layers:
            return x, gather(x) / jnp.sqrt(jnp.maximum(member.sum(axis=0), 1))[:, None]

        def pool(x: Array) -> Array:
            """A softmax over each utterance's tokens, for each feature."""
            weights = jnp.exp(4 * jnp.tanh(dense(width)(x)))
            return gather(weights * x) / (gather(weights) + 1e-6)

        def convolve(x: Array, dilation: int) -> Array:
            window = _neighbours(nn.LayerNorm()(x), row, dilation)
            return x + drop(nn.glu(dense(2 * width)(window)), train)

        for layer in range(layers - 1):
            x = convolve(x, 2 ** (layer % 3))
        said = pool(nn.LayerNorm()(x)) + speakers
        restarts = row["opening"] != jnp.roll(row["opening"], 1)
        so_far = GRU(width, self.dtype, name="dialogue")(said[:, None], restarts=restarts[:, None])[:, 0]
        x = nn.LayerNorm()(convolve(x + spread(dense(width)(so_far)), 1))
        return x, dense(width)(jnp.concatenate([so_far, said, pool(x)], axis=-1))


def _neighbours(x: Float[Array, "tokens width"], row: Arrays, dilation: int) -> Array:
    """Each token beside two earlier ones of its dialogue and two later ones of its utterance."""
    utterance = row["utterance"]
    window = [x]
    for shift in (2 * dilation, dilation, -dilation, -2 * dilation):
        group = row["opening"][utterance] if shift > 0 else utterance
        source = jnp.arange(len(x)) - shift
        seen = (jnp.roll(group, shift) == group) & (source >= 0) & (source < len(x))
        window.append(jnp.where(seen[:, None], jnp.roll(x, shift, axis=0), 0))
    return jnp.concatenate(window, axis=-1)


class Tables(nn.Module):
    """The cells as each hop sees them: hop k matches against table k and reads table k + 1."""

    count: int
    dtype: DTypeLike

    @nn.compact
    def __call__(self, cells: Float[Array, "tokens width"], row: Arrays) -> list[Array]:
        width = self.count * cells.shape[-1]
        none = self.param("none", nn.initializers.normal(0.3), (width,))
        tables = jnp.where(jnp.arange(len(cells))[:, None] == 0, none, Linear(width, self.dtype)(cells))
        # With its utterance beside it, one product adds a cell's turn embedding, whichever turn asks.
        return [
            jnp.concatenate([x, membership(row)], -1).astype(self.dtype)
            for x in jnp.split(tables, self.count, -1)
        ]


class Match(nn.Module):
    """`q . (cell + turn embedding)`, for each cell. A turn is counted back from the query's."""

    dtype: DTypeLike

    @nn.compact
    def __call__(self, query: Float[Array, "queries width"], table: Array, view: View) -> Array:
        by_age = Linear(view.ages.shape[-1], self.dtype)(query)
        by_utterance = jnp.where(view.visible, (view.ages * by_age[:, None]).sum(axis=-1), NEVER)
        query = jnp.concatenate([query * query.shape[-1] ** -0.5, by_utterance], axis=-1)
        return product("qd,nd->qn", query, table, self.dtype)


class Hop(nn.Module):
    """`q + softmax(q . keys) values`. With context in the cells, a small network follows."""

    settings: Model
    dtype: DTypeLike

    @nn.compact
    def __call__(self, query: Array, keys: Array, values: Array, view: View) -> Array:
        width, dense = self.settings.width, partial(Linear, dtype=self.dtype)
        weights = nn.softmax(Match(self.dtype)(query, keys, view))
        read, by_utterance = jnp.split(product("qn,nd->qd", weights, values, self.dtype), [width], axis=-1)
        query += read + dense(width)((view.ages * by_utterance[..., None]).sum(axis=1))
        if self.settings.context:
            query = nn.LayerNorm()(query + dense(width)(nn.relu(dense(width)(query))))
        return query
