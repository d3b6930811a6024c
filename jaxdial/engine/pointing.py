"""Pointing at a span of a long text: its windows, its loss and its decoding.

Each window is `[CLS] query [SEP] part of the text [SEP]`, and pointing at `[CLS]` means "not here".
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from jaxdial.backbones.hub import Params
from jaxdial.backbones.tokenizer import Tokenized, Tokenizer, Tokens
from jaxdial.engine.batches import Arrays, Pack, most_sequences, padded
from jaxdial.engine.critic import SelfCritic, reward_arrays, with_critic
from jaxdial.nn import BestSpans, best_spans, segment_log_softmax, span_logits
from jaxdial.text.metrics import Metric
from jaxdial.text.packing import bucket
from jaxdial.text.terms import Terms, answer_terms, text_terms
from jaxdial.text.windows import Window, cut_windows

_TERMS_PER_TOKEN = {"squad": 2, "korquad": 6}  # More than usual text has, so that one shape is compiled.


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
    query_length: int
    #: In training, what the reward compares with: nothing, unless the window holds the answer.
    answers: Sequence[str]
    metric: Metric
    #: For a model that reads the query's own text.
    query: Tokenized | None = None

    def mark(self, values: np.ndarray, start: int, stop: int) -> np.ndarray:
        """The text's `values` from `start` to `stop`, at their places in the sequence."""
        marks = np.zeros(len(self.sequences[0].ids), values.dtype)
        marks[self.shift + start : self.shift + stop] = values[start:stop]
        return marks

    def terms(self, longest: int) -> Terms:
        text, own = self.text, slice(self.window.start, self.window.stop)
        starts, ends = (
            text.starts[own][text.can_start[own]].tolist(),
            text.ends[own][text.can_end[own]].tolist(),
        )
        return answer_terms(text_terms(text.text, starts, ends, self.metric, longest), self.answers)


@dataclass(frozen=True)
class Pointing:
    tokenizer: Tokenizer
    length: int
    overlap: int
    query_tokens: int
    longest: int
    critic: SelfCritic

    def windows(
        self,
        example: int,
        query: np.ndarray,
        text: Tokenized,
        *,
        train: bool,
        span: tuple[int, int] | None,
        answers: Sequence[str],
        metric: Metric = "squad",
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
            target, held = (0, 0) if train else None, answers[:0]
            if answer and window.start <= answer[0] and answer[1] < window.stop:
                target, held = (answer[0] + shift, answer[1] + shift), answers
            excerpts.append(
                Excerpt(example, (tokens,), text, window, shift, target, top_k, len(query), held, metric)
            )
        return excerpts

    def collate(self, pack: Pack[Excerpt]) -> Arrays:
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
            arrays |= {"start": by_window(targets[:, 0]), "end": by_window(targets[:, 1])}
            return arrays | self._rewards(pack) if self.critic else arrays
        # Only this array's length matters: it tells the device how many spans to keep.
        top_k = max(excerpt.top_k for excerpt in pack.groups)
        return arrays | {"ranks": np.zeros(1 if top_k == 1 else bucket(top_k, 20), bool)}

    def _rewards(self, pack: Pack[Excerpt]) -> Arrays:
        starts = pack.spread(x.mark(x.text.starts, *x.window[:2]) for x in pack.groups)
        ends = pack.spread(x.mark(x.text.ends, *x.window[:2]) for x in pack.groups)
        rows = starts.size * max(_TERMS_PER_TOKEN[excerpt.metric] for excerpt in pack.groups)
        tables = [excerpt.terms(self.longest) for excerpt in pack.groups]
        return reward_arrays(tables, starts, ends, most_sequences(len(starts)), rows)


class PointsAtTokens:
    """The parts of a task that point. Its `module` is a `SpanReader`, unless it has its own `logits`."""

    module: Any
    pointing: Pointing

    def collate(self, pack: Pack[Excerpt]) -> Arrays:
        return self.pointing.collate(pack)

    def init(self, key: PRNGKeyArray) -> Params:
        return self.module.init(key, jnp.zeros((1, 1), jnp.int32))["params"]

    def logits(self, params: Params, pack: Arrays, **options: Any) -> Any:
        """Each token's start logit and end logit."""
        return self.module.apply({"params": params}, pack["ids"], pack["segments"], pack["types"], **options)

    def loss(self, params: Params, pack: Arrays, key: PRNGKeyArray) -> dict[str, Array]:
        """Over the windows: the mean of the start's and the end's cross-entropy, and any self-critic term."""
        start, end = map(jnp.ravel, self.logits(params, pack, train=True, rngs={"dropout": key}))
        segments, real = pack["segments"].reshape(-1), pack["real"]
        is_null = jnp.zeros(len(segments), bool).at[pack["null"]].max(real)

        def cross_entropy(logits: Array, side: str) -> Array:
            allowed = pack[f"can_{side}"].reshape(-1) | is_null
            log_probabilities = segment_log_softmax(logits, segments, allowed, len(real) + 1)
            return -jnp.sum(log_probabilities[pack[side]], where=real)

        sums = {"loss": (cross_entropy(start, "start") + cross_entropy(end, "end")) / 2, "count": real.sum()}
        spans = span_logits(*_allowed(pack, start, end), self.pointing.longest)[None]
        own = segments == jnp.arange(1, len(real) + 1)[:, None]
        none = (start + end)[pack["null"]]
        return with_critic(sums, self.pointing.critic, pack, key, spans, real, none_logits=none, where=own)

    def predict(self, params: Params, pack: Arrays) -> tuple[BestSpans, Array]:
        """Each window's best spans, and its logit for "not here"."""
        start, end = map(jnp.ravel, self.logits(params, pack))
        count, k = len(pack["real"]), len(pack["ranks"])
        spans = best_spans(*_allowed(pack, start, end), count=count, longest=self.pointing.longest, k=k)
        return spans, (start + end)[pack["null"]]


def _allowed(pack: Arrays, start: Array, end: Array) -> tuple[Array, Array, Array]:
    """The logits where a span may start and may end, and the segments."""
    can_start, can_end, segments = (pack[name].reshape(-1) for name in ("can_start", "can_end", "segments"))
    return jnp.where(can_start, start, -jnp.inf), jnp.where(can_end, end, -jnp.inf), segments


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
