"""Where entities' vectors start, and carrying trained ones over to another knowledge base."""

from collections.abc import Hashable, Sequence

import numpy as np
import scipy.sparse

from jaxdial.backbones import Tokenizer
from jaxdial.backbones.hub import Params
from jaxdial.tasks.facts.model import ENTITY_NORM
from jaxdial.tasks.facts.store import Store, key_relations


def name_vectors(store: Store, tokenizer: Tokenizer, words: np.ndarray, width: int) -> np.ndarray:
    """An entity table made from the `words` vectors of each name's pieces, the rarer pieces weighing more.

    Most entities are mentioned only a few times, too few to learn a vector from noise.
    """
    names = tokenizer.ids([f" {entity.name}" for entity in store.entities])
    owners, pieces = np.repeat(np.arange(len(names)) + 1, list(map(len, names))), np.concatenate(names)
    rarity = np.log((1 + len(names)) / np.bincount(pieces)[pieces].clip(max=len(names)), dtype=np.float32)
    bags = scipy.sparse.csr_array((rarity, (owners, pieces)), shape=(store.rows, len(words)))
    projection = np.random.default_rng(0).standard_normal((words.shape[1], width), np.float32)
    vectors = bags @ ((words - words[pieces].mean(axis=0)) @ projection)
    return vectors * (ENTITY_NORM / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-9))


def carry_over(params: Params, old: Store, new: Store, inverse: bool, tokenizer: Tokenizer) -> Params:
    """`params` for the `new` store. New entities start from their names, and new relations from zero."""
    entities, words = params["entities"]["kernel"], params["encoder"]["embeddings"]["words"]["embedding"]
    table = name_vectors(new, tokenizer, words, entities.shape[1])
    _copy_rows(entities[1:], list(old.numbers), table[1:], list(new.numbers))
    params = params | {"entities": {"kernel": table}}
    if "relations" in params:
        relations, wanted = params["relations"]["kernel"], key_relations(new, inverse)
        table = np.zeros((len(wanted), relations.shape[1]), np.float32)
        _copy_rows(relations, key_relations(old, len(relations) > len(old.relations)), table, wanted)
        params["relations"] = {"kernel": table}
    return params


def _copy_rows(
    source: np.ndarray, names: Sequence[Hashable], target: np.ndarray, wanted: Sequence[Hashable]
) -> None:
    places = {name: place for place, name in enumerate(names)}
    rows = np.array([places.get(name, -1) for name in wanted])
    target[np.flatnonzero(rows >= 0)] = source[rows[rows >= 0]]
