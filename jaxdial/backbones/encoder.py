"""BERT, RoBERTa and XLM-R. The three differ only in their sizes and in where positions start."""

from collections.abc import Callable
from functools import partial
from typing import Annotated, Literal, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
import pydantic
from jax.sharding import PartitionSpec as P
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int

from jaxdial.nn import Dense, Dropout, Kernel, LayerNorm, self_attention

# Each layer's first products are split by output and its second by input, which costs one sum a pair.
SHARDING = (
    (r"(query|key|value|expand)/(kernel|bias)$", P("model")),
    (r"(attention_out|contract)/kernel$", P(None, "model")),
    (r"words/embedding$", P(None, "model")),
)

type Activation = Literal["gelu", "gelu_new", "relu"]
type Rate = Annotated[float, pydantic.Field(ge=0, lt=1)]

ACTIVATIONS: dict[Activation, Callable[[Array], Array]] = {
    # jax.nn.gelu goes through erfc, which is slower than erf on a CPU.
    "gelu": lambda x: 0.5 * x * (1 + jax.lax.erf(x * 0.5**0.5)),
    "gelu_new": partial(jax.nn.gelu, approximate=True),
    "relu": jax.nn.relu,
}


@partial(jax.checkpoint, static_argnums=0)
def activate(name: Activation, x: Array) -> Array:
    """Works in float32. Only `x` is kept for the backward pass."""
    return ACTIVATIONS[name](x.astype(jnp.float32)).astype(x.dtype)


class EncoderConfig(pydantic.BaseModel, frozen=True):
    """The fields of a Hub `config.json` that shape the model, under their names there."""

    model_type: Literal["bert", "roberta", "xlm-roberta"] = "bert"
    vocab_size: pydantic.PositiveInt
    hidden_size: pydantic.PositiveInt
    num_hidden_layers: pydantic.PositiveInt
    num_attention_heads: pydantic.PositiveInt
    intermediate_size: pydantic.PositiveInt
    max_position_embeddings: pydantic.PositiveInt = 512
    type_vocab_size: pydantic.PositiveInt = 2
    pad_token_id: int = pydantic.Field(default_factory=lambda seen: int(seen.get("model_type") != "bert"))
    hidden_act: Activation = "gelu"
    layer_norm_eps: float = 1e-12
    hidden_dropout_prob: Rate = 0.1
    attention_probs_dropout_prob: Rate = 0.1
    position_embedding_type: Literal["absolute"] = "absolute"
    is_decoder: Literal[False] = False

    @property
    def first_position(self) -> int:
        """RoBERTa and XLM-R count positions from just after the padding token's id."""
        return 0 if self.model_type == "bert" else self.pad_token_id + 1

    @property
    def max_length(self) -> int:
        return self.max_position_embeddings - self.first_position

    def with_dropout(self, hidden: float | None, attention: float | None) -> Self:
        """None keeps a rate as it is."""
        return with_rates(self, hidden_dropout_prob=hidden, attention_probs_dropout_prob=attention)


def with_rates[C: pydantic.BaseModel](config: C, **rates: float | None) -> C:
    return config.model_copy(update={name: rate for name, rate in rates.items() if rate is not None})


def positions_in(segments: Int[Array, "rows length"]) -> Int[Array, "rows length"]:
    """Each token's place in its own sequence."""
    index = jnp.arange(segments.shape[-1])
    begins = jnp.where(segments != jnp.roll(segments, 1, axis=-1), index, 0)
    return index - jax.lax.cummax(begins, axis=1)


def flat_tokens(segments: Int[Array, "rows length"], *indices: Array) -> list[Int[Array, " tokens"]]:
    """Whatever the padding holds is replaced: an id out of range would be NaN, which no mask removes."""
    return [jnp.where(segments != 0, x, 0).reshape(-1) for x in indices]


class Embeddings(nn.Module):
    config: EncoderConfig

    @nn.compact
    def __call__(self, ids: Array, types: Array, positions: Array, train: bool) -> Array:
        config = self.config
        embed = partial(nn.Embed, features=config.hidden_size, embedding_init=nn.initializers.normal(0.02))
        x = (
            embed(config.vocab_size, name="words")(ids)
            + embed(config.type_vocab_size, name="types")(types)
            + embed(config.max_position_embeddings, name="positions")(positions + config.first_position)
        )
        return Dropout(config.hidden_dropout_prob)(LayerNorm(config.layer_norm_eps, name="norm")(x), train)


