"""Training on words and values that the tracker has not seen, as it will meet them in use."""

import random
import string
from collections import defaultdict
from dataclasses import replace

from jaxdial.tasks.tracking.config import Noise
from jaxdial.tasks.tracking.data import Dialogue, Span, Turn
from jaxdial.tasks.tracking.labels import Labels
from jaxdial.tasks.tracking.schema import plain
from jaxdial.text.syllables import Token, split_tokens

_UNKNOWN = 0.3


class Disguise:
    """Rewrites a dialogue with made-up values, and with made-up words among the user's own."""

    def __init__(self, settings: Noise, labels: Labels) -> None:
        self._settings, self._longest = settings, labels.longest_value
        self._open = {slot for slot, is_open in zip(labels.slots, labels.is_open, strict=True) if is_open}
        self._known: dict[str, list[str]] = defaultdict(list)
        for word in labels.words:
            if len(tokens := split_tokens(word)) == 1:
                self._known[tokens[0].kind].append(word)

    def __call__(self, dialogue: Dialogue, rng: random.Random) -> Dialogue:
        spans = ((turn, span) for turn in dialogue.turns for frame in turn.frames for span in frame.spans)
        values = {plain(text := turn.text[span.start : span.end]): text for turn, span in spans}
        new = {
            key: self._value(x, rng)
            for key, x in values.items()
            if key and rng.random() < self._settings.values
        }
        return replace(dialogue, turns=tuple(self._turn(turn, new, rng) for turn in dialogue.turns))

    def _turn(self, turn: Turn, new: dict[str, str], rng: random.Random) -> Turn:
        rate = self._settings.words * (turn.role == "user")
        text, done, moved = "", 0, {}
        for start, end in sorted({span[1:] for frame in turn.frames for span in frame.spans}):
            if start >= done:
                text += self._words(turn.text[done:start], rate, rng)
                value = new.get(plain(turn.text[start:end]), turn.text[start:end])
                moved[start, end] = len(text), len(text) + len(value)
                text, done = text + value, end
        frames = tuple(
            replace(
                frame,
                spans=tuple(Span(x.slot, *moved[x[1:]]) for x in frame.spans if x[1:] in moved),
                state={
                    slot: tuple(new.get(plain(x), x) for x in xs)
                    if (frame.service, slot) in self._open
                    else xs
                    for slot, xs in frame.state.items()
                },
            )
            for frame in turn.frames
        )
        return Turn(turn.role, text + self._words(turn.text[done:], rate, rng), frames)

    def _words(self, text: str, rate: float, rng: random.Random) -> str:
        if not rate:
            return text
        words = []
        for word in text.split(" "):
            chance = rng.random() if word else 1
            if chance < rate:
                made_up = self._value(word, rng)
                words += rng.choice([[made_up], [made_up], [word, made_up], [made_up, word]])
            else:
                words.append(word)
        return " ".join(words)

    def _value(self, value: str, rng: random.Random) -> str:
        """Like `value`, with some or all of its tokens replaced, and often longer or shorter."""
        tokens, rate = split_tokens(value), rng.uniform(0.2, 1.2)
        pieces = [
            x.piece if rng.random() > rate else x.piece[0] * x.piece[0].isspace() + self._like(x, rng)
            for x in tokens
        ]
        for _ in range(rng.choice((0, 0, 0, 1, 1, 2, 3)) if tokens else 0):
            model = rng.choice(tokens)
            space = " " * (model.kind != "syllable" or rng.random() < 0.3)
            pieces.insert(
                rng.randint(0, len(pieces)), space + self._like(model, rng) + " " * (model.kind != "syllable")
            )
        if len(pieces) > 1 and rng.random() < 0.25:
            del pieces[rng.randrange(len(pieces))]
        return " ".join("".join(pieces[: self._longest]).split()) or value

    def _like(self, token: Token, rng: random.Random) -> str:
        if token.kind == "number":
            return str(rng.randrange(10 ** len(token.word) + 5))
        if token.kind == "mark":
            return token.word
        if self._known[token.kind] and rng.random() > _UNKNOWN:
            word = rng.choice(self._known[token.kind])
        elif token.kind == "syllable":
            word = chr(rng.randint(ord("가"), ord("힣")))
        else:
            word = "".join(rng.choices(string.ascii_lowercase, k=6))
        return word.capitalize() if token.piece.strip()[0].isupper() else word
