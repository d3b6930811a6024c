import json
import unicodedata
from dataclasses import replace
from functools import partial

import jax
import numpy as np
import pytest

import jaxdial
from jaxdial import InputError, tasks
from jaxdial.tasks.tracking import Tracking
from jaxdial.tasks.tracking.acts import ActDecoder
from jaxdial.tasks.tracking.data import Act, Dialogue, Frame, Turn
from jaxdial.tasks.tracking.generating import generate_part
from jaxdial.tasks.tracking.objective import Tracked, frames_of
from jaxdial.tasks.tracking.scoring import score_dialogues
from jaxdial.tasks.tracking.sgd import dialogue_json, read_corpus
from tests.tasks.tracking.test_formats import SCHEMA, SYSTEM, frame, user
from tests.toy import real_data

PAPER = {"context": 0, "carry": False, "contiguous": False, "goal_first": False, "agent_acts": False}
ALL_BASES = {"slots": "history", "intent": "history", "combine_intent": "concatenation"}


def prepared(dialogues, **settings):
    _, config = tasks.configure({"task": "tracking", "precision": "float32", **settings}, "test")
    return Tracking.prepare(config, dialogues)[0]


def history(turns):
    return [{"role": x.role, "text": x.text, "acts": [act.to_json() for act in x.acts]} for x in turns]


def test_the_manual_leads_to_a_working_assistant(printed, tracker, cafe):
    report, answer = map(json.loads, printed[-2:])
    assert report["dialogues"] == 200
    assert report["success_rate"] > 40
    assert answer["intent"] == "Order"
    assert answer["slots"] == {"Cafe": {"drink": "cocoa", "size": "large"}}
    assert {(x["act"], x["slot"], *x["values"]) for x in answer["acts"]} == {
        ("CONFIRM", "drink", "cocoa"),
        ("CONFIRM", "size", "large"),
    }
    seen = generate_part(str(cafe / "cafe.toml"), "dev_seen")
    assert jaxdial.evaluate(tracker, map(dialogue_json, seen))["joint_goal"] > 90


def test_one_pass_equals_turn_by_turn_and_sees_no_label(tracker, dialogues):
    """The requests hold no state, no acts of the user, and nothing after the turn."""
    whole = [turn for result in tracker.predict(dialogues[:20], "test") for turn in result["turns"]]
    requests = [{"history": history(x.turns[: y.number + 1])} for x in dialogues[:20] for y in x.exchanges()]
    for request in requests:
        for turn in request["history"][::2]:
            del turn["acts"]
    assert tracker.batch(requests) == whole


def test_any_length_and_either_hangul_form_get_an_answer(tracker):
    long = [{"role": "user", "text": "I want a latte " * 40}, {"role": "agent", "text": ""}] * 3
    korean = [[{"role": "USER", "text": unicodedata.normalize(x, "I want a 유자차")}] for x in ("NFC", "NFD")]
    results = tracker.batch([{"id": 7, "history": x} for x in (long, *korean)])
    assert (results[0]["id"], results[0]["service"]) == (7, "Cafe")
    assert results[1] == results[2]


def test_predictions_are_in_the_corpus_format(tracker, dialogues, tmp_path):
    metrics = jaxdial.evaluate(
        tracker, map(dialogue_json, dialogues), predictions=tmp_path / "dialogues.json"
    )
    (tmp_path / "schema.json").write_text(json.dumps(dialogues[0].schema.to_json()))
    right = [
        ours.frames[0].state == gold.frames[0].state
        for predicted, dialogue in zip(read_corpus(str(tmp_path)), dialogues, strict=True)
        for ours, gold in zip(predicted.turns[::2], dialogue.turns[::2], strict=True)
    ]
    assert 100 * np.mean(right) == pytest.approx(metrics["joint_goal"])


def test_the_papers_model_learns_to_point_to_write_and_to_track_two_services(tmp_path):
    """ "downtown" is never said, so only the vocabulary can write it."""
    records = [
        {
            "turns": [
                user(f"a hotel in {said}", frame("hotel", "find_hotel", place=[value])),
                SYSTEM,
                user("and a taxi there", *(frame(x, f"find_{x}", place=[value]) for x in ("taxi", "hotel"))),
            ]
        }
        for said, value in [
            ("Soho", "Soho"),
            ("East End", "East End"),
            ("서울역", "서울역"),
            ("town", "down town"),
        ]
        * 4
    ]
    (tmp_path / "schema.json").write_text(json.dumps(SCHEMA))
    overrides = {"model": PAPER | {"width": 32, "dropout": 0}, "base": ALL_BASES, "mesh.data": 2}
    overrides |= {
        "train.steps": 100,
        "optimizer.learning_rate": 1e-2,
        "schema_file": tmp_path / "schema.json",
    }
    run = jaxdial.train(
        "tracking/smart_home_paper", records, eval_examples=records, out=tmp_path / "run", overrides=overrides
    )
    assert (run.metrics["joint_goal"], run.metrics["intent_accuracy"]) == (100, 100)
    assert "act_accuracy" not in run.metrics


