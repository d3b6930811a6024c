"""Our planner's network: each utterance is encoded once, and a GRU across them serves every turn."""

from functools import partial
from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxdial.backbones import Encoder
from jaxdial.engine.batches import Arrays
from jaxdial.nn import GRU, NEVER, Dense, Dropout, Linear, product
from jaxdial.tasks.planning.config import Top
from jaxdial.tasks.planning.task import with_given

LONGEST_SPAN = 16
_AGES = 8
_SPAN_PRIOR = 6.0  # There are far more spans than listed candidates.


class Scores(NamedTuple):
    types: Float[Array, "turns types"]
    listed: Float[Array, "turns candidates"]
    #: The span of the history that begins at each token, by its length less one.
    spans: Float[Array, "turns tokens lengths"]
    #: A side task: the type of each utterance that has been said.
    said_types: Float[Array, "utterances types"]


class Ranker(nn.Module):
    encoder: Encoder
    top: Top
    #: [types, topics]: the training dialogues that have each pair.
    counts: np.ndarray

    @nn.compact
    def __call__(self, pack: Arrays, train: bool = False) -> Scores:
        width, types, dtype = self.top.width, len(self.counts), self.encoder.dtype
        dense = partial(Linear, dtype=dtype)
        drop = Dropout(self.top.dropout)
        tokens = self.encoder(pack["ids"], pack["segments"], pack["types"], train)
        tokens, utterance = nn.LayerNorm()(tokens.reshape(-1, tokens.shape[-1])), pack["segments"].reshape(-1)

        member = utterance == jnp.arange(len(pack["opening"]))[:, None]
        weights = nn.softmax(jnp.where(member, dense(2)(tokens).T[:, None], NEVER))
        said = product("hun,nd->uhd", weights, tokens, dtype).reshape(len(member), -1)
        hints = nn.gelu(dense(2 * width)(pack["hints"]))
        said = dense(width)(drop(said, train)) + dense(width)(drop(hints, train))
        said = nn.LayerNorm()(said + nn.Embed(2, width)(pack["is_user"]))
        restarts = pack["opening"] != jnp.roll(pack["opening"], 1)
        so_far = GRU(width, dtype)(drop(said, train)[:, None], restarts=restarts[:, None])[:, 0]
        so_far = drop(
            nn.gelu(dense(2 * width)(jnp.concatenate([so_far, said, drop(hints, train)], axis=-1))), train
        )

        state = so_far[pack["turns"]]
        type_scores = dense(types)(state)
        chosen = with_given(pack["given"], type_scores.argmax(axis=-1))
        wish = nn.gelu(
            dense(width)(state) + nn.Embed(types, width, embedding_init=nn.initializers.normal(1))(chosen)
        )

        counts = jnp.pad(
            jnp.asarray(self.counts)[chosen], ((0, 0), (0, pack["own"].shape[1] - self.counts.shape[1]))
        )
        counts = (counts - pack["own"]).clip(0)[..., None]
        features = jnp.concatenate([pack["features"], jnp.log1p(counts), counts > 0], axis=-1)
        hidden = nn.relu(dense(width // 2)(features) + dense(width // 2)(wish)[:, None])
        hidden = jnp.concatenate([nn.relu(dense(width // 2)(hidden)), features], axis=-1)
        listed = (hidden * Dense(hidden.shape[-1], dtype)(wish)[:, None]).sum(axis=-1)

        # A turn points only into its own dialogue, up to its own last utterance.
        age = pack["turns"][:, None] - utterance
        visible = (
            (pack["opening"][utterance] == pack["opening"][pack["turns"], None])
            & (age >= 0)
            & (utterance > 0)
        )
        by_age = jnp.take_along_axis(dense(_AGES)(wish), age.clip(0, _AGES - 1), axis=1)
        first, last = (
            product("td,nd->tn", dense(width)(wish), dense(width)(drop(tokens, train)), dtype) * width**-0.5
            + dense(1)(tokens)[:, 0]
            + jnp.where(visible & pack[allowed].reshape(-1), 0, NEVER)
            for allowed in ("can_start", "can_end")
        )
        ends = np.minimum(np.arange(len(tokens))[:, None] + np.arange(LONGEST_SPAN), len(tokens) - 1)
        shifted = jnp.stack([jnp.roll(last, -n, axis=1) for n in range(LONGEST_SPAN)], axis=-1)
        whole = (utterance[ends] == utterance[:, None]) & (ends - ends[:, :1] == np.arange(LONGEST_SPAN))
        spans = jnp.where(whole, (first + by_age)[..., None] + shifted, NEVER) - _SPAN_PRIOR
        return Scores(type_scores, jnp.where(pack["present"], listed, NEVER), spans, dense(types)(so_far))
