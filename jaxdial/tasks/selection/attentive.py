"""The paper's model as a task. Each window is `[CLS] history [SEP] some spans [SEP]`."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from jaxdial.backbones import Encoder
from jaxdial.backbones.hub import Params
from jaxdial.backbones.tokenizer import Tokens
from jaxdial.engine.batches import Arrays, Pack, own_packs, padded
from jaxdial.engine.critic import with_critic
from jaxdial.engine.task import Result
from jaxdial.errors import InputError
from jaxdial.nn import NEVER, best_spans, span_logits
from jaxdial.tasks.selection.attentive_model import AttentiveSelector
from jaxdial.tasks.selection.data import Turn
from jaxdial.tasks.selection.task import Selection, sample_windows, span_slots
from jaxdial.text.windows import cut_between


class _Window(NamedTuple):
    tokens: Tokens
    spans: np.ndarray  # Each token's span in the document, or -1.


@dataclass(frozen=True)
class TurnWindows:
    example: int
    turn: Turn
    windows: Sequence[_Window]
    history: range
    last_utterance_tokens: int
    target: tuple[int, int] | None

    @property
    def sequences(self) -> list[Tokens]:
        return [window.tokens for window in self.windows]

    @property
    def spans(self) -> np.ndarray:
        """The spans that these windows hold, in order."""
        return np.unique(np.concatenate([window.spans for window in self.windows]))[1:]


class AttentiveSelection(Selection[TurnWindows]):
    def build(self, *encoder_arguments: Any) -> AttentiveSelector:
        if self.config.history.order != "latest_first":
            raise InputError("the attentive model needs history.order = 'latest_first'")
        return AttentiveSelector(Encoder(*encoder_arguments))

    def encode(self, examples: Sequence[Turn], train: bool) -> list[TurnWindows]:
        return [self._windows(index, turn, train) for index, turn in enumerate(examples)]

    def _windows(self, index: int, turn: Turn, train: bool) -> TurnWindows:
        tokenizer, document, utterances = (
            self.backbone.tokenizer,
            self.tokenized(turn.document),
            self.history_ids(turn),
        )
        room = self.row_length - tokenizer.special_count(2)
        history = np.concatenate(utterances)[: min(self.config.history.tokens, room // 2)]
        windows = []
        for cut in cut_between(document.lengths, room - len(history)):
            tokens, (history_at, text_at) = tokenizer.join(history, document.ids[cut])
            spans = np.full(len(tokens.ids), -1)
            spans[text_at : text_at + cut.stop - cut.start] = document.spans[cut]
            windows.append(_Window(tokens, spans))
        target = turn.document.covering(*turn.span) if train and turn.span else None
        return TurnWindows(
            index, turn, windows, range(history_at, history_at + len(history)), len(utterances[0]), target
        )

    def sample(self, groups: list[TurnWindows], rng: np.random.Generator) -> list[TurnWindows]:
        def thinned(group: TurnWindows) -> TurnWindows:
            answers = [bool(np.isin(window.spans, group.target or ()).any()) for window in group.windows]
            kept = sample_windows(answers, self.config.windows.in_training, rng)
            return replace(group, windows=[group.windows[index] for index in kept])

        return [thinned(group) for group in groups]

    def pack(self, groups: Sequence[TurnWindows], train: bool) -> list[Pack[TurnWindows]]:
        return own_packs(groups, self.row_length)

    def collate(self, pack: Pack[TurnWindows]) -> Arrays:
        (group,) = pack.groups
        spans, rows = group.spans, pack.shape[0]
        history_shape = (
            rows * -(-len(group.windows) // rows),
            min(self.config.history.tokens, self.row_length),
        )
        history_at = np.add.outer(pack.offsets, group.history)
        arrays = pack.tokens() | {
            "span_of": pack.spread(np.searchsorted(spans, window.spans, "right") for window in group.windows),
            "is_span": padded(np.ones(len(spans)), span_slots(pack, len(spans)), dtype=bool),
            "history_at": padded(history_at, *history_shape),
            "is_last": padded(history_at[:, : group.last_utterance_tokens], *history_shape) > 0,
        }
        if group.target:
            first, after = (
                np.searchsorted(spans, group.target[0]),
                np.searchsorted(spans, group.target[1], "right"),
            )
            arrays["target"] = np.clip([first, after - 1], 0, max(0, len(spans) - 1)).astype(np.int32)
            arrays |= self.rewards(pack, [group.turn], spans, (1, len(arrays["is_span"])))
        return arrays

    def loss(self, params: Params, pack: Arrays, key: PRNGKeyArray) -> dict[str, Array]:
        """The negative log-likelihoods of the start span and the end span, over all the windows."""
        logits = jnp.stack(self.module.apply({"params": params}, pack, train=True, rngs={"dropout": key}))
        log_probabilities = jax.nn.log_softmax(jnp.where(pack["is_span"], logits, NEVER))
        real = pack["is_span"].any()
        sums = {"loss": -log_probabilities[jnp.arange(2), pack["target"]].mean() * real, "count": real * 1}
        runs = span_logits(logits[0], logits[1], pack["is_span"] * 1, self.config.answers.max_spans)[None]
        return with_critic(
            sums, self.config.self_critic, pack, key, runs, real[None], where=pack["is_span"][None]
        )

    def predict(self, params: Params, pack: Arrays) -> Any:
        start, end = self.module.apply({"params": params}, pack)
        return best_spans(start, end, pack["is_span"] * 1, count=1, longest=self.config.answers.max_spans)

    def decode(
        self, examples: Sequence[Turn], outputs: Iterable[tuple[Pack[TurnWindows], Any]]
    ) -> list[Result]:
        results = {}
        for pack, best in outputs:
            (group,) = pack.groups
            turn, spans = examples[group.example], group.spans
            results[group.example] = self.result(turn, 0, 0, 0.0)
            if len(spans):
                score = np.exp(best.scores.item() - best.log_total.item())
                results[group.example] = self.span_result(
                    turn, spans[best.starts.item()], spans[best.ends.item()], score
                )
        return [results[index] for index in range(len(examples))]
