"""What the engine asks of a task."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

import flax.linen as nn
from jax.sharding import PartitionSpec
from jaxtyping import Array, PRNGKeyArray

from jaxdial.backbones.hub import Params
from jaxdial.engine.batches import Arrays, Group, Pack
from jaxdial.engine.config import Config
from jaxdial.errors import InputError

type Purpose = Literal["train", "eval", "predict"]
type Result = dict[str, Any]


class Task[C: Config, Example, G: Group](ABC):
    """A model with its assets, and the pure functions between users' examples and arrays.

    `loss` and `predict` see one pack at a time. The engine maps them over packs and devices.
    """

    config_type: ClassVar[type[Config]]
    #: The score that decides which weights a run keeps.
    main_score: ClassVar[str]
    #: Patterns on parameter paths. The first that matches decides; without one, a parameter is replicated.
    sharding: ClassVar[Sequence[tuple[str, PartitionSpec]]] = ()

    config: C
    module: nn.Module
    row_length: int

    # Files to examples

    @staticmethod
    @abstractmethod
    def read(path: str, purpose: Purpose) -> list[Example]:
        """Reads a data set in its publisher's format."""

    @staticmethod
    @abstractmethod
    def parse(record: Any, place: str, purpose: Purpose) -> Example:
        """Checks one record: a JSON line, a TFDS record or a dict. Errors begin with `place`."""

    @staticmethod
    @abstractmethod
    def topic(example: Example) -> str:
        """Examples of one topic stay on one side when a data set is cut in two."""

    # Assets

    @classmethod
    @abstractmethod
    def prepare(cls, config: C, examples: Sequence[Example]) -> tuple[Self, Params]:
        """Builds the assets for a new run. Also returns whichever parameters are pretrained."""

    @abstractmethod
    def save(self, folder: Path) -> None:
        """Writes the assets."""

    @classmethod
    @abstractmethod
    def restore(cls, config: C, folder: Path) -> Self:
        """Reads what `save` wrote."""

    def export(self, params: Params, folder: Path) -> None:
        raise InputError(f"a {self.config.task} run has no equivalent in the Hub's layout")

    # Examples to arrays

    @abstractmethod
    def check(self, examples: Sequence[Example], place: str) -> None:
        """Refuses examples that this model cannot read."""

    @abstractmethod
    def encode(self, examples: Sequence[Example], train: bool) -> list[G]:
        """Tokenises. Labels are looked at only when `train` is set."""

    @abstractmethod
    def collate(self, pack: Pack[G]) -> Arrays:
        """A pack's arrays, in few distinct shapes. Zeros added along any axis must change no result."""

    # On the device

    @abstractmethod
    def init(self, key: PRNGKeyArray) -> Params:
        """Random parameters."""

    @abstractmethod
    def loss(self, params: Params, pack: Arrays, key: PRNGKeyArray) -> dict[str, Array]:
        """Sums over the pack: "loss", any of its parts, and the "count" to divide them by."""

    @abstractmethod
    def predict(self, params: Params, pack: Arrays) -> Any:
        """The arrays that `decode` needs."""

    # Back to the user's terms

    @abstractmethod
    def decode(self, examples: Sequence[Example], outputs: Iterable[tuple[Pack[G], Any]]) -> list[Result]:
        """One result for each example."""

    @abstractmethod
    def score(self, examples: Sequence[Example], results: Sequence[Result]) -> dict[str, Any]:
        """The official metrics, in percent."""

    @abstractmethod
    def official(self, examples: Sequence[Example], results: Sequence[Result]) -> Any:
        """The JSON value that the data set's own scorer reads."""


type AnyTask = Task[Any, Any, Any]
