"""The planning task's own settings. docs/config.md explains each key."""

from typing import Literal

from pydantic import Field, PositiveInt

from jaxdial.engine.config import Config, Section
from jaxdial.engine.encoders import EncoderSettings


class Model(EncoderSettings, frozen=True):
    kind: Literal["ranker", "bert", "gpt2", "bart"] = "ranker"


class Inputs(Section, frozen=True):
    setting: Literal["history", "predicted_type", "gold_type"] = "predicted_type"
    length: int = Field(default=256, ge=32)
    train_on: Literal["all_types", "four_types"] = "all_types"
    without_profile: float = Field(default=0.0, ge=0, le=1)


class Top(Section, frozen=True):
    width: PositiveInt = 128
    dropout: float = Field(default=0.2, ge=0, lt=1)


class PlanningConfig(Config, frozen=True):
    model: Model
    inputs: Inputs = Inputs()
    top: Top = Top()
