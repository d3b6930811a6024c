"""Scores over the user's frames. A value is right if it equals any listed spelling, ignoring case."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from jaxdial.engine.task import Result
from jaxdial.tasks.tracking.data import Dialogue, State, changes, same_value
from jaxdial.tasks.tracking.schema import NO_INTENT
from jaxdial.tasks.tracking.sgd import dialogue_json, state_json
from jaxdial.text.metrics import percent


def score_dialogues(dialogues: Sequence[Dialogue], results: Sequence[Result]) -> dict[str, Any]:
    right: dict[str, list[bool]] = defaultdict(list)
    pairs: dict[str, list[tuple[State, State]]] = defaultdict(list)
    for dialogue, result in zip(dialogues, results, strict=True):
        earlier: Result = {"slots": {}}
        for (_, turn, before, reply), tracked in zip(dialogue.exchanges(), result["turns"], strict=True):
            for frame in turn.frames:
                state = _state(tracked, frame.service)
                right["joint_goal"].append(len(state) == len(frame.state) == _shared(state, frame.state))
                right["intent_accuracy"].append(tracked["intents"].get(frame.service) == frame.intent)
                pairs["slot_f1"].append((state, frame.state))
                own = changes(before.get(frame.service, {}), frame.state)
                # A value that stands is no news, in whichever of its spellings it is written again.
                known = {
                    slot: frame.state[slot]
                    if slot not in own and same_value(x, frame.state.get(slot, ()))
                    else x
                    for slot, x in _state(earlier, frame.service).items()
                }
                pairs["turn_slot_f1"].append((changes(known, state), own))
            if reply:
                acts = {(act["act"], act["slot"]) for act in tracked["acts"]}
                right["act_type_accuracy"].append({x for x, _ in acts} == {act.act for act in reply})
                right["act_accuracy"].append(acts == {act[:2] for act in reply})
            earlier = tracked
    scores = {name: percent(x) for name, x in right.items()} | {name: _f1(x) for name, x in pairs.items()}
    return scores | {"turns": sum(len(result["turns"]) for result in results)}


def official_dialogue(dialogue: Dialogue, id_: str, result: Result) -> dict[str, Any]:
    """The dialogue with the predicted states in its user frames, and no other label."""
    record, tracked = dialogue_json(dialogue), iter(result["turns"])
    record["dialogue_id"] = id_
    for turn in record["turns"]:
        services, own = (
            [x["service"] for x in turn["frames"]],
            next(tracked) if turn["speaker"] == "USER" else {},
        )
        turn["frames"] = [
            {"service": x, "state": state_json(own["intents"].get(x, NO_INTENT), _state(own, x))}
            for x in dict.fromkeys([*services, *own["slots"]] if own else [])
        ]
    return record


def _state(tracked: Result, service: str) -> State:
    return {slot: (value,) for slot, value in tracked["slots"].get(service, {}).items()}


def _shared(predicted: State, gold: State) -> int:
    return sum(same_value(values, gold.get(slot, ())) for slot, values in predicted.items())


def _f1(pairs: Sequence[tuple[State, State]]) -> float:
    total = sum(len(predicted) + len(gold) for predicted, gold in pairs)
    return 200 * sum(_shared(*pair) for pair in pairs) / total if total else 100.0
