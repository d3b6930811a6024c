"""From examples to arrays: the masked tokens, the mentions around the mask, and the labels."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxdial.backbones.tokenizer import Tokenized, Tokenizer, Tokens
from jaxdial.engine.batches import Arrays, Pack, one_pack, padded
from jaxdial.tasks.facts.config import FactsConfig
from jaxdial.tasks.facts.data import Example
from jaxdial.tasks.facts.names import Match, NameIndex
from jaxdial.tasks.facts.store import Keys, Store
from jaxdial.text.lexical import GramIndex
from jaxdial.text.packing import bucket

_CANDIDATES = 16
_ANSWERS = 32
_RIGHT_KEYS = 8


class Candidate(NamedTuple):
    """An entity that a question may name, with what speaks for it. The model weighs the `cues`."""

    entity: int
    mention: int
    cues: tuple[float, float, float, float]


class Masked(NamedTuple):
    """Positions count from the start of `tokens`. A mention is (first token, last token, its entity or 0)."""

    tokens: Tokens
    mask_at: int
    mentions: list[tuple[int, int, int]]
    candidates: list[Candidate]


@dataclass(frozen=True)
class Cloze:
    """Masked only when it is packed, since training first draws which mention to mask."""

    maker: "ClozeMaker"
    example: Example
    text: Tokenized
    train: bool
    #: Whether the key that holds the answer is taken out of the memory, which makes the null key right.
    hide_key: bool = False

    @cached_property
    def masked(self) -> Masked:
        return self.maker.mask(self.example, self.text)

    @property
    def sequences(self) -> tuple[Tokens]:
        return (self.masked.tokens,)


class ClozeMaker:
    def __init__(
        self, config: FactsConfig, tokenizer: Tokenizer, length: int, store: Store, keys: Keys
    ) -> None:
        self._config, self._tokenizer, self._length = config, tokenizer, length
        self._store, self._keys, self._mask_id = store, keys, tokenizer.mask_id

    @cached_property
    def names(self) -> NameIndex:
        return NameIndex(self._store.entities)

    @cached_property
    def _relation_names(self) -> GramIndex:
        return GramIndex([name.replace("_", " ") for name, _ in self._keys.relation_names])

    def encode(self, examples: Sequence[Example], train: bool) -> list[Cloze]:
        texts = self._tokenizer.tokenize([example.text for example in examples])
        return [Cloze(self, example, text, train) for example, text in zip(examples, texts, strict=True)]

    def draw(self, cloze: Cloze, rng: np.random.Generator) -> Cloze:
        example = cloze.example
        if known := [mention for mention in example.mentions or () if mention.entity in self._store.numbers]:
            start, end, entity = known[rng.integers(len(known))]
            example = replace(example, blank=(start, end), answers=(entity,))
        return replace(cloze, example=example, hide_key=rng.random() < self._config.memory.hide)

    def _context(self, example: Example) -> list[Match]:
        """A question's names, or the linked mentions nearest to a passage's blank."""
        (start, end), most, numbers = example.blank, self._config.inputs.mentions, self._store.numbers
        if example.mentions is None:
            # No name holds a NUL, so none reaches across the blank.
            return self.names.find(example.text[:start] + "\0" * (end - start) + example.text[end:], most)
        apart = [x for x in example.mentions if x.entity in numbers and (x.end <= start or end <= x.start)]
        nearest = sorted(apart, key=lambda x: abs(x.start - start))[: most - 1]
        return [Match(x.start, x.end, [numbers[x.entity]], False, False) for x in nearest]

    def mask(self, example: Example, text: Tokenized) -> Masked:
        """One [MASK] takes the blank's place. A long text is cut to the tokens around it."""
        first, last = text.covering(*example.blank) or (0, -1)
        ids = np.concatenate([text.ids[:first], [self._mask_id], text.ids[last + 1 :]])
        room = self._length - self._tokenizer.special_count(1)
        begin = max(0, min(first - room // 2, len(ids) - room))
        tokens, (offset,) = self._tokenizer.join(ids[begin : begin + room])
        masked, is_question = Masked(tokens, first - begin + offset, [], []), example.mentions is None
        if is_question and not self._config.memory.match_names:
            return masked
        for match in self._context(example):
            span = text.covering(match.start, match.end)
            if span is None or (span[0] <= last and first <= span[1]):
                continue
            low, high = (token - begin - (last - first) * (token > last) for token in span)
            if low >= 0 and high < room:
                if is_question:
                    masked.candidates.extend(self._candidates(example.text, match, len(masked.mentions)))
                masked.mentions.append((low + offset, high + offset, 0 if is_question else match.entities[0]))
        # An entity counts once, under its longest name.
        once = {candidate.entity: candidate for candidate in reversed(masked.candidates)}
        return masked._replace(candidates=sorted(once.values(), key=lambda x: x.mention)[:_CANDIDATES])

    def _candidates(self, text: str, match: Match, mention: int) -> Iterable[Candidate]:
        size, starts = math.log(match.end - match.start) - 2, self._keys.starts
        subjects = [entity for entity in match.entities if starts[entity] < starts[entity + 1]]
        for entity in subjects[:_CANDIDATES]:
            verbatim = self._store.entity(entity).name in text
            yield Candidate(entity, mention, (size, verbatim, -match.nested, -match.ragged))

    def labels(self, example: Example) -> tuple[list[int], list[int]]:
        """The known answers, and the right keys: those of a context mention that hold one of them."""
        answers = [self._store.numbers[x] for x in example.answers if x in self._store.numbers]
        subjects = (entity for match in self._context(example) for entity in match.entities)
        keys = self._keys.holding(subjects, answers)[:_RIGHT_KEYS]
        held = set(self._keys.objects[keys].flat) if len(answers) > _ANSWERS else set()
        return sorted(answers, key=lambda answer: answer not in held)[:_ANSWERS], keys

    def pack(self, clozes: Sequence[Cloze]) -> Pack[Cloze]:
        pack = one_pack(clozes, self._length)
        return replace(pack, shape=(self._config.inputs.per_pack, self._length)) if _one_shape() else pack

    def collate(self, pack: Pack[Cloze]) -> Arrays:
        labelled = pack.groups[0].train
        inputs, masked = self._config.inputs, [cloze.masked for cloze in pack.groups]
        slots = 1 if len(masked) == 1 and not (labelled or _one_shape()) else inputs.per_pack
        mentions = [
            (at + x, at + y, e) for at, m in zip(pack.offsets, masked, strict=True) for x, y, e in m.mentions
        ]
        most = slots * inputs.mentions
        mention_slots = most if _one_shape() or slots == 1 else min(most, bucket(len(mentions), slots))
        mention_table = padded(np.reshape(mentions, (-1, 3)), mention_slots, 3)

        def by_cloze(rows: Iterable[Any], *shape: int, dtype: type = np.int32) -> np.ndarray:
            array: np.ndarray = np.zeros((slots, *shape), dtype)
            for slot, row in zip(array, rows, strict=False):
                slot[: len(row)] = np.reshape(row, (-1, *shape[1:]))
            return array

        arrays = pack.tokens() | {
            "mask_at": padded([at + m.mask_at for at, m in zip(pack.offsets, masked, strict=True)], slots),
            "mention_at": mention_table[:, :2],
        }
        if self._config.memory.match_names:
            before = np.cumsum([0, *(len(m.mentions) for m in masked)])
            named = (
                [(x.entity, n + x.mention) for x in m.candidates]
                for m, n in zip(masked, before, strict=False)
            )
            questions = [c.example.text if c.example.mentions is None else "" for c in pack.groups]
            arrays |= {
                "candidates": by_cloze(named, _CANDIDATES, 2),
                "cues": by_cloze(
                    ([x.cues for x in m.candidates] for m in masked), _CANDIDATES, 4, dtype=np.float32
                ),
                "relation_overlap": by_cloze(
                    self._relation_names.cosines(questions), len(self._keys.relation_names), dtype=np.float32
                ),
            }
        if not labelled:
            return arrays

        answers, keys = zip(*(self.labels(cloze.example) for cloze in pack.groups), strict=True)
        pairs = [[(self._keys.subjects[key], self._keys.relations[key]) for key in some] for some in keys]
        hidden = [cloze.hide_key and len(some) == 1 for cloze, some in zip(pack.groups, keys, strict=True)]
        right, hide = by_cloze(pairs, _RIGHT_KEYS, 2), padded(hidden, slots)[:, None]
        return arrays | {
            "links": mention_table[:, 2],
            "answers": by_cloze(answers, _ANSWERS),
            "right_keys": right * (1 - hide[:, None]),
            "hidden_key": right[:, 0] * hide,
        }


def _one_shape() -> bool:
    """Hosts read different packs, and must agree on their shape without asking each other."""
    return jax.process_count() > 1
