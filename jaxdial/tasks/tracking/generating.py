"""A corpus from a domain file: the simulator's user policy talks to a system that follows the schema."""

import random
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Literal

from etils import epath

from jaxdial.records import write_json
from jaxdial.tasks.tracking.data import Act, Dialogue, Frame, Span, Turn
from jaxdial.tasks.tracking.domain import Domain, read_domain
from jaxdial.tasks.tracking.phrasings import LABEL, VALUE, draw, slots_in
from jaxdial.tasks.tracking.schema import DONTCARE, NO_INTENT, plain
from jaxdial.tasks.tracking.sgd import dialogue_json
from jaxdial.tasks.tracking.simulator import policy
from jaxdial.tasks.tracking.simulator.goals import Goal
from jaxdial.tasks.tracking.simulator.phrasebook import fill
from jaxdial.tasks.tracking.simulator.understanding import Heard

#: `dev` has only held-out phrasings and values. `dev_seen` is new dialogues from those of `train`.
type Part = Literal["train", "dev", "dev_seen"]
#: A text, and the spans of its values.
type Words = tuple[str, list[Span]]

_GOALS = (1, 1, 2, 2, 3)
# How often the user does each of these, when there is the chance.
_LEADS_IN, _FOLLOWS_UP, _GIVES_UP, _CHANGES_A_VALUE, _DOES_NOT_CARE = 0.3, 0.5, 0.1, 0.35, 0.15


def generate_part(path: str, part: Part) -> list[Dialogue]:
    domain = read_domain(path)
    writer = _Writer(domain, part)
    held_out = round(domain.dialogues * domain.held_out)
    count = domain.dialogues - held_out if part == "train" else held_out or domain.dialogues // 5
    return [
        Dialogue(tuple(writer.turns()), f"{part}_{n}", f"{path}, dialogue {n}", writer.schema)
        for n in range(count)
    ]


def write_corpus(path: str, folder: epath.Path) -> dict[str, int]:
    """Each part as a folder in the schema-guided format. Returns the number of dialogues in each."""
    parts: tuple[Part, ...] = ("train", "dev", "dev_seen")
    corpus = {part: generate_part(path, part) for part in parts}
    for part, dialogues in corpus.items():
        write_json(folder / part / "schema.json", read_domain(path).to_schema().to_json())
        write_json(folder / part / "dialogues_001.json", [*map(dialogue_json, dialogues)])
    return {part: len(dialogues) for part, dialogues in corpus.items()}


