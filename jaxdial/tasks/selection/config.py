"""The selection task's own settings. docs/config.md explains each key."""

from typing import Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt

from jaxdial.engine.config import Config, Section
from jaxdial.engine.critic import SelfCritic
from jaxdial.engine.encoders import EncoderSettings


class Model(EncoderSettings, frozen=True):
    kind: Literal["shared", "attentive", "tokens"] = "shared"


class History(Section, frozen=True):
    turns: PositiveInt | None = None
    order: Literal["latest_first", "oldest_first"] = "latest_first"
    tokens: PositiveInt = 96


class Windows(Section, frozen=True):
    length: int = Field(default=384, ge=16)
    overlap: NonNegativeInt = 128
    in_training: PositiveInt | None = None


class Answers(Section, frozen=True):
    max_spans: int = Field(default=6, ge=1, le=64)
    max_tokens: int = Field(default=100, ge=1, le=512)
    snap: bool = False


class Top(Section, frozen=True):
    width: PositiveInt = 96
    layers: PositiveInt = 2
    dropout: float = Field(default=0.1, ge=0, lt=1)
    vector_dropout: float = Field(default=0.5, ge=0, lt=1)
    cross_attention: bool = False
    grounding_weight: NonNegativeFloat = 1.0


class SelectionConfig(Config, frozen=True):
    model: Model
    history: History = History()
    windows: Windows = Windows()
    answers: Answers = Answers()
    top: Top = Top()
    self_critic: SelfCritic = SelfCritic()
