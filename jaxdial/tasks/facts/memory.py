"""The entity memory and the fact memory, as one device sees them.

Each device along the "model" axis holds some entities' vectors, and the keys whose subjects they are. Only
sums, maxima and each device's best few ever travel. Score matrices are [entries, queries], so that the
gathers which make key scores move whole rows.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.sharding import PartitionSpec as P
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float, Int

from jaxdial.engine.batches import Arrays
from jaxdial.nn import NEVER, product

_AXIS = "model"
_BLOCK = 64
_ROWS_IN_CACHE = 8192


def on_shards[Out](function: Callable[..., Out], tables: Any, *whole: Any) -> Out:
    """`function(part of the tables, *whole)`, whose result is the same on every shard."""
    mesh = jax.sharding.get_abstract_mesh()
    if _AXIS in mesh.axis_names and mesh.size > 1:
        specs = P(_AXIS), *(P() for _ in whole)
        return jax.shard_map(function, in_specs=specs, out_specs=P(), check_vma=False)(tables, *whole)
    one_shard = jax.vmap(lambda part: function(part, *whole), axis_name=_AXIS)
    return jax.tree.map(lambda x: x[0], one_shard(jax.tree.map(lambda x: x[None], tables)))


def log_total(scores: Float[Array, "entries queries"]) -> Float[Array, " queries"]:
    """The log of the softmax's denominator, over all shards."""
    peak = jax.lax.pmax(jax.lax.stop_gradient(scores).max(axis=0), _AXIS)
    return peak + jnp.log(jax.lax.psum(jnp.exp(scores - peak).sum(axis=0), _AXIS))


