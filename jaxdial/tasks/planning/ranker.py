"""Our planner. One softmax ranks the training topics, the profile's values and every span of the history."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
import regex
from jaxtyping import Array, PRNGKeyArray

from jaxdial.backbones import Encoder
from jaxdial.backbones.hub import Params
from jaxdial.engine.batches import Arrays, Pack, padded
from jaxdial.nn import NEVER
from jaxdial.tasks.planning.candidates import Candidates, Listed, collect_precedents
from jaxdial.tasks.planning.conversations import UTTERANCES_PER_ROW, Conversation, pack_conversations
from jaxdial.tasks.planning.data import Turn, plain
from jaxdial.tasks.planning.inputs import shared_passes
from jaxdial.tasks.planning.ranker_model import LONGEST_SPAN, Ranker
from jaxdial.tasks.planning.task import BEST, Planning
from jaxdial.text.packing import bucket

_UTTERANCES, _UTTERANCE_TOKENS = 32, 64
_GOLD_SPANS = 4
_KEPT = 2 * BEST


class Best(NamedTuple):
    types: Array
    #: The likeliest listed candidates, and the likeliest spans by their flat index, with their probabilities.
    listed: tuple[Array, Array]
    spans: tuple[Array, Array]


class Ranking(Planning[Conversation]):
    @classmethod
    def learn(cls, turns: Sequence[Turn]) -> dict[str, Any]:
        labels = super().learn(turns)
        return labels | collect_precedents(turns, labels["types"], labels["topics"])

    def build(self, *backbone_arguments: Any) -> Ranker:
        self.row_length = min(128, self.backbone.config.max_length)
        self.candidates = Candidates(self.learned)
        self._listed_in_training = lru_cache(maxsize=1024)(self._listed)
        self._offset = self.backbone.tokenizer.join(np.zeros(0, np.int32))[1][0]
        return Ranker(Encoder(*backbone_arguments), self.config.top, self.candidates.counts)

    def units(self, examples: Sequence[Turn]) -> Sequence[Sequence[Turn]]:
        return self.dialogue_units(examples)

    def encode_seen(self, turns: Sequence[Turn], train: bool) -> list[Conversation]:
        tokenizer, groups = self.backbone.tokenizer, []
        most = min(_UTTERANCE_TOKENS, self.row_length) - tokenizer.special_count(1)
        for numbers in shared_passes(turns, lambda numbers: self._may_share([turns[n] for n in numbers])):
            own = tuple(replace(turns[n], history=turns[n].history[-_UTTERANCES:]) for n in numbers)
            words = tokenizer.tokenize([x.text for x in own[-1].history])
            sequences = [tokenizer.join(x.ids[:most])[0] for x in words]
            listed = self._listed_in_training(own, True) if train else self._listed(own, False)
            groups.append(Conversation(numbers, own, sequences, words, listed))
        return groups

    @staticmethod
    def _may_share(turns: Sequence[Turn]) -> bool:
        return len(turns[-1].history) <= _UTTERANCES and turns[0].dialogue == turns[-1].dialogue

    def _listed(self, turns: tuple[Turn, ...], train: bool) -> Listed:
        return self.candidates(turns, [self.given(turn) - 1 for turn in turns], train)

    def pack(self, groups: Sequence[Conversation], train: bool) -> list[Pack[Conversation]]:
        return pack_conversations(groups, self.row_length)

    def collate(self, pack: Pack[Conversation]) -> Arrays:
        utterances, groups = pack.shape[0] * UTTERANCES_PER_ROW, pack.groups
        firsts = np.cumsum([1, *(len(group.sequences) for group in groups)])
        said = [x for group in groups for x in group.turns[-1].history]
        turns = [(first, group, x) for first, group in zip(firsts, groups, strict=False) for x in group.turns]
        width = len(self.topics) + bucket(max(len(x.listed.names) for x in groups) - len(self.topics), 32)

        def by_utterance(values: Any, dtype: Any = np.int32) -> np.ndarray:
            """Utterance 0 is the padding's."""
            return np.roll(padded(values, utterances, *np.shape(values)[1:], dtype=dtype), 1, axis=0)

        def by_turn(values: Any) -> np.ndarray:
            return padded(values, utterances // 2, *np.shape(values)[1:])

        def by_candidate(name: str, dtype: Any) -> np.ndarray:
            tables = [getattr(group.listed, name) for group in groups]
            widened = np.concatenate([padded(x, len(x), width, *x.shape[2:], dtype=dtype) for x in tables])
            return padded(widened, utterances // 2, *widened.shape[1:], dtype=dtype)

        def by_token(name: str) -> np.ndarray:
            flags = zip(pack.sequences, (x for group in groups for x in group.words), strict=True)
            specials = self.backbone.tokenizer.special_count(1)
            return pack.spread(
                (
                    np.roll(padded(getattr(y, name)[: len(x.ids) - specials], len(x.ids)), self._offset)
                    for x, y in flags
                ),
                bool,
            )

        return pack.tokens() | {
            "can_start": by_token("can_start"),
            "can_end": by_token("can_end"),
            "opening": by_utterance(np.repeat(firsts[:-1], np.diff(firsts))),
            "is_user": by_utterance([x.role == "user" for x in said]),
            "hints": by_utterance(np.concatenate([group.listed.hints for group in groups]), np.float32),
            "turns": by_turn([first + len(turn.history) - 1 for first, _, turn in turns]),
            "given": by_turn([self.given(turn) for _, _, turn in turns]),
            "features": by_candidate("features", np.float16),
            "present": by_candidate("present", bool),
            "own": by_candidate("own", np.float32),
            # Targets, which are 0 outside training.
            "said_types": by_utterance([self.type_number.get(plain(x.goal_type), -1) + 1 for x in said]),
            "topic": by_turn([self.topic_number.get(plain(turn.topic), 0) for _, _, turn in turns]),
            "topic_spans": by_turn([self._spans(pack.offsets[n - 1 :], group, x) for n, group, x in turns]),
        }

    def _spans(self, offsets: Sequence[int], group: Conversation, turn: Turn) -> np.ndarray:
        """The flat indices of the topic's latest mentions."""
        spans = []
        wanted = regex.compile(r"\s*".join(map(regex.escape, turn.topic.replace(" ", ""))), regex.IGNORECASE)
        for said, words, offset in zip(
            turn.history if turn.topic else (), group.words, offsets, strict=False
        ):
            match = wanted.search(said.text)
            first, last = (match and words.covering(*match.span())) or (0, LONGEST_SPAN)
            if last - first < LONGEST_SPAN and last < min(_UTTERANCE_TOKENS, self.row_length) - 2:
                spans.append((offset + self._offset + first) * LONGEST_SPAN + last - first)
        return padded(spans[-_GOLD_SPANS:], _GOLD_SPANS)

    def loss(self, params: Params, pack: Arrays, key: PRNGKeyArray) -> dict[str, Array]:
        scores = self.module.apply({"params": params}, pack, True, rngs={"dropout": key})

        def type_loss(logits: Array, labels: Array) -> Array:
            return (optax.softmax_cross_entropy(logits, jax.nn.one_hot(labels - 1, len(self.types)))).sum()

        spans = scores.spans.reshape(len(scores.spans), -1)
        gold_spans = jnp.where(
            pack["topic_spans"] > 0, jnp.take_along_axis(spans, pack["topic_spans"], 1), NEVER
        )
        gold_span, any_span = jax.nn.logsumexp(gold_spans, axis=1), jax.nn.logsumexp(spans, axis=1)
        gold = jnp.logaddexp(gold_span, jnp.take_along_axis(scores.listed, pack["topic"][:, None], 1)[:, 0])
        total = jnp.logaddexp(any_span, jax.nn.logsumexp(scores.listed, axis=1))
        real = pack["turns"] > 0
        parts = {
            "type": type_loss(scores.types, pack["given"]),
            "topic": jnp.where(real & (gold > NEVER / 2), total - gold, 0).sum(),
            # Most mentioned topics are also listed, which would leave the pointer little to learn from.
            "span": 0.5 * jnp.where(real & (gold_span > NEVER / 2), any_span - gold_span, 0).sum(),
            "said_types": 0.25 * type_loss(scores.said_types, pack["said_types"]),
        }
        return parts | {"loss": jnp.array([*parts.values()]).sum(), "count": real.sum()}

    def predict(self, params: Params, pack: Arrays) -> Best:
        scores = self.module.apply({"params": params}, pack)
        both = scores.listed, scores.spans.reshape(len(scores.spans), -1)
        total = jnp.logaddexp(*(jax.nn.logsumexp(x, axis=1, keepdims=True) for x in both))
        listed, spans = (jax.lax.top_k(x - total, _KEPT) for x in both)
        return Best(jax.lax.top_k(scores.types, min(BEST, len(self.types)))[1], listed, spans)

    def name_topics(self, pack: Pack[Conversation], output: Best) -> Iterator[list[str]]:
        """A name's probabilities add up, wherever it is found. A listed name keeps its listed spelling."""
        utterance = pack.tokens()["segments"].reshape(-1) - 1
        said = [x for group in pack.groups for x in zip(group.turns[-1].history, group.words, strict=True)]

        def span_text(index: int) -> str:
            token, length = divmod(index, LONGEST_SPAN)
            one, words = said[utterance[token]]
            first = token - pack.offsets[utterance[token]] - self._offset
            return one.text[words.starts[first] : words.ends[first + length]]

        for turn, group in enumerate(x for x in pack.groups for _ in x.turns):
            names, totals = dict[str, str](), Counter[str]()
            for (scores, indices), name_of in (
                (output.listed, group.listed.names.__getitem__),
                (output.spans, span_text),
            ):
                for score, index in zip(scores[turn].tolist(), indices[turn].tolist(), strict=True):
                    if score > NEVER / 2:
                        key = plain(name := name_of(index))
                        names.setdefault(
                            key, self.topics[self.topic_number[key]] if key in self.topic_number else name
                        )
                        totals[key] += np.exp(score)
            yield [names[key] for key, _ in totals.most_common(BEST)]
