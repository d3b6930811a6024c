"""Large files, read in blocks with a progress bar."""

import logging
import sys
from codecs import BOM_UTF8
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

import indexed_bzip2
from fsspec.compression import compr
from fsspec.utils import infer_compression
from tqdm import tqdm

from jaxdial.errors import InputError
from jaxdial.records import MAX_LINE_BYTES, READ_ERRORS, filesystem_of

BLOCK_BYTES = 2**20
_PIECE_BYTES = 2**14  # A read that fails loses all that it had unpacked.


class BrokenOffError(InputError):
    """A file cannot be read to its end."""

    def __init__(self, place: str, cause: str) -> None:
        super().__init__(place, cause)
        self.place, self.cause = place, cause

    def __str__(self) -> str:
        return f"{self.place}: {self.cause}"


class Lines(NamedTuple):
    """Whole lines of a file, left in one piece so that they reach a worker cheaply."""

    path: str
    first: int
    content: bytes

    def numbered(self) -> Iterator[tuple[bytes, str]]:
        """Each line that is not blank, and its place."""
        for number, line in enumerate(self.content.split(b"\n"), start=self.first):
            if line := line.strip():
                yield line, f"{self.path}, line {number}"


def read_blocks(path: str, threads: int = 1, label: str | None = None) -> Iterator[bytes]:
    """A local or remote file, decompressed if its name says so."""
    filesystem, name = filesystem_of(path)
    compression, block = infer_compression(name), bytearray()
    try:
        with ExitStack() as stack:
            stored = stack.enter_context(filesystem.open(name, "rb"))
            if compression == "bz2":  # On one core it would be the slowest step by far.
                file = stack.enter_context(indexed_bzip2.open(stored, parallelization=threads))
            else:
                file = stack.enter_context(compr[compression](stored, mode="rb"))
            bar = stack.enter_context(_byte_bar(label or path, filesystem.size(name)))
            while piece := file.read(_PIECE_BYTES):
                block += piece
                if len(block) >= BLOCK_BYTES:
                    bar.update(
                        (file.tell_compressed() // 8 if compression == "bz2" else stored.tell()) - bar.n
                    )
                    yield bytes(block)
                    block.clear()
            bar.update(bar.total - bar.n)
    except (*READ_ERRORS, RuntimeError, ValueError) as error:  # The last two are indexed_bzip2's.
        if cause := getattr(error, "strerror", None):
            raise InputError(f"{path}: cannot be read ({cause})") from None
        yield bytes(block)
        raise BrokenOffError(path, f"cut short or damaged ({error})") from None
    yield bytes(block)


def read_lines(path: str, threads: int = 1, label: str | None = None) -> Iterator[Lines]:
    """Only the file's last piece can lack a final line break, and then it is one line."""
    number, rest = 1, bytearray()
    try:
        for index, block in enumerate(read_blocks(path, threads, label)):
            lines, line_break, begun = block.removeprefix(b"" if index else BOM_UTF8).rpartition(b"\n")
            if len(rest) + max(block.find(b"\n"), 0) > MAX_LINE_BYTES:
                raise InputError(f"{path}, line {number}: longer than the limit of {MAX_LINE_BYTES:,} bytes")
            if line_break:
                yield Lines(path, number, b"".join((rest, lines, line_break)))
                number += block.count(b"\n")
                rest.clear()
            rest += begun
    except BrokenOffError as error:
        raise BrokenOffError(f"{path}, line {number}", error.cause) from None
    if rest:
        yield Lines(path, number, bytes(rest))


@contextmanager
def breaking_off(allowed: bool) -> Iterator[None]:
    """Around the reading of one dump: its early end is an error or, where that is allowed, a warning."""
    try:
        yield
    except BrokenOffError as error:
        if not allowed:
            raise InputError(f"{error}; fetch it again, or pass --partial to use what comes before") from None
        logging.getLogger(__name__).warning("%s; using what comes before", error)


def _byte_bar(label: str, total: int) -> tqdm:
    # The engine's bar starts JAX's backend, and one host of a pod would wait there for the others.
    interval = 0.2 if sys.stderr.isatty() else 15
    return tqdm(desc=label, total=total, unit="B", unit_scale=True, delay=1, mininterval=interval)
