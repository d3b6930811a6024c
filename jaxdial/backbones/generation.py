"""Beam search in one compiled loop, over the whole vocabulary or held to a trie. One beam is greedy.

A hypothesis scores the sum of its tokens' log-probabilities. Once it has ended it keeps its score and
competes with the others for its beam. The loop stops when all have ended.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxdial.backbones.cache import Beams, Memory, Prompts
from jaxdial.backbones.decoder import Generator
from jaxdial.backbones.precision import round_kernels
from jaxdial.backbones.trie import Trie


class Texts(NamedTuple):
    """Each generation's hypotheses, best first. A score of -inf means that there are no more."""

    tokens: Int[Array, "generations beams max_new_tokens"]
    lengths: Int[Array, "generations beams"]
    scores: Float[Array, "generations beams"]


class Labels(NamedTuple):
    """Each generation's labels by index in their set, best first. -1 and -inf mean that there are no more."""

    indices: Int[Array, "generations beams"]
    scores: Float[Array, "generations beams"]


@partial(jax.jit, static_argnames=("model", "max_new_tokens", "end", "beams"))
def generate(
    model: Generator,
    params: dict[str, Any],
    prompts: Prompts,
    *,
    max_new_tokens: int,
    end: int | None,
    beams: int = 1,
) -> Texts:
    """Continues each prompt until the token `end`, `max_new_tokens`, or the model's last position.

    `lengths` counts the end token, and the same token fills the rest of `tokens`.
    """
    score = model.bind({"params": params}).scorer()

    def expand(states: Beams, _: Array) -> tuple[Array, Array]:
        logits = score(states)
        best, tokens = jax.lax.top_k(logits, min(beams, logits.shape[-1]))
        return best - jax.nn.logsumexp(logits, axis=-1, keepdims=True), tokens

    rules = _Rules(
        expand, lambda token: token, lambda token: jnp.bool(False) if end is None else token == end
    )
    no_token = jnp.full(len(prompts.tokens), -1)
    found = _search(model, params, prompts, rules, no_token, beams, max_new_tokens)
    written = (found.tokens >= 0) & (found.scores > -jnp.inf)[..., None]
    return Texts(jnp.where(written, found.tokens, end or 0), written.sum(axis=-1), found.scores)


@partial(jax.jit, static_argnames=("model", "beams", "renormalize"))
def generate_labels(
    model: Generator,
    params: dict[str, Any],
    prompts: Prompts,
    trie: Trie,
    roots: Int[Array, " generations"] | int = 1,
    *,
    beams: int = 1,
    renormalize: bool = True,
) -> Labels:
    """Finds `beams` distinct labels for each prompt, in the trie's set that `roots` numbers from 1.

    With `renormalize`, each softmax is over the tokens that the trie allows there, so the probabilities of
    a set's labels add up to 1. That is faster: only the trie's tokens are scored, and a hypothesis ends as
    soon as one label is left to it. Without it, scores are the model's own log-probabilities.
    """
    score = model.bind({"params": params}).scorer(trie.vocabulary if renormalize else None)
    tokens = trie.vocabulary[trie.words]
    columns = trie.words if renormalize else tokens

    def expand(states: Beams, nodes: Array) -> tuple[Array, Array]:
        logits, places = score(states), jnp.arange(trie.most_children)
        exists = places < trie.child_counts[nodes, None]
        children = jnp.where(exists, trie.first_children[nodes, None] + places, 0)
        allowed = jnp.where(exists, jnp.take_along_axis(logits, columns[children], axis=-1), -jnp.inf)
        return allowed - jax.nn.logsumexp(
            allowed if renormalize else logits, axis=-1, keepdims=True
        ), children

    ends = (trie.child_counts == 0) | (renormalize & (trie.labels >= 0))
    roots = jnp.broadcast_to(roots, prompts.tokens.shape)
    rules = _Rules(expand, tokens.__getitem__, ends.__getitem__)
    found = _search(model, params, prompts, rules, roots, beams, trie.depth)
    # A prompt near the model's last position can leave hypotheses unfinished.
    whole = ends[found.nodes] & (trie.labels[found.nodes] >= 0)
    scores, order = jax.lax.top_k(jnp.where(whole, found.scores, -jnp.inf), beams)
    labels = jnp.take_along_axis(trie.labels[found.nodes], order, axis=1)
    return Labels(jnp.where(scores == -jnp.inf, -1, labels), scores)