def test_a_loss_ignores_padding_and_neighbours(dialogues):
    task = prepared(dialogues, model={"width": 16, "dropout": 0, "context": 2}, base=ALL_BASES)
    params, key = jax.jit(task.init)(jax.random.key(0)), jax.random.key(0)
    loss = jax.jit(jax.value_and_grad(lambda params, pack: task.loss(params, pack, key)["loss"]))

    def total(some, garbage=False, empty=False):
        (pack,) = task.pack(task.encode(some, train=True), train=True)
        arrays = task.collate(pack)
        for name in ("ids", "stems", "shapes", "positions") if garbage else ():
            arrays[name][arrays["utterance"] == 0] = 10**6
        value, gradients = loss(params, jax.tree.map(np.zeros_like, arrays) if empty else arrays)
        assert jax.tree.all(jax.tree.map(lambda x: np.isfinite(x).all(), gradients))
        return float(value)

    together = total(dialogues[:8])
    assert total(dialogues[:8], empty=True) == 0
    assert total(dialogues[:8], garbage=True) == together
    assert sum(total(dialogues[n : n + 2]) for n in range(0, 8, 2)) == pytest.approx(together, rel=1e-5)


@pytest.mark.parametrize("carry", [True, False])
@pytest.mark.parametrize("corpus", ["cafe", "sgd-seen/dev"])
def test_a_decoder_that_writes_its_targets_scores_100(dialogues, corpus, carry):
    dialogues = dialogues if corpus == "cafe" else read_corpus(str(real_data(corpus)))[::5]
    task, outputs = prepared(dialogues, model={"carry": carry}), []
    goals_of = jax.jit(jax.vmap(partial(frames_of, task.labels)))
    for pack in task.pack(task.encode(dialogues, train=True), train=True):
        x, slots = task.collate(pack), task.labels.slots_of_goal
        x["goals"] = np.array(goals_of(x["goals"], x))
        written = np.zeros((*x["goals"].shape, slots.shape[1], 48), int)
        for row, query in zip(*np.nonzero(x["query_turn"]), strict=True):
            turn, goal, slot = (x[f"query_{name}"][row, query] for name in ("turn", "goal", "slot"))
            steps = written[row, turn, [*x["goals"][row, turn]].index(goal), [*slots[goal]].index(slot)]
            steps[0] = x["query_token"][row, query] - x["query_output"][row, query]
            later = x["value_query"][row, x["step_value"][row]] == query
            steps[x["step_number"][row, later] + 1] = (x["step_token"] - x["step_output"])[row, later]
        action = np.eye(len(task.labels.actions) + 1)[x["action"]]
        outputs.append(
            (
                pack,
                Tracked(
                    x["goals"],
                    x["restarts"],
                    written,
                    np.sign(abs(written[..., 0])),
                    action,
                    2.0 * x["arguments"] - 1,
                ),
            )
        )
    scores = task.score(dialogues, task.decode(dialogues, outputs))
    assert scores.pop("turns") > 500
    assert scores.pop("act_accuracy") > 98  # After a correction, SGD's system confirms only some values.
    assert set(scores.values()) == {100}


def test_acts_obey_the_schema_whatever_the_scores(dialogues):
    labels, rng = prepared(dialogues).labels, np.random.default_rng(0)
    decode, seen = ActDecoder(labels), set()
    for _ in range(200):
        state = {slot: "x" for slot in ("drink", "size", "time") if rng.random() < 0.6}
        scores = rng.normal(size=len(labels.actions) + 1), rng.normal(size=len(labels.arguments) + 1)
        for act, slot, _ in decode(("Cafe", "Order"), state, *scores):
            seen.add(act)
            assert act != "REQUEST" or slot in {"drink", "size"} - state.keys()
            assert act not in ("CONFIRM", "NOTIFY_SUCCESS") or state.keys() >= {"drink", "size"}
            assert act != "CONFIRM" or slot != "time"
    assert seen >= {"REQUEST", "CONFIRM", "NOTIFY_SUCCESS"}


def test_scores_by_hand_and_a_missed_dontcare_is_an_error():
    first = Frame("S", intent="A", state={"x": ("8 pm", "20:00")})
    second = replace(first, state={**first.state, "y": ("dontcare",)})
    reply = Turn("agent", "", (Frame("S", (Act("REQUEST", "y"),)),))
    dialogue = Dialogue((Turn("user", "", (first,)), reply, Turn("user", "", (second,))))
    tracked = {
        "intents": {"S": "A"},
        "slots": {"S": {"x": "8 PM"}},
        "acts": [{"act": "REQUEST", "slot": "x"}],
    }
    assert score_dialogues([dialogue], [{"turns": [tracked, tracked | {"intents": {}}]}]) == {
        "joint_goal": 50,
        "intent_accuracy": 50,
        "slot_f1": 80,
        "turn_slot_f1": pytest.approx(200 / 3),
        "act_type_accuracy": 100,
        "act_accuracy": 0,
        "turns": 2,
    }


def test_data_that_does_not_fit_is_refused(tracker, cafe, dialogues, tmp_path):
    other = {"turns": [user("a hotel", frame("hotel", "find_hotel"))]}
    with pytest.raises(InputError, match="trained on none of its services, such as hotel"):
        jaxdial.evaluate(tracker, [other])
    with pytest.raises(InputError, match="without a schema; set schema_file"):
        jaxdial.train(cafe / "train.toml", [other], eval_examples=[other], out=tmp_path / "run")
    with pytest.raises(InputError, match="that run's differ"):
        prepared(dialogues).adapter(cafe / "runs/cafe/assets")
