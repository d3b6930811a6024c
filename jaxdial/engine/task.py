"""What the engine asks of a task."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

import numpy as np
from jax.sharding import PartitionSpec
from jaxtyping import Array, PRNGKeyArray

from jaxdial.backbones.hub import Params
from jaxdial.engine import runtime
from jaxdial.engine.batches import Arrays, Group, Pack, shared_packs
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
    module: Any  # A flax.linen.Module. Typed as one, each `apply` would seem to return its variables too.
    row_length: int
    #: If every so many units of a step make one pack, of one shape on every host, a host reads only its own.
    units_per_pack: int | None = None

    # Files to examples

    @staticmethod
    @abstractmethod
    def read(path: str, purpose: Purpose) -> list[Example]:
        """Reads a data set in its publisher's format."""

    @staticmethod
    def companions(path: str) -> list[str]:
        """The other files that `read` opens, for the checksum."""
        return []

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

    def adapter(self, assets: Path) -> Callable[[Params], Params] | None:
        """What fits the NumPy weights of a run with these assets to this task, if they need fitting."""
        return None

    def fixed(self, shards: int) -> Params:
        """Untrained arrays, for a model axis of `shards`. `loss` and `predict` find them in `params`."""
        return {}

    def export(self, params: Params, folder: Path) -> None:
        raise InputError(f"a {self.config.task} run has no equivalent in the Hub's layout")

    # Examples to arrays

    @abstractmethod
    def check(self, examples: Sequence[Example], place: str) -> None:
        """Refuses examples that this model cannot read."""

    def units(self, examples: Sequence[Example]) -> Sequence[Sequence[Example]]:
        """What training shuffles and `train.batch_size` counts: by default, single examples."""
        import grain

        return grain.MapDataset.source(examples).map(lambda example: [example])

    @abstractmethod
    def encode(self, examples: Sequence[Example], train: bool) -> list[G]:
        """Tokenises. Labels are looked at only when `train` is set."""

    def sample(self, groups: list[G], rng: np.random.Generator) -> list[G]:
        """What a training step keeps of its groups: by default, all."""
        return groups

    def pack(self, groups: Sequence[G], train: bool) -> list[Pack[G]]:
        # An accelerator gains more from large calls than from rows that fit.
        return shared_packs(groups, self.row_length, vary=not train and runtime.on_cpu())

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


class EncodesApart(ABC):
    """For a task whose sequences each pass through the encoder alone, so that their states can be kept.

    In prediction the engine encodes each distinct sequence once, and `predict` finds `pack["states"]`.
    """

    @abstractmethod
    def states(self, params: Params, tokens: Arrays) -> Array:
        """The encoder's states, [rows, length, width]."""


def official_ids(ids: Iterable[Any]) -> list[str]:
    """The ids for a predictions file. An example without one is known by its position."""
    names = [str(position if id_ is None else id_) for position, id_ in enumerate(ids)]
    repeated, count = Counter(names).most_common(1)[0]
    if count > 1:
        raise InputError(f"{count} examples have the id {repeated!r}, and a predictions file needs each once")
    return names


type AnyTask = Task[Any, Any, Any]
