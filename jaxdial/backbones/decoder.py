"""What GPT-2 and BART share: a stack of decoder layers, and a vocabulary head tied to the word vectors."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float, Int

from jaxdial.backbones import encoder
from jaxdial.backbones.cache import Beams, Memory, Prompts
from jaxdial.nn import Dense, Dropout, Kernel, LayerNorm, product
from jaxdial.nn.attention import masked_attention

# The layers' products and the word vectors have the names that they have in an encoder.
SHARDING = encoder.SHARDING

#: From a layer's number, queries, keys and values to what the queries read, and the layer's memory.
type Attend = Callable[[int, Array, Array, Array], tuple[Array, Memory]]
#: From a layer's number and queries to what they read in the source.
type Consult = Callable[[int, Array], Array]


class StackConfig(encoder.EncoderConfig, frozen=True):
    """One stack of a generator, in an encoder's terms."""

    pre_norm: bool
    embedding_dropout: float
    activation_dropout: float = 0.0
    unused_positions: int = 0

    @property
    def first_position(self) -> int:
        return self.unused_positions


def causal_layout(
    segments: Int[Array, "rows length"],
    branches: Int[Array, "rows length"] | None = None,
    positions: Int[Array, "rows length"] | None = None,
) -> tuple[Bool[Array, "rows length length"], Int[Array, "rows length"]]:
    """What each token sees, and its position: unless that is given, the number of other tokens it sees.

    A token sees itself, and the earlier tokens of its segment that are on branch 0 or on its own.

    >>> mask, positions = causal_layout(jnp.array([[1, 1, 1]]), jnp.array([[0, 1, 0]]))
    >>> mask[0].astype(int).tolist(), positions.tolist()
    ([[1, 0, 0], [1, 1, 0], [1, 0, 1]], [[0, 1, 1]])
    """
    mask = jnp.tri(segments.shape[1], dtype=bool) & (segments[:, :, None] == segments[:, None])
    if branches is not None:
        mask &= (branches[:, None] == 0) | (branches[:, :, None] == branches[:, None])
    return mask, mask.sum(axis=-1) - 1 if positions is None else positions


def embedding(count: int, width: int, name: str | None = None) -> nn.Embed:
    return nn.Embed(count, width, embedding_init=nn.initializers.normal(0.02), name=name)


class Embeddings(nn.Module):
    """Adds positions to word vectors."""

    config: StackConfig

    @nn.compact
    def __call__(self, words: Array, positions: Array, train: bool) -> Array:
        config = self.config
        table = embedding(config.max_position_embeddings, config.hidden_size, "positions")
        x = words + table(positions + config.first_position)
        if not config.pre_norm:
            x = LayerNorm(config.layer_norm_eps, name="norm")(x)
        return Dropout(config.embedding_dropout)(x, train)


class DecoderLayer(nn.Module):
    """Self-attention, attention to a source if there is one, and the feed-forward block.

    The caller does the attending, over whole rows in training and over a cache in generation.
    """

    config: StackConfig
    dtype: DTypeLike
    number: int

    @nn.compact
    def __call__(
        self, x: Float[Array, "... width"], attend: Attend, consult: Consult | None, train: bool
    ) -> tuple[Float[Array, "... width"], Memory]:
        config, width = self.config, self.config.hidden_size
        dense = partial(Dense, dtype=self.dtype, narrow=True)
        drop = Dropout(config.hidden_dropout_prob)

        def before(x: Array, name: str) -> Array:
            return LayerNorm(config.layer_norm_eps, name=name)(x) if config.pre_norm else x

        def after(x: Array, name: str) -> Array:
            return x if config.pre_norm else LayerNorm(config.layer_norm_eps, name=name)(x)

        y = before(x, "attention_norm")
        read, memory = attend(self.number, *(dense(width, name=n)(y) for n in ("query", "key", "value")))
        y = dense(width, name="attention_out")(read.reshape(x.shape))
        x = after(x + drop(y, train), "attention_norm")

        if consult is not None:
            read = consult(self.number, dense(width, name="source_query")(before(x, "source_norm")))
            y = dense(width, name="source_attention_out")(read.reshape(x.shape))
            x = after(x + drop(y, train), "source_norm")

        y = dense(config.intermediate_size, name="expand")(before(x, "output_norm"))
        y = Dropout(config.activation_dropout)(encoder.activate(config.hidden_act, y), train)
        return after(x + drop(dense(width, name="contract")(y), train), "output_norm"), memory


