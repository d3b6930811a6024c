"""Pointing at a span of a long text with a `SpanReader`: its windows, its loss and its decoding.

Each window is `[CLS] query [SEP] part of the text [SEP]`, and pointing at `[CLS]` means "not here".
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from jaxdial.backbones.hub import Params
from jaxdial.backbones.tokenizer import Tokenized, Tokenizer, Tokens
from jaxdial.engine.batches import Arrays, Pack, most_sequences, padded
from jaxdial.nn import BestSpans, best_spans, segment_log_softmax
from jaxdial.text.packing import bucket
from jaxdial.text.windows import Window, cut_windows


class Span(NamedTuple):
    """Characters `start` to `end` of the text."""

    logit: float
    start: int
    end: int


@dataclass(frozen=True)
class Excerpt:
    """One window of one example. Token i of the text is token `shift + i` of the sequence."""

    example: int
    sequences: tuple[Tokens]
    text: Tokenized
    window: Window
    shift: int
    #: In training, the sequence's first and last answer token: (0, 0) unless it holds the whole answer.
    target: tuple[int, int] | None
    top_k: int

    def mark(self, flags: np.ndarray, start: int, stop: int) -> np.ndarray:
        """The text's `flags` from `start` to `stop`, at their places in the sequence."""
        marks = np.zeros(len(self.sequences[0].ids), bool)
        marks[self.shift + start : self.shift + stop] = flags[start:stop]
        return marks


@dataclass(frozen=True)
class Pointing:
    module: nn.Module
    tokenizer: Tokenizer
    length: int
    overlap: int
    query_tokens: int
    longest: int

    def windows(
        self,
        example: int,
        query: np.ndarray,
        text: Tokenized,
        *,
        train: bool,
        span: tuple[int, int] | None,
        top_k: int = 1,
    ) -> list[Excerpt]:
        """The query gets at most half of a window, and the overlap at most half of what it leaves."""
        room = self.length - self.tokenizer.special_count(2)
        query = query[: min(self.query_tokens, room // 2)]
        room -= len(query)
        answer = text.covering(*span) if train and span else None
        excerpts = []
        for window in cut_windows(len(text), room, min(self.overlap, room // 2), self.longest):
            tokens, (_, offset) = self.tokenizer.join(query, text.ids[window.start : window.stop])
            shift = offset - window.start
            target = (0, 0) if train else None
            if answer and window.start <= answer[0] and answer[1] < window.stop:
                target = (answer[0] + shift, answer[1] + shift)
            excerpts.append(Excerpt(example, (tokens,), text, window, shift, target, top_k))
        return excerpts

    @staticmethod
    def collate(pack: Pack[Excerpt]) -> Arrays:
        train = pack.groups[0].target is not None
        starts = (r.mark(r.text.can_start, *(r.window[:2] if train else r.window[2:])) for r in pack.groups)
        ends = (r.mark(r.text.can_end, r.window.start, r.window.stop) for r in pack.groups)
        arrays = pack.tokens() | {"can_start": pack.spread(starts, bool), "can_end": pack.spread(ends, bool)}

        def by_window(values: Iterable[int]) -> np.ndarray:
            return padded(list(values), most_sequences(pack.shape[0]))

        arrays["real"] = by_window(1 for _ in pack.groups) > 0
        arrays["null"] = by_window(pack.offsets)
        if train:
            targets = np.array([excerpt.target for excerpt in pack.groups]) + np.array(pack.offsets)[:, None]
            return arrays | {"start": by_window(targets[:, 0]), "end": by_window(targets[:, 1])}
        # Only this array's length matters: it tells the device how many spans to keep.
        top_k = max(excerpt.top_k for excerpt in pack.groups)
        return arrays | {"ranks": np.zeros(1 if top_k == 1 else bucket(top_k, 20), bool)}

    def init(self, key: PRNGKeyArray) -> Params:
        return self.module.init(key, jnp.zeros((1, 1), jnp.int32))["params"]

    def _logits(self, params: Params, pack: Arrays, **options: Any) -> Any:
        return self.module.apply({"params": params}, pack["ids"], pack["segments"], pack["types"], **options)

    def loss(self, params: Params, pack: Arrays, key: PRNGKeyArray) -> dict[str, Array]:
        """The mean of the start's and the end's cross-entropy, summed over windows."""
        logits = self._logits(params, pack, train=True, rngs={"dropout": key})
        segments, real = pack["segments"].reshape(-1), pack["real"]
        is_null = jnp.zeros(len(segments), bool).at[pack["null"]].max(real)

        def cross_entropy(logits: Array, side: str) -> Array:
            allowed = pack[f"can_{side}"].reshape(-1) | is_null
            log_probabilities = segment_log_softmax(logits.reshape(-1), segments, allowed, len(real) + 1)
            return -jnp.sum(log_probabilities[pack[side]], where=real)

        return {
            "loss": (cross_entropy(logits[0], "start") + cross_entropy(logits[1], "end")) / 2,
            "count": real.sum(),
        }

    def predict(self, params: Params, pack: Arrays) -> tuple[BestSpans, Array]:
        """Each window's best spans, and its logit for "not here"."""
        start, end = (side.reshape(-1) for side in self._logits(params, pack))
        spans = best_spans(
            jnp.where(pack["can_start"].reshape(-1), start, -jnp.inf),
            jnp.where(pack["can_end"].reshape(-1), end, -jnp.inf),
            pack["segments"].reshape(-1),
            count=len(pack["real"]),
            longest=self.longest,
            k=len(pack["ranks"]),
        )
        return spans, (start + end)[pack["null"]]


class PointsAtTokens:
    """The parts of a task that its `pointing` provides."""

    pointing: Pointing

    def collate(self, pack: Pack[Excerpt]) -> Arrays:
        return self.pointing.collate(pack)

    def init(self, key: PRNGKeyArray) -> Params:
        return self.pointing.init(key)

    def loss(self, params: Params, pack: Arrays, key: PRNGKeyArray) -> dict[str, Array]:
        return self.pointing.loss(params, pack, key)

    def predict(self, params: Params, pack: Arrays) -> Any:
        return self.pointing.predict(params, pack)


@dataclass
class Findings:
    """What all the windows of one example found. A text has no answer only if every window says so."""

    spans: list[Span]
    null_logit: float = np.inf
    log_total: float = -np.inf


def gather(outputs: Iterable[tuple[Pack[Excerpt], tuple[BestSpans, np.ndarray]]]) -> dict[int, Findings]:
    """The findings by example, each with its `top_k` spans from best to worst."""
    found: dict[int, Findings] = defaultdict(lambda: Findings([]))
    for pack, (best, null_logits) in outputs:
        for slot, (excerpt, offset) in enumerate(zip(pack.groups, pack.offsets, strict=True)):
            findings, text, origin = found[excerpt.example], excerpt.text, offset + excerpt.shift
            ranked = zip(
                *(x[slot, : excerpt.top_k].tolist() for x in (best.scores, best.starts, best.ends)),
                strict=True,
            )
            findings.spans += [
                Span(logit, int(text.starts[first - origin]), int(text.ends[last - origin]))
                for logit, first, last in ranked
                if logit > -np.inf
            ]
            findings.spans.sort(key=lambda span: (-span.logit, span.start, span.end))
            del findings.spans[excerpt.top_k :]
            findings.null_logit = min(findings.null_logit, float(null_logits[slot]))
            findings.log_total = np.logaddexp(findings.log_total, float(best.log_total[slot]))
    return found
