import json
import unicodedata

import chex
import jax
import numpy as np
import pytest

import jaxdial
from jaxdial import InputError
from jaxdial.tasks.facts.data import parse_example
from jaxdial.tasks.facts.dumps.corpus import build_corpus
from tests.toy import logged

LABELS = {"links", "answers", "right_keys", "hidden_key"}


def arrays(task, record, train):
    (pack,) = task.pack(task.encode([task.parse(record, "", "train")], train), train)
    return task.collate(pack)


def test_it_learns_to_answer_and_cites_the_fact(facts_run, expert, world):
    assert facts_run.metrics["hits@1"] > 95
    assert (facts_run.metrics["examples"], facts_run.metrics["answerable_examples"]) == (101, 101)
    result = expert(**world.dev[0])
    subject, relation, object_ = world.facts[0]
    assert result["id"] == world.dev[0]["id"]
    assert (result["answers"][0]["entity"], result["answers"][0]["name"]) == (object_, world.names[object_])
    assert [x["score"] for x in result["answers"]] == sorted(
        (x["score"] for x in result["answers"]), reverse=True
    )
    assert list(result["facts"][0].values())[:3] == [subject, relation, object_]


def test_an_answer_does_not_depend_on_its_batch_or_the_mesh(facts_run, expert, world):
    def firsts(results):
        return [
            (x["answers"][0]["entity"], pytest.approx(x["answers"][0]["score"], abs=1e-4)) for x in results
        ]

    together = firsts(expert.batch(world.dev[:11]))
    assert firsts([expert(**question) for question in world.dev[:11]]) == together
    assert (
        firsts(jaxdial.load(facts_run, {"mesh": {"data": 2, "model": 4}}).batch(world.dev[:11])) == together
    )


def test_labels_reach_no_input(expert, world):
    def inputs(record):
        return {name: x for name, x in arrays(expert.task, record, train=True).items() if name not in LABELS}

    chex.assert_trees_all_equal(inputs(world.dev[0]), inputs(world.dev[0] | {"answers": ["Q1"]}))

    def passage(*entities):
        mentions = [{"start": at, "end": at + 3, "entity": x} for at, x in zip((0, 7), entities, strict=True)]
        return {"text": "fox is hat", "mentions": mentions}

    chex.assert_trees_all_equal(inputs(passage("Q1", "Q2")), inputs(passage("Q3", "red")))


def test_training_masks_each_mention_and_a_long_passage_keeps_the_mask_and_its_neighbours(expert, world):
    task, (subject, _, object_) = expert.task, next(fact for fact in world.facts if fact[1] == "tint")
    filler = "and " * 500
    at, text = len(filler), f"{filler}fox is boat {filler}"
    mentions = [
        {"start": at, "end": at + 3, "entity": subject},
        {"start": at + 7, "end": at + 11, "entity": object_},
    ]
    groups = task.encode([task.parse({"text": text, "mentions": mentions}, "", "train")] * 8, train=True)
    pack = task.collate(task.pack(task.sample(groups, np.random.default_rng(0)), train=True)[0])
    ids, number = pack["ids"].reshape(-1), task.store.numbers
    fox, boat = (x.item() for x in task.backbone.tokenizer.ids(["fox", "boat"]))
    assert set(ids[pack["mask_at"]]) == {task.backbone.tokenizer.mask_id}
    seen = zip(pack["answers"][:, 0], ids[pack["mention_at"][:, 0]], pack["links"], strict=True)
    assert set(seen) == {(number[object_], fox, number[subject]), (number[subject], boat, number[object_])}


def test_with_matching_off_no_name_reaches_the_model(facts_run, expert, world):
    blind = jaxdial.load(facts_run, {"memory.match_names": False}).task
    assert arrays(expert.task, world.dev[0], train=False)["mention_at"].any()
    assert not arrays(blind, world.dev[0], train=False)["mention_at"].any()
    assert "candidates" not in arrays(blind, world.dev[0], train=False)


def test_decomposed_hangul_is_the_same_question():
    parsed = [
        parse_example({"question": unicodedata.normalize(x, "서울은?")}, "", "predict")
        for x in ("NFC", "NFD")
    ]
    assert parsed[0] == parsed[1]
    assert parsed[0].text == "서울은? [MASK]"


