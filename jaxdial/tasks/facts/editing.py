"""Changing the facts of a trained run, without training. Models that are already loaded do not change."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from itertools import chain, compress

import filelock
import numpy as np

from jaxdial.engine.runs import Run
from jaxdial.engine.sources import locate
from jaxdial.errors import InputError
from jaxdial.records import write_json
from jaxdial.tasks.facts.edits import EDITS, Edits, read_edits
from jaxdial.tasks.facts.knowledge import Entity, Fact, KnowledgeBase, read_knowledge_base
from jaxdial.tasks.facts.store import Store
from jaxdial.tasks.facts.tables import tidy

type Address = str | os.PathLike[str]
#: A facts file, or (subject, relation, object) triples. An entity is given by its id or its name.
type Facts = Address | Iterable[Sequence[str]]


def add_facts(run: Address, facts: Facts, *, replace: bool = False) -> dict[str, int]:
    """Adds facts, and whichever entities they bring. Returns the counts of what changed.

    With `replace`, each (subject, relation) among them loses its other objects in the same edit.
    """
    with _editing(run) as (folder, trained, edits):
        store = edits.apply(trained)
        given, entities = _resolve(store, *_read(facts))
        outdated = []
        if replace:
            keys, kept = {fact[:2] for fact in given}, set(given)
            rivals = store.triples[np.isin(store.triples[:, 0], store.numbered(given)[:, 0])]
            outdated = [
                x for x in (store.fact(*t) for t in rivals.tolist()) if x[:2] in keys and x not in kept
            ]
        return _write(folder, edits, entities, list(compress(given, ~store.holds(given))), outdated)


def remove_facts(run: Address, facts: Facts) -> dict[str, int]:
    """Removes all of these facts, or none if the run lacks one of them."""
    with _editing(run) as (folder, trained, edits):
        store, (base, place) = edits.apply(trained), _read(facts)
        given, _ = _resolve(store, base, place)
        if absent := list(compress(given, ~store.holds(given))):
            more = f" nor {len(absent) - 1} more of them" if len(absent) > 1 else ""
            raise InputError(
                f"{place}: {run} does not have the fact {tuple(absent[0])}{more}; nothing was removed"
            )
        return _write(folder, edits, [], [], given)


def list_facts(run: Address, entity: str | None = None) -> list[Fact]:
    """The run's facts, oldest first: all, or those about the entities with this id or name."""
    trained, edits = _open(Run(run))
    store = edits.apply(trained)
    triples = store.triples
    if entity is not None:
        wanted = tidy(entity).casefold()
        numbers = [
            store.numbers[x.id]
            for x in store.entities
            if wanted in map(str.casefold, (x.id, x.name, *x.aliases))
        ]
        if not numbers:
            raise InputError(f"{run}: has no entity with the id or name {entity!r}")
        triples = triples[np.isin(triples[:, ::2], numbers).any(axis=1)]
    return [store.fact(*triple) for triple in triples.tolist()]


def _open(run: Run) -> tuple[Store, Edits]:
    if (task := run.settings().get("task")) != "facts":
        raise InputError(f"{run}: is a {task} run, which has no facts")
    with run.assets() as folder:
        return Store.restore(folder), read_edits(folder)


@contextmanager
def _editing(address: Address) -> Iterator[tuple[Run, Store, Edits]]:
    """Editors of a local run take turns, so that none undoes another's work."""
    run = Run(address)
    if not run.settings().get("memory", {}).get("facts", True):
        raise InputError(f"{run}: was trained without a fact memory, so it reads no facts")
    if not run.finished():
        raise InputError(f"{run}: is still being trained; finish it before editing its facts")
    with nullcontext() if "://" in str(run) else filelock.FileLock(run.path / "edits.lock"):
        yield run, *_open(run)


def _read(facts: Facts) -> tuple[KnowledgeBase, str]:
    if isinstance(facts, str | os.PathLike):
        return read_knowledge_base(locate(os.fspath(facts))), os.fspath(facts)
    triples = list(facts)
    for number, triple in enumerate(triples):
        if not (
            isinstance(triple, tuple | list)
            and len(triple) == 3
            and all(isinstance(x, str) and x.strip() for x in triple)
        ):
            raise InputError(f"fact {number}: should be a subject, a relation and an object, not {triple!r}")
    return KnowledgeBase([], [Fact(*map(tidy, triple)) for triple in triples]), "the facts"


def _resolve(store: Store, base: KnowledgeBase, place: str) -> tuple[list[Fact], list[Entity]]:
    """The facts in the store's own ids and spellings, and the entities that are new to it."""
    declared = {entity.id: entity for entity in base.entities if entity != Entity(entity.id, entity.id)}
    bearers = defaultdict(list)
    for entity in store.entities:
        bearers[entity.name].append(entity.id)
    ids, new = {}, []
    for given in dict.fromkeys(chain.from_iterable(fact[::2] for fact in base.facts)):
        known = [given] if given in store.numbers else [] if given in declared else bearers[given]
        if len(known) > 1:
            raise InputError(
                f"{place}: {given!r} is the name of {', '.join(known[:5])}; write one of those ids"
            )
        ids[given] = known[0] if known else given
        if not known:
            new.append(declared.get(given, Entity(given, given)))
    spellings = {_loose(name): name for name in store.relations}
    exact = set(store.relations)
    facts = (Fact(ids[s], r if r in exact else spellings.get(_loose(r), r), ids[o]) for s, r, o in base.facts)
    return list(dict.fromkeys(facts)), new


def _loose(relation: str) -> str:
    return relation.replace("_", " ").casefold()


def _write(
    run: Run, edits: Edits, entities: list[Entity], added: list[Fact], removed: list[Fact]
) -> dict[str, int]:
    gone, by_edit = set(removed), set(edits.added)
    after = Edits(
        entities=edits.entities + entities,
        added=[fact for fact in edits.added if fact not in gone] + added,
        removed=edits.removed + [fact for fact in removed if fact not in by_edit],
    )
    write_json(run.path / "assets" / EDITS, after.model_dump(mode="json"))
    return {"added": len(added), "removed": len(removed), "new_entities": len(entities)}
