"""The pretraining corpus: passages that fit the model, as a TFDS data set on ArrayRecord."""

import hashlib
import zlib
from collections import Counter
from collections.abc import Sequence
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
import tensorflow_datasets as tfds
from array_record.python.array_record_module import ArrayRecordWriter
from tensorflow_datasets.core.example_serializer import ExampleSerializer

from jaxdial.backbones.tokenizer import Tokenizer
from jaxdial.engine.encoders import tokenizer_folder
from jaxdial.engine.sources import TFDS_INFO, locate
from jaxdial.errors import InputError
from jaxdial.tasks.facts.dumps.cutting import Cutter
from jaxdial.tasks.facts.dumps.passages import parse_passages
from jaxdial.tasks.facts.dumps.staging import new_folder
from jaxdial.tasks.facts.dumps.streams import Lines, read_lines
from jaxdial.tasks.facts.dumps.workers import map_in_order

SHARD_PASSAGES = 500_000

_NAME = "passages"


class _Recipe(NamedTuple):
    tokenizer: Path
    tokenizer_name: str
    tokens: int
    mentions: int


class _Record(NamedTuple):
    split: str
    content: bytes
    mentions: int


def build_corpus(
    passages: Sequence[str],
    tokenizer: str,
    out: str,
    tokens: int = 128,
    mentions: int = 10,
    validation: float = 0.01,
    workers: int = 1,
) -> dict[str, int]:
    """Writes the splits train and validation, which holds that share of the paragraphs. Returns counts."""
    paths = [locate(path) for path in passages]
    with new_folder(out, last=TFDS_INFO) as folder, tokenizer_folder(tokenizer) as files:
        recipe = _Recipe(files, tokenizer, tokens, mentions)
        _cutter(recipe)  # A faulty tokenizer is found before any work is done.
        blocks = (lines for path in paths for lines in read_lines(path, workers))
        splits = {name: _Split(folder, name) for name in ("train", "validation")}
        counts: Counter[str] = Counter()
        digest = hashlib.sha256()
        try:
            for records in map_in_order(partial(_records, recipe, validation), blocks, workers):
                for record in records:
                    splits[record.split].write(record.content)
                    digest.update(record.content)
                    counts.update({f"{record.split}_passages": 1, "mentions": record.mentions})
        finally:
            for split in splits.values():
                split.close()
        if not counts["train_passages"]:
            raise InputError(f"{', '.join(passages)}: no passage with a mention is left for training")

        identity = tfds.core.DatasetIdentity(_NAME, tfds.core.Version("1.0.0"), str(folder), __name__)
        # A run knows its data by this description, so it tells corpora of the same size apart.
        description = f"At most {tokens} tokens and {mentions} mentions. SHA-256: {digest.hexdigest()}"
        info = tfds.core.DatasetInfo(builder=identity, description=description, features=_features())
        info.set_file_format("array_record")
        info.set_splits(tfds.core.SplitDict([split.info() for split in splits.values() if split.lengths]))
        info.write_to_directory(folder)
    return {key: counts[key] for key in ("train_passages", "validation_passages", "mentions")}


class _Split:
    """Writes one split's shards. TFDS's own writers would serialise every record in one process."""

    def __init__(self, folder: Path, name: str) -> None:
        self.lengths: list[int] = []
        self._bytes = 0
        self._writer: Any = None
        self._files = tfds.core.ShardedFileTemplate(
            data_dir=folder,
            template="{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_INDEX}",
            dataset_name=_NAME,
            split=name,
            filetype_suffix="array_record",
        )

    def write(self, content: bytes) -> None:
        if self._writer is None:
            path = self._files.sharded_filepath(shard_index=len(self.lengths), num_shards=None)
            # Random access needs a group for each record, and one so short gains little from compression.
            self._writer = ArrayRecordWriter(str(path), "group_size:1,uncompressed")
            self.lengths.append(0)
        self._writer.write(content)
        self._bytes += len(content)
        self.lengths[-1] += 1
        if self.lengths[-1] == SHARD_PASSAGES:
            self.close()

    def close(self) -> None:
        writer, self._writer = self._writer, None
        if writer is not None:
            writer.close()

    def info(self) -> Any:
        return tfds.core.SplitInfo(self._files.split, self.lengths, self._bytes, self._files)


def _records(recipe: _Recipe, validation: float, lines: Lines) -> list[_Record]:
    serializer = ExampleSerializer(_features().get_serialized_info())
    records = []
    for paragraph in parse_passages(lines):
        # By its text, so that a paragraph's passages and its copies all fall on one side.
        split = "validation" if zlib.crc32(paragraph.text.encode()) < validation * 2**32 else "train"
        for passage in _cutter(recipe).cut(paragraph):
            example = serializer.get_tf_example(_features().encode_example(msgspec.to_builtins(passage)))
            content = example.SerializeToString(deterministic=True)  # Or each process has its own order.
            records.append(_Record(split, content, len(passage.mentions)))
    return records


@cache
def _features() -> Any:
    mention = {"start": np.int32, "end": np.int32, "entity": tfds.features.Text()}
    return tfds.features.FeaturesDict(
        {"text": tfds.features.Text(), "mentions": tfds.features.Sequence(mention)}
    )


@lru_cache(1)
def _cutter(recipe: _Recipe) -> Cutter:
    return Cutter(Tokenizer(recipe.tokenizer, recipe.tokenizer_name), recipe.tokens, recipe.mentions)
