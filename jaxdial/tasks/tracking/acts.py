"""The next system act: the likeliest action, with its likeliest arguments, that the schema allows."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from jaxdial.tasks.tracking.data import EXECUTING, Act
from jaxdial.tasks.tracking.labels import Argument, Labels
from jaxdial.tasks.tracking.schema import Intent, Service

_NEED_ALL_SLOTS = EXECUTING | {"CONFIRM"}


def allows(service: Service, intent: Intent, state: Mapping[str, str], argument: Argument) -> bool:
    """Ask only for what is missing, confirm only what is known, and call a service only with all it needs."""
    act, slot, named = argument
    if act in _NEED_ALL_SLOTS and not all(name in state for name in intent.required_slots):
        return False
    if act == "REQUEST":
        return slot in intent.slots and slot not in state
    if act == "CONFIRM" and slot:
        return slot in intent.slots and (slot in state or slot in intent.optional_slots)
    return named in service.intent if named else slot in ("", "count") or slot in service.slot


class ActDecoder:
    def __init__(self, labels: Labels) -> None:
        self._labels = labels
        self._of_type: dict[str, list[tuple[int, Argument]]] = defaultdict(list)
        for argument, number in labels.argument_number.items():
            self._of_type[argument[0]].append((number, argument))
        self._needs_all = np.array([not _NEED_ALL_SLOTS.isdisjoint(types) for types in labels.actions], bool)

    def needed(
        self,
        goal: tuple[str, str],
        state: Mapping[str, str],
        guesses: Mapping[str, tuple[float, str]],
        action: np.ndarray,
    ) -> dict[str, str]:
        """The guesses for the missing required slots, if with them an act is likelier than any without them.

        Each guess has its log odds. This finds what the user only implies, as in "a taxi to get there".
        """
        missing = [slot for slot in self._labels.services.intent(*goal).required_slots if not state.get(slot)]
        if not missing or not all(slot in guesses for slot in missing):
            return {}
        with_them, without = (
            action[1:].max(where=x, initial=-np.inf) for x in (self._needs_all, ~self._needs_all)
        )
        worth_it = with_them + sum(min(0, guesses[slot][0]) for slot in missing) > without
        return {slot: guesses[slot][1] for slot in missing if worth_it and self._needs_all.any()}

    def __call__(
        self, goal: tuple[str, str], state: Mapping[str, str], action: np.ndarray, arguments: Sequence[float]
    ) -> list[Act]:
        """No acts if the schema allows no action."""
        service = self._labels.services.service[goal[0]]
        intent = service.intent[goal[1]]

        def best(act: str) -> list[Argument]:
            allowed = [(arguments[n], x) for n, x in self._of_type[act] if allows(service, intent, state, x)]
            if act == "CONFIRM":  # The user is to hear every value that the service will get.
                allowed = [(np.inf if x[1] in state else logit, x) for logit, x in allowed]
            return [x for logit, x in allowed if logit > 0] or [x for _, x in sorted(allowed)[-1:]]

        def values(act: str, slot: str, named: str) -> tuple[str, ...]:
            if act == "CONFIRM" and slot:
                return (state.get(slot) or intent.optional_slots[slot],)
            return (named,) if named else ()

        for number in np.argsort(-action[1:], kind="stable"):
            chosen = [best(act) for act in self._labels.actions[number]]
            if all(chosen):
                return [Act(x[0], x[1], values(*x)) for own in chosen for x in own]
        return []
