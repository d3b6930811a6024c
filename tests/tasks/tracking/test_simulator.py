import json
import random
from collections import Counter
from itertools import pairwise

import pytest

import jaxdial
from jaxdial import InputError
from jaxdial.engine.sources import locate
from jaxdial.tasks.tracking.config import Model
from jaxdial.tasks.tracking.data import Act
from jaxdial.tasks.tracking.generating import generate_part
from jaxdial.tasks.tracking.labels import Labels
from jaxdial.tasks.tracking.sgd import read_corpus
from jaxdial.tasks.tracking.simulator.goals import GoalGenerator
from jaxdial.tasks.tracking.simulator.phrasebook import Phrasebook
from jaxdial.tasks.tracking.simulator.simulation import CAUSES, Simulator, report
from jaxdial.tasks.tracking.simulator.understanding import Understanding
from tests.toy import real_data


class Told(Simulator):
    """Passes the user's acts along, so that a system can be right without reading."""

    def _exchange(self, goal, acts, heard, history, rng):
        exchange = super()._exchange(goal, acts, heard, history, rng)
        next(exchange)
        history[-1] |= {"meant": acts, "service": goal.service}
        try:
            exchange.send((yield {"history": history}))
        except StopIteration as stop:
            return stop.value


def perfect(labels, history):
    states, scope = {}, None
    for turn in history[::2]:
        for act, slot, values in turn["meant"]:
            if act == "INFORM_INTENT":
                scope, states = (turn["service"], values[0]), {} if labels.forgets else states
            if act == "INFORM":
                states.setdefault(turn["service"], {})[slot] = values[0]
    intent, state, last = (
        labels.services.intent(*scope),
        states.get(scope[0], {}),
        history[-1]["meant"][-1].act,
    )
    if last == "GOODBYE":
        acts = [Act("GOODBYE")]
    elif missing := [slot for slot in intent.required_slots if slot not in state]:
        acts = [Act("REQUEST", missing[0])]
    elif intent.is_transactional and last != "AFFIRM":
        acts = [Act("CONFIRM", slot, (state[slot],)) for slot in intent.slots if slot in state]
    else:
        acts = [Act("NOTIFY_SUCCESS")]
    return {"service": scope[0], "intent": scope[1], "slots": states, "acts": [x.to_json() for x in acts]}


def simulated(corpus, spoil=lambda result, history: result, count=200):
    labels = Labels.collect(corpus[0].schema, corpus, Model())
    simulator = Told(labels, Phrasebook.learn(corpus, "agent").commonest(), corpus)

    def system(requests):
        return [spoil(perfect(labels, x["history"]), x["history"]) for x in requests]

    return list(simulator.run(system, count, seed=0))


def when(act, change):
    return lambda result, _: result | change(result) if result["acts"][0]["act"] == act else result


def acts(*names):
    return lambda _: {"acts": [Act(*name.split()).to_json() for name in names]}


def other_goal(result):
    slots = {"Cafe": {"drink": "x", "size": "small", "time": "y"}}
    return {"intent": "Order" if result["intent"] == "BookTable" else "BookTable", "slots": slots}


def with_values(change):
    return lambda result: {"slots": {"Cafe": {x: change(y) for x, y in result["slots"]["Cafe"].items()}}}


@pytest.fixture(scope="module")
def korean():
    return generate_part(locate("domains/smart_home.toml"), "dev")


@pytest.mark.parametrize(
    ("name", "least"), [("cafe", 100), ("korean", 100), ("sgd-seen/dev", 90), ("kochat/dev", 100)]
)
def test_a_perfect_system_succeeds_on_any_corpus(dialogues, korean, name, least):
    corpus = {"cafe": dialogues, "korean": korean}.get(name) or read_corpus(str(real_data(name)))
    summary = report(simulated(corpus))
    assert summary["success_rate"] >= least
    assert summary["turns_per_dialogue"] >= summary["goals_per_dialogue"] >= 1


