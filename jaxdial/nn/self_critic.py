"""The self-critical policy-gradient loss over spans, and its F1 reward. All of it runs under `jit`."""

from collections.abc import Callable
from typing import Literal

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxdial.nn.spans import NEVER
from jaxdial.text.terms import Terms

type Form = Literal["scst", "dcrl"]
#: Each example's reward for the positions from `start` up to `stop`. "No answer" is (0, 0).
type Reward = Callable[[Int[Array, " examples"], Int[Array, " examples"]], Float[Array, " examples"]]


def self_critic_loss(
    key: PRNGKeyArray,
    span_logits: Float[Array, "#examples positions longest"],
    reward: Reward,
    *,
    none_logits: Float[Array, " examples"] | None = None,
    where: Bool[Array, "examples positions"] | None = None,
    form: Form = "scst",
    samples: int = 1,
) -> Float[Array, " examples"]:
    """Each example's loss, as a mean over `samples` draws. An example with no action has 0.

    The policy is one softmax over the spans and, with `none_logits`, "no answer". `span_logits[e, i, n]`
    is for the n + 1 positions from i on; -inf forbids a span, and so does a false `where[e, i]`. Examples
    that are packed in one row share a table of logits, and `where` tells them apart.

    With the likeliest action g, a drawn action s, and d = reward(s) - reward(g) held constant:

        scst = d NLL(s)
        dcrl = max(d, 0) NLL(s) + max(-d, 0) NLL(g)

    >>> logits = jnp.log(jnp.array([[[0.6], [0.4]]]))  # One example, and two spans of one position.
    >>> def loss(logits):
    ...     second = lambda start, stop: 1.0 * (start == 1)
    ...     return self_critic_loss(jax.random.key(0), logits, second, samples=100_000).sum()
    >>> [round(x, 2) for x in jax.grad(loss)(logits).ravel().tolist()]
    [0.24, -0.24]
    """
    if form not in ("scst", "dcrl"):
        raise ValueError(f"form should be 'scst' or 'dcrl', not {form!r}")
    spans = jnp.maximum(span_logits, NEVER)
    positions = spans.shape[1]

    def by_start(logits: Array) -> Float[Array, "examples positions+1"]:
        """An example's logits by first position. "No answer" comes after the last."""
        logits = logits if where is None else jnp.where(where, logits, NEVER)
        none = jnp.full(len(logits), NEVER) if none_logits is None else none_logits
        return jnp.column_stack([jnp.broadcast_to(logits, (len(none), positions)), none])

    starts = by_start(jax.nn.logsumexp(spans, axis=-1))
    log_total = jax.nn.logsumexp(starts, axis=-1)
    table = jnp.arange(len(starts)) % len(spans)

    def complete(start: Array, choose_length: Callable[[Array], Array]) -> tuple[Array, Array]:
        """The reward and the negative log-likelihood of an action that begins at `start`."""
        none, lengths = start == positions, spans[table, jnp.minimum(start, positions - 1)]
        further = choose_length(lengths)
        logit = jnp.where(none, starts[:, -1], lengths[jnp.arange(len(start)), further])
        earned = reward(jnp.where(none, 0, start), jnp.where(none, 0, start + further + 1))
        return jax.lax.stop_gradient(earned), log_total - logit

    greedy_reward, greedy_nll = complete(by_start(spans.max(axis=-1)).argmax(-1), lambda x: x.argmax(-1))

    def of_draw(start: Array, key: PRNGKeyArray) -> Array:
        drawn_reward, drawn_nll = complete(start, lambda x: jax.random.categorical(key, x))
        advantage = drawn_reward - greedy_reward
        if form == "scst":
            return advantage * drawn_nll
        return jax.nn.relu(advantage) * drawn_nll + jax.nn.relu(-advantage) * greedy_nll

    def draw_starts(key: PRNGKeyArray, probabilities: Array) -> Int[Array, " samples"]:
        return jax.random.choice(key, positions + 1, (samples,), p=probabilities)

    keys = jax.random.split(key, len(starts) + samples)
    drawn = jax.vmap(draw_starts, out_axes=1)(keys[samples:], jax.nn.softmax(jax.lax.stop_gradient(starts)))
    return jnp.where(log_total > NEVER / 2, jax.vmap(of_draw)(drawn, keys[:samples]).mean(axis=0), 0)


def span_f1(terms: Terms, start: Int[Array, " examples"], end: Int[Array, " examples"]) -> Array:
    """The official F1, from 0 to 1, of the characters `start` to `end` of each example's text.

    >>> from jaxdial.text.terms import answer_terms, join_terms, text_terms
    >>> text = text_terms("The red fox ran.", [0, 4, 8, 12, 15], [3, 7, 11, 15, 16], "squad")
    >>> span_f1(join_terms([answer_terms(text, ["a red fox"])]), jnp.array([8]), jnp.array([16])).tolist()
    [0.5]
    """
    word_start, word_end, part_start, part_end = terms.bounds.T
    begins_so = jnp.maximum(start[terms.examples], word_start) == part_start
    ends_so = jnp.minimum(end[terms.examples], word_end) == part_end
    inside = (begins_so & ends_so & (part_start < part_end)).astype(jnp.float32)

    size = jax.ops.segment_sum(inside, terms.examples, len(start))[:, None]
    repeats = jax.ops.segment_sum(inside, terms.ids, len(inside))[terms.ids]
    # A term counts no more often than the answer has it.
    credit = inside[:, None] * jnp.minimum(1, terms.in_answers / jnp.maximum(repeats, 1)[:, None])
    shared = jax.ops.segment_sum(credit, terms.examples, len(start))
    f1 = (2 * shared / jnp.maximum(size + terms.answer_sizes, 1)).max(axis=-1)
    return jnp.where(terms.answer_sizes.any(axis=-1), f1, size[:, 0] == 0)