class _Writer:
    def __init__(self, domain: Domain, part: Part) -> None:
        self.schema = domain.to_schema()
        self._domain, self._part, self._rng = domain, part, random.Random(f"{domain.seed}/{part}")
        self._own: dict[tuple[str, ...], list[str]] = {}

    def turns(self) -> Iterator[Turn]:
        rng, intents = self._rng, self._domain.intents
        name, refusing, remaining = rng.choice([*intents]), False, rng.choice(_GOALS)
        state: dict[str, str] = {}
        while remaining:
            phrasing = self._pick(intents[name].say)
            goal = self._goal(name, slots_in(phrasing))
            intent, acts = self.schema.intent(*goal.scope), [Act("NEGATE")] * refusing + policy.opening(goal)
            lead = self._domain.user.no if refusing else self._domain.user.before * (rng.random() < _LEADS_IN)
            said = [self._line(self._pick(lead))] if lead else []
            said.append(self._line(phrasing, goal.slots))
            state = {}
            while True:
                state |= {act.slot: act.values[0] for act in acts if act.act == "INFORM"}
                yield self._turn("user", said, acts, name, state)
                reply, said = self._reply(name, state, confirmed=acts == [Act("AFFIRM")])
                yield self._turn("agent", said, reply)
                done, refusing = reply[0].act == "NOTIFY_SUCCESS", reply[0].act == "CONFIRM"
                if done or rng.random() < _GIVES_UP:
                    break
                if refusing and intent.slots and rng.random() < _CHANGES_A_VALUE:
                    slot = rng.choice(intent.slots)
                    goal = replace(goal, slots={**goal.slots, slot: self._value(slot)})
                acts = policy.respond(goal, intent, Heard(reply))
                said = self._answer(acts)
            remaining -= done
            name = rng.choice(intents[name].then * (rng.random() < _FOLLOWS_UP) or [*intents])
        yield self._turn(
            "user", [self._line(self._pick(self._domain.user.bye))], policy.FAREWELL, NO_INTENT, state
        )
        yield self._turn("agent", [self._line(rng.choice(self._domain.agent.bye))], [Act("GOODBYE")])

    def _pick(self, lines: Sequence[str]) -> str:
        """One of this part's. Lists that are equal are split alike, and a list of one is not split."""
        if (key := tuple(lines)) not in self._own:
            distinct = sorted({plain(line): line for line in lines}.values())
            random.Random(f"{self._domain.seed}/{distinct}").shuffle(distinct)
            count = max(self._domain.held_out > 0, round(len(distinct) * self._domain.held_out))
            self._own[key] = (distinct[:count] if self._part == "dev" else distinct[count:]) or distinct
        return self._rng.choice(self._own[key])

    def _value(self, name: str) -> str:
        slot = self._domain.slots[name]
        return self._pick(slot.values) if slot.values else self._rng.choice([*slot.choices])

    def _goal(self, intent: str, opening: Sequence[str]) -> Goal:
        slots = {slot: self._value(slot) for slot in opening}
        for slot in self._domain.intents[intent].required:
            if slot not in slots:
                indifferent = self._domain.slots[slot].dontcare and self._rng.random() < _DOES_NOT_CARE
                slots[slot] = DONTCARE if indifferent else self._value(slot)
        return Goal(self._domain.name, intent, slots, opening)

    def _answer(self, acts: Sequence[Act]) -> list[Words]:
        user, said = self._domain.user, []
        for act, slot, values in acts:
            if act != "INFORM":
                lines = user.yes if act == "AFFIRM" else user.no
            elif values == (DONTCARE,):
                lines = user.dontcare
            else:
                lines = (
                    user.correct
                    if acts[0].act == "NEGATE"
                    else self._domain.slots[slot].answer or user.answer
                )
            said.append(self._line(self._pick(lines), {slot: "".join(values)}, slot))
        return said

    def _reply(self, name: str, state: Mapping[str, str], confirmed: bool) -> tuple[list[Act], list[Words]]:
        """Asks for the first missing slot, confirms if the intent wants that, and then reports success."""
        intent, agent, choice = self._domain.intents[name], self._domain.agent, self._rng.choice
        if missing := next((slot for slot in intent.required if slot not in state), None):
            question = choice(self._domain.slots[missing].ask or agent.ask)
            return [Act("REQUEST", missing)], [self._line(question, {}, missing)]
        confirming = intent.confirm and not confirmed
        line = choice(intent.confirm if confirming else intent.done or agent.done)
        said = [self._line(line, state)]
        if not confirming:
            return [Act("NOTIFY_SUCCESS"), *(Act("INFORM", x, (state[x],)) for x in slots_in(line))], said
        said += [
            self._line(choice(agent.detail), state, slot) for slot in state if slot not in slots_in(line)
        ]
        return [Act("CONFIRM", slot, (value,)) for slot, value in state.items()] or [Act("CONFIRM")], said

    def _line(self, phrasing: str, values: Mapping[str, str] | None = None, about: str = "") -> Words:
        """`about` is the slot that {value} and {label} mean. Only open values have spans."""
        parts = draw(phrasing, self._rng)
        template = tuple(about if n % 2 and part == VALUE else part for n, part in enumerate(parts))
        words, spelled = dict(values or {}), set()
        for slot in template[1::2]:
            if slot == LABEL:
                words[slot] = self._domain.label(about)
            elif words[slot] == DONTCARE:
                words[slot] = self._rng.choice(self._domain.agent.dontcare)
            elif choices := self._domain.slots[slot].choices:
                words[slot] = self._rng.choice(choices[words[slot]])
            else:
                spelled.add(slot)
        text, spans = fill(template, words)
        return text, [span for span in spans if span.slot in spelled]

    def _turn(
        self,
        role: str,
        said: Sequence[Words],
        acts: Sequence[Act],
        intent: str = NO_INTENT,
        state: Mapping[str, str] | None = None,
    ) -> Turn:
        text, spans = "", []
        for words, own in said:
            text += " " * bool(text and words)
            spans += [Span(slot, start + len(text), end + len(text)) for slot, start, end in own]
            text += words
        values = {slot: (value,) for slot, value in (state or {}).items()}
        return Turn(role, text, (Frame(self._domain.name, tuple(acts), tuple(spans), intent, values),))
