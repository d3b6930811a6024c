import json

import jax
import pytest

import jaxdial
from jaxdial import InputError
from jaxdial.cli import main
from jaxdial.tasks.planning.data import read_durecdial


@pytest.fixture(scope="module")
def trained(plans):
    def run_of(kind):
        if not (plans / f"{kind}_run").exists():
            steps = {"gpt2": 600, "bart": 300}.get(kind, 120)
            jaxdial.train(plans / f"{kind}.toml", out=plans / f"{kind}_run", overrides={"train.steps": steps})
        return jaxdial.Run(plans / f"{kind}_run")

    return run_of


@pytest.mark.parametrize("kind", ["ranker", "bert", "gpt2", "bart"])
def test_each_kind_learns_and_answers_a_request_as_it_answers_a_dialogue(plans, trained, kind):
    assert trained(kind).metrics["all_type_hit@1"] > 60  # Of three types.
    assert trained(kind).metrics["all_topic_hit@1"] > 45
    planner, turns = (
        jaxdial.load(trained(kind), {"mesh.data": 1}),
        read_durecdial(str(plans / "dev.txt"), "eval"),
    )
    requests = [
        {
            "id": x.id,
            "history": [{"role": y.role, "text": y.text} for y in x.history],
            "profile": dict(x.profile),
            "goal_type": x.goal_type,
        }
        for x in turns
    ]
    results = planner.batch(requests[::-1])[::-1]
    assert results == planner.predict(turns, "test")
    assert all((len({*x["types"]}), len({*x["topics"]})) == (3, 5) for x in results)
    # The topic follows a given type, even against the model's own, and without one follows that.
    told, free = planner.batch([requests[0] | {"goal_type": x} for x in ("say goodbye", None)])
    assert (told["types"], free) == (free["types"], results[0])
    assert told["topics"] != free["topics"]


def test_the_ranker_names_topics_that_it_was_never_trained_on(trained):
    assert trained("ranker").metrics["unseen_examples"] == 6
    assert trained("ranker").metrics["unseen_topic_hit@1"] >= 50
    said = ["what is the fox?", "day", "and then"]
    history = [{"role": ("user", "agent")[n % 2], "text": text} for n, text in enumerate(said)]
    planner = jaxdial.load(trained("ranker"), {"mesh.data": 1})
    assert planner(history=history, profile={"colour": "Mauve"})["topics"][0] == "Mauve"


def test_compare_lists_and_plots_runs_of_any_task(trained, run, reader, tmp_path, capsys):
    runs = [trained("ranker"), trained("bert"), run]
    with pytest.raises(SystemExit, match="0"):
        main(["compare", *map(str, runs), "--plot", str(tmp_path / "a.svg")])
    header, *lines = capsys.readouterr().out.splitlines()
    assert header.split()[:6] == ["#", "run", "task", "metric", "score", "parameters"]
    assert [line.split()[2:5] for line in lines] == [
        [task, key, f"{x.metrics[key]:.2f}"]
        for x, (task, key) in zip(runs, [("planning", "topic_hit@1")] * 2 + [("reading", "f1")], strict=True)
    ]
    assert (tmp_path / "a.svg").read_text().count('id="axes_') == 4
    (row,) = json.loads(json.dumps(jaxdial.compare([run], score="exact_match")))
    assert row["score"] == run.metrics["exact_match"]
    assert row["parameters"] == sum(x.size for x in jax.tree.leaves(reader.params))
    with pytest.raises(InputError, match="has no score 'F1'; did you mean f1"):
        jaxdial.compare([run], score="F1")
    with pytest.raises(InputError, match=r"should end in \.png"):
        jaxdial.compare([run], plot=tmp_path / "a.json")
    with pytest.raises(InputError, match="not a run folder"):
        jaxdial.compare([tmp_path])
