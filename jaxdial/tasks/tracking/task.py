"""The tracking task, as the engine sees it."""

import random
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from jaxdial.backbones.hub import Params
from jaxdial.engine import runtime
from jaxdial.engine.batches import Arrays
from jaxdial.engine.sources import locate
from jaxdial.engine.task import Purpose, Result, Task, official_ids
from jaxdial.errors import InputError
from jaxdial.records import read_json, validate, write_json, write_text
from jaxdial.tasks.tracking.base import BaseSystems
from jaxdial.tasks.tracking.config import TrackingConfig
from jaxdial.tasks.tracking.data import Dialogue, Frame, Turn, parse_history
from jaxdial.tasks.tracking.encoding import Encoded, Encoder
from jaxdial.tasks.tracking.generating import generate_part
from jaxdial.tasks.tracking.labels import Labels
from jaxdial.tasks.tracking.model import Tracker
from jaxdial.tasks.tracking.noise import Disguise
from jaxdial.tasks.tracking.objective import Tracked, first_attention, row_loss, track
from jaxdial.tasks.tracking.rows import Room, choose_room, collate_rows, pack_rows
from jaxdial.tasks.tracking.schema import read_schema
from jaxdial.tasks.tracking.scoring import official_dialogue, score_dialogues
from jaxdial.tasks.tracking.sgd import corpus_files, parse_dialogue, read_corpus
from jaxdial.tasks.tracking.simulator.phrasebook import Phrasebook
from jaxdial.tasks.tracking.states import StateReader
from jaxdial.text.syllables import split_tokens

_KEPT_DIALOGUES = 2**15
_WITHOUT_ACTS = 0.3  # Callers need not give the agent's acts.


