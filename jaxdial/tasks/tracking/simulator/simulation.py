"""Many conversations at once: in each round, the tracker answers all of them in one batch."""

import random
from collections import Counter
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import replace
from itertools import batched
from typing import Any

from jaxdial.engine.progress import progress_bar
from jaxdial.engine.task import Result
from jaxdial.tasks.tracking.acts import allows
from jaxdial.tasks.tracking.data import EXECUTING, Act, ActRecord, Dialogue
from jaxdial.tasks.tracking.labels import Labels, argument_of
from jaxdial.tasks.tracking.simulator import policy
from jaxdial.tasks.tracking.simulator.goals import Goal, GoalGenerator
from jaxdial.tasks.tracking.simulator.phrasebook import Phrasebook
from jaxdial.tasks.tracking.simulator.understanding import Heard, Understanding
from jaxdial.text.metrics import percent

CAUSES = ("wrong_goal", "wrong_slots", "invalid_act", "ended_early", "too_many_turns")
TURNS_PER_GOAL = 8
MAX_DIALOGUES = 1_000_000
_AT_ONCE = 4096

#: Takes requests with a `history`, and gives what `predict` writes for each.
type System = Callable[[list[dict[str, Any]]], Sequence[Result]]
type Transcript = dict[str, Any]
type Conversation[T] = Generator[dict[str, Any], Result, T]


class Simulator:
    """`labels` and `wording` are the system's. The user's goals and words come from `corpus`."""

    def __init__(self, labels: Labels, wording: Phrasebook, corpus: Sequence[Dialogue]) -> None:
        self._labels, self._schema = labels, labels.services
        self._goals = GoalGenerator(labels.services, corpus)
        self._phrasebook = Phrasebook.learn(corpus, "user")
        self._understand = Understanding(wording, labels.arguments)

    def run(self, system: System, dialogues: int, seed: int) -> Iterator[Transcript]:
        """Dialogue n depends on the seed, on n and on the system, and on nothing else."""
        with progress_bar("simulate", dialogues, "dialogues") as bar:
            for numbers in batched(range(dialogues), _AT_ONCE):
                going = {n: self._converse(n, random.Random(f"{seed}/{n}")) for n in numbers}
                requests, ended = {n: next(conversation) for n, conversation in going.items()}, {}
                while requests:
                    for n, result in zip([*requests], system([*requests.values()]), strict=True):
                        try:
                            requests[n] = going[n].send(result)
                        except StopIteration as stop:
                            ended[n] = stop.value
                            del requests[n]
                            bar.update()
                yield from (ended[n] for n in numbers)

    def _converse(self, number: int, rng: random.Random) -> Conversation[Transcript]:
        """Finished: the system carried out something for each goal. Succeeded: each time, the right thing."""
        goals, history, failures = self._goals(rng), list[dict[str, Any]](), []
        finished = True
        for goal in goals:
            finished, cause = yield from self._pursue(goal, history, rng)
            failures += [cause] if cause else []
            if not finished:
                break
        if finished and self._labels.actions:
            result, _ = yield from self._exchange(goals[-1], policy.FAREWELL, Heard([]), history, rng)
            failures += ["wrong_goal"] * self._executes(result)
        return {
            "id": number,
            "goals": [{"service": x.service, "intent": x.intent, "slots": x.slots} for x in goals],
            "finished": finished,
            "succeeded": not failures,
            "failure": failures[0] if failures else None,
            "history": history,
        }

    def _pursue(
        self, goal: Goal, history: list[dict[str, Any]], rng: random.Random
    ) -> Conversation[tuple[bool, str | None]]:
        """Whether the system carried anything out, and the cause if it failed."""
        intent, acts, heard = self._schema.intent(*goal.scope), policy.opening(goal), Heard([])
        for _ in range(TURNS_PER_GOAL):
            result, heard = yield from self._exchange(goal, acts, heard, history, rng)
            if not self._is_valid(result):
                return False, "invalid_act"
            if self._executes(result):
                if (result["service"], result["intent"]) != goal.scope:
                    return True, "wrong_goal"
                wrong = policy.mistakes(goal, intent, result["slots"].get(goal.service, {}))
                return True, "wrong_slots" if wrong else None
            if heard.slots("GOODBYE"):
                return False, "ended_early"
            # Someone who is not understood tries other words: at times, everything in one breath.
            acts = policy.respond(rng.choice([goal, replace(goal, opening=[*goal.slots])]), intent, heard)
        return False, "too_many_turns"

    def _exchange(
        self, goal: Goal, acts: Sequence[Act], heard: Heard, history: list[dict[str, Any]], rng: random.Random
    ) -> Conversation[tuple[Result, Heard]]:
        said = self._phrasebook.say(goal.scope, acts, rng, heard.slots("REQUEST"), borrow=True)
        history.append({"role": "user", "text": " ".join(said)})
        result = yield {"history": history}
        scope, state = (result["service"], result["intent"]), result["slots"].get(result["service"], {})

        def with_value(act: Act) -> Act:
            """There is no service to call, so what it would return is drawn from the corpus."""
            if act.values or act.act == "REQUEST" or not act.slot:
                return act
            return act._replace(
                values=(state.get(act.slot) or self._goals.value(scope[0], act.slot, rng) or "1",)
            )

        text = self._understand.word(scope, [with_value(x) for x in _acts(result)], rng)
        history.append(
            {"role": "agent", "text": text, "acts": result["acts"], "intent": scope[1], "slots": state}
        )
        return result, self._understand(text, goal.scope)

    def _executes(self, result: Result) -> bool:
        """A system that was taught no acts carries out whatever it has understood."""
        return not self._labels.actions or any(act.act in EXECUTING for act in _acts(result))

    def _is_valid(self, result: Result) -> bool:
        service = self._schema.service.get(result["service"])
        if (
            not service
            or result["intent"] not in service.intent
            or (self._labels.actions and not result["acts"])
        ):
            return False
        intent, state = service.intent[result["intent"]], result["slots"].get(result["service"], {})
        return all(allows(service, intent, state, argument_of(act)) for act in _acts(result))


def _acts(result: Result) -> list[Act]:
    return [ActRecord.model_construct(**act).to_act() for act in result["acts"]]


def report(transcripts: Sequence[Transcript]) -> dict[str, Any]:
    causes = Counter(transcript["failure"] for transcript in transcripts)
    return {
        "success_rate": percent([transcript["succeeded"] for transcript in transcripts]),
        "finish_rate": percent([transcript["finished"] for transcript in transcripts]),
        "dialogues": len(transcripts),
        "goals_per_dialogue": sum(len(x["goals"]) for x in transcripts) / len(transcripts),
        "turns_per_dialogue": sum(len(x["history"]) for x in transcripts) / 2 / len(transcripts),
        **{cause: causes[cause] for cause in CAUSES},
    }
