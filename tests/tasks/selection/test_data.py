import json

import pytest

from jaxdial import InputError
from jaxdial.engine.sources import open_source
from jaxdial.tasks.selection import Selection
from tests import toy

TEXT = "One. Two. Three. "
SPANS = {"1": (0, 5), "2": (5, 10), "10": (10, 17)}
TURNS = [
    ("user", ["1"]),
    ("user", ["2"]),
    ("agent", ["10", "1"]),
    ("agent", ["2"]),
    ("user", []),
    ("agent", []),
]


def write(folder, turns=TURNS, spans=SPANS, name="d"):
    document = {
        "doc_text": TEXT,
        "spans": {id_: {"start_sp": a, "end_sp": b} for id_, (a, b) in spans.items()},
    }
    (folder / "doc2dial_doc.json").write_text(json.dumps({"doc_data": {"x": {"d": document}}}))
    turns = [
        {"turn_id": n, "role": role, "utterance": f"u{n}", "references": [{"sp_id": id_} for id_ in ids]}
        for n, (role, ids) in enumerate(turns, start=1)
    ]
    (folder / "dial.json").write_text(
        json.dumps({"dial_data": {"x": {name: [{"dial_id": "abc", "turns": turns}]}}})
    )
    return folder / "dial.json"


def test_examples_follow_the_official_protocol(tmp_path):
    first, second = open_source(Selection, write(tmp_path), "eval").examples
    assert (first.id, first.answer, [x.text for x in first.history]) == ("abc_2", TEXT, ["u1", "u2"])
    assert (second.id, second.answer, len(second.history)) == ("abc_5", "", 5)
    assert not any(utterance.grounding for utterance in second.history)
    (only,) = open_source(Selection, tmp_path / "dial.json", "train").examples
    assert only.document.covering(*only.span) == (0, 2)


def test_the_checksum_covers_the_documents(tmp_path):
    before = open_source(Selection, write(tmp_path), "eval").sha256
    assert open_source(Selection, write(tmp_path, spans=SPANS | {"1": (0, 4)}), "eval").sha256 != before


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"turns": [("user", ["7"])]}, "dial.json: dialogue abc, turn 1: its document has no span 7"),
        ({"turns": [("bot", [])]}, r"turns\[0\].role should be 'user' or 'agent'"),
        ({"spans": {"1": (0, 99)}}, "doc2dial_doc.json: document 'd': span 1 lies outside"),
        ({"name": "other"}, "has no document 'other'"),
    ],
)
def test_a_broken_file_is_named(tmp_path, change, message):
    with pytest.raises(InputError, match=message):
        open_source(Selection, write(tmp_path, **change), "eval")


def test_missing_documents_are_named(tmp_path):
    write(tmp_path).with_name("doc2dial_doc.json").unlink()
    with pytest.raises(InputError, match=r"should be beside it, in doc2dial_doc\.json"):
        open_source(Selection, tmp_path / "dial.json", "eval")


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"history": []}, "history is empty"),
        ({"history": [{"role": "user", "text": " "}]}, "history is empty"),
        ({"history": ["hello"]}, r"history\[0\] should be an object"),
        ({"document": " \n"}, "document is empty"),
        ({"document": []}, "document is empty"),
        ({"document": 3}, "document should be a text or a list of spans"),
        ({"document": ["a"] * 100_001}, "100,000 spans"),
        ({"answer": "Four."}, "the answer 'Four.' is not in the document"),
    ],
)
def test_a_bad_record_is_named(fields, message):
    record = {"history": [{"role": "User", "text": "two?"}], "document": TEXT, "answer": "Two."}
    assert Selection.parse(record, "here", "train").span == (5, 9)
    with pytest.raises(InputError, match=f"here: .*{message}"):
        Selection.parse(record | fields, "here", "train")


@pytest.mark.parametrize(("split", "count"), [("train", 2803), ("validation", 583)])
def test_the_real_files_give_their_known_counts(split, count):
    examples = open_source(
        Selection, toy.real_data(f"doc2dial-small/doc2dial_dial_{split}.json"), "eval"
    ).examples
    assert len({example.id for example in examples if example.answer}) == len(examples) == count
