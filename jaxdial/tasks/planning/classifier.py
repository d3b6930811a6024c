"""The paper's BERT planner: one layer over [CLS] for the type, and one for the topic."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, PRNGKeyArray

from jaxdial.backbones import Encoder
from jaxdial.backbones.hub import Params
from jaxdial.backbones.tokenizer import Tokens
from jaxdial.engine.batches import Arrays, Pack, most_sequences, padded
from jaxdial.nn import Dense, Dropout
from jaxdial.tasks.planning.data import Turn, plain
from jaxdial.tasks.planning.task import BEST, Planning, Ranked, with_given


@dataclass(frozen=True)
class Input:
    numbers: tuple[int]
    sequences: tuple[Tokens]
    given: int
    #: The topic's number, in training. The type is then the given one.
    topic: int = 0


class Classifier(nn.Module):
    encoder: Encoder
    types: int
    topics: int

    @nn.compact
    def __call__(self, pack: Arrays, train: bool = False) -> tuple[Array, Array]:
        first = self.encoder(pack["ids"], pack["segments"], pack["types"], train, at=pack["offsets"])
        first = Dropout(self.encoder.config.hidden_dropout_prob)(first, train)
        types = Dense(self.types, self.encoder.dtype, name="type_head")(first)
        # The type joins above the encoder, so that one pass serves both predictions.
        by_type = nn.Embed(self.types, self.topics, name="by_type")(
            with_given(pack["given"], types.argmax(-1))
        )
        return types, Dense(self.topics, self.encoder.dtype, name="topic_head")(first) + by_type


class Classifying(Planning[Input]):
    def build(self, *backbone_arguments: Any) -> Classifier:
        self.row_length = max(self.length, min(2 * self.length, 512))
        return Classifier(Encoder(*backbone_arguments), len(self.types), len(self.topics))

    def pretrained(self, weights: Params, turns: Sequence[Turn]) -> Params:
        """Each type's topics start from how often they go together."""
        counts = np.full((len(self.types), len(self.topics)), 0.01, np.float32)
        for turn in turns:
            counts[self.type_number[plain(turn.goal_type)], self.topic_number[plain(turn.topic)]] += 1
        return super().pretrained(weights, turns) | {"by_type": {"embedding": np.log(counts)}}

    def encode_seen(self, turns: Sequence[Turn], train: bool) -> list[Input]:
        return [
            Input((number,), (tokens,), self.given(turn), self.topic_number.get(plain(turn.topic), 0))
            for number, (turn, tokens) in enumerate(zip(turns, self.inputs.pairs(turns), strict=True))
        ]

    def collate(self, pack: Pack[Input]) -> Arrays:
        count = most_sequences(pack.shape[0])
        return pack.tokens() | {
            "offsets": padded(pack.offsets, count),
            "given": padded([x.given for x in pack.groups], count),
            "topic": padded([x.topic for x in pack.groups], count),
        }

    def loss(self, params: Params, pack: Arrays, key: PRNGKeyArray) -> dict[str, Array]:
        logits = self.module.apply({"params": params}, pack, True, rngs={"dropout": key})
        real, labels = pack["given"] > 0, (jnp.maximum(pack["given"] - 1, 0), pack["topic"])
        types, topics = (
            (optax.softmax_cross_entropy_with_integer_labels(*pair) * real).sum()
            for pair in zip(logits, labels, strict=True)
        )
        return {"loss": types + topics, "type": types, "topic": topics, "count": real.sum()}

    def predict(self, params: Params, pack: Arrays) -> Ranked:
        logits = self.module.apply({"params": params}, pack)
        return Ranked(*(jax.lax.top_k(x, min(BEST, x.shape[-1]))[1] for x in logits))
