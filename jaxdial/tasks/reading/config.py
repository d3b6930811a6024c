"""The reading task's own settings. docs/config.md explains each key."""

from typing import Literal

from pydantic import Field, NonNegativeInt, PositiveInt

from jaxdial.engine.config import Config, Section
from jaxdial.engine.encoders import EncoderSettings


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
    model: EncoderSettings
    windows: Windows = Windows()
    answers: Answers = Answers()
