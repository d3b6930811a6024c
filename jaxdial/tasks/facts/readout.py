"""From the transformer's queries, through the memories, to losses and answers. It runs on each shard."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxdial.engine.batches import Arrays
from jaxdial.nn import NEVER, product
from jaxdial.tasks.facts.config import FactsConfig, Memory
from jaxdial.tasks.facts.memory import Entities, Lookup, log_total, look_up
from jaxdial.tasks.facts.model import Queries

ANSWERS = 5


class Recall(NamedTuple):
    """What a mask got from the fact memory, as log-probabilities."""

    keys: Lookup
    #: The log of the denominator over all keys and the null key.
    log_total: Float[Array, " masks"]
    null: Float[Array, " masks"]  # log p
    key: Float[Array, "masks k"]  # log (1 - p) beta
    object: Float[Array, "masks k objects"]  # log alpha


class Prediction(NamedTuple):
    """The entities that might answer, each one's probability as a guess, and the facts that were read."""

    entities: Int[Array, "masks n"]
    guessed: Float[Array, "masks n"]
    recall: Recall | None


def _recall(
    entities: Entities, keys: Arrays, queries: Queries, memory: Memory, hidden: Array | None
) -> tuple[Recall | None, Array, Array]:
    """Also returns the query that scores all entities as answers, and the log of that softmax's weight."""
    if queries.key is None or queries.object is None:
        return None, queries.answer, jnp.zeros(len(queries.answer))
    kept = look_up(entities, keys, queries.key, memory.keys_read, hidden)
    total = jnp.logaddexp(kept.log_total, queries.key.null_score)
    objects = kept.objects.reshape(len(total), -1)
    recall = Recall(
        kept,
        total,
        null=queries.key.null_score - total,
        key=(kept.log_total - total)[:, None] + jax.nn.log_softmax(kept.scores),
        object=jax.nn.log_softmax(entities.scores_of(objects, queries.object).reshape(kept.objects.shape)),
    )
    if memory.readout == "copy":
        return recall, queries.answer, recall.null
    # The paper's mix of vectors, p c + (1 - p) f.
    weights = jnp.exp(recall.key[..., None] + recall.object).reshape(objects.shape) * (objects > 0)
    recalled = product("qo,qod->qd", weights, entities.take(objects), entities.dtype)
    return recall, jnp.exp(recall.null)[:, None] * queries.answer + recalled, jnp.zeros(len(total))


def losses(entities: Entities, keys: Arrays, queries: Queries, pack: Arrays, config: FactsConfig) -> Arrays:
    """Sums over a pack. Where several answers or keys are right, their probabilities are added."""
    answers, real = pack["answers"], pack["answers"][:, 0] > 0
    recall, query, weight = _recall(entities, keys, queries, config.memory, pack["hidden_key"])
    likelihood = (
        weight + jax.nn.logsumexp(entities.scores_of(answers, query), axis=1) - entities.log_total(query)
    )
    if recall and config.memory.readout == "copy":
        is_answer = (recall.keys.objects[..., None] == answers[:, None, None]).any(axis=-1) & (
            recall.keys.objects > 0
        )
        copied = jnp.where(is_answer, recall.key[..., None] + recall.object, NEVER)
        likelihood = jnp.logaddexp(likelihood, jax.nn.logsumexp(copied, axis=(1, 2)))
    parts = {"answer_loss": -likelihood}
    loss = parts["answer_loss"]

    if recall and queries.key:
        subjects, relations = jnp.unstack(pack["right_keys"], axis=-1)
        right = (
            jax.nn.logsumexp(queries.key.scores_of(entities, subjects, relations), axis=1) - recall.log_total
        )
        parts["fact_loss"] = -jnp.where(subjects[:, 0] > 0, right, recall.null)
        # Without the stop, the model would move p toward whichever term is cheaper.
        p = jax.lax.stop_gradient(jnp.exp(recall.null))
        weighted = p * parts["fact_loss"] + (1 - p) * loss
        loss = weighted if config.objective == "weighted" else parts["fact_loss"] + loss
    sums = {name: jnp.sum(x, where=real) for name, x in (parts | {"loss": loss}).items()}

    if config.objective == "pretraining":
        links = pack["links"][:, None]
        for name, mention, total in (
            ("entity_loss", queries.mention, queries.mention_log_total),
            ("context_loss", queries.context, entities.log_total(queries.context)),
        ):
            sums[name] = jnp.sum(total - entities.scores_of(links, mention)[:, 0], where=links[:, 0] > 0)
            sums["loss"] += sums[name]
    return sums | {"count": real.sum()}


def predict(entities: Entities, keys: Arrays, queries: Queries, memory: Memory) -> Prediction:
    recall, query, weight = _recall(entities, keys, queries, memory, None)
    scores = entities.scores(query)
    candidates = entities.best(scores, ANSWERS)
    if recall and memory.readout == "copy":
        candidates = jnp.concatenate([candidates, recall.keys.objects.reshape(len(query), -1)], axis=1)
    guessed = entities.scores_of(candidates, query) + (weight - log_total(scores))[:, None]
    return Prediction(candidates, jnp.exp(guessed), recall)
