"""The training input: step n's batch depends on the seed and on n, and on nothing else."""

from collections.abc import Sequence
from typing import Any

import grain
import numpy as np

from jaxdial.engine.batches import Arrays, plan_packs
from jaxdial.engine.task import AnyTask


def training_steps(task: AnyTask, examples: Sequence[Any]) -> grain.MapDataset[list[Arrays]]:
    """Each step's packs. Every epoch is shuffled anew, and the last step may be short."""
    train = task.config.train
    count = (
        train.steps * train.batch_size if train.steps else max(1, round((train.epochs or 1) * len(examples)))
    )

    def collate(batch: Sequence[Any]) -> list[Arrays]:
        packs = plan_packs(task.encode(batch, train=True), task.row_length)
        # A pack's number picks its dropout, wherever it is sent.
        return [task.collate(pack) | {"number": np.int32(number)} for number, pack in enumerate(packs)]

    shuffled = grain.MapDataset.source(examples).shuffle(task.config.seed).repeat()
    return shuffled[:count].batch(train.batch_size, batch_fn=list).map(collate)
