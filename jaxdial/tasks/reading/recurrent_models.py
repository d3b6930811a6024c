"""R-Net, FusionNet, Conductor-net and the Mnemonic Reader.

docs/self-critic.md lists where they leave their papers.
"""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array

from jaxdial.nn import GRU, Additive, Fusion, Gate, Similarity, mix, weights_of
from jaxdial.tasks.reading.recurrent_base import Layout, Logits, RecurrentReader, States

_HOPS = 2
_BLOCKS = 3


def _join(*parts: Array) -> Array:
    return jnp.concatenate(parts, axis=-1)


class RNet(RecurrentReader):
    """Wang et al., 2017: gated attention to the question, then to the passage itself."""

    def read(self, words: States, text: Layout, train: bool) -> tuple[Logits, Logits]:
        width, dtype, drop = 2 * self.width, self.dtype, self.dropper(text, train)

        def match(x: States, memory: States, mask: Array) -> States:
            read = mix(weights_of(Similarity(width, dtype)(x, memory), mask), memory, dtype)
            return drop(self.over_passage(Gate(dtype)(_join(x, read)), text))

        encoded = self.encode(words, text)
        for _ in range(2):
            encoded += self.encode(drop(encoded), text)
        encoded = drop(encoded)
        question = text.asked(encoded)
        aware = match(encoded, question, text.to_question)
        passage = aware + match(aware, aware, text.to_passage)

        point, state = Additive(width, dtype), self.summary(question, text)
        start = point(passage, state[text.passage])
        state = GRU(width, dtype)(text.pool(passage, start, text.passage)[None], state)[0]
        return start, point(passage, state[text.passage])


class FusionNet(RecurrentReader):
    """Huang et al., 2018: attention that compares each word's whole history, at several levels."""

    def read(self, words: States, text: Layout, train: bool) -> tuple[Logits, Logits]:
        width, dtype, drop = 2 * self.width, self.dtype, self.dropper(text, train)

        def fuse(history: States, other: States, values: States, mask: Array) -> States:
            scores = Similarity(self.width, dtype, symmetric=True)(history, other)
            return mix(weights_of(scores, mask), values, dtype)

        low = drop(self.encode(words, text))
        high = drop(self.encode(low, text))
        history = _join(words, low, high)
        understanding = self.over_question(text.asked(_join(low, high)), text)
        levels = text.asked(low), text.asked(high), understanding
        reads = [fuse(history, text.asked(history), level, text.to_question) for level in levels]
        fused = drop(self.over_passage(_join(low, high, *reads), text))

        history = _join(history, *reads, fused)
        passage = drop(self.over_passage(_join(fused, fuse(history, history, fused, text.to_passage)), text))

        def point(state: Array) -> Logits:
            return jnp.sum(passage * self.linear(width)(state)[text.passage], axis=-1)

        state = self.summary(understanding, text)
        start = point(state)
        return start, point(GRU(width, dtype)(text.pool(passage, start, text.passage)[None], state)[0])


class ConductorNet(RecurrentReader):
    """Liu et al., 2017 (PhaseCond): a phase of attention to the question, then one to the passage itself."""

    def read(self, words: States, text: Layout, train: bool) -> tuple[Logits, Logits]:
        width, dtype, drop = 2 * self.width, self.dtype, self.dropper(text, train)

        def attend(x: States, keys: States, values: States, mask: Array) -> States:
            return mix(weights_of(mix(x, keys.swapaxes(1, 2), dtype) * width**-0.25, mask), values, dtype)

        shared = drop(self.encode(words, text))
        keys, values = text.asked(shared), self.over_question(text.asked(words), text)
        first = attend(shared, keys, values, text.to_question)
        second = attend(first, keys, values, text.to_question)
        passage = Fusion(dtype)(self.linear(width)(_join(shared, first, second)))
        for _ in range(2):
            passage = drop(Fusion(dtype)(passage, attend(passage, passage, passage, text.to_passage)))
        return _memory_pointer(self, passage, self.summary(values, text), text, _HOPS)


class MnemonicReader(RecurrentReader):
    """Hu et al., 2018: three rounds of alignment, each of which remembers the attention of the one before."""

    def read(self, words: States, text: Layout, train: bool) -> tuple[Logits, Logits]:
        dtype, drop = self.dtype, self.dropper(text, train)
        to_question, to_others = text.to_question, text.to_passage & ~jnp.eye(words.shape[1], dtype=bool)
        passage = drop(self.encode(words, text))
        question = text.asked(passage)

        aligned, past = [], None
        for block in range(_BLOCKS):
            cross = Similarity(self.width, dtype)(passage, question)
            if past:
                cross += self.param(f"cross_memory_{block}", nn.initializers.constant(3), ()) * past[0]
            aware = Fusion(dtype)(passage, mix(weights_of(cross, to_question), question, dtype))

            own = Similarity(self.width, dtype)(aware, aware)
            if past:
                own += self.param(f"own_memory_{block}", nn.initializers.constant(3), ()) * past[1]
            attended = weights_of(own, to_others)
            aligned.append(Fusion(dtype)(aware, mix(attended, aware, dtype)))

            # Reattention: how far two words' attention overlapped.
            past = [
                mix(attended, weights_of(*x, axis=1), dtype) for x in ((cross, to_question), (own, to_others))
            ]
            passage = drop(self.over_passage(_join(*aligned) if block == _BLOCKS - 1 else aligned[-1], text))
        return _memory_pointer(self, passage, self.summary(question, text), text, 1)


def _memory_pointer(
    reader: RecurrentReader, passage: States, memory: Array, text: Layout, hops: int
) -> tuple[Logits, Logits]:
    """Scores the start and then the end against a memory, which takes in what each has pointed at."""
    sides: list[Logits] = []
    for _ in range(2 * hops):
        if sides:
            memory = Fusion(reader.dtype)(memory, text.pool(passage, sides[-1], text.passage))
        recalled = memory[text.passage]
        sides.append(Additive(reader.width, reader.dtype)(passage, recalled, passage * recalled))
    return sides[-2], sides[-1]


READERS: dict[str, type[RecurrentReader]] = {
    "rnet": RNet,
    "fusionnet": FusionNet,
    "conductor": ConductorNet,
    "mnemonic": MnemonicReader,
}
