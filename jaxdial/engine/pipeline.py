"""The training input: step n's batch depends on the seed and on n, and on nothing else."""

from collections.abc import Callable, Iterable, Sequence
from itertools import batched, chain
from typing import Any

import grain
import jax
import numpy as np
from jax.sharding import Mesh

from jaxdial.engine.batches import Arrays, devices_of
from jaxdial.engine.task import AnyTask

#: Which of a step's so many packs this host reads.
type Share = Callable[[int], Sequence[int]]


def host_share(mesh: Mesh, packs_per_device: int) -> Share:
    """The packs that go to this host's devices."""
    here = [any(device.process_index == jax.process_index() for device in row) for row in mesh.devices]
    return lambda packs: [
        n for n, row in enumerate(devices_of(packs, len(here), packs_per_device)) if here[row]
    ]


def step_count(task: AnyTask, examples: Sequence[Any]) -> int:
    return -(-_visits(task, task.units(examples)) // task.config.train.batch_size)


def training_steps(
    task: AnyTask, examples: Sequence[Any], share: Share = range
) -> grain.MapDataset[list[Arrays]]:
    """Each step's packs. Every epoch is shuffled anew, and the last step may be short."""
    seed, units = task.config.seed, task.units(examples)
    shuffled = grain.MapDataset.source(units).shuffle(seed).repeat()

    def read(visits: Sequence[int], *draw: int) -> list[Arrays]:
        groups = task.encode(list(chain.from_iterable(shuffled[visit] for visit in visits)), train=True)
        groups = task.sample(groups, np.random.default_rng([seed, *draw]))
        return [task.collate(pack) for pack in task.pack(groups, train=True)]

    def read_share(visits: Sequence[int], step: int, size: int) -> list[Arrays]:
        parts = list(batched(visits, size))
        # Other hosts' packs are never placed here, so any pack can stand in for them.
        own = {n: read(parts[n], step, n)[0] for n in share(len(parts)) or [0]}
        return [own.get(n) or own[min(own)] for n in range(len(parts))]

    def collate(step: int, visits: Sequence[int]) -> list[Arrays]:
        packs = read_share(visits, step, task.units_per_pack) if task.units_per_pack else read(visits, step)
        # A pack's number picks its dropout, wherever it is sent.
        return [pack | {"number": np.int32(n)} for n, pack in enumerate(packs)]

    visits = grain.MapDataset.range(_visits(task, units))
    return visits.batch(task.config.train.batch_size, batch_fn=list).map_with_index(collate)


def read_ahead(steps: grain.MapDataset[list[Arrays]]) -> Iterable[list[Arrays]]:
    """The same steps, prepared in the background."""
    return steps.to_iter_dataset(grain.ReadOptions(2, prefetch_buffer_size=4))


def _visits(task: AnyTask, units: Sequence[Any]) -> int:
    train = task.config.train
    return train.steps * train.batch_size if train.steps else max(1, round((train.epochs or 1) * len(units)))
