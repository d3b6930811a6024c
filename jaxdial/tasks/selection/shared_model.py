"""A selector that reads the document and each utterance once, and scores the spans for every turn.

The encoder never sees two texts together. Utterances are matched to spans through token cosines and
character n-grams; a BiGRU across the spans then weighs the matches of the latest turns, so it can tell
what has been said from what comes next.
"""

from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float

from jaxdial.backbones import Encoder
from jaxdial.engine.batches import Arrays
from jaxdial.nn import NEVER, BiGRU, Dense, Dropout, Linear, product, segment_max, segment_mean
from jaxdial.tasks.selection.config import Top

RECENT = 4  # Utterances whose matches the top sees one by one. Earlier ones are pooled.


class Matches(nn.Module):
    """How well each utterance matches each span. Utterance 0 and span 0 collect the other tokens."""

    dtype: DTypeLike

    @nn.compact
    def __call__(
        self, states: Float[Array, "tokens width"], spans: Array, utterances: Array, pack: Arrays
    ) -> Float[Array, "utterances spans 8"]:
        span_of, said_at, said_by = pack["span_of"].reshape(-1), pack["said_at"], pack["said_by"]
        span_count, utterance_count = len(spans) + 1, len(utterances)
        importance = nn.softplus(Dense(1, self.dtype, name="importance")(states)[:, 0])
        cosines = product("nd,md->nm", _unit(states), _unit(states[said_at]), self.dtype)

        best_in_span = segment_max(cosines, span_of, span_count)[1:].T
        utterance_found = segment_mean(best_in_span, said_by, utterance_count, importance[said_at])
        best_in_utterance = segment_max(cosines.T, said_by, utterance_count).T
        span_found = segment_mean(best_in_utterance, span_of, span_count, importance)[1:].T
        overall = product("ud,sd->us", _unit(utterances), _unit(spans), self.dtype)

        matches, real = (
            jnp.stack([utterance_found, span_found, overall, pack["lexical"]], -1),
            pack["is_span"],
        )
        behind_best = matches - matches.max(axis=1, keepdims=True, where=real[:, None], initial=-1)
        return 4 * jnp.concatenate([matches, behind_best], axis=-1) * real[:, None]


class Grounding(nn.Module):
    """Which spans each utterance rests on, judged by a span's matches and its neighbours'."""

    dtype: DTypeLike

    @nn.compact
    def __call__(self, matches: Array, pack: Arrays) -> Float[Array, "utterances spans"]:
        count = matches.shape[1]
        own = jnp.concatenate(
            [matches, jnp.broadcast_to(pack["layout"], (len(matches), *pack["layout"].shape))], -1
        )
        widened = jnp.pad(own, ((0, 0), (2, 2), (0, 0)))
        around = jnp.concatenate([widened[:, shift : shift + count] for shift in range(5)], axis=-1)
        role = nn.Embed(2, 48, name="role")(pack["is_agent"].astype(jnp.int32))[:, None]
        hidden = nn.gelu(Linear(48, self.dtype, name="hidden")(around) + role)
        logits = Linear(1, self.dtype, name="out")(hidden)[..., 0] + matches[..., :4].sum(axis=-1)
        return jax.nn.log_softmax(jnp.where(pack["is_span"], logits, NEVER))


