"""The paper's GPT-2 and BART planners. Both write the type, a line break, and the topic."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Any

import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, PRNGKeyArray

from jaxdial.backbones import GPT2, Bart, BartConfig, GPT2Config, Trie, generate_labels
from jaxdial.backbones.cache import Prompts
from jaxdial.backbones.hub import Params
from jaxdial.backbones.tokenizer import Tokens
from jaxdial.engine import runtime
from jaxdial.engine.batches import Arrays, Pack, padded, row_packs
from jaxdial.tasks.planning.data import Turn, plain
from jaxdial.tasks.planning.inputs import shared_passes
from jaxdial.tasks.planning.task import BEST, Planning, Ranked, with_given
from jaxdial.text.packing import bucket

_LABEL_TOKENS = 32


@dataclass(frozen=True)
class Prompted:
    """One sequence, and for each of its turns: its last prompt token, its given type, and its target."""

    numbers: Sequence[int]
    sequences: tuple[Tokens]
    last: Sequence[int]
    given: Sequence[int]
    targets: Sequence[Sequence[int]]


class Writing(Planning[Prompted]):
    def pretrained(self, weights: Params, turns: Sequence[Turn]) -> Params:
        return weights

    @cached_property
    def _written(self) -> tuple[list[list[int]], list[list[int]], int]:
        """The tokens of each type and of each topic, and the line break between them."""
        tokenizer, most = self.backbone.tokenizer, min(_LABEL_TOKENS, self.length // 8)
        types, topics = (tokenizer.ids([f" {name}" for name in names]) for names in (self.types, self.topics))
        return (
            [x[:most].tolist() for x in types],
            [x[:most].tolist() for x in topics],
            int(tokenizer.ids(["\n"])[0][-1]),
        )

    @cached_property
    def tries(self) -> tuple[Trie, Trie]:
        """One of the types, and one with a set for each type, in which it comes before every topic."""
        types, topics, line = self._written
        typed = ([[*own, line, *topic] for topic in topics] for own in types)
        return Trie.build(types, end=line), Trie.build(*typed, end=self.backbone.tokenizer.end_id)

    def target(self, turn: Turn) -> list[int]:
        """Empty outside training, where a turn has no labels."""
        if not turn.topic:
            return []
        types, topics, line = self._written
        own_type, own_topic = self.type_number[plain(turn.goal_type)], self.topic_number[plain(turn.topic)]
        return [*types[own_type], line, *topics[own_topic], self.backbone.tokenizer.end_id]

    def collate(self, pack: Pack[Prompted]) -> Arrays:
        last = [
            offset + x for offset, group in zip(pack.offsets, pack.groups, strict=True) for x in group.last
        ]
        targets = [target for group in pack.groups for target in group.targets]
        if any(targets):
            count = bucket(sum(map(len, targets)), self._targets_unit)
            written = {name: padded(x, count) for name, x in self.lay_out(last, targets).items()}
            return pack.tokens() | written | {"targets": padded(np.concatenate(targets), count)}
        count = 1 if len(last) == 1 else bucket(len(last), self._targets_unit // 16)
        given = [x for group in pack.groups for x in group.given]
        return pack.tokens() | {
            "last": padded(last, count),
            "given": padded(given, count),
            "real": padded([1] * len(last), count),
        }

    @property
    def _targets_unit(self) -> int:
        return max(32, self.row_length // 4)

    @abstractmethod
    def lay_out(self, last: Sequence[int], targets: Sequence[Sequence[int]]) -> dict[str, Sequence[int]]:
        """For each target token: its turn's number from 1, as "target_turns", and what `states` needs."""

    @abstractmethod
    def states(self, model: Any, pack: Arrays, train: bool = False) -> Array:
        """The hidden state before each target token."""

    @abstractmethod
    def prompts(self, model: Any, pack: Arrays) -> Prompts: ...

    def init(self, key: PRNGKeyArray) -> Params:
        return self.module.init(key, self.sample_pack(), method=self.states)["params"]

    def loss(self, params: Params, pack: Arrays, key: PRNGKeyArray) -> dict[str, Array]:
        model = self.module.bind({"params": params}, rngs={"dropout": key})
        logits = model.logits(self.states(model, pack, train=True))
        losses = optax.softmax_cross_entropy_with_integer_labels(logits, pack["targets"])
        return {"loss": (losses * (pack["target_turns"] > 0)).sum(), "count": pack["target_turns"].max()}

    def predict(self, params: Params, pack: Arrays) -> Ranked:
        prompts, (of_types, of_topics) = self.prompts(self.module.bind({"params": params}), pack), self.tries
        types = generate_labels(self.module, params, prompts, of_types, pack["real"], beams=BEST).indices
        roots = (with_given(pack["given"], types[:, 0]) + 1) * pack["real"]
        return Ranked(
            types, generate_labels(self.module, params, prompts, of_topics, roots, beams=BEST).indices
        )


