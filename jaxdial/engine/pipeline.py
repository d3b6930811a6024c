"""The training input: step n's batch depends on the seed and on n, and on nothing else."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import grain
import numpy as np

from jaxdial.engine.batches import Arrays
from jaxdial.engine.task import AnyTask


def training_steps(task: AnyTask, examples: Sequence[Any]) -> grain.MapDataset[list[Arrays]]:
    """Each step's packs. Every epoch is shuffled anew, and the last step may be short."""
    train, seed, units = task.config.train, task.config.seed, task.units(examples)
    count = train.steps * train.batch_size if train.steps else max(1, round((train.epochs or 1) * len(units)))

    def collate(step: int, batch: Sequence[Sequence[Any]]) -> list[Arrays]:
        groups = task.sample(
            task.encode(list(chain(*batch)), train=True), np.random.default_rng([seed, step])
        )
        # A pack's number picks its dropout, wherever it is sent.
        return [
            task.collate(pack) | {"number": np.int32(n)}
            for n, pack in enumerate(task.pack(groups, train=True))
        ]

    shuffled = grain.MapDataset.source(units).shuffle(seed).repeat()
    return shuffled[:count].batch(train.batch_size, batch_fn=list).map_with_index(collate)
