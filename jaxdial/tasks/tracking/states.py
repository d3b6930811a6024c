"""From the decoder's outputs to each turn's state, which is a fold over what the turns write."""

from collections.abc import Iterator
from itertools import takewhile

import numpy as np
from jaxtyping import Array

from jaxdial.engine.task import Result
from jaxdial.tasks.tracking.acts import ActDecoder
from jaxdial.tasks.tracking.data import Dialogue
from jaxdial.tasks.tracking.labels import Labels
from jaxdial.tasks.tracking.objective import Tracked
from jaxdial.tasks.tracking.rows import Room
from jaxdial.text.syllables import split_tokens


class StateReader:
    def __init__(self, labels: Labels, carry: bool) -> None:
        self._labels, self._carry, self._acts = labels, carry, ActDecoder(labels)

    def __call__(self, dialogue: Dialogue, row: Tracked, before: Room) -> Result:
        """The last user turn's result. A labelled dialogue also gets every turn's, as `turns`."""
        states = list(self._fold(dialogue, row, before))
        results = [
            result | {"acts": self._act(result, row, turn)}
            for turn, result in states[0 if dialogue.labelled else -1 :]
        ]
        identity = {} if dialogue.id is None else {"id": dialogue.id}
        return identity | results[-1] | ({"turns": results} if dialogue.labelled else {})

    def _act(self, result: Result, row: Tracked, turn: int) -> list[Result]:
        goal, state = (result["service"], result["intent"]), result["slots"][result["service"]]
        acts = self._acts(goal, state, np.asarray(row.action[turn]), row.arguments[turn].tolist())
        return [act.to_json() for act in acts]

    def _fold(self, dialogue: Dialogue, row: Tracked, before: Room) -> Iterator[tuple[int, Result]]:
        labels = self._labels
        pieces = [token.piece for turn in dialogue.turns for token in split_tokens(turn.text)]

        def spell(steps: Array) -> str:
            parts = takewhile(bool, steps.tolist())
            return "".join(
                pieces[x - before.tokens - 1] if x > 0 else labels.outputs[-x] for x in parts
            ).strip()

        slots: dict[str, dict[str, str]] = {}
        latest: dict[str, str] = {}
        users = sum(turn.role == "user" for turn in dialogue.turns)
        for turn in range(before.turns + 1, before.turns + 1 + users):
            intents: dict[str, str] = {}
            for frame, goal in enumerate(row.goals[turn].tolist()):
                service, intent = labels.goals[goal]
                if goal and service not in intents:
                    carries = self._carry and (frame or not row.restarts[turn])
                    written = {
                        slot: (odds, spell(steps))
                        for slot, odds, steps in zip(
                            labels.asked[goal - 1],
                            row.odds[turn, frame].tolist(),
                            row.written[turn, frame],
                            strict=False,
                        )
                        if steps[0]
                    }
                    state = slots.get(service, {}) if carries else {}
                    state = state | {slot: value for slot, (odds, value) in written.items() if odds > 0}
                    if not frame:
                        state |= self._acts.needed(
                            labels.goals[goal], state, written, np.asarray(row.action[turn])
                        )
                    intents[service] = intent
                    slots = slots | {service: {slot: value for slot, value in state.items() if value}}
            service, intent = next(iter(intents.items()))
            latest = latest | intents
            yield turn, {"service": service, "intent": intent, "intents": latest, "slots": slots}