@pytest.mark.parametrize(
    ("cause", "finished", "spoil"),
    [
        ("wrong_goal", True, when("NOTIFY_SUCCESS", other_goal)),
        ("wrong_goal", True, when("GOODBYE", acts("NOTIFY_SUCCESS"))),
        ("wrong_slots", True, when("NOTIFY_SUCCESS", with_values(lambda value: value + "s"))),
        ("invalid_act", False, when("NOTIFY_SUCCESS", acts())),
        ("invalid_act", False, when("NOTIFY_SUCCESS", acts("REQUEST nothing"))),
        ("ended_early", False, when("NOTIFY_SUCCESS", acts("GOODBYE"))),
        ("too_many_turns", False, when("NOTIFY_SUCCESS", acts("REQ_MORE"))),
    ],
)
def test_a_system_that_is_wrong_on_purpose_fails_for_its_cause(dialogues, cause, finished, spoil):
    summary = report(simulated(dialogues, spoil, 50))
    assert {name: summary[name] for name in CAUSES} == dict.fromkeys(CAUSES, 0) | {cause: 50}
    assert (summary["success_rate"], summary["finish_rate"]) == (0, 100 * finished)


def test_a_missed_dontcare_fails_the_dialogue(dialogues):
    transcripts = simulated(
        dialogues, when("NOTIFY_SUCCESS", with_values(lambda x: x.replace("dontcare", "small")))
    )
    indifferent = ["dontcare" in str(x["goals"]) for x in transcripts]
    assert any(indifferent)
    assert [x["failure"] == "wrong_slots" for x in transcripts] == indifferent


def test_the_user_corrects_a_wrong_confirmation(dialogues):
    def mishear_once(result, history):
        if not any(x.act == "NEGATE" for turn in history[::2] for x in turn["meant"]):
            result["acts"] = [
                x | {"values": ["mud"]} if x["slot"] == "drink" and x["values"] else x for x in result["acts"]
            ]
        return result

    transcripts = [x for x in simulated(dialogues, mishear_once) if x["goals"][0]["intent"] == "Order"]
    for transcript in transcripts:
        heard, said = next(x for x in pairwise(transcript["history"]) if "mud" in x[0]["text"])
        assert transcript["succeeded"]
        assert transcript["goals"][0]["slots"]["drink"] in said["text"], heard
    assert transcripts


def test_goals_follow_each_other_as_in_the_corpus(dialogues):
    def transitions(sequences):
        pairs = Counter(pair for goals in sequences for pair in pairwise([None, *goals, None]))
        return {pair: count / pairs.total() for pair, count in pairs.items()}

    done = [
        [x.turn.frames[0].intent for x in d.exchanges() if x.reply[0].act == "NOTIFY_SUCCESS"]
        for d in dialogues
    ]
    generate, rng = GoalGenerator(dialogues[0].schema, dialogues), random.Random(0)
    drawn = [[goal.intent for goal in generate(rng)] for _ in range(5000)]
    assert transitions(drawn) == pytest.approx(transitions(done), abs=0.015)


def test_the_user_understands_what_the_system_says(korean):
    labels = Labels.collect(korean[0].schema, korean, Model())
    understand = Understanding(Phrasebook.learn(korean, "agent").commonest(), labels.arguments)
    for exchange in (x for dialogue in korean for x in dialogue.exchanges()):
        scope = "SmartHome", exchange.turn.frames[0].intent
        heard = understand(understand.word(scope, exchange.reply, random.Random(0)), scope)
        assert sorted(heard.acts) == sorted(exchange.reply)


def test_a_seed_gives_the_same_transcripts_under_any_hash_seed(tracker, cafe, printed, tmp_path):
    """The manual's commands ran in another process, with PYTHONHASHSEED=1."""
    summary = jaxdial.simulate(tracker, 200, transcripts=tmp_path / "again.jsonl")
    assert (tmp_path / "again.jsonl").read_text() == (cafe / "cafe.jsonl").read_text()
    assert summary["success_rate"] == json.loads(printed[-2])["success_rate"]
    jaxdial.simulate(tracker, 200, seed=1, transcripts=tmp_path / "other.jsonl")
    assert (tmp_path / "other.jsonl").read_text() != (cafe / "cafe.jsonl").read_text()


def test_a_wrong_request_to_simulate_is_named(tracker, reader, cafe):
    with pytest.raises(InputError, match="this is a reading run"):
        jaxdial.simulate(reader)
    with pytest.raises(InputError, match="dialogues should be between 1 and"):
        jaxdial.simulate(tracker, 0)
    with pytest.raises(InputError, match="is the data set itself"):
        jaxdial.simulate(tracker, transcripts=cafe / "cafe.toml")
