"""The document-sharing model as a task. A group is a document with some turns that are about it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from jaxdial.backbones import Encoder
from jaxdial.backbones.hub import Params
from jaxdial.backbones.tokenizer import Tokens
from jaxdial.engine.batches import Arrays, Pack, own_packs, padded
from jaxdial.engine.critic import with_critic
from jaxdial.engine.task import EncodesApart, Result
from jaxdial.tasks.selection.data import Turn, Utterance
from jaxdial.tasks.selection.shared_model import RECENT, SharedSelector
from jaxdial.tasks.selection.task import Selection, TokenizedDocument, span_slots
from jaxdial.text.packing import bucket
from jaxdial.text.windows import cut_between

_TURNS_PER_GROUP = 8
_HISTORY_TURNS = 12
_UTTERANCE_TOKENS = 64


@dataclass(frozen=True)
class Conversation:
    """`sequences` are the document's pieces, then the distinct utterances; each is encoded alone."""

    examples: Sequence[int]
    turns: Sequence[Turn]
    document: TokenizedDocument
    cuts: Sequence[slice]
    utterances: Sequence[Utterance]
    sequences: Sequence[Tokens]
    train: bool


class SharedSelection(Selection[Conversation], EncodesApart):
    def build(self, *encoder_arguments: Any) -> SharedSelector:
        return SharedSelector(Encoder(*encoder_arguments), self.config.top, self.config.answers.max_spans)

    @property
    def _history_turns(self) -> int:
        return self.config.history.turns or _HISTORY_TURNS

    def units(self, examples: Sequence[Turn]) -> list[list[Turn]]:
        return [[examples[index] for index in run] for run in _dialogues(examples)]

    def encode(self, examples: Sequence[Turn], train: bool) -> list[Conversation]:
        tokenizer, groups = self.backbone.tokenizer, []
        room = self.row_length - tokenizer.special_count(1)
        for run in _dialogues(examples):
            turns = [examples[index] for index in run]
            document = self.tokenized(turns[0].document)
            cuts = cut_between(document.lengths, room)
            utterances = list(dict.fromkeys(chain(*(turn.history[-self._history_turns :] for turn in turns))))
            said = tokenizer.ids([f" {utterance.text.strip()}" for utterance in utterances])
            parts = [document.ids[cut] for cut in cuts] + [
                ids[: min(room, _UTTERANCE_TOKENS)] for ids in said
            ]
            sequences = [tokenizer.join(part)[0] for part in parts]
            groups.append(Conversation(run, turns, document, cuts, utterances, sequences, train))
        return groups

    def pack(self, groups: Sequence[Conversation], train: bool) -> list[Pack[Conversation]]:
        return own_packs(groups, self.row_length)

    def collate(self, pack: Pack[Conversation]) -> Arrays:
        (group,) = pack.groups
        document, pieces = group.document, len(group.cuts)
        turn_slots = _TURNS_PER_GROUP if group.train or len(group.turns) > 1 else 1
        spans = span_slots(pack, len(document.texts))
        # Utterance 0 stands for none.
        numbers = {utterance: number for number, utterance in enumerate(group.utterances, start=1)}
        utterances = 1 + bucket(len(numbers), self._history_turns + turn_slots - 1)
        histories = [[numbers[x] for x in turn.history[::-1][: self._history_turns]] for turn in group.turns]
        depth = max(RECENT, self._history_turns)

        # A sequence's own tokens lie between one special token and another.
        said = [
            range(at + 1, at + len(x.ids) - 1) for at, x in zip(pack.offsets, pack.sequences, strict=True)
        ][pieces:]
        said_by = np.repeat(list(numbers.values()), list(map(len, said)))
        said_slots = bucket(len(said_by), 192 if turn_slots == 1 else 384)
        span_of = [np.pad(document.spans[cut] + 1, 1) for cut in group.cuts] + [0] * len(numbers)
        lexical = document.grams.cosines(["", *(utterance.text for utterance in numbers)])
        arrays = pack.tokens() | {
            "span_of": pack.spread(span_of),
            "is_span": padded(document.lengths > 0, spans, dtype=bool),
            "layout": padded(document.layout, spans, document.layout.shape[1], dtype=np.float32),
            "said_at": padded(list(chain(*said)), said_slots),
            "said_by": padded(said_by, said_slots),
            "is_agent": padded([0, *(x.role == "agent" for x in numbers)], utterances, dtype=bool),
            "lexical": padded(lexical, utterances, spans, dtype=np.float32),
            "history": padded([padded(history, depth) for history in histories], turn_slots, depth),
        }
        if not group.train:
            return arrays
        return (
            arrays
            | self._targets(group, arrays)
            | self.rewards(pack, group.turns, slice(None), (turn_slots, spans))
        )

    def _targets(self, group: Conversation, arrays: Arrays) -> Arrays:
        targets = np.zeros((len(arrays["history"]), 2), np.int32)
        for target, turn in zip(targets, group.turns, strict=False):
            first, last = turn.document.covering(*turn.span or (0, 0))
            inside = first + np.flatnonzero(arrays["is_span"][first : last + 1])
            inside = inside[inside < inside[:1].sum() + self.config.answers.max_spans]
            target[:] = (inside[0], inside[-1] - inside[0]) if len(inside) else (-1, 0)
        grounded = np.zeros(arrays["lexical"].shape, bool)
        for row, utterance in zip(grounded[1:], group.utterances, strict=False):
            row[list(utterance.grounding)] = True
        return {"targets": targets, "grounded": grounded & arrays["is_span"]}

    def loss(self, params: Params, pack: Arrays, key: PRNGKeyArray) -> dict[str, Array]:
        """The answer's cross-entropy, and as a side task that of each earlier utterance's grounding."""
        runs, grounding = self.module.apply({"params": params}, pack, train=True, rngs={"dropout": key})
        first, further = pack["targets"].T
        real = (pack["history"][:, 0] > 0) & (first >= 0)
        answer_loss = -jnp.sum(runs[jnp.arange(len(runs)), first, further], where=real)
        shares = pack["grounded"] / jnp.maximum(pack["grounded"].sum(axis=1, keepdims=True), 1)
        # A turn brings two new utterances, so half of this sum is comparable to the answers'.
        grounding_loss = -jnp.sum(shares * grounding) / 2
        loss = answer_loss + self.config.top.grounding_weight * grounding_loss
        sums = {
            "loss": loss,
            "answer_loss": answer_loss,
            "grounding_loss": grounding_loss,
            "count": real.sum(),
        }
        return with_critic(sums, self.config.self_critic, pack, key, runs, real)

    def states(self, params: Params, tokens: Arrays) -> Any:
        return self.module.apply({"params": params}, tokens, method="states")

    def predict(self, params: Params, pack: Arrays) -> tuple[Array, Array]:
        runs, _ = self.module.apply({"params": params}, pack)
        runs = runs.reshape(len(runs), -1)
        return runs.argmax(axis=-1), jnp.exp(runs.max(axis=-1))

    def decode(
        self, examples: Sequence[Turn], outputs: Iterable[tuple[Pack[Conversation], Any]]
    ) -> list[Result]:
        results = {}
        for pack, (best, scores) in outputs:
            for index, run, score in zip(pack.groups[0].examples, best.tolist(), scores, strict=False):
                first, further = divmod(run, self.config.answers.max_spans)
                results[index] = self.span_result(examples[index], first, first + further, score)
        return [results[index] for index in range(len(examples))]


def _dialogues(turns: Sequence[Turn]) -> Iterator[list[int]]:
    """Runs of turns on one document in which each history goes on from the one before."""
    run: list[int] = []
    for index, turn in enumerate(turns):
        if run:
            before = turns[run[-1]]
            goes_on = (
                turn.document == before.document and turn.history[: len(before.history)] == before.history
            )
            if not goes_on or len(run) == _TURNS_PER_GROUP:
                yield run
                run = []
        run.append(index)
    if run:
        yield run
