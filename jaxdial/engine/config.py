"""The settings that every task has, and reading them from TOML and overrides."""

import copy
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, Self

import pydantic
import regex
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from jaxdial.errors import InputError
from jaxdial.records import nearest, read_toml

type Settings = dict[str, Any]

_PACKAGE = Path(__file__).parents[1]
# The wheel holds the configs inside the package; a checkout holds them beside it.
SHIPPED = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"
_RIVALS = {"steps": "epochs", "epochs": "steps"}


class Section(pydantic.BaseModel, frozen=True, extra="forbid", allow_inf_nan=False):
    """A table of a config. docs/config.md explains each key."""


class Data(Section, frozen=True):
    train: str | None = None
    eval: str | None = None


class Train(Section, frozen=True):
    steps: PositiveInt | None = None
    epochs: PositiveFloat | None = None
    batch_size: PositiveInt = 32
    checkpoint_every: PositiveInt = 500
    eval_every: PositiveInt | None = None
    log_every: PositiveInt = 20
    profile: bool = False

    @pydantic.model_validator(mode="after")
    def _one_length(self) -> Self:
        if self.steps and self.epochs:
            raise ValueError("sets both steps and epochs; keep one")
        return self


class Optimizer(Section, frozen=True):
    learning_rate: NonNegativeFloat = 3e-5
    rates: dict[str, NonNegativeFloat] = {}
    schedule: Literal["linear", "cosine", "constant"] = "linear"
    warmup: float = Field(default=0.1, ge=0, lt=1)
    weight_decay: NonNegativeFloat = 0.01
    clip_norm: PositiveFloat = 1.0

    @pydantic.field_validator("rates")
    @classmethod
    def _patterns(cls, rates: dict[str, float]) -> dict[str, float]:
        for pattern in rates:
            try:
                regex.compile(pattern)
            except regex.error as error:
                raise ValueError(f"has a key that is no regular expression: {pattern!r} ({error})") from None
        return rates


class Mesh(Section, frozen=True):
    data: PositiveInt | None = None
    model: PositiveInt = 1
    packs_per_device: PositiveInt | None = None


class Config(Section, frozen=True):
    """Each task extends this with tables of its own."""

    task: str
    seed: int = Field(default=0, ge=0, lt=2**31)
    precision: Literal["auto", "float32", "bfloat16", "int8"] = "auto"
    attention: Literal["auto", "xla", "splash"] = "auto"
    cache_megabytes: PositiveInt = 256
    init_from: str | None = None
    data: Data = Data()
    train: Train = Train()
    optimizer: Optimizer = Optimizer()
    mesh: Mesh = Mesh()
    pretrain: dict[str, Any] | None = None

    def settings(self) -> Settings:
        return self.model_dump(mode="json", exclude_none=True)


def read_settings(config: str | os.PathLike[str]) -> Settings:
    """Reads a TOML file, or a shipped config by its name, such as "reading/squad2_small"."""
    name = os.fspath(config)
    shipped = {path.relative_to(SHIPPED).with_suffix("").as_posix(): path for path in SHIPPED.rglob("*.toml")}
    if name not in shipped and not Path(name).suffix and not Path(name).is_file():
        near = nearest(name, shipped)
        hint = f"did you mean {near}?" if near else f"those are: {', '.join(sorted(shipped))}"
        raise InputError(f"{name}: neither a file nor a shipped config; {hint}")
    return read_toml(shipped.get(name, name))


def flatten(settings: Mapping[str, Any], prefix: str = "") -> Settings:
    """Nested tables as dotted keys."""
    flat: Settings = {}
    for key, value in settings.items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {prefix + key: value}
    return flat


def override(settings: Settings, overrides: Mapping[str, Any] | None) -> Settings:
    """`settings` with these keys replaced. Setting the steps unsets the epochs, and the reverse."""
    settings, changes = copy.deepcopy(settings), flatten(overrides or {})
    for dotted, value in changes.items():
        *tables, key = dotted.split(".", 2 + dotted.startswith("pretrain."))
        table = settings
        for name in tables:
            table = table.setdefault(name, {})
            if not isinstance(table, dict):
                raise InputError(f"cannot set {dotted}: {name} is a value, not a table")
        if (
            tables[-1:] == ["train"]
            and key in _RIVALS
            and value
            and ".".join([*tables, _RIVALS[key]]) not in changes
        ):
            table.pop(_RIVALS[key], None)
        table[key] = os.fspath(value) if isinstance(value, os.PathLike) else value
    return settings
