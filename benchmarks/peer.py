"""Running the PyTorch peer in its own environment, in turn with jaxdial."""

import json
import os
import statistics
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any


class Peer:
    def __init__(
        self, model: str | Path, keep_memory: bool = True, script: str = "pytorch_reader.py", **settings: Any
    ) -> None:
        if "JAXDIAL_PEER_PYTHON" not in os.environ:
            sys.exit("Set $JAXDIAL_PEER_PYTHON to a Python that has torch and transformers.")
        command = [os.environ["JAXDIAL_PEER_PYTHON"], Path(__file__).with_name(script), model]
        # The allocator settings that jaxdial gives itself.
        allocator = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**31 - 1)}
        self._process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=os.environ | (allocator if keep_memory else {}),
        )
        self.settings = settings | {"batch_size": 1}

    def run(self, pairs: list[tuple[str, str]]) -> tuple[float, list[Any]]:
        """The seconds taken, and the answers."""
        print(json.dumps(self.settings | {"pairs": pairs}), file=self._process.stdin, flush=True)
        reply = json.loads(self._process.stdout.readline())
        return reply["seconds"], reply["answers"]

    def tune(self, pairs: list[tuple[str, str]], batch_sizes: list[int]) -> None:
        """Keeps the batch size that is fastest once its kernels are warm."""

        def seconds(batch_size: int) -> float:
            self.settings["batch_size"] = batch_size
            return min(self.run(pairs)[0] for _ in range(2))

        self.settings["batch_size"] = min(batch_sizes, key=seconds)


def compare(label: str, rounds: int, jaxdial: Callable[[], float], **peers: Callable[[], float]) -> None:
    """Measures each side's rate in turn, and prints the medians and our ratio to each peer."""
    ours, *others = zip(
        *([rate() for rate in (jaxdial, *peers.values())] for _ in range(rounds)), strict=True
    )
    for name, theirs in zip(peers, others, strict=True):
        ratios = sorted(mine / their for mine, their in zip(ours, theirs, strict=True))
        print(
            f"{label}: jaxdial {statistics.median(ours):.1f}/s, {name} {statistics.median(theirs):.1f}/s, "
            f"ratio {statistics.median(ratios):.2f} ({ratios[0]:.2f} to {ratios[-1]:.2f})"
        )
