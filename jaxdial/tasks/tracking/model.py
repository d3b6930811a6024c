"""The tracker for one row: the history's encoder, the goal and act heads, and the slots' decoder."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int

from jaxdial.engine.batches import Arrays
from jaxdial.nn import GRU, NEVER, Dropout, Linear, product
from jaxdial.tasks.tracking.config import Base, Combination, Model
from jaxdial.tasks.tracking.labels import ANY, Labels
from jaxdial.tasks.tracking.memory import (
    HOPS,
    Cells,
    Embed,
    Hop,
    Match,
    Tables,
    View,
    turn_views,
)

_BASE_TOKENS = 8
_RARELY = 4.0  # Where the logit of an argument starts.


class Read(NamedTuple):
    """What the encoder makes of a row."""

    cells: Float[Array, "tokens width"]
    tables: list[Array]
    history: Float[Array, "turns width"]
    views: View
    #: The gazetteer's spans, each encoded by a GRU.
    spans: Float[Array, "spans width"] | None
    #: What the words of each turn's own utterance say for each categorical value.
    evidence: Float[Array, "turns outputs"] | None


class Heads(NamedTuple):
    #: For the service that the dialogue goes on with, and for another that the turn also concerns.
    goals: Float[Array, "turns 2 goals"]
    #: Whether a new goal empties the state.
    restarts: Float[Array, " turns"]
    action: Float[Array, "turns actions"]
    arguments: Float[Array, "turns arguments"]


def combine(how: Combination, features: Sequence[Array]) -> Array:
    """The paper's f."""
    return sum(features[1:], features[0]) if how == "sum" else jnp.concatenate(features, axis=-1)


class GoalFeatures(nn.Module):
    """Equations 4 to 7: the history, with what the base systems say of the goal."""

    base: Base
    goals: int
    dtype: DTypeLike

    @nn.compact
    def __call__(self, history: Float[Array, "turns width"], row: Arrays) -> Array:
        if self.base.intent == "none":
            return history
        embed = Embed(self.goals, history.shape[-1])
        rule = embed(row["rule_goal"])
        statistical = product("tg,gd->td", row["goal_odds"], embed.embedding, self.dtype)
        features = [history, rule] if self.base.intent == "rule" else [history, rule, statistical]
        if self.base.intent == "history":
            opening = row["opening"][row["turns"]][:, None]
            across_turns = GRU(history.shape[-1], self.dtype)
            restarts = opening != jnp.roll(opening, 1, axis=0)
            features.append(across_turns((rule + statistical)[:, None], restarts=restarts)[:, 0])
        return combine(self.base.combine_intent, features)


