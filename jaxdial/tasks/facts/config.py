"""The facts task's own settings. docs/config.md explains each key."""

from typing import Literal

from pydantic import Field, NonNegativeInt, PositiveInt

from jaxdial.engine.config import Config, Section
from jaxdial.engine.encoders import EncoderSettings


class Model(EncoderSettings, frozen=True):
    pretrained: bool = True
    width: int = Field(default=768, gt=0, multiple_of=64)
    lower_layers: NonNegativeInt = 4
    upper_layers: PositiveInt | None = None


class Knowledge(Section, frozen=True):
    path: str
    inverse: bool = True
    max_objects: int = Field(default=32, ge=1, le=1024)
    withhold: float = Field(default=0.0, ge=0, lt=1)


class Memory(Section, frozen=True):
    entity_width: PositiveInt = 176
    relation_width: PositiveInt = 96
    key_width: PositiveInt = 256
    entities_read: int = Field(default=100, ge=1, le=128)
    keys_read: int = Field(default=8, ge=1, le=128)
    facts: bool = True
    readout: Literal["copy", "vectors"] = "copy"
    match_names: bool = True
    hide: float = Field(default=0.1, ge=0, lt=1)


class Inputs(Section, frozen=True):
    length: int = Field(default=128, ge=16)
    mentions: PositiveInt = 10
    per_pack: PositiveInt = 32


class FactsConfig(Config, frozen=True):
    objective: Literal["pretraining", "sum", "weighted"] = "weighted"
    model: Model
    knowledge: Knowledge
    memory: Memory = Memory()
    inputs: Inputs = Inputs()
