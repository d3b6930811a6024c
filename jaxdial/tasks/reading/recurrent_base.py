"""What the four recurrent readers have in common: the layout of a pack, and the front.

A sequence is `[CLS] question [SEP] passage [SEP]`, and a row holds several. The special tokens count as
passage: pointing at `[CLS]` means "no answer".
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float, Int

from jaxdial.engine.batches import Arrays, most_sequences
from jaxdial.nn import BiGRU, Dropout, Linear, attentive_pool, product

CHARACTERS = 1024  # Code points are folded into this many, which keeps Latin and Greek letters apart.
_CHARACTER_WIDTH = 8

type States = Float[Array, "rows length width"]
type Logits = Float[Array, "rows length"]


@dataclass(frozen=True)
class Layout:
    """`asked_at` lists the places of each row's question tokens. Place 0, a `[CLS]`, pads the list."""

    segments: Int[Array, "rows length"]
    is_question: Bool[Array, "rows length"]
    asked_at: Int[Array, "rows asked"]

    @property
    def count(self) -> int:
        return most_sequences(len(self.segments)) + 1

    @property
    def passage(self) -> Int[Array, "rows length"]:
        """The sequence of each passage token, and 0 for the others."""
        return jnp.where(self.is_question, 0, self.segments)

    @property
    def question(self) -> Int[Array, "rows asked"]:
        return jnp.where(self.asked_at > 0, self.asked(self.segments), 0)

    @property
    def to_question(self) -> Bool[Array, "rows length asked"]:
        return self.passage[:, :, None] == self.question[:, None]

    @property
    def to_passage(self) -> Bool[Array, "rows length length"]:
        return self.passage[:, :, None] == self.passage[:, None]

    def asked(self, x: Array) -> Array:
        """The question tokens' part of `x`."""
        return x[jnp.arange(len(x))[:, None], self.asked_at]

    def pool(self, x: States, logits: Logits, sequences: Array) -> Float[Array, "count width"]:
        """Each sequence's softmax-weighted mean, over the `passage` or the `question`."""
        return attentive_pool(x.reshape(-1, x.shape[-1]), logits.ravel(), sequences.ravel(), self.count)


class Front(nn.Module):
    """Each token's spelling, its features, and its best cosine with a word of the other text."""

    features: int
    dtype: DTypeLike

    @nn.compact
    def __call__(self, vectors: States, pack: Arrays, text: Layout) -> States:
        letters = nn.Embed(CHARACTERS, _CHARACTER_WIDTH, embedding_init=nn.initializers.normal(1))
        spelled = letters(pack["characters"])
        trigrams = jnp.concatenate([spelled[:, :, :-2], spelled[:, :, 1:-1], spelled[:, :, 2:]], axis=-1)
        spelling = jnp.tanh(Linear(self.features // 4, self.dtype)(trigrams).max(axis=2))

        unit = vectors * jax.lax.rsqrt(jnp.sum(vectors**2, axis=-1, keepdims=True) + 1e-6)
        cosines = jnp.where(text.to_question, product("rpd,rqd->rpq", unit, text.asked(unit), self.dtype), 0)
        of_question = jnp.zeros(text.segments.shape).at[jnp.arange(len(unit))[:, None], text.asked_at]
        nearest = jnp.where(text.is_question, of_question.max(cosines.max(axis=1)), cosines.max(axis=2))
        return jnp.concatenate([spelling, 2 * pack["features"], 2 * nearest[..., None]], axis=-1)


class RecurrentReader(nn.Module):
    """A start and an end logit for each token. `width` is that of one direction of a BiGRU."""

    width: int
    dropout: float = 0.0
    dtype: DTypeLike = jnp.float32

    def read(self, words: States, text: Layout, train: bool) -> tuple[Logits, Logits]:
        raise NotImplementedError

    @nn.compact
    def __call__(
        self, pack: Arrays, table: Float[Array, "vocabulary width"], train: bool = False
    ) -> tuple[Logits, Logits]:
        text = Layout(pack["segments"], pack["is_question"], pack["asked_at"])
        vectors = table[jnp.where(text.segments > 0, pack["ids"], 0)]
        drop = self.dropper(text, train)
        meaning = self.linear(2 * self.width)(drop(vectors)) / 2
        front = Front(2 * self.width, self.dtype)(vectors, pack, text)
        return self.read(jnp.concatenate([drop(meaning), front], -1), text, train)

    def linear(self, features: int) -> Any:
        return Linear(features, self.dtype)

    def dropper(self, text: Layout, train: bool) -> Callable[[States], States]:
        """Dropout with one mask for all the tokens of a sequence."""
        if not train:
            return lambda x: x
        return lambda x: x * Dropout(self.dropout)(jnp.ones((text.count, x.shape[-1])), train)[text.segments]

    def encode(self, x: States, text: Layout) -> States:
        """One BiGRU for the questions and the passages, each apart from the other."""
        return BiGRU(self.width, self.dtype)(x, text.segments > 0, 2 * text.segments + text.is_question)

    def over_passage(self, x: States, text: Layout) -> States:
        return BiGRU(self.width, self.dtype)(x, text.passage > 0, text.segments)

    def over_question(self, x: States, text: Layout) -> States:
        return BiGRU(self.width, self.dtype)(x, text.question > 0, text.question)

    def summary(self, question: States, text: Layout) -> Float[Array, "count width"]:
        """Each question as one vector."""
        return text.pool(question, self.linear(1)(question)[..., 0], text.question)
