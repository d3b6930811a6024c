"""A run's TensorBoard events."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from tensorboardX import SummaryWriter

from jaxdial.engine.runs import Run
from jaxdial.engine.runtime import is_main_process


class Events:
    def __init__(self, run: Run, resumed_after: int) -> None:
        # TensorBoard hides what an interrupted attempt wrote after its last checkpoint.
        purge_step = resumed_after + 1 if resumed_after else None
        self._writer = SummaryWriter(
            str(run.events), purge_step=purge_step, flush_secs=30, write_to_disk=is_main_process()
        )

    def write(self, step: int, section: str, values: Mapping[str, Any]) -> None:
        """Writes the measured numbers among `values`."""
        for name, value in values.items():
            if isinstance(value, float | np.ndarray) and not name.startswith("config."):
                self._writer.add_scalar(f"{section}/{name}", float(value), step)

    def close(self) -> None:
        self._writer.close()
