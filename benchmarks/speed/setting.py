"""Where a benchmark runs: the device and its ceilings, the peers' environment, and the models' files."""

import os
import random
import shutil
import subprocess
import sys
from collections.abc import Sequence
from contextlib import closing
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any

from workers import KEEP_MEMORY, Worker

PEERS = "torch==2.13.0", "onnx==1.24.0", "onnxruntime==1.32.0", f"transformers=={version('transformers')}"


class Side:
    """A function in this folder, and its arguments. Those of the `pytorch_` modules run among the peers."""

    def __init__(self, function: str, is_peer: bool = False, **arguments: Any) -> None:
        self.function, self.arguments = function, arguments
        self.is_peer = is_peer or function.startswith("pytorch_")


class Setting:
    def __init__(
        self, folder: Path, precision: str, scale: float | None, random_weights: bool, seed: int
    ) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self._random_weights, self._seed = folder, random_weights, seed
        found = self.once(Side("hardware.measure_device", precision=precision))
        self.device, self.accelerated, self.precision, self.ceilings = found
        self._scale = scale or (16 if self.accelerated else 1)

    @cached_property
    def peer_python(self) -> str:
        """$JAXDIAL_PEER_PYTHON, or else an environment that is installed on first use."""
        if given := os.environ.get("JAXDIAL_PEER_PYTHON"):
            return given
        python, installed = self.folder / "peers/bin/python", self.folder / "peers/installed.txt"
        if not installed.exists() or installed.read_text() != str(PEERS):
            base = shutil.which("python3.11") or sys.executable  # The peers' tested Python.
            subprocess.run([base, "-m", "venv", "--clear", "peers"], cwd=self.folder, check=True)
            subprocess.run([python, "-m", "pip", "install", "-q", *PEERS], stdout=sys.stderr, check=True)
            installed.write_text(str(PEERS))
        return str(python)

    def start(self, side: Side) -> Worker:
        python, environment = (self.peer_python, KEEP_MEMORY) if side.is_peer else (sys.executable, {})
        return Worker(python, side.function, side.arguments, environment)

    def once(self, side: Side) -> Any:
        """What the function returns."""
        with closing(self.start(side)) as worker:
            return worker.ready

    def size(self, count: int) -> int:
        return max(1, round(count * self._scale))

    def sample[T](self, examples: Sequence[T], count: int) -> list[T]:
        return random.Random(self._seed).sample(examples, min(len(examples), self.size(count)))

    def model(self, name: str, head: str, add_head: bool = False) -> str:
        """The model, or a copy that both sides can read: with random weights, or with a new head."""
        if not (self._random_weights or add_head):
            return name
        copy = self.folder / f"{name.replace('/', '--')}-{head}{'-random' * self._random_weights}"
        if not (copy / "model.safetensors").exists():
            self.once(
                Side(
                    "pytorch_models.write_copy",
                    name=name,
                    head=head,
                    folder=copy,
                    random_weights=self._random_weights,
                )
            )
        return str(copy)
