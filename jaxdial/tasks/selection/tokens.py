"""The paper's baselines: a reader that takes the history as its question and points at tokens."""

import math
from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import Any

import numpy as np

from jaxdial.backbones import SpanReader
from jaxdial.engine.batches import Pack
from jaxdial.engine.pointing import Excerpt, Pointing, PointsAtTokens, gather
from jaxdial.engine.task import Result
from jaxdial.tasks.selection.data import Turn
from jaxdial.tasks.selection.task import Selection, sample_windows


class TokenSelection(PointsAtTokens, Selection[Excerpt]):
    def build(self, *encoder_arguments: Any) -> SpanReader:
        module, config = SpanReader(*encoder_arguments), self.config
        sizes = self.row_length, config.windows.overlap, config.history.tokens, config.answers.max_tokens
        self.pointing = Pointing(self.backbone.tokenizer, *sizes, config.self_critic)
        return module

    def encode(self, examples: Sequence[Turn], train: bool) -> list[Excerpt]:
        documents = self.backbone.tokenizer.tokenize([turn.document.text for turn in examples])
        return [
            excerpt
            for index, turn in enumerate(examples)
            for excerpt in self.pointing.windows(
                index,
                np.concatenate(self.history_ids(turn)),
                documents[index],
                train=train,
                span=turn.span,
                answers=[turn.answer],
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
