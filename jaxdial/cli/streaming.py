"""JSON Lines through a model, in bounded memory and without waiting for lines that have not been sent."""

import json
import queue
import threading
from collections.abc import Iterator
from typing import IO, Any

from jaxdial.engine.model import CHUNK, Model
from jaxdial.engine.progress import progress_bar
from jaxdial.records import json_lines
from jaxdial.text.printing import printable

_END = object()
_PAUSE_SECONDS = 0.002  # A sender that is quiet for this long is taken to be waiting for its answers.


def answer_lines(model: Model, lines: IO[bytes], out: IO[bytes]) -> None:
    """A bad line is an error, raised after all the lines before it have been answered."""
    arrived: queue.Queue[Any] = queue.Queue(CHUNK)
    faults: list[Exception] = []

    def read() -> None:
        try:
            for record, place in json_lines(lines, "stdin"):
                arrived.put(model.parse(record, place))
        except Exception as fault:  # Raised again in the main thread.
            faults.append(fault)
        arrived.put(_END)

    threading.Thread(target=read, daemon=True).start()
    with progress_bar("predict", None, "lines") as bar:
        for result in model.run(
            _chunks(arrived, lines.seekable()), (lambda _: None) if out.isatty() else bar.update
        ):
            out.write(printable(json.dumps(result, ensure_ascii=False)).encode() + b"\n")
            out.flush()
    if faults:
        raise faults[0]


def _chunks(arrived: queue.Queue[Any], from_file: bool) -> Iterator[list[Any]]:
    """Whatever has arrived, up to a full chunk. A file never pauses, so its chunks are always the same."""
    chunk: list[Any] = []
    while True:
        try:
            example = arrived.get(timeout=None if from_file else _PAUSE_SECONDS)
        except queue.Empty:
            yield from (chunk, [])
            chunk, example = [], arrived.get()
        if example is _END:
            yield chunk
            return
        chunk.append(example)
        if len(chunk) == CHUNK:
            yield chunk
            chunk = []