class Tracker(nn.Module):
    settings: Model
    base: Base
    labels: Labels
    dtype: DTypeLike = jnp.float32

    def setup(self) -> None:
        labels, width, dense = self.labels, self.settings.width, partial(Linear, dtype=self.dtype)
        self.drop = Dropout(self.settings.dropout)
        self.cells = Cells(self.settings, len(labels.words) + 1, self.dtype)
        self.encoder_tables, self.decoder_tables = Tables(HOPS + 1, self.dtype), Tables(HOPS, self.dtype)
        self.encoder_hops = [Hop(self.settings, self.dtype) for _ in range(HOPS)]
        self.goal_features = GoalFeatures(self.base, len(labels.goals), self.dtype)
        self.goal_head = dense(2 * len(labels.goals))
        self.action_head = dense(len(labels.actions) + 1)
        self.argument_head = dense(len(labels.arguments) + 1)
        self.restart_head = dense(1)
        self.evidence_head = dense(len(labels.goals) + ANY + 1 + len(labels.choices))
        self.tag_head = dense(2 * len(labels.name_number))

        self.span_gru, self.decoder_gru = GRU(width, self.dtype), GRU(width, self.dtype)
        self.first_state = dense(width)
        self.slot_tokens = Embed(len(labels.slots), width)
        self.slot_names = Embed(len(labels.name_number), width)
        self.goal_tokens = Embed(len(labels.goals), width)
        self.output_tokens = Embed(len(labels.outputs), width)
        self.decoder_hops = [Hop(self.settings, self.dtype) for _ in range(HOPS - 1)]
        self.pointer, self.vocabulary = Match(self.dtype), dense(width)

    def read(self, row: Arrays, train: bool = False) -> tuple[Read, Heads]:
        cells, summaries = self.cells(row, train)
        views, tables = turn_views(row), self.encoder_tables(cells, row)
        history = summaries[row["turns"]]
        for hop, keys, values in zip(self.encoder_hops, tables, tables[1:], strict=False):
            history = hop(history, keys, values, views)
        history = self.drop(history, train)

        goals = self.goal_head(self.goal_features(history, row)).reshape(len(history), 2, -1)
        spans = evidence = None
        if self.settings.context:
            # One word can decide a goal or a categorical value, whatever wording surrounds it.
            own = (row["utterance"] == row["turns"][:, None]) & (row["utterance"] > 0)
            votes = jnp.exp(10 * jnp.tanh(self.evidence_head(cells) / 5))
            evidence = jnp.log(product("tn,no->to", own.astype(jnp.float32), votes, jnp.float32) + 1)
            for_goals, evidence = jnp.split(evidence, [goals.shape[-1]], axis=-1)
            goals, evidence = (
                goals.at[:, 0].add(for_goals),
                jnp.pad(evidence, ((0, 0), (0, len(self.labels.pieces)))),
            )
        heads = Heads(
            goals.at[:, 0, 0].set(NEVER),
            self.restart_head(history)[:, 0],
            self.action_head(history),
            self.argument_head(history) - _RARELY,
        )
        if self.base.slots != "none":  # Equations 1 and 2.
            length = jnp.minimum(row["span_length"], _BASE_TOKENS)
            states = self.span_gru(
                cells.take(row["span_start"] + np.arange(_BASE_TOKENS)[:, None], 0, mode="clip")
            )
            spans = (states * jax.nn.one_hot(length - 1, _BASE_TOKENS).T[..., None]).sum(axis=0)
        return Read(cells, self.decoder_tables(cells, row), history, views, spans, evidence), heads

    def tags(self, read: Read) -> Float[Array, "tokens tags"]:
        return self.tag_head(read.cells)

    def begin(
        self, read: Read, row: Arrays, turn: Int[Array, " queries"], goal: Array, slot: Array
    ) -> Float[Array, "queries width"]:
        """The decoder's state after the slot's token: equation 3."""
        state = read.history[turn]
        if read.spans is not None:
            used = ["last_span"] if self.base.slots == "last" else ["last_span", "earlier_span"]
            tagged = combine(self.base.combine_slots, [read.spans[row[name][turn, slot]] for name in used])
            state = self.first_state(combine(self.base.combine_slots, [state, tagged]))
        names = np.array([self.labels.name_number[name] for _, name in self.labels.slots])
        token = (self.slot_tokens.embedding + self.slot_names(names))[slot]
        if self.settings.goal_first:
            token += self.goal_tokens(goal)
        return self.decoder_gru(token[None], state)[0] + token

    def advance(
        self, read: Read, state: Array, tokens: Int[Array, "steps queries"], outputs: Array
    ) -> Float[Array, "steps queries width"]:
        """The states after copying these tokens or, where one is 0, writing that output."""
        texts = jnp.asarray(self.labels.output_texts)[outputs]
        written = jnp.where(tokens[..., None] > 0, read.cells[tokens], self.output_tokens(texts))
        return self.decoder_gru(written, state)

    def choose(
        self, read: Read, row: Arrays, state: Array, turn: Array, slot: Array, previous: Array
    ) -> tuple[Float[Array, "queries tokens"], Float[Array, "queries outputs"]]:
        """The pointer's logits, with <NONE> first, and the vocabulary's. After a first step `slot` is 0."""
        view, tables = read.views.of(turn), read.tables
        first = self.decoder_hops[0](state, tables[0], tables[1], view)
        second = self.decoder_hops[1](first, tables[1], tables[2], view)
        wanted = self.vocabulary(jnp.concatenate([state, second if self.settings.context else first], -1))
        vocabulary = (
            product("qd,od->qo", wanted, self.output_tokens(self.labels.output_texts), self.dtype) / 4
        )

        if read.evidence is not None:
            vocabulary += read.evidence[turn] * (slot > 0)[:, None]

        place = jnp.arange(len(read.cells))
        may_copy = (jnp.asarray(self.labels.is_open)[slot] | (slot == 0))[:, None]
        if self.settings.contiguous:
            follows = (place == previous[:, None] + 1) & (
                row["utterance"] == row["utterance"][previous, None]
            )
            may_copy &= follows | (slot > 0)[:, None]
        return (
            jnp.where(may_copy | (place == 0), self.pointer(second, tables[2], view), NEVER),
            jnp.where(jnp.asarray(self.labels.first_outputs)[slot], vocabulary, NEVER),
        )
