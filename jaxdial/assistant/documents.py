"""Answers from documents: retrieval first, then the reader, then the selector, or else the passage itself."""

import math
from contextlib import suppress
from itertools import takewhile
from typing import cast

from jaxdial.assistant.library import Library, passage
from jaxdial.assistant.phrases import phrase
from jaxdial.assistant.thresholds import Thresholds
from jaxdial.assistant.turns import Exchange, Passage, Reply, State
from jaxdial.engine.model import Model
from jaxdial.errors import InputError
from jaxdial.tasks.reading import Reading
from jaxdial.text.retrieval import Hit

_READ = 3  # Passages.
_SURE = 0.25  # The score at which an answer vouches for a passage that is only likely.
_SECTION = 6_000  # Characters of a document that the selector chooses from.
_REMEMBERED = 6  # Exchanges.


class Documents:
    def __init__(
        self, library: Library, reader: Model | None, selector: Model | None, thresholds: Thresholds
    ) -> None:
        self._library, self._reader, self._selector, self._least = library, reader, selector, thresholds

    def reply(self, text: str, state: State) -> Reply | None:
        latest = reversed(state.exchanges[-_REMEMBERED:])
        thread = [*takewhile(lambda x: x.reply.component == "documents", latest)][::-1]
        before = [x for exchange in thread[-1:] for x in exchange.reply.evidence if isinstance(x, Passage)]
        hits = self._library.index.search(text, _READ, context=" ".join(x.user for x in thread[-1:]))
        likely = [hit for hit in hits if hit.coverage >= self._least.likely_passage]

        # A model refuses a script that it cannot read, and the passage can still be shown.
        with suppress(InputError):
            if self._reader and likely and (reply := self._read(self._reader, text, likely)):
                return reply
        for hit in likely:
            found = self._library.passages[hit.number]
            if hit.coverage >= self._least.passage or any(x.source == found.source for x in before):
                with suppress(InputError):
                    if self._selector:
                        return self._select(self._selector, text, hit, thread)
                said = f"{phrase('closest', text)}\n{found.text}" if self._reader else found.text
                return Reply(text=said, component="documents", evidence=(found,))
        return None

    def _read(self, reader: Model, text: str, hits: list[Hit]) -> Reply | None:
        """An answer counts for more the more of the question its passage holds."""
        passages = [self._library.passages[hit.number] for hit in hits]
        results = reader.batch({"question": text, "context": x.text} for x in passages)
        # A reader that never met an unanswerable question answers anything, so it vouches for no passage.
        sure = _SURE if cast(Reading, reader.task).may_abstain else math.inf
        answers = [
            (result["score"] * hit.coverage**2, result["answer"], found)
            for hit, found, result in zip(hits, passages, results, strict=True)
            if result["answer"] and (hit.coverage >= self._least.passage or result["score"] >= sure)
        ]
        if not answers:
            return None
        _, answer, found = max(answers, key=lambda x: x[0])
        return Reply(text=answer, component="documents", evidence=(found,))

    def _select(self, selector: Model, text: str, hit: Hit, thread: list[Exchange]) -> Reply:
        found = self._library.passages[hit.number]
        whole = self._library.texts[found.source]
        start, end = self._library.around(hit.number, _SECTION)
        history = [
            {"role": role, "text": said}
            for exchange in thread
            if any(isinstance(x, Passage) and x.source == found.source for x in exchange.reply.evidence)
            for role, said in (("user", exchange.user), ("agent", exchange.reply.text))
        ]
        result = selector(history=[*history, {"role": "user", "text": text}], document=whole[start:end])
        chosen = passage(found.source, whole, start + result["start"], start + result["end"])
        return Reply(text=chosen.text, component="documents", evidence=(chosen,))
