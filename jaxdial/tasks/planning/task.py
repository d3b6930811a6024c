"""What the four kinds of planner have in common: their labels, the input settings, and results."""

import zlib
from abc import abstractmethod
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from jaxdial.backbones import Checkpoint, EncoderConfig, encoder
from jaxdial.backbones.hub import Params
from jaxdial.engine import runtime
from jaxdial.engine.batches import Arrays, Group, Pack, shared_packs
from jaxdial.engine.encoders import Backbone
from jaxdial.engine.task import Result, Task, official_ids
from jaxdial.errors import InputError
from jaxdial.records import nearest, read_json, write_json
from jaxdial.tasks.planning.config import PlanningConfig
from jaxdial.tasks.planning.data import FOUR_TYPES, Turn, Utterance, parse_turn, plain, read_durecdial
from jaxdial.tasks.planning.inputs import Inputs
from jaxdial.tasks.planning.scoring import score_turns

BEST = 5
_LONGEST_UTTERANCE = 5000  # Characters. No model here reads more of one.


class Ranked(NamedTuple):
    """Each turn's labels by their place in the lists, best first. -1 means that there are no more."""

    types: Array
    topics: Array


class Answering(Group, Protocol):
    @property
    def numbers(self) -> Sequence[int]:
        """The examples that this group answers."""