# Under jit, a stack of layers is traced once, which is most of the time that opening a model takes.
@partial(nn.jit, static_argnums=3)
class Layer(nn.Module):
    """One post-norm transformer layer over the flattened tokens of `segments`' rows, or those `at` some."""

    config: EncoderConfig
    dtype: DTypeLike = jnp.float32
    attention: Kernel = "auto"
    activation_dropout: float = 0.0

    @nn.compact
    def __call__(
        self,
        x: Float[Array, "tokens width"],
        segments: Int[Array, "rows length"],
        train: bool,
        at: Int[Array, " some"] | None = None,
    ) -> Float[Array, "_tokens width"]:
        config, width = self.config, self.config.hidden_size
        dense = partial(Dense, dtype=self.dtype, narrow=True)
        norm = partial(LayerNorm, config.layer_norm_eps)
        drop = Dropout(config.hidden_dropout_prob)
        attention_dropout = config.attention_probs_dropout_prob if train else 0.0

        read = self_attention(
            *(
                dense(width, name=name)(x).reshape(*segments.shape, width)
                for name in ("query", "key", "value")
            ),
            segments,
            heads=config.num_attention_heads,
            dtype=self.dtype,
            kernel=self.attention,
            dropout=attention_dropout,
            dropout_key=self.make_rng("dropout") if attention_dropout else None,
        ).reshape(x.shape)
        x, read = (x, read) if at is None else (x[at], read[at])
        read = dense(width, name="attention_out")(read)
        x = norm(name="attention_norm")(x + drop(read, train))

        hidden = activate(config.hidden_act, dense(config.intermediate_size, name="expand")(x))
        hidden = Dropout(self.activation_dropout)(hidden, train)
        return norm(name="output_norm")(x + drop(dense(width, name="contract")(hidden), train))


class Encoder(nn.Module):
    """Token ids to last hidden states.

    `segments` numbers the sequences that share a row, with 0 for padding; an ordinary attention mask is
    the case of one sequence a row. Each sequence is encoded as if it were alone.

    To work between two stacks, run some of the `layers`, then the others on `states`. Given places
    `at` in the flattened rows, it returns only their states, and the last layer works mostly on those alone.
    """

    config: EncoderConfig
    dtype: DTypeLike = jnp.float32
    attention: Kernel = "auto"

    @nn.compact
    def __call__(
        self,
        ids: Int[Array, "rows length"],
        segments: Int[Array, "rows length"] | None = None,
        types: Int[Array, "rows length"] | None = None,
        train: bool = False,
        *,
        layers: slice = slice(None),
        states: Float[Array, "... width"] | None = None,
        at: Int[Array, "*places"] | None = None,
    ) -> Float[Array, "... width"]:
        segments = jnp.ones_like(ids) if segments is None else segments
        types = jnp.zeros_like(ids) if types is None else types
        ids, types, positions = flat_tokens(segments, ids, types, positions_in(segments))
        if states is None:
            states = Embeddings(self.config, name="embeddings")(ids, types, positions, train)
        x = states.reshape(len(ids), -1)
        numbers = range(self.config.num_hidden_layers)[layers]
        for number in numbers:
            kept = at.reshape(-1) if at is not None and number == numbers[-1] else None
            x = Layer(self.config, self.dtype, self.attention, name=f"layer_{number}")(
                x, segments, train, kept
            )
        return x.reshape(*(segments if at is None else at).shape, -1)


class SpanReader(nn.Module):
    """An encoder under the Hub's question-answering head: a start and an end logit for each token."""

    config: EncoderConfig
    dtype: DTypeLike = jnp.float32
    attention: Kernel = "auto"

    @nn.compact
    def __call__(
        self,
        ids: Int[Array, "rows length"],
        segments: Int[Array, "rows length"] | None = None,
        types: Int[Array, "rows length"] | None = None,
        train: bool = False,
    ) -> tuple[Float[Array, "rows length"], Float[Array, "rows length"]]:
        states = Encoder(self.config, self.dtype, self.attention, name="encoder")(ids, segments, types, train)
        logits = Dense(2, self.dtype, name="pointer")(states)
        return logits[..., 0], logits[..., 1]