class Tracking(Task[TrackingConfig, Dialogue, Encoded]):
    config_type = TrackingConfig
    main_score = "joint_goal"

    room: Room

    def __init__(
        self, config: TrackingConfig, labels: Labels, base: BaseSystems, wording: Phrasebook
    ) -> None:
        self.config, self.labels, self.base, self.wording = config, labels, base, wording
        self.module = Tracker(config.model, config.base, labels, runtime.compute_dtype(config.precision))
        self._encode = Encoder(config, labels, base)
        self._encode_labelled = lru_cache(_KEPT_DIALOGUES)(lambda x: self._encode(x, True, x))
        self._states = StateReader(labels, config.model.carry)

    @staticmethod
    def read(path: str, purpose: Purpose) -> list[Dialogue]:
        if _is_domain(path):
            return generate_part(path, "train" if purpose == "train" else "dev")
        return read_corpus(path)

    @staticmethod
    def companions(path: str) -> list[str]:
        return [] if _is_domain(path) else corpus_files(path)

    @staticmethod
    def parse(record: Any, place: str, purpose: Purpose) -> Dialogue:
        return parse_history(record, place) if purpose == "predict" else parse_dialogue(record, place)

    @staticmethod
    def topic(example: Dialogue) -> str:
        return example.place

    @classmethod
    def prepare(cls, config: TrackingConfig, examples: Sequence[Dialogue]) -> tuple[Self, Params]:
        schema = read_schema(locate(config.schema_file)) if config.schema_file else examples[0].schema
        if schema is None:
            raise InputError(f"{examples[0].place}: these dialogues come without a schema; set schema_file")
        for dialogue in examples:
            dialogue.check(schema)
        labels = Labels.collect(schema, examples, config.model)
        wording = Phrasebook.learn(examples, "agent").commonest()
        task = cls(config, labels, BaseSystems.fit(labels, examples), wording)
        task.room = choose_room(task.sample(task.encode(examples, train=True), np.random.default_rng(0)))
        return task, {}

    def save(self, folder: Path) -> None:
        write_text(folder / "labels.json", self.labels.model_dump_json())
        write_json(folder / "room.json", self.room._asdict())
        write_json(folder / "wording.json", self.wording.to_json())
        self.base.save(folder)

    @classmethod
    def restore(cls, config: TrackingConfig, folder: Path) -> Self:
        labels, wording = _read_labels(folder), Phrasebook.from_json(read_json(folder / "wording.json"))
        task = cls(config, labels, BaseSystems.restore(labels, folder), wording)
        task.room = Room(**read_json(folder / "room.json"))
        return task

    def adapter(self, assets: Path) -> Callable[[Params], Params] | None:
        if _read_labels(assets).model_dump() != self.labels.model_dump():
            raise InputError(
                "init_from: a tracker's words and labels come from its data, and that run's differ"
            )
        return None

    def check(self, examples: Sequence[Dialogue], place: str) -> None:
        """Some unseen services are scored as misses. Nothing but those is a mistake."""
        named = {frame.service for x in examples for _, turn, _, _ in x.exchanges() for frame in turn.frames}
        if named and named.isdisjoint(self.labels.services.service):
            raise InputError(
                f"{place}: the tracker was trained on none of its services, such as {min(named)}"
            )

    def encode(self, examples: Sequence[Dialogue], train: bool) -> list[Encoded]:
        return [self._encode_labelled(x) if train else self._encode(x) for x in examples]

    @cached_property
    def _disguise(self) -> Disguise:
        return Disguise(self.config.noise, self.labels)

    def sample(self, groups: list[Encoded], rng: np.random.Generator) -> list[Encoded]:
        noise, draws, sampled = self.config.noise, random.Random(int(rng.integers(2**62))), []
        for encoded in groups:
            if noise.values or noise.words:
                encoded = self._encode(self._disguise(encoded.dialogue, draws), True, encoded.dialogue)
            acts = encoded.arrays["agent_acts"] * (draws.random() >= _WITHOUT_ACTS)
            sampled.append(replace(encoded, arrays=encoded.arrays | {"agent_acts": acts}))
        return sampled

    def pack(self, groups: Sequence[Encoded], train: bool) -> list[Any]:
        return pack_rows(groups, self.room)

    def collate(self, pack: Any) -> Arrays:
        return collate_rows(pack, len(self.labels.slots) * (self.config.base.slots != "none"))

    def init(self, key: PRNGKeyArray) -> Params:
        sample = Dialogue((Turn("user", "a", (Frame(self.labels.goals[1][0]),)),))
        arrays = self.collate(self.pack([self._encode(sample, train=True)], train=True)[0])
        row = {name: jnp.asarray(array[0]) for name, array in arrays.items()}
        return self.module.init(key, row, False, method=row_loss)["params"]

    def loss(self, params: Params, pack: Arrays, key: PRNGKeyArray) -> dict[str, Array]:
        def of_row(row: Arrays, number: Array) -> dict[str, Array]:
            rngs = {"dropout": jax.random.fold_in(key, number)}
            return self.module.apply({"params": params}, row, method=row_loss, rngs=rngs)

        rows = {name: array for name, array in pack.items() if name != "number"}
        return jax.tree.map(jnp.sum, jax.vmap(of_row)(rows, jnp.arange(len(pack["ids"]))))

    def predict(self, params: Params, pack: Arrays) -> Tracked:
        return jax.vmap(partial(track, self.module, params))(pack)

    def decode(self, examples: Sequence[Dialogue], outputs: Iterable[tuple[Any, Tracked]]) -> list[Result]:
        results = {}
        for pack, tracked in outputs:
            rows = [Tracked(*row) for row in zip(*tracked, strict=True)]
            for number, row, before in zip(pack.numbers, pack.offsets, pack.before, strict=True):
                results[number] = self._states(examples[number], rows[row], before)
        return [results[number] for number in range(len(examples))]

    def attention(self, params: Params, dialogue: Dialogue) -> tuple[list[str], dict[str, np.ndarray]]:
        """The tokens, and each slot's first pointer weights at the last turn: on <NONE>, then on those."""
        arrays = self.collate(self.pack([self._encode(dialogue)], train=False)[0])
        row = {name: array[0] for name, array in arrays.items()}
        turn = sum(x.role == "user" for x in dialogue.turns)
        goal, weights = jax.device_get(self._attend({"params": params}, row, turn))
        pieces = [
            f" {token.piece}" if not token.start else token.piece
            for x in dialogue.turns
            for token in split_tokens(x.text)
        ]
        return pieces, dict(zip(self.labels.asked[goal - 1], weights[:, : len(pieces) + 1], strict=False))

    @cached_property
    def _attend(self) -> Callable[..., Any]:
        return jax.jit(partial(self.module.apply, method=first_attention))

    def score(self, examples: Sequence[Dialogue], results: Sequence[Result]) -> dict[str, Any]:
        return score_dialogues(examples, results)

    def official(self, examples: Sequence[Dialogue], results: Sequence[Result]) -> list[dict[str, Any]]:
        ids = official_ids(x.id for x in examples)
        return list(map(official_dialogue, examples, ids, results, strict=True))


def _is_domain(path: str) -> bool:
    return ".toml" in Path(path.lower()).suffixes


def _read_labels(folder: Path) -> Labels:
    return validate(Labels, read_json(folder / "labels.json"), "the run's labels.json")