class GPT2Writing(Writing):
    """A dialogue is one sequence. Each turn's prompt and target are a branch that later turns cannot see."""

    backbone_kind = GPT2Config

    def build(self, *backbone_arguments: Any) -> GPT2:
        self.row_length = self.length
        return GPT2(*backbone_arguments)

    def units(self, examples: Sequence[Turn]) -> Sequence[Sequence[Turn]]:
        return self.dialogue_units(examples)

    def pack(self, groups: Sequence[Prompted], train: bool) -> list[Pack[Prompted]]:
        """A step's few dialogues would fill rows of one length badly."""
        if train and runtime.on_cpu():
            return row_packs(groups, [self.length * thirds // 3 for thirds in (2, 3, 4)])
        return super().pack(groups, train)

    def encode_seen(self, turns: Sequence[Turn], train: bool) -> list[Prompted]:
        said, profiles = self.inputs.utterances(turns), self.inputs.profiles(turns)
        (prompt,) = self.backbone.tokenizer.ids(["\n"])
        branches = [[*prompt, *self.target(turn)[:-1]] for turn in turns]
        # What a turn reads must not depend on its label, so the longest target always has room.
        reserved = len(prompt) + 2 * min(_LABEL_TOKENS, self.length // 8) + 1

        def trunk(turn: Turn) -> list[np.ndarray]:
            return [profiles[turn.profile], *(said[x] for x in turn.history[-self.length :])]

        def fits(numbers: list[int]) -> bool:
            beside = max(reserved, sum(len(branches[n]) for n in numbers))
            return sum(map(len, trunk(turns[numbers[-1]]))) + beside <= self.length

        groups = []
        for numbers in shared_passes(turns, fits):
            profile, *history = trunk(turns[numbers[-1]])
            ends = [*accumulate(map(len, history), initial=0)]
            whole = np.concatenate(history)
            done = max(0, len(profile) + len(whole) + reserved - self.length)  # Only a lone turn is cut.
            ids, forks, last = [*profile], [0] * len(profile), []
            for fork, number in enumerate(numbers, start=1):
                end = ends[min(len(turns[number].history), len(history))]
                last.append(len(ids) + end - done + len(prompt) - 1)
                ids += [*whole[done:end], *branches[number]]
                forks += [0] * (end - done) + [fork] * len(branches[number])
                done = end
            own = [turns[number] for number in numbers]
            tokens = Tokens(np.array(ids, np.int32), np.array(forks, np.int32))
            groups.append(
                Prompted(numbers, (tokens,), last, [*map(self.given, own)], [*map(self.target, own)])
            )
        return groups

    def lay_out(self, last: Sequence[int], targets: Sequence[Sequence[int]]) -> dict[str, Sequence[int]]:
        places = [at + n for at, target in zip(last, targets, strict=True) for n in range(len(target))]
        return {"places": places, "target_turns": _turn_numbers(targets)}

    def states(self, model: Any, pack: Arrays, train: bool = False) -> Array:
        states = model(pack["ids"], pack["segments"], pack["types"], train=train)
        return states.reshape(-1, states.shape[-1])[pack["places"]]

    def prompts(self, model: Any, pack: Arrays) -> Prompts:
        return model.prompts(pack["ids"], pack["segments"], pack["types"], last=pack["last"])


class BartWriting(Writing):
    backbone_kind = BartConfig

    def build(self, *backbone_arguments: Any) -> Bart:
        self.row_length = max(self.length, min(2 * self.length, 512))
        return Bart(*backbone_arguments)

    def encode_seen(self, turns: Sequence[Turn], train: bool) -> list[Prompted]:
        return [
            Prompted([number], (tokens,), [0], [self.given(turn)], [self.target(turn)])
            for number, (turn, tokens) in enumerate(zip(turns, self.inputs.pairs(turns), strict=True))
        ]

    def lay_out(self, last: Sequence[int], targets: Sequence[Sequence[int]]) -> dict[str, Sequence[int]]:
        start = self.backbone.config.decoder_start_token_id
        written = [token for target in targets for token in (start, *target[:-1])]
        return {"written": written, "target_turns": _turn_numbers(targets)}

    def states(self, model: Any, pack: Arrays, train: bool = False) -> Array:
        written, turns = jnp.stack([pack["written"], pack["target_turns"]])[:, None]
        return model(pack["ids"], pack["segments"], written, turns, train=train, across_rows=True)[0]

    def prompts(self, model: Any, pack: Arrays) -> Prompts:
        return model.prompts(pack["ids"], pack["segments"], last=pack["last"])


def _turn_numbers(targets: Sequence[Sequence[int]]) -> list[int]:
    return [number for number, target in enumerate(targets, start=1) for _ in target]