@pytest.mark.parametrize(
    ("record", "message"),
    [
        ({"question": " "}, "example 0: question is empty"),
        ({"question": "a" * 5001}, "at most 5000"),
        ({"question": "[MASK] is [MASK]", "answers": ["red"]}, r"2 \[MASK\] tokens"),
        ({"question": "what?"}, "answers is missing or empty"),
        ({"question": "what?", "answers": ["Paris"]}, "such as 'Paris', are not in"),
        ({"question": "ฉันคือใคร", "answers": ["red"]}, "cannot read this text's script"),
        ({"text": "a", "mentions": [{"start": 0, "end": 2, "entity": "red"}]}, "not a span"),
    ],
)
def test_bad_examples_are_named(expert, record, message):
    with pytest.raises(InputError, match=message):
        jaxdial.evaluate(expert, [record] * 2)


def test_predictions_list_each_questions_entities(expert, world, tmp_path):
    jaxdial.evaluate(expert, predictions=tmp_path / "out.json")
    assert json.loads((tmp_path / "out.json").read_text())[world.dev[0]["id"]][:1] == world.dev[0]["answers"]


def test_one_command_pretrains_on_a_corpus_and_fine_tunes_on_another_knowledge_base(world, files, tmp_path):
    build_corpus([str(world.folder / "passages.jsonl")], str(files / "encoder"), str(tmp_path / "corpus"))
    (tmp_path / "facts.csv").write_text("subject,relation,object\nnew,size,red\nQ7,cap,Q5\n")
    first = world.pretraining | {"data.train": f"tfds:{tmp_path}/corpus", "knowledge.path": str(world.folder)}
    overrides = {
        "pretrain": first | {"optimizer.learning_rate": 1e-2},
        "knowledge.path": str(tmp_path / "facts.csv"),
        "data.eval": None,
        "train.steps": 1,
        "optimizer.learning_rate": 0,
    }
    question = [{"question": "what is new?", "answers": ["red"]}]
    run = jaxdial.train(world.config, question, out=tmp_path / "run", overrides=overrides)
    parts = [
        logged(tmp_path / "run-pretrain", f"train/{x}_loss")[3]
        for x in ("entity", "context", "fact", "answer")
    ]
    assert min(parts) > 0
    assert logged(tmp_path / "run-pretrain", "train/loss")[3] == pytest.approx(sum(parts))

    def vectors(model):
        entities = [
            model.params["entities"]["kernel"][model.task.store.numbers[x]] for x in ("Q5", "Q7", "red")
        ]
        return entities, model.params["relations"]["kernel"][
            model.task.keys.relation_names.index(("cap", True))
        ]

    chex.assert_trees_all_equal(*(vectors(jaxdial.load(x)) for x in (run, tmp_path / "run-pretrain")))
    assert jaxdial.facts.list(run) == [("new", "size", "red"), ("Q7", "cap", "Q5")]
    run.path.rmtree()
    with pytest.raises(InputError, match=r"run-pretrain: was started with train\.steps = 3, not 4"):
        jaxdial.train(world.config, question, out=run, overrides=overrides | {"pretrain.train.steps": 4})


def test_it_starts_from_a_hub_encoders_layers_and_runs_without_a_fact_memory(world, files, tmp_path):
    overrides = {
        "model.pretrained": True,
        "memory.facts": False,
        "train.steps": 1,
        "optimizer.learning_rate": 0,
    }
    with pytest.raises(InputError, match="has 1 layers"):
        jaxdial.train(world.config, out=tmp_path, overrides=overrides)
    model = jaxdial.load(
        jaxdial.train(world.config, out=tmp_path, overrides=overrides | {"model.lower_layers": 0})
    )
    chex.assert_trees_all_equal(
        *map(jax.device_get, (model.params["encoder"], jaxdial.backbones.load_encoder(files / "encoder")[1]))
    )
    assert model(**world.dev[0])["facts"] == []
    with pytest.raises(InputError, match="without a fact memory"):
        jaxdial.facts.add(tmp_path, [("a", "b", "c")])
