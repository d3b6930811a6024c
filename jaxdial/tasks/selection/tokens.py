"""The paper's baselines: a reader that takes the history as its question and points at tokens."""

import math
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import groupby
from typing import Any

import numpy as np
from jaxtyping import Array, PRNGKeyArray

from jaxdial.backbones import SpanReader
from jaxdial.backbones.hub import Params
from jaxdial.engine.batches import Arrays, Pack
from jaxdial.engine.pointing import Excerpt, Pointing, gather
from jaxdial.engine.task import Result
from jaxdial.tasks.selection.data import Turn
from jaxdial.tasks.selection.task import Selection, sample_windows


class TokenSelection(Selection[Excerpt]):
    def build(self, *encoder_arguments: Any) -> SpanReader:
        return SpanReader(*encoder_arguments)

    @cached_property
    def _pointing(self) -> Pointing:
        config = self.config
        sizes = self.row_length, config.windows.overlap, config.history.tokens, config.answers.max_tokens
        return Pointing(self.module, self.backbone.tokenizer, *sizes)

    def encode(self, examples: Sequence[Turn], train: bool) -> list[Excerpt]:
        documents = self.backbone.tokenizer.tokenize([turn.document.text for turn in examples])
        return [
            excerpt
            for index, turn in enumerate(examples)
            for excerpt in self._pointing.windows(
                index, np.concatenate(self.history_ids(turn)), documents[index], train=train, span=turn.span
            )
        ]

    def sample(self, groups: list[Excerpt], rng: np.random.Generator) -> list[Excerpt]:
        kept = []
        for _, of_turn in groupby(groups, lambda excerpt: excerpt.example):
            excerpts = list(of_turn)
            answers = [excerpt.target != (0, 0) for excerpt in excerpts]
            kept += [
                excerpts[index] for index in sample_windows(answers, self.config.windows.in_training, rng)
            ]
        return kept

    def collate(self, pack: Pack[Excerpt]) -> Arrays:
        return self._pointing.collate(pack)

    def init(self, key: PRNGKeyArray) -> Params:
        return self._pointing.init(key)

    def loss(self, params: Params, pack: Arrays, key: PRNGKeyArray) -> dict[str, Array]:
        return self._pointing.loss(params, pack, key)

    def predict(self, params: Params, pack: Arrays) -> Any:
        return self._pointing.predict(params, pack)

    def decode(self, examples: Sequence[Turn], outputs: Iterable[tuple[Pack[Excerpt], Any]]) -> list[Result]:
        found, results = gather(outputs), []
        for index, turn in enumerate(examples):
            logit, start, end = found[index].spans[0] if found[index].spans else (0.0, 0, 0)
            if self.config.answers.snap:
                start, end = _snap(np.array(turn.document.spans), start, end)
            results.append(self.result(turn, start, end, math.exp(min(0, logit - found[index].log_total))))
        return results


def _snap(spans: np.ndarray, start: int, end: int) -> tuple[int, int]:
    """Moves each end of an answer to the nearest span boundary, keeping at least one span."""
    first = np.abs(spans[:, 0] - start).argmin()
    last = first + np.abs(spans[first:, 1] - end).argmin()
    return int(spans[first, 0]), int(spans[last, 1])
