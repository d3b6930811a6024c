"""The recurrent readers as a task: their word vectors, and what they are told about each token."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PRNGKeyArray

from jaxdial.backbones.hub import Params
from jaxdial.engine import runtime
from jaxdial.engine.batches import Arrays, Pack, even_packs, padded
from jaxdial.engine.pointing import Excerpt
from jaxdial.engine.sources import locate
from jaxdial.errors import InputError
from jaxdial.tasks.reading.config import ReadingConfig
from jaxdial.tasks.reading.data import Question
from jaxdial.tasks.reading.recurrent_base import CHARACTERS
from jaxdial.tasks.reading.recurrent_models import READERS
from jaxdial.tasks.reading.task import Reading
from jaxdial.tasks.reading.vectors import WordVectors
from jaxdial.text.packing import bucket

_ROWS_PER_PACK = 4  # A scan's step costs much the same for one row as for a few.
_LETTERS = 10
_STEM = 4
_FEATURES = 9
_DROPOUT = 0.2


class RecurrentReading(Reading):
    def __init__(self, config: ReadingConfig, vectors: WordVectors, **seen: Any) -> None:
        self.vectors, model = vectors, config.model
        dropout = _DROPOUT if model.dropout is None else model.dropout
        self.module = READERS[model.kind](model.width, dropout, runtime.compute_dtype(config.precision))
        super().__init__(config, vectors.tokenizer, config.windows.length, **seen)

    @classmethod
    def begin(cls, config: ReadingConfig, examples: Sequence[Question], **seen: Any) -> tuple[Self, Params]:
        model = config.model
        if not model.vectors:
            return cls(config, WordVectors.from_encoder(model), **seen), {}
        texts = (text for example in examples for text in (example.question, example.context))
        vectors = WordVectors.from_file(locate(model.vectors), texts, model.max_words, model.split_particles)
        return cls(config, vectors, **seen), {}

    @classmethod
    def reopen(cls, config: ReadingConfig, folder: Path, **seen: Any) -> Self:
        return cls(config, WordVectors.restore(folder, config.model.vectors or config.model.encoder), **seen)

    def save(self, folder: Path) -> None:
        super().save(folder)
        self.vectors.save(folder)

    def export(self, params: Params, folder: Path) -> None:
        raise InputError("a recurrent reader has no equivalent in the Hub's layout")

    def fixed(self, shards: int) -> Params:
        return {"word_vectors": self.vectors.table}

    def encode(self, examples: Sequence[Question], train: bool) -> list[Excerpt]:
        questions = self.tokenizer.tokenize([example.question.strip() for example in examples])
        return [replace(x, query=questions[x.example]) for x in super().encode(examples, train)]

    def pack(self, groups: Sequence[Excerpt], train: bool) -> list[Pack[Excerpt]]:
        return even_packs(groups, self.row_length, _ROWS_PER_PACK, train)

    def collate(self, pack: Pack[Excerpt]) -> Arrays:
        characters, features = zip(*map(_describe, pack.groups), strict=True)
        is_question = pack.spread((x[:, 0] for x in features), bool)
        asked = bucket(int(is_question.sum(axis=1).max()), -(-pack.shape[1] // 6))
        return super().collate(pack) | {
            "characters": pack.spread(characters, np.int32, _LETTERS),
            "features": pack.spread(features, np.float32, _FEATURES),
            "is_question": is_question,
            "asked_at": np.stack([padded(np.flatnonzero(row), asked) for row in is_question]),
        }

    def init(self, key: PRNGKeyArray) -> Params:
        (pack,) = self.pack(self.encode([Question("a", "a")], train=False), train=False)
        arrays = jax.tree.map(jnp.asarray, self.collate(pack))
        return self.module.init(key, arrays, jnp.zeros(self.vectors.table.shape))["params"]

    def logits(self, params: Params, pack: Arrays, **options: Any) -> Any:
        return self.module.apply({"params": params}, pack, params["word_vectors"], **options)


def _describe(excerpt: Excerpt) -> tuple[np.ndarray, np.ndarray]:
    """Each token's first characters, and its features. The first of those marks the question."""
    assert excerpt.query is not None
    size = len(excerpt.sequences[0].ids)
    characters, features = np.zeros((size, _LETTERS), np.int32), np.zeros((size, _FEATURES), np.float32)
    window = slice(excerpt.window.start, excerpt.window.stop)
    question, passage = excerpt.query.pieces(slice(excerpt.query_length)), excerpt.text.pieces(window)
    for own, other, first in ((question, passage, 1), (passage, question, excerpt.shift + window.start)):
        at, lowered = slice(first, first + len(own)), [word.lower() for word in own]
        exact, counts = set(other), Counter(lowered)
        folded = {word.lower() for word in exact}
        stems = {word[:_STEM] for word in folded}
        rows = [
            (
                word in exact,
                lower in folded,
                lower[:_STEM] in stems,
                1 / counts[lower],
                word != lower,
                word.isdigit(),
            )
            for word, lower in zip(own, lowered, strict=True)
        ]
        features[at, 0], features[at, 3:] = own is question, np.reshape(rows, (-1, _FEATURES - 3))
        characters[at] = np.array(own, f"U{_LETTERS}").view(np.int32).reshape(-1, _LETTERS) % CHARACTERS
    features[0, 1] = 1  # "No answer".
    features[at, 2][1:] = excerpt.text.starts[window][1:] == excerpt.text.ends[window][:-1]  # Inside a word.
    return characters, features
