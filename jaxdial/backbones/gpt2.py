"""GPT-2."""

from collections.abc import Sequence
from typing import Literal, Self

import jax.numpy as jnp
import pydantic
from jaxtyping import Array, Float, Int

from jaxdial.backbones.cache import Beams, Memory, Prompts, last_tokens
from jaxdial.backbones.decoder import Generator, StackConfig, causal_layout
from jaxdial.backbones.encoder import Activation, Rate, flat_tokens, with_rates


class GPT2Config(pydantic.BaseModel, frozen=True):
    """The fields of a Hub `config.json` that shape the model, under their names there."""

    model_type: Literal["gpt2"] = "gpt2"
    vocab_size: pydantic.PositiveInt
    n_embd: pydantic.PositiveInt
    n_layer: pydantic.PositiveInt
    n_head: pydantic.PositiveInt
    n_inner: pydantic.PositiveInt | None = None
    n_positions: pydantic.PositiveInt = 1024
    activation_function: Activation = "gelu_new"
    layer_norm_epsilon: float = 1e-5
    embd_pdrop: Rate = 0.1
    resid_pdrop: Rate = 0.1
    attn_pdrop: Rate = 0.1
    scale_attn_weights: Literal[True] = True
    scale_attn_by_inverse_layer_idx: Literal[False] = False
    add_cross_attention: Literal[False] = False
    tie_word_embeddings: Literal[True] = True

    @property
    def max_length(self) -> int:
        return self.n_positions

    @property
    def decoder(self) -> StackConfig:
        return StackConfig(
            vocab_size=self.vocab_size,
            hidden_size=self.n_embd,
            num_hidden_layers=self.n_layer,
            num_attention_heads=self.n_head,
            intermediate_size=self.n_inner or 4 * self.n_embd,
            max_position_embeddings=self.n_positions,
            hidden_act=self.activation_function,
            layer_norm_eps=self.layer_norm_epsilon,
            hidden_dropout_prob=self.resid_pdrop,
            attention_probs_dropout_prob=self.attn_pdrop,
            embedding_dropout=self.embd_pdrop,
            pre_norm=True,
        )

    def with_dropout(self, hidden: float | None, attention: float | None) -> Self:
        """None keeps a rate as it is."""
        return with_rates(self, embd_pdrop=hidden, resid_pdrop=hidden, attn_pdrop=attention)


class GPT2(Generator):
    """Token ids to last hidden states.

    `segments` numbers the sequences that share a row, with 0 for padding. A sequence may fork: a token sees
    the earlier tokens of its segment that are on the trunk (branch 0) or on its own branch. By default its
    position is the number of those, so that it is read as if nothing else were in the row.
    """

    config: GPT2Config

    def __call__(
        self,
        ids: Int[Array, "rows length"],
        segments: Int[Array, "rows length"] | None = None,
        branches: Int[Array, "rows length"] | None = None,
        positions: Int[Array, "rows length"] | None = None,
        train: bool = False,
    ) -> Float[Array, "rows length width"]:
        segments = jnp.ones_like(ids) if segments is None else segments
        mask, positions = causal_layout(segments, branches, positions)
        return self._decode_rows(ids, segments, positions, mask, None, train)[0]

    def prompts(
        self,
        ids: Int[Array, "rows length"],
        segments: Int[Array, "rows length"] | None = None,
        branches: Int[Array, "rows length"] | None = None,
        positions: Int[Array, "rows length"] | None = None,
        *,
        last: Int[Array, " generations"] | None = None,
        per_row: int | None = None,
    ) -> Prompts:
        """Reads the rows once. Each generation continues from a token in `last`, and sees what that sees.

        `last` counts through the flattened rows, and is by default each row's last token. `per_row` saves
        work: it promises that no row has more generations. Any beyond it get no results.
        """
        segments = jnp.ones_like(ids) if segments is None else segments
        if last is None:
            last, per_row = last_tokens(segments), 1
        mask, positions = causal_layout(segments, branches, positions)
        _, layers = self._decode_rows(ids, segments, positions, mask, None, False)
        # The first step reads the last token again, so the top layer's outputs are never computed here.
        length = ids.shape[1]
        visible = mask.reshape(-1, length)[last] & (jnp.arange(length) < last[:, None] % length)
        tokens, positions = (x[last] for x in flat_tokens(segments, ids, positions))
        return Prompts.of(
            layers, segments, last, per_row, visible=visible, tokens=tokens, positions=positions
        )

    def step(
        self, prompts: Prompts, tokens: Array, step: Array, memories: Sequence[Memory], ancestors: Array
    ) -> tuple[Beams, list[Memory]]:
        def attend(layer: int, query: Beams, key: Beams, value: Beams) -> tuple[Array, Memory]:
            memory = memories[layer].written(key, value, step)
            return memory.read(query, ancestors).joined(prompts.read(layer, query)), memory

        return self.decoder(self.words(tokens), prompts.positions[:, None] + step, attend, None, False)