def best(
    scores: Float[Array, "entries queries"], k: int, describe: Callable[[Array], Any]
) -> tuple[Array, Any]:
    """The top `k` of all shards: their scores, [queries, k], and what `describe` makes of their rows."""
    block = math.gcd(len(scores), _BLOCK)
    blocks, queries = (
        jax.lax.stop_gradient(scores).reshape(-1, block, scores.shape[1]),
        jnp.arange(scores.shape[1]),
    )
    # The k best lie in the k blocks with the best maxima, so only those need sorting.
    chosen = jnp.sort(jax.lax.top_k(blocks.max(axis=1).T, min(k, len(blocks)))[1])
    near = blocks[chosen, :, queries[:, None]].reshape(len(queries), -1)
    values, at = jax.lax.top_k(near, min(k, near.shape[1]))
    rows = chosen[queries[:, None], at // block] * block + at % block

    values, found = jax.lax.all_gather((values, describe(rows)), _AXIS, axis=1, tiled=True)
    values, at = jax.lax.top_k(values, k)
    return values, jax.tree.map(lambda x: x[queries[:, None], at], found)


@dataclass(frozen=True)
class Entities:
    """One shard of the table E, whose rows 1 to `count` are entities."""

    vectors: Float[Array, "rows width"]
    count: int
    dtype: DTypeLike

    @property
    def first(self) -> Array:
        return jax.lax.axis_index(_AXIS) * len(self.vectors)

    def local(self, numbers: Array) -> Array:
        """The entities' rows here. Those of other shards are out of range."""
        return jnp.where(numbers >= self.first, numbers - self.first, len(self.vectors))

    def take(self, numbers: Array) -> Float[Array, "... width"]:
        own = self.vectors.at[self.local(numbers)].get(mode="fill", fill_value=0)
        return jax.lax.psum(own.astype(jnp.float32), _AXIS)

    @property
    def real(self) -> Bool[Array, " rows"]:
        numbers = self.first + jnp.arange(len(self.vectors))
        return (numbers > 0) & (numbers <= self.count)

    def scores(self, queries: Float[Array, "queries width"]) -> Float[Array, "rows queries"]:
        return jnp.where(self.real[:, None], product("nd,qd->nq", self.vectors, queries, self.dtype), NEVER)

    def scores_of(self, numbers: Int[Array, "queries some"], queries: Array) -> Float[Array, "queries some"]:
        return jnp.where(numbers > 0, product("qkd,qd->qk", self.take(numbers), queries, self.dtype), NEVER)

    def best(self, scores: Float[Array, "rows queries"], k: int) -> Int[Array, "queries k"]:
        values, numbers = best(scores, k, lambda rows: self.first + rows)
        return jnp.where(values > NEVER / 2, numbers, 0)

    def read(self, queries: Float[Array, "queries width"], k: int | None) -> tuple[Array, Array]:
        """`softmax(E m) E`, over the top `k` if that is given, and the log of the softmax's denominator."""
        if k is None:
            totals, reads = self._by_block(queries, read=True)
            total = log_total(totals)
            return jax.lax.psum(jnp.sum(jnp.exp(totals - total)[..., None] * reads, axis=0), _AXIS), total
        scores = self.scores(queries)
        nearest = self.best(scores, k)
        weights = jax.nn.softmax(self.scores_of(nearest, queries))
        return product("qk,qkd->qd", weights, self.take(nearest), self.dtype), log_total(scores)

    def log_total(self, queries: Float[Array, "queries width"]) -> Float[Array, " queries"]:
        """The log of the softmax's denominator."""
        return log_total(self._by_block(queries, read=False)[0])

    def _by_block(self, queries: Array, read: bool) -> Any:
        """The softmax within blocks of rows, which the gradient redoes. On a CPU they fit the cache."""

        @jax.checkpoint
        def of_block(block: tuple[Array, Array]) -> tuple[Array, Array | None]:
            vectors, real = block
            scores = jnp.where(real, product("qd,nd->qn", queries, vectors, self.dtype), NEVER)
            peak = jax.lax.stop_gradient(scores).max(axis=1)
            weights = jnp.exp(scores - peak[:, None])
            total = weights.sum(axis=1)
            mean = product("qn,nd->qd", weights, vectors, self.dtype) / total[:, None] if read else None
            return peak + jnp.log(total), mean

        rows = len(self.vectors)
        if jax.default_backend() != "cpu" or rows <= _ROWS_IN_CACHE:
            return jax.tree.map(lambda x: x[None], of_block((self.vectors, self.real)))
        size = max(n for n in range(1, _ROWS_IN_CACHE + 1) if rows % n == 0)
        blocks = self.vectors.reshape(rows // size, size, -1), self.real.reshape(-1, size)
        return jax.lax.map(of_block, blocks)


class KeyQuery(NamedTuple):
    """A query v, taken back through the two halves of `W = [Ws; Wr]`.

    Key j is `W [E[s_j]; R[r_j]]`, so its score is `E[s_j] . Ws v + R[r_j] . Wr v` and it is never built.
    """

    subject: Float[Array, "queries width"]
    #: Row 0 is the relation of the keys that only pad the table.
    relation_scores: Float[Array, "1+relations queries"]
    null_score: Float[Array, " queries"]
    #: Entities that the text names, and what that adds to the scores of their keys.
    named: Int[Array, "queries some"]
    bonus: Float[Array, "queries some"]

    def scores_of(
        self, entities: Entities, subjects: Array, relations: Array
    ) -> Float[Array, "queries some"]:
        bonus = jnp.sum((subjects[:, :, None] == self.named[:, None]) * self.bonus[:, None], axis=-1)
        by_relation = jnp.take_along_axis(self.relation_scores.T, relations, axis=1)
        return entities.scores_of(subjects, self.subject) + bonus + by_relation


class Lookup(NamedTuple):
    """The keys that were kept, with their `scores`; and the log of the summed exponentials of all keys'."""

    subjects: Int[Array, "queries k"]
    relations: Int[Array, "queries k"]
    objects: Int[Array, "queries k objects"]
    scores: Float[Array, "queries k"]
    log_total: Float[Array, " queries"]


def look_up(
    entities: Entities, keys: Arrays, query: KeyQuery, k: int, hidden: Int[Array, "queries 2"] | None = None
) -> Lookup:
    """Scores every key but each query's `hidden` (subject, relation), and keeps the top `k`."""
    by_subject = entities.scores(query.subject)
    queries = jnp.arange(len(query.subject))[:, None]
    by_subject = by_subject.at[entities.local(query.named), queries].add(query.bonus, mode="drop")
    subjects, relations = keys["subjects"], keys["relations"]
    scores = by_subject.take(subjects - entities.first, axis=0, mode="clip")
    scores += query.relation_scores.take(relations, axis=0, mode="clip")
    if hidden is not None:
        scores = jnp.where(
            (subjects[:, None] == hidden[:, 0]) & (relations[:, None] == hidden[:, 1]), NEVER, scores
        )

    values, kept = best(scores, k, lambda rows: (subjects[rows], relations[rows], keys["objects"][rows]))
    real = values > NEVER / 2
    subjects, relations, objects = kept[0] * real, kept[1] * real, kept[2] * real[..., None]
    # Scoring the kept keys anew spares the backward pass a second matrix of all keys.
    return Lookup(
        subjects, relations, objects, query.scores_of(entities, subjects, relations), log_total(scores)
    )
