"""A knowledge base by numbers, and its facts grouped under (subject, relation) keys.

Entities and the relations of keys are numbered from 1, so that 0 can pad any array.
"""

import zlib
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import safetensors.numpy

from jaxdial.errors import InputError
from jaxdial.records import read_json, write_json
from jaxdial.tasks.facts.config import Knowledge
from jaxdial.tasks.facts.knowledge import Entity, Fact, KnowledgeBase

ROWS = 1024  # The entity table is a multiple of this tall, so that any usual mesh divides it.
_KEYS = 128


@dataclass(frozen=True)
class Store:
    """`triples` holds (subject, index into `relations`, object), oldest first."""

    entities: Sequence[Entity]
    relations: Sequence[str]
    triples: np.ndarray

    @classmethod
    def build(cls, base: KnowledgeBase, withhold: float = 0.0) -> Self:
        """Entities are shuffled, which spreads the keys evenly over the shards."""
        entities = [base.entities[i] for i in np.random.default_rng(0).permutation(len(base.entities))]
        relations = list(dict.fromkeys(fact.relation for fact in base.facts))
        kept = (
            x for x in base.facts if not withhold or zlib.crc32("\t".join(x).encode()) >= withhold * 2**32
        )
        return cls(entities, relations, np.zeros((0, 3), np.int32)).extended([], kept)

    @classmethod
    def restore(cls, folder: Path) -> Self:
        names = read_json(folder / "knowledge.json")
        try:
            triples = safetensors.numpy.load_file(folder / "facts.safetensors")["triples"]
        except (OSError, safetensors.SafetensorError) as error:
            raise InputError(f"the run's facts.safetensors is damaged ({error})") from None
        return cls(
            [Entity(i, name, tuple(more)) for i, name, more in names["entities"]], names["relations"], triples
        )

    def save(self, folder: Path) -> None:
        write_json(folder / "knowledge.json", {"entities": self.entities, "relations": self.relations})
        safetensors.numpy.save_file({"triples": self.triples}, folder / "facts.safetensors")

    @cached_property
    def numbers(self) -> dict[str, int]:
        return {entity.id: number for number, entity in enumerate(self.entities, start=1)}

    @property
    def rows(self) -> int:
        return -(-(len(self.entities) + 1) // ROWS) * ROWS

    def entity(self, number: int) -> Entity:
        return self.entities[number - 1]

    def name(self, id_: str) -> str:
        return self.entity(self.numbers[id_]).name

    def fact(self, subject: int, relation: int, object_: int) -> Fact:
        return Fact(self.entity(subject).id, self.relations[relation], self.entity(object_).id)

    def numbered(self, facts: Iterable[Fact]) -> np.ndarray:
        """Triples, with 0 for an unknown entity and -1 for an unknown relation."""
        entity, relation = self.numbers.get, {name: index for index, name in enumerate(self.relations)}.get
        triples = ((entity(s, 0), relation(r, -1), entity(o, 0)) for s, r, o in facts)
        return np.fromiter(triples, (np.int32, 3))

    def holds(self, facts: Iterable[Fact]) -> np.ndarray:
        return _among(self.numbered(facts), self.triples)

    def extended(self, entities: Sequence[Entity], facts: Iterable[Fact]) -> Self:
        """What is already here keeps its number."""
        facts = list(facts)
        relations = list(dict.fromkeys([*self.relations, *(fact.relation for fact in facts)]))
        wider = type(self)([*self.entities, *entities], relations, self.triples)
        return type(self)(wider.entities, relations, np.concatenate([self.triples, wider.numbered(facts)]))

    def without(self, facts: Iterable[Fact]) -> Self:
        return type(self)(
            self.entities, self.relations, self.triples[~_among(self.triples, self.numbered(facts))]
        )


def _among(triples: np.ndarray, others: np.ndarray) -> np.ndarray:
    wanted = set(map(tuple, others[np.isin(others[:, 0], triples[:, 0])].tolist()))
    found = np.isin(triples[:, 0], others[:, 0])
    found[found] = [tuple(triple) in wanted for triple in triples[found].tolist()]
    return found


class KeyRelation(NamedTuple):
    name: str
    inverse: bool


def key_relations(store: Store, inverse: bool) -> list[KeyRelation]:
    return [KeyRelation(name, way) for name in store.relations for way in (False, True)[: 1 + inverse]]


class Keys:
    """The keys in the order of their subjects. A key with too many objects keeps the newest."""

    def __init__(self, store: Store, settings: Knowledge) -> None:
        self._store, self._ways = store, 1 + settings.inverse
        self.relation_names = key_relations(store, settings.inverse)
        subjects, relations, objects = store.triples[::-1].T
        relations = 1 + relations * self._ways
        if settings.inverse:
            subjects, objects = np.concatenate([[subjects, objects], [objects, subjects]], axis=1)
            relations = np.concatenate([relations, relations + 1])
        pairs = subjects.astype(np.int64) << 32 | relations
        order = np.argsort(pairs, kind="stable")
        _, firsts, key_of = np.unique(pairs[order], return_index=True, return_inverse=True)
        rank = np.arange(len(order)) - firsts[key_of]
        fits = rank < settings.max_objects

        self.subjects, self.relations = subjects[order[firsts]], relations[order[firsts]]
        self.objects = np.zeros((len(firsts), settings.max_objects), np.int32)
        self.objects[key_of[fits], rank[fits]] = objects[order[fits]]
        #: Subject s has the keys from `starts[s]` to `starts[s + 1]`.
        self.starts = np.searchsorted(self.subjects, np.arange(store.rows + 1))

    def holding(self, subjects: Iterable[int], answers: Collection[int]) -> list[int]:
        """The keys of these subjects that have one of the answers among their objects."""
        keys = np.array([k for s in dict.fromkeys(subjects) for k in range(*self.starts[s : s + 2])], int)
        return keys[(self.objects[keys, :, None] == list(answers)).any(axis=(1, 2))].tolist()

    def fact(self, subject: int, relation: int, object_: int) -> Fact:
        """What one object of a key says, the way round that the knowledge base has it."""
        index, inverse = divmod(relation - 1, self._ways)
        return (
            self._store.fact(object_, index, subject)
            if inverse
            else self._store.fact(subject, index, object_)
        )

    def tables(self, shards: int) -> dict[str, np.ndarray]:
        """Laid out so that an even split puts each key on the shard that has its subject's vector."""
        bounds = self.starts[np.arange(shards + 1) * (self._store.rows // shards)]
        each = max(1, -(-int(np.diff(bounds).max()) // _KEYS)) * _KEYS
        places = np.concatenate([shard * each + np.arange(n) for shard, n in enumerate(np.diff(bounds))])
        tables = {}
        for name, column in (
            ("subjects", self.subjects),
            ("relations", self.relations),
            ("objects", self.objects),
        ):
            tables[name] = np.zeros((shards * each, *column.shape[1:]), np.int32)
            tables[name][places] = column
        return tables
