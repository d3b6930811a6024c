"""The tracking task's own settings. docs/config.md explains each key."""

from typing import Literal

from pydantic import Field, NonNegativeInt, PositiveInt

from jaxdial.engine import config
from jaxdial.engine.config import Config, Section

type Combination = Literal["sum", "concatenation"]


class Model(Section, frozen=True):
    width: PositiveInt = 128
    dropout: float = Field(default=0.2, ge=0, lt=1)
    context: NonNegativeInt = 4
    carry: bool = True
    contiguous: bool = True
    goal_first: bool = True
    agent_acts: bool = True


class Base(Section, frozen=True):
    slots: Literal["none", "last", "history"] = "none"
    intent: Literal["none", "rule", "both", "history"] = "none"
    combine_slots: Combination = "sum"
    combine_intent: Combination = "sum"


class Noise(Section, frozen=True):
    words: float = Field(default=0.05, ge=0, le=1)
    values: float = Field(default=0.5, ge=0, le=1)


class Optimizer(config.Optimizer, frozen=True):
    learning_rate: float = Field(default=3e-3, ge=0)


class TrackingConfig(Config, frozen=True):
    schema_file: str | None = None
    model: Model = Model()
    base: Base = Base()
    noise: Noise = Noise()
    optimizer: Optimizer = Optimizer()
