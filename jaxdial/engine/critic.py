"""The self-critic term in a task's loss: its settings, a pack's arrays for it, and the mix."""

from collections.abc import Sequence
from typing import Any, Literal

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray
from pydantic import Field, NonNegativeFloat

from jaxdial.engine.batches import Arrays
from jaxdial.engine.config import Section
from jaxdial.nn import self_critic_loss, span_f1
from jaxdial.text.terms import Terms, join_terms


class SelfCritic(Section, frozen=True):
    form: Literal["none", "scst", "dcrl"] = "none"
    weight: NonNegativeFloat = 1.0
    samples: int = Field(default=4, ge=1, le=256)

    def __bool__(self) -> bool:
        return self.form != "none"


def reward_arrays(tables: Sequence[Terms], starts: Any, ends: Any, examples: int, rows: int) -> Arrays:
    """What rewards need. Position i of the policy is the characters `starts[i]` to `ends[i]` of its text."""
    terms = join_terms(tables, examples, rows)._asdict()
    return {f"terms_{name}": x for name, x in terms.items()} | {"text_starts": starts, "text_ends": ends}


def with_critic(
    sums: dict[str, Array],
    settings: SelfCritic,
    pack: Arrays,
    key: PRNGKeyArray,
    span_logits: Float[Array, "#examples positions longest"],
    real: Bool[Array, " examples"],
    **policy: Array | None,
) -> dict[str, Array]:
    """`sums`, with the weighted term of the `real` examples added to its loss."""
    if settings.form == "none":
        return sums
    terms = Terms(*(pack[f"terms_{name}"] for name in Terms._fields))
    starts, ends = pack["text_starts"].reshape(-1), pack["text_ends"].reshape(-1)

    def reward(start: Array, stop: Array) -> Array:
        return span_f1(terms, starts[start], jnp.where(stop > 0, ends[stop - 1], 0))

    key = jax.random.fold_in(key, 1)  # Dropout draws from the key itself.
    losses = self_critic_loss(
        key, span_logits, reward, form=settings.form, samples=settings.samples, **policy
    )
    term = jnp.sum(losses, where=real)
    return sums | {"loss": sums["loss"] + settings.weight * term, "self_critic_loss": term}
