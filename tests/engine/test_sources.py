import gzip
import hashlib
import json
from compression import zstd

import numpy as np
import pytest
import tensorflow_datasets as tfds

import jaxdial
from jaxdial import InputError, records
from jaxdial.engine.sources import open_source
from jaxdial.tasks.reading import Reading
from tests import toy


def fields(source):
    return [(x.id, x.question, x.context, x.answers, x.span) for x in source.examples]


def test_every_form_of_a_data_set_gives_the_same_examples(files, tmp_path, monkeypatch):
    content, questions = (files / "dev.json").read_bytes(), toy.questions(101, seed=1)
    (tmp_path / "dev.json.gz").write_bytes(gzip.compress(content))
    (tmp_path / "dev.json.zst").write_bytes(zstd.compress(content))
    (tmp_path / "wide.json").write_text(content.decode(), encoding="utf-16")
    (tmp_path / "dev.jsonl").write_text("\r\n\r\n".join(map(json.dumps, questions)), encoding="utf-8-sig")
    monkeypatch.setenv("JAXDIAL_DATA", str(tmp_path))

    expected = fields(open_source(Reading, files / "dev.json", "train"))
    for data in ("dev.json.gz", "dev.json.zst", "wide.json", "dev.jsonl", questions):
        assert fields(open_source(Reading, data, "train")) == expected
    assert open_source(Reading, "dev.json.gz", "eval").sha256 == hashlib.sha256(content).hexdigest()


def test_shares_of_a_file_keep_topics_apart(tmp_path):
    lines = [json.dumps(record | {"title": str(n % 10)}) for n, record in enumerate(toy.questions(50))]
    (tmp_path / "a.jsonl").write_text("\n".join(lines))
    most, rest = (
        open_source(Reading, f"{tmp_path}/a.jsonl{share}", "eval") for share in ("[:80%]", "[80%:]")
    )
    assert {x.title for x in rest.examples} == {"8", "9"}
    assert (len(most.examples), len(rest.examples), rest.split) == (40, 10, "[80%:]")


def test_a_tfds_data_set_trains_and_evaluates(config, reader, tmp_path, monkeypatch):
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path))
    monkeypatch.setattr(tfds.core.constants, "DATA_DIR", str(tmp_path))
    monkeypatch.setattr(tfds.core.utils.gcs_utils, "_is_gcs_disabled", True)
    text, questions = tfds.features.Text, toy.questions(30)
    answers = tfds.features.Sequence({"text": text(), "answer_start": np.int32})
    features = {"id": text(), "question": text(), "context": text(), "answers": answers}

    class Colours(tfds.core.GeneratorBasedBuilder, skip_registration=True):
        VERSION = "1.0.0"
        name = "colours"

        def _info(self):
            return tfds.core.DatasetInfo(
                builder=self, features=tfds.features.FeaturesDict(features), disable_shuffling=True
            )

        def _split_generators(self, downloads):
            return {"train": self._generate_examples(30), "validation": self._generate_examples(9)}

        def _generate_examples(self, count):
            yield from enumerate(questions[:count])

    Colours(data_dir=tmp_path, file_format="array_record").download_and_prepare()
    assert fields(open_source(Reading, "tfds:colours", "train")) == fields(
        open_source(Reading, questions, "train")
    )
    assert jaxdial.evaluate(reader, "tfds:colours@train[:5]")["examples"] == 5
    metrics = jaxdial.train(
        config, "tfds:colours", eval_examples="tfds:colours", out=tmp_path / "run"
    ).metrics
    assert (metrics["examples"], metrics["data_split"], metrics["train_data_split"]) == (
        9,
        "validation",
        "train",
    )
    monkeypatch.setenv("JAXDIAL_DATA", str(tmp_path))
    (tmp_path / "colours/1.0.0").rename(tmp_path / "colours/me@home")
    for folder in (f"{tmp_path}/colours/me@home/", "colours/me@home/@validation"):
        assert len(open_source(Reading, f"tfds:{folder}", "eval").examples) == 9
    (tmp_path / "colours/me@home").rename(tmp_path / "colours/1.0.0")
    with pytest.raises(InputError, match=r"colours/dataset_info\.json: no such file"):
        open_source(Reading, f"tfds:{tmp_path}/colours", "eval")
    with pytest.raises(InputError, match=r"tfds:colours@test: .*Unknown split"):
        open_source(Reading, "tfds:colours@test", "eval")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.json", b'{"data": [\n{"title" 1}]}', "a.json: invalid JSON at line 2, column 10"),
        ("a.json", b'{"data": []}', "a.json: holds no examples"),
        ("a.json", b'{"Data": []}', r"a.json: data is missing \(there is a key 'Data'\)"),
        ("a.json", b"[1]", "a.json: should be an object"),
        ("a.json", '{"data": "서울"}'.encode("cp949"), "a.json: not UTF-8"),
        ("a.json", b"[" * 10**6, "a.json: the JSON is nested too deeply"),
        (
            "a.json",
            b'{"data": [{"paragraphs": [{"context": "x", "qas": [{"question": " ", "answers": []}]}]}]}',
            r"a.json: data\[0\].paragraphs\[0\].qas\[0\].question is empty",
        ),
        ("a.json.gz", gzip.compress(b"{}" * 99)[:-9], "a.json.gz: cannot be read"),
        ("a.json.zst", b"{}" * 99, "a.json.zst: cannot be read"),
        ("a.jsonl", b'\n{"question": "x", "answers": []}', "a.jsonl, line 2: context is missing"),
        ("a.jsonl", b'{"question": "\\ud800", "context": "x", "answers": []}', "line 1: question .*unicode"),
        (
            "a.jsonl",
            b'{"question": "x", "context": "a b", "answers": [{"text": "b", "answer_start": 0}]}',
            "line 1: the answer 'b' is not at its answer_start, 0",
        ),
    ],
    ids=lambda value: value[:30],
)
def test_a_broken_file_is_named_with_the_place_and_the_cause(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        open_source(Reading, tmp_path / name, "train")


@pytest.mark.parametrize("limit", ["MAX_FILE_BYTES", "MAX_LINE_BYTES"])
def test_input_past_a_limit_is_refused(tmp_path, monkeypatch, limit):
    monkeypatch.setattr(records, limit, 1000)
    (tmp_path / "a.jsonl.gz").write_bytes(gzip.compress(b" " * 2000))
    with pytest.raises(InputError, match="limit of 1,000 bytes"):
        open_source(Reading, tmp_path / "a.jsonl.gz", "eval")
