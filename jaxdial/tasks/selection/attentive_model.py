"""The attentive knowledge selection model of Lee, Jang, Huang, Kwon and Kim, equations 1 to 6."""

from functools import partial

import flax.linen as nn
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float

from jaxdial.backbones import Encoder
from jaxdial.engine.batches import Arrays
from jaxdial.nn import BiGRU, Dense, Dropout, attentive_pool


class HistoryQuery(nn.Module):
    """Compresses the history, which begins with the last utterance, into the query H."""

    heads: int
    dtype: DTypeLike

    @nn.compact
    def __call__(
        self,
        history: Float[Array, "windows tokens width"],
        is_last: Bool[Array, "windows tokens"],
        present: Bool[Array, "windows tokens"],
    ) -> Float[Array, "windows width"]:
        attention = partial(nn.MultiHeadAttention, self.heads, dtype=self.dtype, force_fp32_for_softmax=True)
        to_last = is_last[:, None, None, :]
        last = attention(name="last_utterance")(history, history, mask=to_last)  # (1)
        rest = attention(name="earlier_turns")(history, last, mask=to_last)  # (2)
        joined = jnp.where(is_last[..., None], last, rest)  # (3)
        half = history.shape[-1] // 2
        states = BiGRU(half, self.dtype, name="gru")(joined, present)
        return jnp.concatenate([states[:, -1, :half], states[:, 0, half:]], axis=-1)  # (4)


class AttentiveSelector(nn.Module):
    """A start and an end logit for each span of a document, from all of its windows."""

    encoder: Encoder

    @nn.compact
    def __call__(
        self, pack: Arrays, train: bool = False
    ) -> tuple[Float[Array, " spans"], Float[Array, " spans"]]:
        config, dtype = self.encoder.config, self.encoder.dtype
        states = self.encoder(pack["ids"], pack["segments"], pack["types"], train).reshape(
            -1, config.hidden_size
        )

        history = states[pack["history_at"]]
        query = HistoryQuery(config.num_attention_heads, dtype, name="history")(
            history, pack["is_last"], pack["history_at"] > 0
        )
        own_query = query[jnp.maximum(pack["segments"].reshape(-1) - 1, 0)]
        relevance = jnp.sum(states * own_query, axis=-1)
        spans = attentive_pool(states, relevance, pack["span_of"].reshape(-1), len(pack["is_span"]) + 1)[
            1:
        ]  # (5)

        logits = Dense(2, dtype, name="heads")(Dropout(config.hidden_dropout_prob)(spans, train))  # (6)
        return logits[:, 0], logits[:, 1]
