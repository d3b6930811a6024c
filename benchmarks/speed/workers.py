"""Each side of a comparison runs in a process of its own, so that its memory is its own.

A side is a function that gets ready, warms up, and returns the work to time. This file needs only the
standard library, since the peers' environment runs it too.
"""

import importlib
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

# The allocator settings that jaxdial gives itself for steps that repeat.
KEEP_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**40)}


class Work(NamedTuple):
    """`run` does `count` things. It may return their answers, to compare, or its own time in seconds."""

    run: Callable[[], Any]
    count: int
    operations: float | None = None
    note: str = ""


class Worker:
    def __init__(
        self, python: str, function: str, arguments: dict[str, Any], environment: dict[str, str]
    ) -> None:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self._name = function
        self._process = subprocess.Popen([python, __file__, function], env=os.environ | environment, **pipes)
        self.ready = self._ask(arguments)

    def measure(self) -> dict[str, Any]:
        return self._ask({})

    def close(self) -> None:
        self._process.communicate()

    def _ask(self, request: dict[str, Any]) -> Any:
        print(json.dumps(request, default=str), file=self._process.stdin, flush=True)
        if not (reply := self._process.stdout.readline()):
            raise ChildProcessError(f"{self._name} stopped with status {self._process.wait()}")
        return json.loads(reply)


def fastest(run: Callable[[int], Any], sizes: Sequence[int]) -> int:
    """The batch size at which `run` is fastest. All of a peer's tuning is untimed."""

    def seconds(size: int) -> float:
        began = time.perf_counter()
        run(size)
        return time.perf_counter() - began

    # A first run at a size pays for its allocations, which matters where runs are short.
    tries = 2 if seconds(sizes[0]) < 5 else 1
    return min([*sizes] * tries, key=seconds) if sizes[1:] else sizes[0]


def command(arguments: list[str], records: list[dict], cache: str | None, warm_up: int) -> Work:
    """A program that answers JSON Lines, from its start to its last answer. No `cache` makes it cold."""

    def run(records: list[dict] = records) -> float:
        with tempfile.TemporaryDirectory() as folder:
            lines = Path(folder) / "lines.jsonl"
            lines.write_text("".join(json.dumps(record) + "\n" for record in records))
            environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": cache or folder}
            began = time.perf_counter()
            with (
                lines.open() as given,
                subprocess.Popen(arguments, stdin=given, stdout=subprocess.PIPE, env=environment) as program,
            ):
                for _ in records:
                    json.loads(program.stdout.readline())
                return time.perf_counter() - began

    if warm_up:
        run(records[:warm_up])
    return Work(run, len(records))


def peak_mebibytes() -> int:
    """Of this process, or of a program that it ran. Unlike `getrusage`, VmHWM does not count its parent's."""
    own = next(x for x in Path("/proc/self/status").read_text().splitlines() if x.startswith("VmHWM"))
    return max(int(own.split()[1]), resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss) >> 10


def _serve(name: str) -> None:
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # Whatever a library prints is no reply.
    module, function = name.split(".")
    work = getattr(importlib.import_module(module), function)(**json.loads(input()))
    print(
        json.dumps(work._replace(run=None)._asdict() if hasattr(work, "run") else work),
        file=replies,
        flush=True,
    )
    for _ in sys.stdin:
        began, result = time.perf_counter(), work.run()
        seconds = result if isinstance(result, float) else time.perf_counter() - began
        reply = {
            "seconds": seconds,
            "peak": peak_mebibytes(),
            "answers": result if isinstance(result, list) else None,
        }
        print(json.dumps(reply), file=replies, flush=True)


if __name__ == "__main__":
    _serve(sys.argv[1])
