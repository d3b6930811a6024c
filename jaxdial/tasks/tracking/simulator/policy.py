"""The user's policy: the next acts toward a goal, and whether the system has carried it out."""

from collections.abc import Iterable, Mapping

from jaxdial.tasks.tracking.data import Act
from jaxdial.tasks.tracking.schema import Intent, plain
from jaxdial.tasks.tracking.simulator.goals import Goal
from jaxdial.tasks.tracking.simulator.understanding import Heard

FAREWELL = (Act("THANK_YOU"), Act("GOODBYE"))


def opening(goal: Goal) -> list[Act]:
    return [Act("INFORM_INTENT", "intent", (goal.intent,)), *_inform(goal, goal.opening)]


def respond(goal: Goal, intent: Intent, heard: Heard) -> list[Act]:
    """Answers a question, accepts or corrects a confirmation, and otherwise states the goal again."""
    requested, confirmed = heard.slots("REQUEST"), heard.slots("CONFIRM")
    understood = not heard.scopes or goal.scope in heard.scopes
    if understood and requested and requested.keys() <= goal.slots.keys():
        return _inform(goal, requested)
    if understood and confirmed:
        wrong = mistakes(goal, intent, {slot: value for slot, value in confirmed.items() if slot})
        if not wrong:
            return [Act("AFFIRM")]
        if all(slot in goal.slots for slot in wrong):
            return [Act("NEGATE"), *_inform(goal, wrong)]
    return [*[Act("NEGATE")] * bool(confirmed), *opening(goal)]


def mistakes(goal: Goal, intent: Intent, values: Mapping[str, str]) -> list[str]:
    """The slots that are missing or differ. One that the user left alone may hold its default."""
    defaults = {slot: x for slot, x in intent.optional_slots.items() if slot in values}
    wanted = defaults | dict(goal.slots)
    return [slot for slot in intent.slots if plain(values.get(slot, "")) != plain(wanted.get(slot, ""))]


def _inform(goal: Goal, slots: Iterable[str]) -> list[Act]:
    return [Act("INFORM", slot, (goal.slots[slot],)) for slot in slots]
