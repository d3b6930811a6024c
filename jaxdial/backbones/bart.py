"""BART."""

from collections.abc import Sequence
from typing import Literal, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
import pydantic
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int

from jaxdial.backbones.cache import Beams, Memory, Prompts, last_tokens
from jaxdial.backbones.decoder import Embeddings, Generator, StackConfig, causal_layout
from jaxdial.backbones.encoder import Activation, Layer, Rate, flat_tokens, positions_in, with_rates
from jaxdial.nn import Dense, Kernel

_UNUSED_POSITIONS = 2


class BartConfig(pydantic.BaseModel, frozen=True):
    """The fields of a Hub `config.json` that shape the model, under their names there."""

    model_type: Literal["bart"] = "bart"
    vocab_size: pydantic.PositiveInt
    d_model: pydantic.PositiveInt
    encoder_layers: pydantic.PositiveInt
    encoder_attention_heads: pydantic.PositiveInt
    encoder_ffn_dim: pydantic.PositiveInt
    decoder_layers: pydantic.PositiveInt
    decoder_attention_heads: pydantic.PositiveInt
    decoder_ffn_dim: pydantic.PositiveInt
    max_position_embeddings: pydantic.PositiveInt = 1024
    decoder_start_token_id: pydantic.NonNegativeInt = 2
    activation_function: Activation = "gelu"
    dropout: Rate = 0.1
    attention_dropout: Rate = 0.0
    activation_dropout: Rate = 0.0
    scale_embedding: Literal[False] = False
    tie_word_embeddings: Literal[True] = True

    @property
    def max_length(self) -> int:
        return self.max_position_embeddings

    @property
    def encoder(self) -> StackConfig:
        return self._stack(self.encoder_layers, self.encoder_attention_heads, self.encoder_ffn_dim)

    @property
    def decoder(self) -> StackConfig:
        return self._stack(self.decoder_layers, self.decoder_attention_heads, self.decoder_ffn_dim)

    def with_dropout(self, hidden: float | None, attention: float | None) -> Self:
        """None keeps a rate as it is. Activations are dropped only if the checkpoint drops them."""
        activation = hidden if self.activation_dropout else None
        return with_rates(self, dropout=hidden, activation_dropout=activation, attention_dropout=attention)

    def _stack(self, layers: int, heads: int, intermediate_size: int) -> StackConfig:
        return StackConfig(
            vocab_size=self.vocab_size,
            hidden_size=self.d_model,
            num_hidden_layers=layers,
            num_attention_heads=heads,
            intermediate_size=intermediate_size,
            max_position_embeddings=self.max_position_embeddings + _UNUSED_POSITIONS,
            unused_positions=_UNUSED_POSITIONS,
            hidden_act=self.activation_function,
            layer_norm_eps=1e-5,
            hidden_dropout_prob=self.dropout,
            attention_probs_dropout_prob=self.attention_dropout,
            embedding_dropout=self.dropout,
            activation_dropout=self.activation_dropout,
            pre_norm=False,
        )


class SourceEncoder(nn.Module):
    """BERT's layers, over word vectors that the decoder shares."""

    config: StackConfig
    dtype: DTypeLike
    attention: Kernel

    @nn.compact
    def __call__(self, words: Array, positions: Array, segments: Array, train: bool) -> Array:
        config = self.config
        x = Embeddings(config, name="embeddings")(words, positions, train)
        for number in range(config.num_hidden_layers):
            layer = Layer(
                config, self.dtype, self.attention, config.activation_dropout, name=f"layer_{number}"
            )
            x = layer(x, segments, train)
        return x.reshape(*segments.shape, -1)


class SourceProjection(nn.Module):
    """The keys and values that one decoder layer finds in the source."""

    dtype: DTypeLike

    @nn.compact
    def __call__(self, states: Array) -> tuple[Array, Array]:
        key, value = (Dense(states.shape[-1], self.dtype, name=name)(states) for name in ("key", "value"))
        return key, value


