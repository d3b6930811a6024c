"""The tracker's loss, and its compiled decoding of all slots at once. Both take one row."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool, Float, Int

from jaxdial.backbones.hub import Params
from jaxdial.engine.batches import Arrays
from jaxdial.tasks.tracking.labels import ANY, END, MAX_VALUE_TOKENS, Labels
from jaxdial.tasks.tracking.model import Tracker

_TAGGING, _ARGUMENTS = 0.3, 0.5
_FEW = 16
_HOPELESS = -15.0


class Tracked(NamedTuple):
    goals: Int[Array, "turns frames"]
    restarts: Bool[Array, " turns"]
    #: A token's place if it is positive, or else minus the number of an output.
    written: Int[Array, "turns frames slots steps"]
    #: The log odds that a slot is to be written at all.
    odds: Float[Array, "turns frames slots"]
    action: Float[Array, "turns actions"]
    arguments: Float[Array, "turns arguments"]


class _Decoding(NamedTuple):
    going: Bool[Array, " queries"]
    least_odds: Float[Array, " queries"]
    state: Float[Array, "queries width"]
    token: Int[Array, " queries"]
    length: Int[Array, " queries"]
    written: Int[Array, "queries steps"]


def _cross_entropy(logits: Array, labels: Array, counted: Array) -> Array:
    right = jnp.where(labels[..., None] == jnp.arange(logits.shape[-1]), logits, 0).sum(axis=-1)
    return jnp.where(counted, jax.nn.logsumexp(logits, axis=-1) - right, 0).sum()


def row_loss(tracker: Tracker, row: Arrays, train: bool = True) -> dict[str, Array]:
    read, heads = tracker.read(row, train)
    is_turn, has_reply = row["turns"] > 0, row["action"] > 0
    restarts = optax.sigmoid_binary_cross_entropy(heads.restarts, row["restarts"])
    arguments = optax.sigmoid_binary_cross_entropy(heads.arguments, row["arguments"]).sum(axis=-1)

    # Most queries end at their first step, so the later steps of the others are gathered beside those.
    first = tracker.begin(read, row, row["query_turn"], row["query_goal"], row["query_slot"])
    later = tracker.advance(read, first[row["value_query"]], row["value_tokens"].T, row["value_outputs"].T)
    value, number = row["step_value"], row["step_number"]
    turn, state, slot, previous, token, output = (
        jnp.concatenate(pair)
        for pair in (
            (row["query_turn"], row["query_turn"][row["value_query"][value]]),
            (first, later[number, value]),
            (row["query_slot"], jnp.zeros_like(value)),
            (jnp.zeros_like(row["query_slot"]), row["value_tokens"][value, number]),
            (row["query_token"], row["step_token"]),
            (row["query_output"], row["step_output"]),
        )
    )
    pointer, vocabulary = tracker.choose(read, row, state, turn, slot, previous)
    parts = {
        "goal": _cross_entropy(heads.goals, row["goals"], is_turn[:, None]) + (restarts * is_turn).sum(),
        "act": _cross_entropy(heads.action, row["action"], has_reply)
        + _ARGUMENTS * (arguments * has_reply).sum(),
        "pointer": _cross_entropy(pointer, token, turn > 0),
        "vocabulary": _cross_entropy(vocabulary, output, (turn > 0) & (token == 0)),
    }
    if tracker.settings.context:
        parts["tags"] = _TAGGING * _cross_entropy(tracker.tags(read), row["tags"], row["utterance"] > 0)
    return parts | {"loss": jnp.array([*parts.values()]).sum(), "count": is_turn.sum()}


def track(tracker: Tracker, params: Params, row: Arrays) -> Tracked:
    """Greedy decoding. The vocabulary shares out the probability that the pointer gives to <NONE>."""
    labels = tracker.labels
    call: Callable[..., Any] = partial(tracker.apply, {"params": params})
    read, heads = call(row, method="read")
    goals = frames_of(labels, heads.goals.argmax(axis=-1), row)
    slots = jnp.asarray(labels.slots_of_goal)[goals]
    turn, goal, slot = (
        jnp.broadcast_to(x, slots.shape).reshape(-1)
        for x in (jnp.arange(len(goals))[:, None, None], goals[..., None], slots)
    )

    def step(now: _Decoding, turn: Array, slot: Array) -> tuple[_Decoding, Array]:
        pointer, vocabulary = map(
            jax.nn.log_softmax, call(read, row, now.state, turn, slot, now.token, method="choose")
        )
        outputs = vocabulary + pointer[:, :1]
        copying = jax.nn.logsumexp(pointer[:, 1:], axis=-1)
        odds = jnp.logaddexp(copying, jax.nn.logsumexp(outputs[:, 1:], axis=-1)) - outputs[:, END]
        writes = now.going & (odds > now.least_odds)

        copies = copying > outputs[:, 1:].max(axis=-1)
        token = jnp.where(copies, pointer[:, 1:].argmax(axis=-1) + 1, 0)
        output = jnp.where(copies, END, outputs[:, 1:].argmax(axis=-1) + 1)
        here = writes[:, None] & (jnp.arange(MAX_VALUE_TOKENS) == now.length[:, None])
        return _Decoding(
            going=writes
            & (copies | (output > ANY + len(labels.choices)))
            & (now.length + 1 < MAX_VALUE_TOKENS),
            least_odds=jnp.zeros_like(odds),
            state=call(read, now.state, token[None], output[None], method="advance")[0],
            token=token,
            length=now.length + writes,
            written=jnp.where(here, (token - output)[:, None], now.written),
        ), odds

    def go_on(now: _Decoding) -> _Decoding:
        """Most slots end at their first step, so the others go on a few at a time."""
        few = jnp.argsort(~now.going, stable=True)[: max(_FEW, len(slot) // _FEW)]
        stepped, _ = step(jax.tree.map(lambda x: x[few], now), turn[few], jnp.zeros_like(few))
        return jax.tree.map(lambda whole, part: whole.at[few].set(part), now, stepped)

    begun, nothing = call(read, row, turn, goal, slot, method="begin"), jnp.zeros_like(slot)
    # A required slot's best value is written even if none is likelier, in case the next act needs one.
    least_odds = jnp.where(jnp.asarray(labels.required)[goals].reshape(-1), _HOPELESS, 0)
    blank = jnp.zeros((len(slot), MAX_VALUE_TOKENS), jnp.int32)
    first, odds = step(_Decoding(slot > 0, least_odds, begun, nothing, nothing, blank), turn, slot)
    written = jax.lax.while_loop(lambda now: now.going.any(), go_on, first).written
    return Tracked(
        goals,
        (heads.restarts > 0) & labels.forgets,
        written.reshape(*slots.shape, -1),
        odds.reshape(slots.shape),
        heads.action,
        heads.arguments,
    )


def first_attention(tracker: Tracker, row: Arrays, turn: int) -> tuple[Array, Float[Array, "slots tokens"]]:
    """A turn's goal, and for each of its slots the pointer's first distribution, with <NONE> first."""
    read, heads = tracker.read(row)
    goal = heads.goals[turn, 0].argmax()
    slots = jnp.asarray(tracker.labels.slots_of_goal)[goal]
    turns = jnp.full_like(slots, turn)
    state = tracker.begin(read, row, turns, jnp.full_like(slots, goal), slots)
    return goal, jax.nn.softmax(tracker.choose(read, row, state, turns, slots, jnp.zeros_like(slots))[0])


def frames_of(labels: Labels, goals: Int[Array, "turns 2"], row: Arrays) -> Int[Array, "turns frames"]:
    """The goals whose slots are decoded. Unless a second is named, it is the one that the turn leaves."""
    main, named = goals.T
    opening, earlier = row["opening"][row["turns"]], jnp.roll(main, 1)
    services = jnp.asarray(np.unique([service for service, _ in labels.goals], return_inverse=True)[1])
    leaves = (opening == jnp.roll(opening, 1)) & (services[main] != services[earlier])
    both = jnp.stack([main, jnp.where(named > 0, named, earlier * leaves)], axis=1)
    return both[:, : len(labels.services.services)] * (row["turns"] > 0)[:, None]
