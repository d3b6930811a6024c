"""Training GPT-2 on whole dialogues, beside the usual recipe in PyTorch: one example for each turn.

Both sides train on the same tokens and targets, with the same dropout and the same number of AdamW updates,
in bfloat16. Ours is timed from tokenising. The peer is handed its tokens.
"""

import random
import time
from itertools import batched, chain

import jax
import numpy as np
import typer
from peer import Peer, compare

from jaxdial import tasks
from jaxdial.engine import runtime
from jaxdial.engine.config import override, read_settings
from jaxdial.engine.mesh import make_mesh
from jaxdial.engine.params import initial_params
from jaxdial.engine.sources import open_source
from jaxdial.engine.step import Stepper


def main(dialogues: int = 12, rounds: int = 3, seed: int = 0, batch_size: list[int] = (4, 8)) -> None:
    runtime.start()
    kind, config = tasks.configure(
        override(read_settings("planning/gpt2"), {"precision": "bfloat16"}), "gpt2"
    )
    examples = open_source(kind, config.data.train, "train").examples
    task, pretrained = kind.prepare(config, examples)
    chosen = random.Random(seed).sample(task.units(examples), dialogues)
    steps = [[*chain(*some)] for some in batched(chosen, config.train.batch_size)]

    def alone(turn: object) -> tuple[list[int], list[int]]:
        (group,) = task.encode([turn], train=True)
        return group.sequences[0].ids.tolist(), group.targets[0]

    peer = Peer(config.model.encoder, script="pytorch_planner.py")
    by_turn = [[*map(alone, turns)] for turns in steps]
    peer.tune(by_turn[:1], batch_size)
    stepper = Stepper(task, make_mesh(config.mesh), 1000)
    states = [stepper.begin(initial_params(task, stepper.abstract.params, pretrained))]

    def our_rate() -> float:
        began = time.perf_counter()
        for turns in steps:
            packs = task.pack(task.encode(turns, train=True), train=True)
            arrays = [task.collate(pack) | {"number": np.int32(n)} for n, pack in enumerate(packs)]
            states[0], _ = stepper(states[0], arrays, 1)
        jax.block_until_ready(states)
        return sum(map(len, steps)) / (time.perf_counter() - began)

    our_rate()
    print(f"{sum(map(len, steps))} turns; PyTorch's batch size is {peer.settings['batch_size']}")
    compare("Turns", rounds, jaxdial=our_rate, pytorch=lambda: sum(map(len, steps)) / peer.run(by_turn)[0])


if __name__ == "__main__":
    typer.run(main)
