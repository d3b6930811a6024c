"""Timing work on a device."""

import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax


def seconds(work: Callable[[], Any], calls: int = 10) -> float:
    """The median time of a warm call, when several are queued."""

    def once() -> float:
        began = time.perf_counter()
        jax.block_until_ready([work() for _ in range(calls)])
        return (time.perf_counter() - began) / calls

    return statistics.median([once() for _ in range(4)][1:])


def peak_mebibytes() -> int:
    """The most memory that this process has held. Unlike `getrusage`, it does not count its parent's."""
    peak = next(x for x in Path("/proc/self/status").read_text().splitlines() if x.startswith("VmHWM"))
    return int(peak.split()[1]) >> 10
