"""A folder of the user's documents, cut into passages that can be searched."""

import logging
import os
from collections.abc import Iterator
from pathlib import Path

import regex

from jaxdial.assistant.turns import Passage
from jaxdial.errors import InputError
from jaxdial.records import MAX_TEXT_CHARACTERS, read_text
from jaxdial.text.retrieval import Index
from jaxdial.text.splitting import split_spans

logger = logging.getLogger(__name__)

MAX_BYTES, MAX_FILES = 2**27, 100_000
_SUFFIXES = (".md", ".markdown", ".txt")
_PASSAGE = 800  # Characters. A passage ends sooner at a paragraph's end, once it has a quarter of that.


class Library:
    """`texts` has each file's text, by its path within the folder."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.texts = dict(_read(Path(folder).expanduser()))
        self.passages = [x for source, text in self.texts.items() for x in _passages(source, text)]
        self.index = Index(_titled(self.passages))
        if not self.index:
            raise InputError(f"{folder}: has no .md or .txt file with any words in it")

    def around(self, number: int, size: int) -> tuple[int, int]:
        """The start and end of this passage with its neighbours in the file, within `size` characters."""
        own = self.passages[number]
        first = min(own.start - (size - len(own.text)) // 2, len(self.texts[own.source]) - size)
        first = max(0, first)
        near = self.passages[max(0, number - size) : number + size]
        inside = [x for x in near if x.source == own.source and first <= x.start and x.end <= first + size]
        return min(x.start for x in [own, *inside]), max(x.end for x in [own, *inside])


def _read(folder: Path) -> Iterator[tuple[str, str]]:
    if not folder.exists():
        raise InputError(f"{folder}: no such folder")
    readable, others, size = [], [], 0
    for count, path in enumerate(_files(folder), start=1):
        if path.suffix.lower() in _SUFFIXES and path.is_file():
            readable.append(path)
            size += path.stat().st_size
        else:
            others.append(path)
        if count > MAX_FILES or size > MAX_BYTES:
            raise InputError(f"{folder}: has over {MAX_FILES:,} files, or over {MAX_BYTES:,} bytes of text")
    if others:
        logger.warning(
            "%s: only .md and .txt files are read, so not %d such as %s", folder, len(others), others[0]
        )
    for path in readable:
        if len(text := read_text(path)) > MAX_TEXT_CHARACTERS:
            raise InputError(f"{path}: has over {MAX_TEXT_CHARACTERS:,} characters; split it")
        if "\0" in text:
            raise InputError(f"{path}: not UTF-8 text; save it as UTF-8")
        source = path.name if path == folder else path.relative_to(folder).as_posix()
        yield source, regex.sub("\r(?!\n)", "\n", text)  # Unlike universal newlines, this moves no offset.


def _files(folder: Path) -> Iterator[Path]:
    """In order, and without hidden ones. A single file stands for a folder of one."""
    if not folder.is_dir():
        yield folder
    for parent, folders, files in folder.walk():
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        yield from (parent / name for name in sorted(files) if not name.startswith("."))


def _passages(source: str, text: str) -> Iterator[Passage]:
    first, has_body = 0, False
    for start, end in split_spans(text):
        is_heading = text.startswith("#", start)
        is_paragraph = "\n" in text[max(0, start - 2) : start] and start - first > _PASSAGE // 4
        if has_body and (is_heading or is_paragraph or end - first > _PASSAGE):
            yield passage(source, text, first, start)
            first, has_body = start, False
        has_body |= not is_heading or end - first > _PASSAGE
    if text[first:].strip():
        yield passage(source, text, first, len(text))


def passage(source: str, text: str, start: int, end: int) -> Passage:
    """Without the white space around it."""
    part = text[start:end]
    start += len(part) - len(part.lstrip())
    return Passage(source=source, start=start, end=start + len(part.strip()), text=part.strip())


def _titled(passages: list[Passage]) -> Iterator[str]:
    """A passage is also found by its file's name and by the heading above it."""
    source = heading = ""
    for one in passages:
        source, heading = one.source, heading * (one.source == source)
        yield f"{Path(source).stem} {heading * (one.text[:1] != '#')} {one.text}"
        if one.text.startswith("#"):
            heading = one.text.partition("\n")[0]
