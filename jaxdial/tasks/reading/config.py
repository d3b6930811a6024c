"""The reading task's own settings. docs/config.md explains each key."""

from typing import Literal, Self

import pydantic
from pydantic import Field, NonNegativeInt, PositiveInt

from jaxdial.engine.config import Config, Section
from jaxdial.engine.critic import SelfCritic
from jaxdial.engine.encoders import EncoderSettings


class Model(EncoderSettings, frozen=True):
    kind: Literal["transformer", "rnet", "fusionnet", "conductor", "mnemonic"] = "transformer"
    encoder: str = ""
    vectors: str | None = None
    max_words: int = Field(default=100_000, ge=2)
    width: int = Field(default=100, ge=2)

    @pydantic.model_validator(mode="after")
    def _has_a_source(self) -> Self:
        if self.kind == "transformer" and self.vectors:
            raise ValueError("sets vectors, which only the recurrent kinds read")
        if not self.encoder and not self.vectors:
            raise ValueError("needs an encoder" + ("" if self.kind == "transformer" else " or vectors"))
        return self


class Windows(Section, frozen=True):
    length: int = Field(default=384, ge=16)
    overlap: NonNegativeInt = 128
    question_tokens: PositiveInt = 64


class Answers(Section, frozen=True):
    max_tokens: int = Field(default=30, ge=1, le=512)
    allow_none: bool | None = None
    none_bias: float = 0.0
    metric: Literal["auto", "squad", "korquad"] = "auto"


class ReadingConfig(Config, frozen=True):
    model: Model
    self_critic: SelfCritic = SelfCritic()
    windows: Windows = Windows()
    answers: Answers = Answers()