class Bart(Generator):
    """Source and target ids to the decoder's last hidden states.

    `segments` numbers the sources that share a row, with 0 for padding. A target reads the source that has
    its number in `target_segments`. It looks for that in its own row, or with `across_rows` in all, which
    lets short targets fill rows of their own but needs a distinct number for each source. Several targets
    of one source go on different `target_branches`, as in `GPT2`.
    """

    config: BartConfig

    def setup(self) -> None:
        super().setup()
        self.encoder = SourceEncoder(self.config.encoder, self.dtype, self.attention)
        self.source = [SourceProjection(self.dtype) for _ in range(self.config.decoder_layers)]
        self.logit_bias = self.param("logit_bias", nn.initializers.zeros, (self.config.vocab_size,))

    def __call__(
        self,
        ids: Int[Array, "rows length"],
        segments: Int[Array, "rows length"] | None,
        target_ids: Int[Array, "target_rows target_length"],
        target_segments: Int[Array, "target_rows target_length"] | None = None,
        target_branches: Int[Array, "target_rows target_length"] | None = None,
        train: bool = False,
        *,
        across_rows: bool = False,
    ) -> Float[Array, "target_rows target_length width"]:
        if len(target_ids) != len(ids) and not across_rows:
            raise ValueError(f"{len(ids)} rows of sources and {len(target_ids)} of targets need across_rows")
        segments = jnp.ones_like(ids) if segments is None else segments
        target_segments = jnp.ones_like(target_ids) if target_segments is None else target_segments
        states = self.encode(ids, segments, train)
        groups = 1 if across_rows else len(ids)
        reads = target_segments.reshape(groups, -1, 1) == segments.reshape(groups, 1, -1)

        def consult(layer: int, query: Array) -> Array:
            query, key, value = (
                x.reshape(groups, -1, x.shape[-1]) for x in (query, *self.source[layer](states))
            )
            return self._attend(query, key, value, reads, train)

        mask, positions = causal_layout(target_segments, target_branches)
        return self._decode_rows(target_ids, target_segments, positions, mask, consult, train)[0]

    def encode(
        self, ids: Int[Array, "rows length"], segments: Int[Array, "rows length"], train: bool = False
    ) -> Float[Array, "rows length width"]:
        ids, positions = flat_tokens(segments, ids, positions_in(segments))
        return self.encoder(self.words(ids), positions, segments, train)

    def prompts(
        self,
        ids: Int[Array, "rows length"],
        segments: Int[Array, "rows length"] | None = None,
        *,
        last: Int[Array, " generations"] | None = None,
        per_row: int | None = None,
        starts: Int[Array, " generations"] | None = None,
    ) -> Prompts:
        """Encodes the rows once. Each generation reads the source that holds its token in `last`.

        `last` and `per_row` are as in `GPT2.prompts`. `starts` replaces the decoder's start token.
        """
        segments = jnp.ones_like(ids) if segments is None else jnp.asarray(segments)
        if last is None:
            last, per_row = last_tokens(segments), 1
        states, heads = self.encode(ids, segments), self.config.decoder_attention_heads
        return Prompts.of(
            [Memory.of(key, value, heads, self.dtype) for key, value in (x(states) for x in self.source)],
            segments,
            last,
            per_row,
            visible=segments[last // ids.shape[1]] == segments.reshape(-1, 1)[last],
            tokens=jnp.full_like(last, self.config.decoder_start_token_id) if starts is None else starts,
            positions=jnp.zeros_like(last),
        )

    def step(
        self, prompts: Prompts, tokens: Array, step: Array, memories: Sequence[Memory], ancestors: Array
    ) -> tuple[Beams, list[Memory]]:
        def attend(layer: int, query: Beams, key: Beams, value: Beams) -> tuple[Array, Memory]:
            memory = memories[layer].written(key, value, step)
            return memory.read(query, ancestors).values, memory

        def consult(layer: int, query: Beams) -> Array:
            return prompts.read(layer, query).values

        return self.decoder(self.words(tokens), prompts.positions[:, None] + step, attend, consult, False)

    def _logit_bias(self) -> Array:
        # Checkpoints carry it, but transformers never trains it.
        return jax.lax.stop_gradient(jnp.asarray(self.logit_bias))