class SharedSelector(nn.Module):
    """Log-probabilities of each turn's (first span, further spans), and of each utterance's grounding."""

    encoder: Encoder
    top: Top
    longest: int

    def states(self, pack: Arrays, train: bool = False) -> Float[Array, "rows length width"]:
        return self.encoder(pack["ids"], pack["segments"], pack["types"], train).astype(self.encoder.dtype)

    @nn.compact
    def __call__(
        self, pack: Arrays, train: bool = False
    ) -> tuple[Float[Array, "turns spans longest"], Float[Array, "utterances spans"]]:
        dtype, width, history, real = self.encoder.dtype, self.top.width, pack["history"], pack["is_span"]
        dense, drop = partial(Linear, dtype=dtype), partial(Dropout(self.top.dropout), train=train)
        states = pack["states"] if "states" in pack else self.states(pack, train)
        states = states.reshape(-1, states.shape[-1]).astype(jnp.float32)
        # What all of a document's tokens have in common cannot tell its spans apart.
        states -= segment_mean(states, jnp.sign(pack["span_of"].reshape(-1)), 2)[1]
        spans = segment_mean(states, pack["span_of"].reshape(-1), len(real) + 1)[1:]
        utterances = segment_mean(states[pack["said_at"]], pack["said_by"], len(pack["is_agent"]))

        matches = Matches(dtype, name="matches")(states, spans, utterances, pack)
        grounding = Grounding(dtype, name="grounding")(matches, pack)
        likely = jnp.exp(jnp.stack([grounding, grounding - grounding.max(axis=1, keepdims=True)], axis=-1))
        evidence = _over_history(jnp.concatenate([matches, 2 * likely], axis=-1), history, pack["is_agent"])

        span = dense(width, name="span")(drop(_standard(spans)))
        recent = drop(_standard(utterances))[history[:, :2]] * (history[:, :2, None] > 0)
        roles = (2 * pack["is_agent"][history] - 1) * (history > 0)
        turn = dense(width, name="turn")(
            jnp.concatenate([recent.reshape(len(history), -1), roles[:, :RECENT]], -1)
        )
        # These vectors let the top learn answers by heart. Hiding them keeps it reading the matches.
        hide = partial(Dropout(self.top.vector_dropout), train=train)
        shown = jnp.sign(hide(jnp.ones((len(turn), 1, 1))))
        x = dense(2 * width, name="evidence")(evidence) + dense(2 * width, name="layout")(pack["layout"])
        x += (
            0.5 * shown * (dense(2 * width, name="own")(span) + dense(2 * width, name="asked")(turn)[:, None])
        )
        x += 0.25 * shown * dense(2 * width, name="both")(span * turn[:, None])
        if self.top.cross_attention:
            said = dense(width, name="said")(drop(_standard(states[pack["said_at"]])))
            read = _read_history(
                span, said, (history[:, :2, None] == pack["said_by"]) & (pack["said_by"] > 0), dtype
            )
            x += 0.25 * shown * dense(2 * width, name="read")(jnp.concatenate([read, read * span], axis=-1))

        x = nn.gelu(x)
        for number in range(self.top.layers):
            x += BiGRU(width, dtype, name=f"gru_{number}")(drop(x), jnp.broadcast_to(real, x.shape[:2]))

        # A run of n spans is scored by its first and its last, each with weights for that length.
        as_first, as_last = jnp.split(Dense(2 * self.longest + 2, dtype, name="runs")(drop(x)), 2, axis=-1)
        as_first, as_last = (side[..., 1:] + side[..., :1] for side in (as_first, as_last))
        last = jnp.arange(len(real))[:, None] + jnp.arange(self.longest)
        logits = as_first + as_last[:, jnp.minimum(last, len(real) - 1), jnp.arange(self.longest)]
        possible = real[:, None] & real.take(last, mode="fill", fill_value=False)
        return jax.nn.log_softmax(jnp.where(possible, logits, NEVER), axis=(1, 2)), grounding


def _over_history(
    matches: Float[Array, "utterances spans n"], history: Array, is_agent: Bool[Array, " utterances"]
) -> Float[Array, "turns spans features"]:
    """The latest utterances' matches, each role's best, and the mean. A turn sees only its own history."""
    present = (history > 0)[..., None, None]
    own = matches[history] * present
    by_role = (present & (is_agent[history] == role)[..., None, None] for role in (False, True))
    best = [jnp.where(spoke.any(axis=1), own.max(axis=1, where=spoke, initial=NEVER), 0) for spoke in by_role]
    mean = own.sum(axis=1) / jnp.maximum(present.sum(axis=1), 1)
    return jnp.concatenate([*own.swapaxes(0, 1)[:RECENT], *best, mean], axis=-1)


def _read_history(
    spans: Float[Array, "spans width"], said: Float[Array, "tokens width"], visible: Array, dtype: DTypeLike
) -> Float[Array, "turns spans width"]:
    """Each span attends to the tokens of each turn's last two utterances."""
    scores = product("sd,md->sm", spans, said, dtype) / spans.shape[-1] ** 0.5
    weights = (
        jax.nn.softmax(jnp.where(visible.any(axis=1)[:, None], scores, NEVER)) * visible.any(axis=1)[:, None]
    )
    return product("tsm,md->tsd", weights, said, dtype)


def _unit(x: Array) -> Array:
    return x * jax.lax.rsqrt(jnp.sum(x * x, axis=-1, keepdims=True) + 1e-6)


def _standard(x: Array) -> Array:
    return _unit(x) * x.shape[-1] ** 0.5