class _Rules(NamedTuple):
    """A hypothesis is at a node: a trie's, or else just its last token."""

    #: From states and nodes to some next nodes' log-probabilities and numbers, [generations, beams, some].
    expand: Callable[[Beams, Array], tuple[Array, Array]]
    token: Callable[[Array], Array]
    ends: Callable[[Array], Array]


class _Hypotheses(NamedTuple):
    scores: Float[Array, "generations beams"]
    nodes: Int[Array, "generations beams"]
    #: -1 where nothing has been written.
    tokens: Int[Array, "generations beams steps"]
    ancestors: Bool[Array, "generations beams steps*beams"]


type _State = tuple[Array, _Hypotheses, list[Memory]]


def _search(
    model: Generator,
    params: dict[str, Any],
    prompts: Prompts,
    rules: _Rules,
    roots: Array,
    beams: int,
    steps: int,
) -> _Hypotheses:
    if beams < 1 or steps < 1:
        raise ValueError("beams and max_new_tokens must be at least 1")
    params = round_kernels(params, model.dtype)
    count, beam = len(roots), jnp.arange(beams)
    room = jnp.minimum(steps, model.config.max_length - prompts.positions)[:, None]

    def running(step: Array, now: _Hypotheses) -> Array:
        return (now.scores > -jnp.inf) & ~rules.ends(now.nodes) & (step < room)

    def advance(state: _State) -> _State:
        step, now, memories = state
        tokens = jnp.where(step == 0, prompts.tokens[:, None], rules.token(now.nodes))
        now = now._replace(
            ancestors=now.ancestors | (jnp.arange(steps * beams) == step * beams + beam[:, None])
        )
        states, memories = model.bind({"params": params}).step(prompts, tokens, step, memories, now.ancestors)

        log_probabilities, nodes = rules.expand(states, now.nodes)
        some, grows = nodes.shape[-1], running(step, now)
        stays = jnp.where(jnp.arange(some) == 0, 0, -jnp.inf)
        candidates = now.scores[..., None] + jnp.where(grows[..., None], log_probabilities, stays)
        scores, chosen = jax.lax.top_k(candidates.reshape(count, -1), beams)

        parent = jnp.arange(count)[:, None], chosen // some
        now, grows = jax.tree.map(lambda x: x[parent], (now, grows))
        nodes = jnp.where(grows, nodes[*parent, chosen % some], now.nodes)
        writes = grows[..., None] & (jnp.arange(steps) == step)
        tokens = jnp.where(writes, rules.token(nodes)[..., None], now.tokens)
        return step + 1, _Hypotheses(scores, nodes, tokens, now.ancestors), memories

    first = _Hypotheses(
        scores=jnp.where(prompts.real[:, None] & (beam == 0), jnp.float32(0), -jnp.inf),
        nodes=jnp.broadcast_to(roots[:, None], (count, beams)).astype(jnp.int32),
        tokens=jnp.full((count, beams, steps), -1, jnp.int32),
        ancestors=jnp.zeros((count, beams, steps * beams), bool),
    )
    empty = jax.tree.map(
        lambda x: jnp.zeros((count, x.shape[1], steps * beams, x.shape[3]), x.dtype), list(prompts.layers)
    )
    return jax.lax.while_loop(lambda state: running(*state[:2]).any(), advance, (jnp.int32(0), first, empty))[
        1
    ]