class Decoder(nn.Module):
    config: StackConfig
    dtype: DTypeLike

    @nn.compact
    def __call__(
        self, words: Array, positions: Array, attend: Attend, consult: Consult | None, train: bool
    ) -> tuple[Array, list[Memory]]:
        config, memories = self.config, []
        x = Embeddings(config, name="embeddings")(words, positions, train)
        for number in range(config.num_hidden_layers):
            layer = DecoderLayer(config, self.dtype, number, name=f"layer_{number}")
            x, memory = layer(x, attend, consult, train)
            memories.append(memory)
        return LayerNorm(config.layer_norm_eps, name="norm")(x) if config.pre_norm else x, memories


class Generator(nn.Module):
    """A model that writes text. Calling it gives hidden states, and `logits` scores the next token."""

    config: Any
    dtype: DTypeLike = jnp.float32
    attention: Kernel = "auto"

    def setup(self) -> None:
        self.words = embedding(self.config.vocab_size, self.config.decoder.hidden_size)
        self.decoder = Decoder(self.config.decoder, self.dtype)

    def logits(
        self, states: Float[Array, "... width"], tokens: Int[Array, " some"] | None = None
    ) -> Float[Array, "... vocabulary"]:
        """Scores for the whole vocabulary, or only for `tokens`."""
        return self.scorer(tokens)(states)

    def scorer(self, tokens: Int[Array, " some"] | None = None) -> Callable[[Array], Array]:
        """`logits` as a function of the states, with the work that a loop need not repeat already done."""
        chosen = slice(None) if tokens is None else tokens
        words, bias = jnp.asarray(self.words.embedding)[chosen], self._logit_bias()[chosen]
        rounded = words.astype(self.dtype)

        def score(states: Array) -> Array:
            logits = product("ni,oi->no", states.reshape(-1, states.shape[-1]), rounded, self.dtype) + bias
            return logits.reshape(*states.shape[:-1], -1)

        return score

    def step(
        self,
        prompts: Prompts,
        tokens: Int[Array, "generations beams"],
        step: Int[Array, ""],
        memories: Sequence[Memory],
        ancestors: Bool[Array, "generations beams written"],
    ) -> tuple[Beams, list[Memory]]:
        """Reads one more token in each beam. `ancestors` marks its own entries in `memories`."""
        raise NotImplementedError

    def _logit_bias(self) -> Array:
        return jnp.zeros(self.config.vocab_size)

    def _decode_rows(
        self,
        ids: Array,
        segments: Array,
        positions: Array,
        mask: Array,
        consult: Consult | None,
        train: bool,
    ) -> tuple[Array, list[Memory]]:
        def attend(_: int, *projections: Array) -> tuple[Array, Memory]:
            query, key, value = (x.reshape(*segments.shape, -1) for x in projections)
            memory = Memory.of(key, value, self.config.decoder.num_attention_heads, self.dtype)
            return self._attend(query, key, value, mask, train), memory

        ids, positions = encoder.flat_tokens(segments, ids, positions)
        states, memories = self.decoder(self.words(ids), positions, attend, consult, train)
        return states.reshape(*segments.shape, -1), memories

    def _attend(self, query: Array, key: Array, value: Array, mask: Array, train: bool) -> Array:
        dropout = self.config.decoder.attention_probs_dropout_prob if train else 0.0
        return masked_attention(
            query,
            key,
            value,
            mask,
            heads=self.config.decoder.num_attention_heads,
            dtype=self.dtype,
            kernel=self.attention,
            dropout=dropout,
            dropout_key=self.make_rng("dropout") if dropout else None,
        )