class Planning[G: Answering](Task[PlanningConfig, Turn, G]):
    """Each kind predicts the type first, and then the topic for that type or for the given one."""

    config_type = PlanningConfig
    main_score = "topic_hit@1"
    sharding = encoder.SHARDING
    kinds: ClassVar[dict[str, type["Planning"]]]
    backbone_kind: ClassVar[type] = EncoderConfig

    read = staticmethod(read_durecdial)
    parse = staticmethod(parse_turn)

    def __init__(self, config: PlanningConfig, backbone: Backbone, learned: dict[str, Any]) -> None:
        """`learned` is what `learn` made of the training data."""
        self.config, self.backbone, self.learned = config, backbone, learned
        self.types: list[str] = learned["types"]
        self.topics: list[str] = learned["topics"]
        self.type_number = {plain(name): number for number, name in enumerate(self.types)}
        self.topic_number = {plain(name): number for number, name in enumerate(self.topics)}
        self.length = min(config.inputs.length, backbone.config.max_length)
        self.inputs = Inputs(backbone.tokenizer, self.length)
        self.module = self.build(backbone.config, runtime.compute_dtype(config.precision), config.attention)

    @abstractmethod
    def build(self, *backbone_arguments: Any) -> Any:
        """The module. Also sets `row_length`."""

    @classmethod
    def learn(cls, turns: Sequence[Turn]) -> dict[str, Any]:
        """JSON values, among them the types and the topics, commonest first."""
        return {"types": _names(x.goal_type for x in turns), "topics": _names(x.topic for x in turns)}

    def pretrained(self, weights: Params, turns: Sequence[Turn]) -> Params:
        return {"encoder": weights["encoder"]}

    @staticmethod
    def topic(example: Turn) -> str:
        return example.dialogue

    @classmethod
    def prepare(cls, config: PlanningConfig, examples: Sequence[Turn]) -> tuple[Any, Params]:
        kind, turns = cls.kinds[config.model.kind], _trained_on(config, examples)
        checkpoint = Checkpoint.open(config.model.encoder, kind.backbone_kind)
        task = kind(config, Backbone.from_checkpoint(config.model, checkpoint), kind.learn(turns))
        return task, task.pretrained(checkpoint.read_weights(), turns)

    def save(self, folder: Path) -> None:
        self.backbone.save(folder)
        write_json(folder / "labels.json", self.learned)

    @classmethod
    def restore(cls, config: PlanningConfig, folder: Path) -> Any:
        learned = read_json(folder / "labels.json")
        return cls.kinds[config.model.kind](config, Backbone.restore(config.model, folder), learned)

    def adapter(self, assets: Path) -> Callable[[Params], Params] | None:
        other = read_json(assets / "labels.json")
        if self.backbone_kind is EncoderConfig and other != self.learned:
            raise InputError("init_from: this planner's outputs come from its data, and that run's differ")
        return None

    def check(self, examples: Sequence[Turn], place: str) -> None:
        self.backbone.check_script(
            [" ".join(x.text[:500] for x in turn.history[-8:]) for turn in examples], place
        )
        for turn in examples:
            if turn.given_type and plain(turn.given_type) not in self.type_number:
                near = nearest(turn.given_type, self.types)
                hint = f"did you mean {near}?" if near else f"those are: {', '.join(self.types)}"
                raise InputError(f"{place}: goal_type {turn.given_type!r} is not a type of this run; {hint}")

    def units(self, examples: Sequence[Turn]) -> Sequence[Sequence[Turn]]:
        return [[turn] for turn in _trained_on(self.config, examples)]

    def encode(self, examples: Sequence[Turn], train: bool) -> list[G]:
        return self.encode_seen([self._seen(turn, train) for turn in examples], train)

    @abstractmethod
    def encode_seen(self, turns: Sequence[Turn], train: bool) -> list[G]:
        """These turns hold only what the input setting lets a model see, and in training their labels."""

    def _seen(self, turn: Turn, train: bool) -> Turn:
        inputs = self.config.inputs
        gold = train or inputs.setting == "gold_type"
        # By a hash, so that the turns of a dialogue agree, and can still share a pass.
        dropped = train and zlib.crc32(turn.dialogue.encode()) < inputs.without_profile * 2**32
        return replace(
            turn,
            history=tuple(
                Utterance(x.role, x.text[-_LONGEST_UTTERANCE:], x.goal_type * train) for x in turn.history
            ),
            profile=() if dropped or inputs.setting == "history" else turn.profile,
            given_type=turn.given_type or turn.goal_type * gold,
            goal_type=turn.goal_type * train,
            topic=turn.topic * train,
            id=None,
        )

    def given(self, turn: Turn) -> int:
        """The given type's place in the list, counted from 1. 0 lets the model's own prediction stand."""
        return self.type_number.get(plain(turn.given_type), -1) + 1

    def pack(self, groups: Sequence[G], train: bool) -> list[Pack[G]]:
        return shared_packs(groups, self.row_length)  # These models compile too slowly for more lengths.

    def sample_pack(self) -> Arrays:
        turn = Turn((Utterance("user", "a"),), goal_type=self.types[0], topic=self.topics[0])
        (pack,) = self.pack(self.encode([turn], train=True), train=True)
        return jax.tree.map(jnp.asarray, self.collate(pack))

    def init(self, key: PRNGKeyArray) -> Params:
        return self.module.init(key, self.sample_pack())["params"]

    def decode(self, examples: Sequence[Turn], outputs: Iterable[tuple[Pack[G], Any]]) -> list[Result]:
        results = {}
        for pack, output in outputs:
            numbers = (number for group in pack.groups for number in group.numbers)
            for number, types, topics in zip(
                numbers, output.types, self.name_topics(pack, output), strict=False
            ):
                identity = {} if examples[number].id is None else {"id": examples[number].id}
                results[number] = identity | {
                    "types": [self.types[x] for x in types if x >= 0],
                    "topics": topics,
                }
        return [results[number] for number in range(len(examples))]

    def name_topics(self, pack: Pack[G], output: Any) -> Iterator[list[str]]:
        return ([self.topics[x] for x in best if x >= 0] for best in output.topics)

    def score(self, examples: Sequence[Turn], results: Sequence[Result]) -> dict[str, Any]:
        return score_turns(examples, results, self.topic_number)

    def official(self, examples: Sequence[Turn], results: Sequence[Result]) -> list[Result]:
        return [
            result | {"id": id_}
            for id_, result in zip(official_ids(x.id for x in examples), results, strict=True)
        ]

    def dialogue_units(self, examples: Sequence[Turn]) -> list[list[Turn]]:
        """For a model that reads a dialogue once for all its turns."""
        dialogues = defaultdict(list)
        for turn in _trained_on(self.config, examples):
            dialogues[turn.dialogue].append(turn)
        return [*dialogues.values()]


def with_given(given: Array, predicted: Array) -> Array:
    return jnp.where(given > 0, given - 1, predicted)


def _trained_on(config: PlanningConfig, examples: Sequence[Turn]) -> Sequence[Turn]:
    if config.inputs.train_on == "all_types":
        return examples
    if turns := [turn for turn in examples if plain(turn.goal_type) in FOUR_TYPES]:
        return turns
    raise InputError("inputs.train_on: the training data has none of the paper's four types")


def _names(labels: Iterable[str]) -> list[str]:
    """Each name once, in its commonest spelling."""
    spellings: dict[str, str] = {}
    for name, _ in Counter(labels).most_common():
        spellings.setdefault(plain(name), name)
    return [*spellings.values()]
