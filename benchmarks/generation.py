"""BART's generations per second beside transformers' `generate` at its best.

The peer runs in bfloat16, sorted by length, at its fastest batch size. Both sides are timed warm, from
tokenising through decoding, on the same random DuRecDial histories. Free generation writes a fixed number of
tokens. Held generation writes a goal type or a topic, by turns, from among those of the data.
"""

import json
import random
import re
import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import typer
from peer import Peer, compare

from jaxdial.backbones import Tokenizer, Trie, generate, generate_labels, load_generator
from jaxdial.backbones.hub import Params, model_folder
from jaxdial.backbones.tokenizer import Tokens
from jaxdial.engine import config, runtime
from jaxdial.engine.batches import Arrays, Pack, one_pack, padded
from jaxdial.engine.calls import Caller, by_pack
from jaxdial.engine.mesh import make_mesh, path_name
from jaxdial.engine.sources import locate
from jaxdial.records import as_path

LENGTH, NEW_TOKENS = 256, 8
KINDS = ("goal_type_list", "goal_topic_list")

type Pairs = list[tuple[str, str]]


class Workload(NamedTuple):
    beams: int
    held: bool = False
    renormalize: bool = False


WORKLOADS = {
    "beams": Workload(5),
    "trie": Workload(5, held=True, renormalize=True),
    "trie-unnormalised": Workload(5, held=True),
    "greedy": Workload(1),
}


@dataclass(frozen=True)
class Request:
    number: int
    root: int
    sequences: list[Tokens]


class Writer:
    """Runs BART as a task would: on packs, through the engine's calls."""

    def __init__(self, name: str, labels: dict[str, list[str]], per_pack: int) -> None:
        runtime.start()
        self.model, params = load_generator(name, jnp.bfloat16)
        self.params = jax.tree.map_with_path(
            lambda path, x: x.astype(jnp.bfloat16) if path_name(path).endswith("/kernel") else x, params
        )
        self.tokenizer, self.labels, self.per_pack = Tokenizer(model_folder(name), name), labels, per_pack
        self.trie = Trie.build(
            *(self.tokenizer.ids(labels[kind]) for kind in KINDS), end=self.tokenizer.end_id
        )
        self.caller = Caller(make_mesh(config.Mesh()), None)
        self.searches = {x: partial(self._search, x) for x in WORKLOADS.values()}

    def write(self, pairs: Pairs, workload: Workload) -> list[list[str]]:
        packs, texts = self._packs(pairs), {}
        calls = self.caller.start(self.searches[workload], self.params, self._arrays(packs))
        for pack, found in zip(packs, by_pack(calls), strict=True):
            for request, beams in zip(pack.groups, found, strict=False):
                name = self.labels[KINDS[request.root - 1]].__getitem__
                texts[request.number] = [*map(name if workload.held else self.tokenizer.decode, beams)]
        return [texts[number] for number in range(len(pairs))]

    def _packs(self, pairs: Pairs) -> list[Pack[Request]]:
        """Histories are dealt out by length, so that all packs have about as many tokens, and one shape."""
        room = LENGTH - self.tokenizer.special_count(1)
        ids = self.tokenizer.ids([history for history, _ in pairs])
        requests = [
            Request(n, KINDS.index(pairs[n][1]) + 1, [self.tokenizer.join(ids[n][-room:])[0]])
            for n in sorted(range(len(ids)), key=lambda n: len(ids[n]))
        ]
        count = -(-len(requests) // self.per_pack)
        return [one_pack(requests[first::count], LENGTH) for first in range(count)]

    def _arrays(self, packs: list[Pack[Request]]) -> Iterator[Arrays]:
        rows = max(max(pack.offsets) // LENGTH + 1 for pack in packs)
        per_row = max(np.bincount(np.array(pack.offsets) // LENGTH).max() for pack in packs)
        for pack in packs:
            yield {name: padded(x[:rows], rows, LENGTH) for name, x in pack.tokens().items()} | {
                "last": padded(pack.offsets, self.per_pack),
                "roots": padded([request.root for request in pack.groups], self.per_pack),
                "places": np.zeros(per_row),  # Its shape is what the compiled function can see.
            }

    def _search(self, workload: Workload, params: Params, pack: Arrays) -> Any:
        model, (beams, held, renormalize) = self.model, workload
        prompts = model.bind({"params": params}).prompts(
            pack["ids"], pack["segments"], last=pack["last"], per_row=len(pack["places"])
        )
        if held:
            return generate_labels(
                model, params, prompts, self.trie, pack["roots"], beams=beams, renormalize=renormalize
            ).indices
        return generate(model, params, prompts, max_new_tokens=NEW_TOKENS, end=None, beams=beams).tokens


def read(data: str) -> tuple[list[str], dict[str, list[str]]]:
    """The history before each of the system's turns, and the labels of each kind."""
    dialogues, histories = [json.loads(line) for line in as_path(locate(data)).read_text().splitlines()], []
    for dialogue in dialogues:
        turns = [re.sub(r"^\[\d+\]\s*", "", turn) for turn in dialogue["conversation"]]
        first = 2 if dialogue["goal_type_list"][0] == "Greetings" else 1
        histories += [" ".join(turns[:turn]) for turn in range(first, len(turns), 2)]
    return histories, {kind: sorted({x for dialogue in dialogues for x in dialogue[kind]}) for kind in KINDS}


def main(
    model: str = "facebook/bart-base",
    data: str = "durecdial2-small/en_dev.txt",
    histories: int = 64,
    per_pack: int = 16,
    rounds: int = 3,
    seed: int = 0,
    workload: list[str] = ("beams", "trie", "greedy"),
    batch_size: list[int] = (4, 8, 16, 32),
) -> None:
    texts, labels = read(data)
    pairs = [(text, KINDS[n % 2]) for n, text in enumerate(random.Random(seed).sample(texts, histories))]
    peer = Peer(model, script="pytorch_generation.py", length=LENGTH, labels=labels)
    writer = Writer(model, labels, per_pack)

    def measure(name: str, chosen: Workload) -> None:
        peer.settings |= {
            "beams": chosen.beams,
            "held": chosen.held,
            "renormalize_logits": chosen.renormalize,
            "max_new_tokens": writer.trie.depth if chosen.held else NEW_TOKENS,
        }
        runs = {}  # On all the histories, since a batch size decides how much of them is padding.
        for size in batch_size:
            peer.settings["batch_size"] = size
            runs[size] = peer.run(pairs)
        peer.settings["batch_size"] = best = min(runs, key=lambda size: runs[size][0])
        both = zip(writer.write(pairs, chosen), runs[best][1], strict=True)
        same = sum(ours[0] == theirs[0] for ours, theirs in both)
        print(f"{name}: {same} of {histories} best texts are equal; PyTorch's batch size is {best}")

        def our_rate() -> float:
            began = time.perf_counter()
            return len(writer.write(pairs, chosen)) / (time.perf_counter() - began)

        compare(name, rounds, jaxdial=our_rate, pytorch=lambda: histories / peer.run(pairs)[0])

    for name in workload:
        measure(name, WORKLOADS[name])


if __name__ == "__main__":
    typer.run(main)
