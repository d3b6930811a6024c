import json
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

import jaxdial
from jaxdial import InputError, cli


def ask(run, questions):
    return jaxdial.load(run, {"mesh.data": 1}).batch([{"question": question} for question in questions])


def test_new_entities_and_relations_are_answered_without_training(own_run):
    # Enough of them to make the entity table taller.
    names = ["".join(random.Random(n).choices("abcdefgh", k=6)) for n in range(200)]
    facts = [(name, "cap", f"{name}x") for name in names] + [("zzzzz", "boat door", "Q1")]
    assert jaxdial.facts.add(own_run, facts) == {"added": 201, "removed": 0, "new_entities": 401}
    results = ask(own_run, [*(f"what hat is {name}?" for name in names), "boat door zzzzz?"])
    right = [result["answers"][0]["entity"] == fact[2] for result, fact in zip(results, facts, strict=True)]
    assert sum(right) >= 195
    assert right[-1]


def test_answers_follow_a_replaced_object_and_a_removed_fact_is_not_cited(own_run, world):
    replaced, removed = world.facts[:20], world.facts[20:40]
    counts = jaxdial.facts.add(own_run, [(s, r, "Q899") for s, r, _ in replaced], replace=True)
    assert (counts["added"], counts["removed"]) == (20, 20)
    jaxdial.facts.remove(own_run, removed)
    results = ask(own_run, [question["question"] for question in world.dev[:40]])
    assert [result["answers"][0]["entity"] for result in results[:20]] == ["Q899"] * 20
    cited = {(x["subject"], x["relation"], x["object"]) for result in results for x in result["facts"]}
    assert not cited & {*replaced, *removed}


def test_any_sequence_of_edits_leaves_what_a_set_would_hold(own_run, world):
    rng, expected = random.Random(0), set(world.facts)
    pool = [*world.facts[:4], *((s, r, "other") for s, r, _ in world.facts[:4])]
    for _ in range(25):
        some, action = rng.sample(pool, 3), rng.choice(["add", "replace", "remove"])
        if action == "remove":
            jaxdial.facts.remove(own_run, expected.intersection(some))
            expected -= set(some)
        else:
            jaxdial.facts.add(own_run, some, replace=action == "replace")
            keys = {fact[:2] for fact in some if action == "replace"}
            expected = {fact for fact in expected if fact[:2] not in keys} | set(some)
        assert sorted(jaxdial.facts.list(own_run)) == sorted(expected)


def test_a_failed_edit_changes_nothing(own_run, world, monkeypatch):
    jaxdial.facts.add(own_run, [("a", "cap", "b")])
    before = jaxdial.facts.list(own_run)
    with pytest.raises(
        InputError, match=r"does not have the fact \('Q1', 'cap', 'red'\); nothing was removed"
    ):
        jaxdial.facts.remove(own_run, [world.facts[0], ("Q1", "cap", "red")])
    with pytest.raises(InputError, match="fact 1: should be a subject, a relation and an object"):
        jaxdial.facts.add(own_run, [("c", "cap", "d"), ("c", "cap")])

    def fill_the_disk(path, content):
        path.write_text(content[:9].decode())
        raise OSError("No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(type(jaxdial.Run(own_run).path), "write_bytes", fill_the_disk, raising=True)
        with pytest.raises((OSError, InputError)):
            jaxdial.facts.add(own_run, [("c", "cap", "d")])
    assert jaxdial.facts.list(own_run) == before


def test_edits_at_the_same_time_are_all_kept(own_run):
    with ThreadPoolExecutor(4) as editors:
        list(editors.map(lambda n: jaxdial.facts.add(own_run, [("a", "cap", f"b{n}")]), range(8)))
    assert len(jaxdial.facts.list(own_run, "a")) == 8


def test_names_stand_for_ids_unless_they_are_ambiguous(own_run, world, tmp_path):
    name = world.names["Q800"]
    assert jaxdial.facts.add(own_run, [(name, "Tint", "red")])["new_entities"] == 0
    assert ("Q800", "tint", "red") in jaxdial.facts.list(own_run, name.upper())
    (tmp_path / "facts.tsv").write_text("subject\trelation\tobject\nQ9000\ttint\tred\n")
    (tmp_path / "entities.tsv").write_text(f"id\tname\nQ9000\t{name}\n")
    assert jaxdial.facts.add(own_run, tmp_path / "facts.tsv")["new_entities"] == 1
    with pytest.raises(InputError, match="is the name of Q800, Q9000; write one of those ids"):
        jaxdial.facts.add(own_run, [(name, "tint", "blue")])


def test_only_a_finished_facts_run_is_edited(own_run, run):
    with pytest.raises(InputError, match="is a reading run"):
        jaxdial.facts.add(run, [("a", "b", "c")])
    (own_run / "metrics.json").unlink()
    with pytest.raises(InputError, match="still being trained"):
        jaxdial.facts.add(own_run, [("a", "b", "c")])


def test_what_the_command_lists_it_can_remove_and_add(own_run, tmp_path, capsys):
    def command(*arguments):
        with pytest.raises(SystemExit, match="0"):
            cli.main(["facts", *map(str, arguments)])
        return capsys.readouterr().out

    jaxdial.facts.add(own_run, [("Q0", "별명", '=1+1\t"x"')])
    table = command("list", own_run, "Q0")
    (tmp_path / "some.tsv").write_text(table)
    assert json.loads(command("remove", own_run, tmp_path / "some.tsv"))["removed"] == 3
    assert jaxdial.facts.list(own_run, "Q0") == []
    assert json.loads(command("add", own_run, tmp_path / "some.tsv"))["added"] == 3
    assert command("list", own_run, "Q0") == table
