"""Where examples come from: files, TFDS data sets, or memory."""

import hashlib
import io
import os
import posixpath
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import regex

from jaxdial.engine.task import AnyTask, Purpose, Task
from jaxdial.errors import InputError
from jaxdial.records import data_folder, filesystem_of, json_lines, read_bytes

type Data = str | os.PathLike[str] | Iterable[Any]

TFDS_INFO = "dataset_info.json"

_SHARE = regex.compile(r"\[(?:(\d+)%)?:(?:(\d+)%)?\]$")
_BEFORE_SPLIT = regex.compile(r"@(?=[^@/]*$)")
_TFDS_NAME = regex.compile(r"[a-zA-Z](?!.*://).*")
_CHECKED = 200
_PACKAGE = Path(__file__).parents[1]


@dataclass(frozen=True)
class Source:
    """Examples with random access, and what identifies them in a result."""

    examples: Sequence[Any]
    name: str
    split: str
    sha256: str
    files: Sequence[str] = ()

    def check(self, task: AnyTask) -> None:
        """Shows the task an even sample, so that it can refuse data that it cannot read."""
        step = -(-len(self.examples) // _CHECKED)
        task.check([self.examples[index] for index in range(0, len(self.examples), step)], self.name)

    def describe(self, prefix: str) -> dict[str, str]:
        return {prefix: self.name, f"{prefix}_split": self.split, f"{prefix}_sha256": self.sha256}


def open_source(task: type[Task], data: Data, purpose: Purpose) -> Source:
    if not isinstance(data, str | os.PathLike):
        examples = [task.parse(record, f"example {number}", purpose) for number, record in enumerate(data)]
        digest = hashlib.sha256()
        for example in examples:
            digest.update(repr(example).encode())
        source = Source(examples, "examples in memory", "all", digest.hexdigest())
    elif (name := os.fspath(data)).startswith("tfds:"):
        source = _open_tfds(task, name, purpose)
    else:
        source = _open_file(task, name, purpose)
    if not len(source.examples):
        raise InputError(f"{source.name}: holds no examples")
    return source


def _open_file(task: type[Task], name: str, purpose: Purpose) -> Source:
    """A name may end in a share of the file's topics, in their order there: `[:80%]`, `[80%:]`."""
    share = _SHARE.search(name)
    name = _SHARE.sub("", name)
    path = locate(name)
    if ".jsonl" in Path(name.lower()).suffixes:
        examples = [task.parse(*line, purpose) for line in json_lines(io.BytesIO(read_bytes(path)), path)]
        files = [path]
    else:
        examples, files = task.read(path, purpose), [*_file(path), *task.companions(path)]
    if share:
        topics = list(dict.fromkeys(map(task.topic, examples)))
        first, stop = (len(topics) * int(percent) // 100 for percent in (share[1] or 0, share[2] or 100))
        kept = set(topics[first:stop])
        examples = [example for example in examples if task.topic(example) in kept]
    sha256 = hashlib.sha256(b"".join(map(read_bytes, files))).hexdigest()
    return Source(examples, name, share[0] if share else "all", sha256, files)


def _file(path: str) -> list[str]:
    """A folder is no file to read: a task names those in it."""
    filesystem, inner = filesystem_of(path)
    return [] if filesystem.isdir(inner) else [path]


def locate(name: str) -> str:
    """The file or folder of this name: in the working folder, under $JAXDIAL_DATA, or a shipped domain."""
    folders = [] if "://" in name else [data_folder(), *[str(_PACKAGE)] * name.startswith("domains/")]
    for path in (name, *(posixpath.join(folder, name) for folder in folders)):
        filesystem, inner = filesystem_of(path)
        if filesystem.exists(inner):
            return path
    relative = "://" not in name and not Path(name).expanduser().is_absolute()
    where = f" in the working folder or in {data_folder()} ($JAXDIAL_DATA)" if relative else ""
    raise InputError(f"{name}: no such file{where}" + "; `jaxdial data` lists the public sets" * relative)


def _open_tfds(task: type[Task], name: str, purpose: Purpose) -> Source:
    """`tfds:NAME` or `tfds:FOLDER`, maybe with `@SPLIT`. Records are read and checked when needed."""
    import grain
    import tensorflow_datasets as tfds

    dataset, *named = _BEFORE_SPLIT.split(name.removeprefix("tfds:"))
    folder = _tfds_folder(dataset)
    split = "".join(named) or ("train" if purpose == "train" else "validation")
    try:
        if folder:  # This reads the folder alone, with no look-up in TFDS's catalogue or bucket.
            records = tfds.builder_from_directory(folder).as_data_source(split=split)
        else:
            records = tfds.data_source(dataset, split=split)
    except tfds.core.DatasetNotFoundError:
        raise InputError(
            f"{name}: neither a data set that TFDS knows, nor a folder with a {TFDS_INFO} "
            f"in the working folder or in {data_folder()} ($JAXDIAL_DATA)"
        ) from None
    except (OSError, ValueError, KeyError, AssertionError, NotImplementedError) as error:
        raise InputError(f"{name}: TFDS cannot open it ({str(error).strip().splitlines()[0]})") from None

    def example(index: int) -> Any:
        place = f"{name}, record {index}"
        try:
            record = records[index]
        except (OSError, RuntimeError, IndexError) as error:
            raise InputError(f"{place}: its shard is missing or damaged ({error})") from None
        return task.parse(_plain(record), place, purpose)

    examples = grain.MapDataset.range(len(records)).map(example)
    # Hashing a corpus would mean reading all of it. TFDS's description has its version and shard sizes.
    return Source(examples, name, split, hashlib.sha256(records.dataset_info.as_json.encode()).hexdigest())


def _tfds_folder(dataset: str) -> str | None:
    """The folder that holds a prepared data set. None where `dataset` can only be a name."""
    try:
        return posixpath.dirname(locate(posixpath.join(dataset, TFDS_INFO)))
    except InputError:
        if _TFDS_NAME.fullmatch(dataset):
            return None
        raise


def _plain(value: Any) -> Any:
    """A TFDS record as JSON would give it."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: _plain(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [_plain(inner) for inner in value]
    return value.decode() if isinstance(value, bytes) else value
