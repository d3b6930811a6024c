"""Which component takes a turn."""

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from jaxdial import api
from jaxdial.assistant.documents import Documents
from jaxdial.assistant.functions import Functions
from jaxdial.assistant.knowledge import Knowledge
from jaxdial.assistant.library import Library
from jaxdial.assistant.phrases import phrase
from jaxdial.assistant.requests import Requests
from jaxdial.assistant.thresholds import Thresholds
from jaxdial.assistant.turns import MAX_TURN_CHARACTERS, Claim, Exchange, Reply, State, Suggestion
from jaxdial.engine import runtime
from jaxdial.engine.model import Model
from jaxdial.errors import InputError
from jaxdial.text.normalize import nfc

type Runs = api.Address | Model | Iterable[api.Address | Model]

_TASKS = ("tracking", "facts", "reading", "selection", "planning")
_PLANNED_FROM = 10  # Exchanges.


class Assistant:
    """`reply, state = assistant(text, state)`. It keeps nothing itself, so one serves many conversations.

    `runs` has at most one run or loaded model of each task. `documents` is a folder of .md and .txt files.
    `functions` carry out the tracker's intents, and `profile` is given to the planner.
    """

    def __init__(
        self,
        runs: Runs = (),
        *,
        documents: api.Address | None = None,
        functions: Functions = (),
        profile: Mapping[str, Any] | None = None,
        thresholds: Thresholds | None = None,
    ) -> None:
        runtime.start()
        least, library = thresholds or Thresholds(), None if documents is None else Library(documents)
        tracker, expert, reader, selector, self._planner = map(_by_task(runs).get, _TASKS)
        if (reader or selector) and not library:
            raise InputError("a reader or a selector needs documents to answer from; name a folder of them")
        if functions and not tracker:
            raise InputError("functions carry out a tracker's intents; add a tracking run")
        if not (tracker or expert or library or self._planner):
            raise InputError("there is nothing to answer from; name some runs, or a folder of documents")
        self._requests = Requests(tracker, functions, least) if tracker else None
        self._knowledge = Knowledge(expert, least) if expert else None
        self._documents = Documents(library, reader, selector, least) if library else None
        self._profile = dict(profile or {})
        if self._planner:  # Its faults would later pass for a turn that the planner cannot read.
            request = {"history": [{"role": "user", "text": "?"}], "profile": self._profile}
            self._planner.task.parse(request, "the assistant", "predict")

    def __call__(self, text: str, state: State | None = None) -> tuple[Reply, State]:
        """The reply to `text`, and the state after it. With no state, a new conversation begins."""
        if not isinstance(text, str) or not text.strip() or len(text) > MAX_TURN_CHARACTERS:
            raise InputError(f"a turn should be a text of 1 to {MAX_TURN_CHARACTERS:,} characters")
        text, state = nfc(text.encode(errors="replace").decode().strip()), state or State()
        # The planner comes first, so that nothing can fail between a function's call and its record.
        suggestion = self._suggest(text, state)
        exchange = self._answer(text, state)
        reply = exchange.reply.model_copy(update={"suggestion": suggestion})
        exchanges = (*state.exchanges, exchange.model_copy(update={"reply": reply}))
        return reply, state.model_copy(update={"exchanges": exchanges})

    def _answer(self, text: str, state: State) -> Exchange:
        """The tracker and the facts know their own wording, and bid. Documents take what they leave."""
        claims: list[Claim | None] = []
        if self._knowledge:  # It wins a tie, since it has a fact to show, and does not act.
            with suppress(InputError):  # A script that it cannot read.
                claims.append(self._knowledge.claim(text))
        if self._requests:
            claims.append(self._requests.claim(text, state))
        if bids := [claim for claim in claims if claim and claim.strength >= 0]:
            return max(bids, key=lambda claim: claim.strength).answer()
        reply = self._documents.reply(text, state) if self._documents else None
        return Exchange(user=text, reply=reply or Reply(text=phrase("no evidence", text), component="none"))

    def _suggest(self, text: str, state: State) -> Suggestion | None:
        history = [
            {"role": role, "text": said}
            for exchange in state.exchanges[-_PLANNED_FROM:]
            for role, said in (("user", exchange.user), ("agent", exchange.reply.text))
        ]
        with suppress(InputError):  # A script that it cannot read.
            if self._planner:
                plan = self._planner(
                    history=[*history, {"role": "user", "text": text}], profile=self._profile
                )
                return Suggestion(type=plan["types"][0], topic=plan["topics"][0]) if plan["topics"] else None
        return None


def _by_task(runs: Runs) -> dict[str, Model]:
    models: dict[str, Model] = {}
    for run in [runs] if isinstance(runs, str | os.PathLike | Model) else runs:
        model = run if isinstance(run, Model) else api.load(run)
        name, task = "a loaded model" if model is run else run, model.config.task
        if task not in _TASKS:
            raise InputError(f"{name}: the assistant has no part for a {task} run")
        if task in models:
            raise InputError(f"{name}: is a second {task} run, and the assistant takes one of each task")
        models[task] = model
    return models
