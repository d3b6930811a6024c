"""A document-sharing run's first and later turns, and its time and memory on long documents."""

import random
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import typer
from speed.workers import peak_mebibytes

import jaxdial
from jaxdial.engine.sources import open_source
from jaxdial.tasks.selection import Selection
from jaxdial.tasks.selection.data import Turn

DEV = "doc2dial-small/doc2dial_dial_validation.json"


def forget(model: jaxdial.Model) -> None:
    model.cache.clear()
    model.task.documents.clear()


def seconds(model: jaxdial.Model, turn: Turn, document: str | list[str]) -> float:
    began = time.perf_counter()
    model(history=[{"role": said.role, "text": said.text} for said in turn.history], document=document)
    return time.perf_counter() - began


def single_turns(model: jaxdial.Model, turns: list[Turn]) -> None:
    for _ in range(2):  # The first pass compiles.
        first, later = [], []
        for before, turn in zip([None, *turns], turns[:120], strict=False):
            opens = before is None or len(turn.history) <= len(before.history)
            if opens:
                forget(model)
            (first if opens else later).append(1000 * seconds(model, turn, turn.document.span_texts()))
    print(f"first turn {statistics.median(first):.0f} ms, later turn {statistics.median(later):.0f} ms")


def long_document(run: Path, turns: list[Turn], words: int) -> str:
    """Runs in a process of its own, whose peak memory is then this document's."""
    vocabulary = " ".join(dict.fromkeys(turn.document.text for turn in turns)).split()
    rng = random.Random(0)
    starts = (rng.randrange(len(vocabulary) - 50) for _ in range(words // 50))
    document = "\n".join(" ".join(vocabulary[start : start + 50]) for start in starts)
    model = jaxdial.load(run)
    first = seconds(model, turns[0], document) - model.caller.compile_seconds
    return f"{words:,} words: first turn {first:.2f} s, peak {peak_mebibytes()} MiB"


def main(run: Path) -> None:
    model, turns = jaxdial.load(run), open_source(Selection, DEV, "eval").examples
    single_turns(model, turns)
    for words in (1000, 10_000, 100_000):
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            print(process.submit(long_document, run, turns, words).result())


if __name__ == "__main__":
    typer.run(main)
