"""BART's generation, on packs and through the engine's calls, as a task would run it.

Free generation writes a fixed number of tokens. Held generation writes a goal type or a topic.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from workers import Work

from jaxdial.backbones import Tokenizer, Trie, generate, generate_labels, load_generator, round_kernels
from jaxdial.backbones.hub import Params, model_folder
from jaxdial.backbones.tokenizer import Tokens
from jaxdial.engine import config, runtime
from jaxdial.engine.batches import Arrays, Pack, one_pack, padded
from jaxdial.engine.calls import Caller, by_pack
from jaxdial.engine.mesh import make_mesh
from jaxdial.engine.sources import locate
from jaxdial.records import as_path

PER_PACK = 16
KINDS = ("goal_type_list", "goal_topic_list")

type Pairs = list[tuple[str, str]]


class Workload(NamedTuple):
    beams: int
    held: bool
    length: int
    new_tokens: int


@dataclass(frozen=True)
class Request:
    number: int
    root: int
    sequences: list[Tokens]


class Writer:
    def __init__(self, name: str, labels: dict[str, list[str]], precision: str, workload: Workload) -> None:
        runtime.start()
        self.model, params = load_generator(name, jnp.dtype(precision))
        self.params = round_kernels(params, self.model.dtype)
        self.tokenizer, self.labels, self.workload = Tokenizer(model_folder(name), name), labels, workload
        self.trie = Trie.build(
            *(self.tokenizer.ids(labels[kind]) for kind in KINDS), end=self.tokenizer.end_id
        )
        self.caller = Caller(make_mesh(config.Mesh()), None)

    def write(self, pairs: Pairs) -> list[list[str]]:
        packs, texts = self._packs(pairs), {}
        calls = self.caller.start(self._search, self.params, self._arrays(packs))
        for pack, found in zip(packs, by_pack(calls), strict=True):
            for request, beams in zip(pack.groups, found, strict=False):
                name = self.labels[KINDS[request.root - 1]].__getitem__
                texts[request.number] = [*map(name if self.workload.held else self.tokenizer.decode, beams)]
        return [texts[number] for number in range(len(pairs))]

    def _packs(self, pairs: Pairs) -> list[Pack[Request]]:
        """Histories are dealt out by length, so that all packs have about as many tokens, and one shape."""
        room = self.workload.length - self.tokenizer.special_count(1)
        ids = self.tokenizer.ids([history for history, _ in pairs])
        requests = [
            Request(n, KINDS.index(pairs[n][1]) + 1, [self.tokenizer.join(ids[n][-room:])[0]])
            for n in sorted(range(len(ids)), key=lambda n: len(ids[n]))
        ]
        count = -(-len(requests) // PER_PACK)
        return [one_pack(requests[first::count], self.workload.length) for first in range(count)]

    def _arrays(self, packs: list[Pack[Request]]) -> Iterator[Arrays]:
        rows = max(max(pack.offsets) // self.workload.length + 1 for pack in packs)
        per_row = max(np.bincount(np.array(pack.offsets) // self.workload.length).max() for pack in packs)
        for pack in packs:
            yield {
                name: padded(x[:rows], rows, self.workload.length) for name, x in pack.tokens().items()
            } | {
                "last": padded(pack.offsets, PER_PACK),
                "roots": padded([request.root for request in pack.groups], PER_PACK),
                "places": np.zeros(per_row),  # Its shape is what the compiled function can see.
            }

    def _search(self, params: Params, pack: Arrays) -> Any:
        model, (beams, held, _, new_tokens) = self.model, self.workload
        prompts = model.bind({"params": params}).prompts(
            pack["ids"], pack["segments"], last=pack["last"], per_row=len(pack["places"])
        )
        if held:
            return generate_labels(model, params, prompts, self.trie, pack["roots"], beams=beams).indices
        return generate(model, params, prompts, max_new_tokens=new_tokens, end=None, beams=beams).tokens


def read_histories(data: str) -> tuple[list[str], dict[str, list[str]]]:
    """The history before each of the system's turns, and the labels of each kind."""
    dialogues, histories = [json.loads(line) for line in as_path(locate(data)).read_text().splitlines()], []
    for dialogue in dialogues:
        turns = [re.sub(r"^\[\d+\]\s*", "", turn) for turn in dialogue["conversation"]]
        first = 2 if dialogue["goal_type_list"][0] == "Greetings" else 1
        histories += [" ".join(turns[:turn]) for turn in range(first, len(turns), 2)]
    return histories, {kind: sorted({x for dialogue in dialogues for x in dialogue[kind]}) for kind in KINDS}


def writing(model: str, pairs: Pairs, labels: dict[str, list[str]], precision: str, **workload: Any) -> Work:
    writer = Writer(model, labels, precision, Workload(**workload))

    def run() -> list[str]:
        return [texts[0] for texts in writer.write(pairs)]

    run()
    return Work(run, len(pairs))
