"""Facts as Experts: two transformer stacks around an entity memory, and the queries to the fact memory."""

from functools import partial
from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxdial.backbones import Encoder
from jaxdial.engine.batches import Arrays
from jaxdial.nn import NEVER, Dense, LayerNorm, product
from jaxdial.tasks.facts.config import Memory
from jaxdial.tasks.facts.memory import Entities, KeyQuery, on_shards

#: An entity's vector starts this long: `E f` is then sharp enough to single out the entities in f.
ENTITY_NORM = 4.0
# A named key, or else the null key, starts out weighing about as much as all the others together.
_MATCH_PRIOR, _CUE_SCALE = 12.0, 4.0


class Queries(NamedTuple):
    """What the transformer asks of the memories, for the context's mentions and for each mask."""

    mention: Float[Array, "mentions width"]  # m
    mention_log_total: Float[Array, " mentions"]
    context: Float[Array, "mentions width"]  # c, of a context mention
    answer: Float[Array, "masks width"]  # c, of the mask
    key: KeyQuery | None
    object: Float[Array, "masks width"] | None


class Table(nn.Module):
    """A vector a row. It is the kernel of the product that scores all rows."""

    rows: int
    width: int
    norm: float

    @nn.compact
    def __call__(self) -> Float[Array, "rows width"]:
        return self.param(
            "kernel", nn.initializers.normal(self.norm / self.width**0.5), (self.rows, self.width)
        )


class FactsAsExperts(nn.Module):
    """`readout.py` turns the result into losses and answers."""

    encoder: Encoder
    memory: Memory
    lower_layers: int
    entity_count: int
    entity_rows: int
    relation_count: int

    @nn.compact
    def __call__(self, pack: Arrays, train: bool = False) -> Queries:
        config, dtype, width = self.encoder.config, self.encoder.dtype, self.memory.entity_width
        table = Table(self.entity_rows, width, ENTITY_NORM, name="entities")()
        to_mention, from_entity = (
            Dense(width, dtype, name="mention"),
            Dense(config.hidden_size, dtype, name="read"),
        )
        norm = LayerNorm(config.layer_norm_eps, name="read_norm")
        # A mask is a mention too. No real one is at position 0, which holds [CLS].
        masks = len(pack["mask_at"])
        spans = jnp.concatenate([jnp.stack([pack["mask_at"]] * 2, axis=1), pack["mention_at"]])

        def read(vectors: Array, m: Array) -> tuple[Array, Array]:
            return Entities(vectors, self.entity_count, dtype).read(
                m, None if train else self.memory.entities_read
            )

        encode = partial(self.encoder, pack["ids"], pack["segments"], pack["types"], train)
        lower = encode(layers=slice(self.lower_layers)).reshape(-1, config.hidden_size)
        m = to_mention(lower[spans].reshape(len(spans), -1))
        entity, log_total = on_shards(read, table, m)
        x = norm(lower.at[spans[:, 0]].add(from_entity(entity) * (spans[:, :1] > 0)))
        upper = encode(layers=slice(self.lower_layers, None), states=x, at=spans).reshape(len(spans), -1)

        c = Dense(width, dtype, name="context")(upper)
        queries = Queries(m[masks:], log_total[masks:], c[masks:], c[:masks], None, None)
        if not self.memory.facts:
            return queries
        key = self._key_query(upper[:masks], upper[masks:], pack)
        return queries._replace(key=key, object=Dense(width, dtype, name="object")(upper[:masks]))

    def _key_query(self, masks: Array, mentions: Array, pack: Arrays) -> KeyQuery:
        memory, dtype, unit = (
            self.memory,
            self.encoder.dtype,
            nn.initializers.normal(self.memory.key_width**-0.5),
        )
        relations = Table(self.relation_count, memory.relation_width, ENTITY_NORM, name="relations")()
        w = self.param("key_weights", unit, (memory.key_width, memory.entity_width + memory.relation_width))
        v = Dense(memory.key_width, dtype, name="lookup")(masks)
        to_subject, to_relation = jnp.split(product("qk,kd->qd", v, w, dtype), [memory.entity_width], axis=1)
        relation_scores = product("rd,qd->rq", relations, to_relation, dtype)
        null_key = self.param("null_key", unit, (memory.key_width,))
        null_score = _MATCH_PRIOR + _CUE_SCALE * jnp.sum(v * null_key, axis=1)

        # These exist with matching off too, so that a run can be fine-tuned or asked either way.
        cue_weights, overlap_weight = jnp.split(
            _CUE_SCALE * self.param("cues", nn.initializers.ones, (5,)), [4]
        )
        as_topic = Dense(1, dtype, name="topic")(mentions)[:, 0]
        named, bonus = jnp.zeros((len(v), 1), int), jnp.zeros((len(v), 1))
        if memory.match_names:
            named, mention = jnp.unstack(pack["candidates"], axis=-1)
            bonus = (_MATCH_PRIOR + as_topic[mention] + jnp.sum(pack["cues"] * cue_weights, axis=-1)) * (
                named > 0
            )
            relation_scores += overlap_weight * pack["relation_overlap"].T
        relation_scores = jnp.pad(relation_scores, ((1, 0), (0, 0)), constant_values=NEVER)
        return KeyQuery(to_subject, relation_scores, null_score, named, bonus)
