"""Requests in a tracker's domain: it asks for what is missing, confirms, and calls the user's function."""

import random
from collections.abc import Collection, Sequence
from functools import partial
from itertools import takewhile
from typing import Any, cast

import regex

from jaxdial.assistant.functions import Functions, arguments, by_goal, describe
from jaxdial.assistant.phrases import FORBIDS, REFUSES, phrase
from jaxdial.assistant.thresholds import Thresholds
from jaxdial.assistant.turns import Call, Claim, Exchange, Goal, Reply, State, margin
from jaxdial.engine.model import Model
from jaxdial.tasks.tracking import Tracking
from jaxdial.tasks.tracking.data import EXECUTING, MAX_TOKENS, Act, ActRecord
from jaxdial.text.familiarity import familiarity, grams_of

_REMEMBERED = 20  # Exchanges.
_ASIDES = 1  # Exchanges about other things, after which the tracker's question still stands.
_ASKING = {"REQUEST", "CONFIRM", "OFFER", "OFFER_INTENT", "REQ_MORE"}


class Requests:
    def __init__(self, model: Model, functions: Functions, thresholds: Thresholds) -> None:
        self._model, self._task, self._least = model, cast(Tracking, model.task), thresholds
        self._schema = self._task.labels.services
        self._functions = by_goal(functions, self._schema)

    def claim(self, text: str, state: State) -> Claim:
        dialogue = self._model.parse({"history": self._history(text, state)}, "the turn")
        (result,) = self._model.run([[dialogue]])
        service, intent = result["service"], result["intent"]
        goal = Goal(service=service, intent=intent, slots=tuple(sorted(result["slots"][service].items())))
        acts = [ActRecord(**act).to_act() for act in result["acts"]]

        values = (regex.finditer(regex.escape(x), text, regex.IGNORECASE) for _, x in goal.slots)
        grams = grams_of(text, [found.span() for places in values for found in places])
        familiar = familiarity(grams, self._task.base.knows)
        if _answers(text, goal, state):
            strength = margin(familiar if grams else any(map(str.isalnum, text)), self._least.answer)
        else:
            agreement = self._task.base.goals(dialogue)[1][-1, self._task.labels.goal_number[service, intent]]
            is_request = agreement >= self._least.goal and not FORBIDS.search(text)
            strength = margin(familiar, self._least.request) if is_request else -1
        return Claim(strength, partial(self._answer, text, goal, acts, state))

    def _history(self, text: str, state: State) -> list[dict[str, Any]]:
        """The tracker's own exchanges since the last goodbye. It never met the others' in training."""
        own = (x for x in reversed(state.exchanges) if x.reply.component == "tracker")
        history: list[dict[str, Any]] = [{"role": "user", "text": text}]
        room, finished = MAX_TOKENS - len(text), 0
        for exchange in takewhile(lambda x: not _has(x.acts, {"GOODBYE"}), own):
            room -= len(exchange.user) + len(exchange.wording)
            finished += _has(exchange.acts, EXECUTING)
            if room < 0 or len(history) > 2 * _REMEMBERED or (self._task.labels.forgets and finished > 1):
                break
            agent = {"role": "agent", "text": exchange.wording, "acts": [*map(Act.to_json, exchange.acts)]}
            history[:0] = {"role": "user", "text": exchange.user}, agent
        return history

    def _answer(self, text: str, goal: Goal, acts: Sequence[Act], state: State) -> Exchange:
        intent, slots = self._schema.intent(goal.service, goal.intent), dict(goal.slots)
        if _confirming(goal, state) and REFUSES.search(text):
            return self._say(text, goal, [Act("GOODBYE")], phrase("cancelled", text))
        # A tracker that was taught no acts carries out whatever it has understood.
        if self._task.labels.actions and not _has(acts, EXECUTING):
            return self._say(text, goal, acts)
        if missing := [slot for slot in intent.required_slots if slot not in slots]:
            return self._say(text, goal, [Act("REQUEST", missing[0])])
        if intent.is_transactional and not _confirming(goal, state):
            values = [Act("CONFIRM", slot, (slots[slot],)) for slot in intent.slots if slot in slots]
            return self._say(text, goal, values or [Act("CONFIRM")])

        done = [Act("NOTIFY_SUCCESS") if x.act == "NOTIFY_FAILURE" else x for x in acts]
        if (goal.service, goal.intent) not in self._functions:
            return self._say(text, goal, done, phrase("no function", text))
        name, function = self._functions[goal.service, goal.intent]
        given = arguments(function, intent, slots)
        passed = tuple((slot, value) for slot, value in given.items() if value is not None)
        call = partial(Call, function=name, arguments=passed)
        try:
            returned = function(**given)
        except Exception as error:  # The user's code. The conversation goes on, and shows the cause.
            return self._say(text, goal, done, phrase("failed", text), call(error=describe(error)))
        said = None if returned is None else str(returned)
        return self._say(text, goal, done or [Act("NOTIFY_SUCCESS")], said, call())

    def _say(
        self, text: str, goal: Goal, acts: Sequence[Act], instead: str | None = None, call: Call | None = None
    ) -> Exchange:
        """An act about a value that only a service could know goes unsaid."""
        slots = dict(goal.slots)
        filled = [
            act._replace(values=(slots[act.slot],)) if act.slot in slots and not act.values else act
            for act in acts
        ]
        known = [act for act in filled if act.values or not act.slot or act.act == "REQUEST"]
        known = known or [Act("NOTIFY_SUCCESS")] * bool(call)
        wording = " ".join(self._task.wording.say((goal.service, goal.intent), known, random.Random(0)))
        said = (wording or phrase("no evidence", text)) if instead is None else instead
        reply = Reply(text=said, component="tracker", evidence=(goal, call) if call else (goal,))
        return Exchange(user=text, reply=reply, acts=tuple(acts), wording=wording)


def _has(acts: Sequence[Act], types: Collection[str]) -> bool:
    return any(act.act in types for act in acts)


def _goal(exchange: Exchange) -> Goal | None:
    return next((x for x in exchange.reply.evidence if isinstance(x, Goal)), None)


def _answers(text: str, goal: Goal, state: State) -> bool:
    """Whether the tracker has just asked something about this goal, and this is no question in return."""
    latest = [x for x in state.exchanges[-1 - _ASIDES :] if _goal(x)]
    asked = _goal(latest[-1]) if latest and _has(latest[-1].acts, _ASKING) else None
    return bool(asked and asked.intent == goal.intent) and not text.endswith(("?", "？"))


def _confirming(goal: Goal, state: State) -> bool:
    """Whether the reply just before asked the user to confirm this very goal, with these values."""
    return any(_has(x.acts, {"CONFIRM"}) and _goal(x) == goal for x in state.exchanges[-1:])
