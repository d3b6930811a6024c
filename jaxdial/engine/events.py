"""A run's TensorBoard events."""

import struct
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.record_writer import directory_check, masked_crc32c
from tensorboardX.summary import scalar

from jaxdial.engine.runs import Run
from jaxdial.engine.runtime import is_main_process

_FLUSH_SECONDS = 30
_HEADER = struct.Struct("<QI")  # A record's length, and the checksum of that. Its own checksum follows it.


class Events:
    """Writes in the caller's thread. A writer's thread would die on a full disk, and leave training stuck."""

    def __init__(self, run: Run, resumed_after: int) -> None:
        self._run, self._flushed, self._writer = run, time.monotonic(), None
        if is_main_process():
            with run.saving():
                directory_check(str(run.events))
                self._writer = EventsWriter(str(run.events / "events"), f".{time.time_ns()}")
        # TensorBoard hides what an interrupted attempt wrote after its last checkpoint.
        self._add(Event(step=resumed_after + 1, session_log=SessionLog(status=SessionLog.START)))

    def write(self, step: int, section: str, values: Mapping[str, Any]) -> None:
        """Writes the measured numbers among `values`."""
        for name, value in values.items():
            if isinstance(value, float | np.ndarray) and not name.startswith("config."):
                self._add(Event(step=step, summary=scalar(f"{section}/{name}", float(value))))
        if time.monotonic() - self._flushed > _FLUSH_SECONDS:
            self.flush()

    def flush(self) -> None:
        self._flushed = time.monotonic()
        if self._writer:
            with self._run.saving():
                self._writer.flush()

    def close(self) -> None:
        if self._writer:
            with self._run.saving():
                self._writer.close()

    def _add(self, event: Event) -> None:
        event.wall_time = time.time()
        if self._writer:
            with self._run.saving():
                self._writer.write_event(event)


def read_curves(run: Run) -> dict[str, dict[int, float]]:
    """Each tag's value at each step. A step that was repeated after a kill has its last value."""
    curves: dict[str, dict[int, float]] = defaultdict(dict)
    for path in sorted(run.events.glob("events.*")):
        for event in _events(path.read_bytes()):
            for value in event.summary.value:
                curves[value.tag][event.step] = value.simple_value
    return {tag: dict(sorted(curve.items())) for tag, curve in curves.items()}


def _events(content: bytes) -> Iterator[Event]:
    """A killed run's file ends in the middle of a record."""
    start = _HEADER.size
    while start <= len(content):
        end = start + _HEADER.unpack_from(content, start - _HEADER.size)[0]
        if content[end : end + 4] != struct.pack("<I", masked_crc32c(content[start:end])):
            return
        yield Event.FromString(content[start:end])
        start = end + 4 + _HEADER.size
