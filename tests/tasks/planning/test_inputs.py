import copy
import random
from dataclasses import replace

import jax
import numpy as np
import pytest

from jaxdial import InputError, tasks
from jaxdial.engine.config import override, read_settings
from jaxdial.tasks.planning.candidates import Candidates, collect_precedents
from jaxdial.tasks.planning.data import FOUR_TYPES, Turn, parse_turn, plain, read_durecdial
from tests.fixtures.planning import dialogue, write_durecdial
from tests.toy import real_data

KINDS = ["ranker", "bert", "gpt2", "bart"]


def prepared(plans, kind, **overrides):
    task, config = tasks.configure(override(read_settings(plans / f"{kind}.toml"), overrides), kind)
    return task.prepare(config, read_durecdial(str(plans / "train.txt"), "train"))


def inputs(task, path, record):
    turns = read_durecdial(str(write_durecdial(path, [record])), "eval")
    return [task.collate(pack) for pack in task.pack(task.encode(turns, train=False), train=False)]


def same(one, other):
    return len(one) == len(other) and jax.tree.all(jax.tree.map(np.array_equal, one, other))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("setting", ["history", "predicted_type", "gold_type"])
def test_only_what_the_setting_names_reaches_an_input(plans, tmp_path, kind, setting):
    task, _ = prepared(plans, kind, inputs={"setting": setting})
    record = dialogue(random.Random(0), "fox")
    before = inputs(task, tmp_path / "a.txt", record)

    def changes(key, value, place=None):
        changed = copy.deepcopy(record)
        (changed if place is None else changed[key])[key if place is None else place] = value
        return not same(before, inputs(task, tmp_path / "a.txt", changed))

    assert not changes("goal", "[1] Say goodbye")
    assert not changes("knowledge", [["fox", "is", "red"]] * 6)
    assert not changes("conversation", "[7] it rained", 3)
    assert not changes("conversation", "it rained", 3)
    assert not changes("conversation", "the reply itself", 5)
    assert not changes("goal_topic_list", ["boat"] * 6)
    assert not changes("goal_type_list", "Say goodbye", 2)
    assert changes("goal_type_list", "Q&A", 5) == (setting == "gold_type")
    assert changes("user_profile", {"colour": "hat"}) == (setting != "history")
    assert changes("conversation", "the lamp", 2)


def test_the_one_pass_loss_equals_the_turn_by_turn_loss(plans):
    task, params = prepared(plans, "gpt2")
    turns = read_durecdial(str(plans / "train.txt"), "train")[:3]
    loss = jax.jit(lambda pack: task.loss(params, pack, jax.random.key(0))["loss"])

    def total(some):
        (group,) = task.encode(some, train=True)
        return float(loss(task.collate(replace(task.pack([group], train=True)[0], shape=(1, 96)))))

    assert total(turns) == pytest.approx(sum(total([turn]) for turn in turns), rel=1e-5)


@pytest.mark.parametrize("kind", KINDS)
def test_a_long_dialogue_is_cut_as_each_of_its_turns_would_be(plans, tmp_path, kind):
    task, _ = prepared(plans, kind)
    record = dialogue(random.Random(0), "fox " * 30)
    record |= {key: record[key] * 12 for key in ("conversation", "goal_type_list")} | {
        "goal_topic_list": ["fox"] * 72
    }
    turns = read_durecdial(str(write_durecdial(tmp_path / "a.txt", [record])), "train")
    for train in (True, False):
        groups = task.encode(turns, train)
        assert [number for group in groups for number in group.numbers] == list(range(36))
        assert all(task.collate(pack) for pack in task.pack(groups, train))
        assert same(groups[-1].sequences, task.encode(turns[-1:], train)[0].sequences)


def test_a_training_dialogue_gets_the_features_that_the_others_give(plans):
    turns = read_durecdial(str(plans / "train.txt"), "train")
    learned = prepared(plans, "ranker")[0].learned
    for number in ("0", "65"):
        own, others = ([x for x in turns if (x.dialogue == number) == is_own] for is_own in (True, False))
        without = learned | {
            "precedents": collect_precedents(others, learned["types"], learned["topics"])["precedents"]
        }
        types = [learned["types"].index(x.goal_type) for x in own]
        ours, expected = Candidates(learned)(own, types, True), Candidates(without)(own, types, False)
        for name in ("features", "present", "hints"):
            np.testing.assert_allclose(getattr(ours, name), getattr(expected, name), atol=2e-3)
        np.testing.assert_array_equal(
            Candidates(learned).counts[types] - ours.own, Candidates(without).counts[types]
        )
    assert not ours.present[0, ours.names.index(own[0].topic)]


def test_the_system_speaks_first_after_a_greeting(tmp_path):
    record = dialogue(random.Random(0), "fox")
    record["goal_type_list"][0] = "寒暄"
    turns = read_durecdial(str(write_durecdial(tmp_path / "a.txt", [record])), "eval")
    assert [[x.role for x in turn.history] for turn in turns] == [["agent", "user"], ["agent", "user"] * 2]


@pytest.mark.parametrize("language", ["en", "zh"])
def test_durecdial_has_its_scored_examples_and_no_markers(language):
    turns = read_durecdial(str(real_data(f"durecdial2-small/{language}_dev.txt")), "eval")
    assert sum(plain(turn.goal_type) in FOUR_TYPES for turn in turns) == 279
    assert not any(x.text.startswith("[") for turn in turns for x in turn.history)


def test_scores_by_hand(plans):
    task, _ = prepared(plans, "bert")
    labels = [("Q&A", "Fox"), ("Music recommendation", "new song"), ("Say goodbye", "Say goodbye")]
    turns = [Turn((), goal_type=x, topic=y) for x, y in labels]
    result = {"types": ["q&a", "x", "y", "Music recommendation"], "topics": ["fox", "New Song!"]}
    third = pytest.approx(100 / 3)
    assert task.score(turns, [result] * 3) == {
        **{"type_hit@1": 50, "type_hit@3": 50, "type_hit@5": 100, "all_type_hit@1": third},
        **{"topic_hit@1": 50, "topic_hit@3": 100, "topic_hit@5": 100, "all_topic_hit@1": third},
        **{"qa_type_hit@1": 100, "qa_topic_hit@1": 100, "music_type_hit@1": 0, "music_topic_hit@1": 0},
        **{"unseen_topic_hit@1": 0, "scored_examples": 2, "unseen_examples": 1},
    }
    assert task.score(turns[2:], [result])["scored_examples"] == 1


def test_mistakes_are_placed(plans, tmp_path):
    good = dialogue(random.Random(0), "fox")
    with pytest.raises(InputError, match=r"a.txt, line 2: goal_type_list has 1 entries for 6 utterances"):
        read_durecdial(
            str(write_durecdial(tmp_path / "a.txt", [good, good | {"goal_type_list": ["x"]}])), "eval"
        )
    history = [{"role": "user", "text": "a"}]
    for record, message in [
        ({"history": []}, "history is empty"),
        ({"history": history, "profile": "likes jazz"}, "profile should be a valid dictionary"),
        ({"history": history, "profile": {"a": ["b"] * 500}}, "profile has over 500"),
    ]:
        with pytest.raises(InputError, match=f"line 1: {message}"):
            parse_turn(record, "line 1", "predict")
    with pytest.raises(InputError, match="did you mean Say goodbye"):
        prepared(plans, "bert")[0].check(
            [parse_turn({"history": history, "goal_type": "say goodby"}, "", "predict")], ""
        )
    with pytest.raises(InputError, match="model_type"):
        prepared(plans, "gpt2", model={"kind": "bart"})
