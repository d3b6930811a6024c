import json
import os

import fsspec
import pytest
from array_record.python import array_record_module
from etils.epath import backend
from fsspec.implementations.local import LocalFileSystem
from fsspec.registry import _registry
from hypothesis import given
from hypothesis import strategies as st

from jaxdial import InputError
from jaxdial.backbones import Tokenizer
from jaxdial.cli import main
from jaxdial.tasks.facts.dumps import corpus, streams, word_pieces
from jaxdial.tasks.facts.dumps.corpus import build_corpus
from jaxdial.tasks.facts.dumps.cutting import Cutter
from jaxdial.tasks.facts.dumps.passages import parse_passage
from jaxdial.tasks.facts.dumps.word_pieces import build_tokenizer
from jaxdial.tasks.facts.dumps.workers import map_in_order
from jaxdial.tasks.facts.knowledge import read_knowledge_base
from tests.tasks.facts.dumps.samples import open_corpus, passage, write_lines
from tests.toy import real_data

PASSAGES = [
    passage(f"|서울|은 {n}번째 도시다." if n % 2 else f"😀 |Café {n}| lies in |Seoul| by the river.")
    for n in range(100)
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("passages")
    build_tokenizer([write_lines(folder / "a.jsonl", PASSAGES)], str(folder / "tokenizer"), size=320)
    return folder


@pytest.fixture(scope="module")
def tokenizer(folder):
    return Tokenizer(folder / "tokenizer", "pieces")


def build(folder, out, passages=None, **options):
    return build_corpus([passages or str(folder / "a.jsonl")], str(folder / "tokenizer"), str(out), **options)


def cut(tokenizer, marked, tokens, mentions):
    return list(Cutter(tokenizer, tokens, mentions).cut(parse_passage(passage(marked), "here")))


def test_the_tokenizer_keeps_syllables_whole_and_has_a_mask(folder, tokenizer):
    from transformers import AutoTokenizer

    loaded = AutoTokenizer.from_pretrained(folder / "tokenizer")
    assert loaded.tokenize("서울 은 울서 Café [MASK]") == ["서울", "은", "울", "##서", "Café", "[MASK]"]
    assert (loaded.mask_token, loaded.pad_token_id) == ("[MASK]", 0)
    assert (tokenizer.special_count(1), tokenizer.unreadable_letter("서울은 도시다")) == (2, None)
    assert 250 < tokenizer.size <= 320


def test_the_same_text_gives_the_same_tokenizer(folder, tmp_path):
    build_tokenizer([str(folder / "a.jsonl")], str(tmp_path), size=320)
    assert (tmp_path / "tokenizer.json").read_text() == (folder / "tokenizer/tokenizer.json").read_text()


def test_a_large_text_is_sampled_evenly(monkeypatch):
    monkeypatch.setattr(word_pieces, "SAMPLE_CHARACTERS", 30)
    assert word_pieces._even_sample(f"{n:03}" for n in range(100)) == [f"{n:03}" for n in range(0, 100, 16)]


def test_a_paragraph_is_cut_between_sentences_and_then_between_words(tokenizer):
    marked = "|A| b c. |D| e |F| g. H i j k l m. |N| o p q r s t u |V W| x y"
    assert [x.text for x in cut(tokenizer, marked, 11, 10)] == [
        "A b c. D e F g.",
        "N o p q r s t u",
        "V W x y",
    ]
    assert [x.text for x in cut(tokenizer, marked, 99, 2)][:2] == ["A b c.", "D e F g. H i j k l m."]


def test_passages_with_nothing_to_learn_are_left_out(tokenizer):
    for marked in ("No mention.", "|Seoul|.", "a |\u200b| b", "a |b c d e f g h| i"):
        assert cut(tokenizer, marked, 8, 10) == []


@given(
    st.lists(st.sampled_from(["x |서울|은 ", "x |a b| ", "y", "z" * 50, " ", "다. ", "\n"])),
    st.integers(1, 3),
)
def test_every_mention_survives_in_a_passage_that_fits(tokenizer, parts, mentions):
    passages = cut(tokenizer, "".join(parts), 60, mentions)
    for x in passages:
        assert len(x.mentions) <= mentions
        assert sum(map(len, tokenizer.ids(x.segments()))) <= 58
        assert x.segments()[1::2] == [mention.entity for mention in x.mentions]
    # One that is left alone at the end of a cut has no context, so this one always has a particle.
    assert sum(x.segments()[1::2].count("서울") for x in passages) == parts.count("x |서울|은 ")


def test_records_come_back_through_tfds(folder, tmp_path, monkeypatch):
    monkeypatch.setattr(corpus, "SHARD_PASSAGES", 30)
    monkeypatch.setenv("JAXDIAL_DATA", str(tmp_path))
    counts = build(folder, tmp_path / "corpus", validation=0.2)
    train, held = (list(open_corpus("corpus", purpose).examples) for purpose in ("train", "eval"))
    assert counts == {"train_passages": len(train), "validation_passages": len(held), "mentions": 150}
    assert 10 < len(held) < 30
    expected = [
        {"text": x["text"], "mentions": {key: [m[key] for m in x["mentions"]] for key in x["mentions"][0]}}
        for x in PASSAGES
    ]
    assert train == [record for record in expected if record not in held]
    assert held == [record for record in expected if record not in train]

    (tmp_path / "corpus/passages-train.array_record-00001").write_bytes(b"damaged")
    with pytest.raises(InputError, match="tfds:corpus, record 30: its shard is missing or damaged"):
        open_corpus("corpus").examples[30]


def test_mentions_may_be_rows_or_columns_in_any_order():
    columns = {"text": "a b", "mentions": {"start": [2, 0], "end": [3, 1], "entity": ["b", "a"]}}
    assert parse_passage(columns, "here") == parse_passage(passage("|a| |b|"), "here")
    columns["mentions"]["end"].pop()
    with pytest.raises(InputError, match="here: not a passage"):
        parse_passage(columns, "here")


def test_a_corpus_is_known_by_its_content_and_not_by_the_workers(folder, tmp_path, monkeypatch):
    monkeypatch.setattr(streams, "_PIECE_BYTES", 500)
    monkeypatch.setattr(streams, "BLOCK_BYTES", 500)
    build(folder, tmp_path / "one")
    build(folder, tmp_path / "two", workers=2)
    build(folder, tmp_path / "other", write_lines(tmp_path / "b.jsonl", PASSAGES[::-1]))
    one, two, other = (open_corpus(tmp_path / name).sha256 for name in ("one", "two", "other"))
    assert one == two != other


def test_workers_take_jobs_as_they_need_them_and_report_their_faults():
    jobs = iter(range(1000))
    results = map_in_order(str, jobs, 2)
    assert next(results) == "0"
    assert next(jobs) < 20
    results.close()
    with pytest.raises(ValueError, match="'x'"):
        list(map_in_order(int, "123456789x", 2))
    with pytest.raises(ChildProcessError, match="a worker was killed"):
        list(map_in_order(os._exit, [1] * 20, 2))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"text": "ab"', "line 2: invalid JSON"),
        ('{"text": "ab"}', "line 2: .*`mentions`"),
        (
            '{"text": "ab", "mentions": [{"start": 0, "end": 1, "entity": 5}]}',
            r"line 2: .*mentions\[0\].entity",
        ),
        ('{"text": "ab", "mentions": [{"start": 1, "end": 3, "entity": "a"}]}', "1 to 3 is not a span"),
        ('{"text": "ab", "mentions": [{"start": 0, "end": 1, "entity": " "}]}', "has an empty entity"),
        (json.dumps({"text": "ab", "mentions": passage("|a|")["mentions"] * 2}), "overlaps the one before"),
        ('{"text": "ab", "mentions": []}', "no passage with a mention"),
    ],
)
def test_faulty_passages_are_named_and_leave_nothing(folder, tmp_path, line, message):
    (tmp_path / "b.jsonl").write_text(f"\n{line}\n")
    with pytest.raises(InputError, match=f"b.jsonl.*{message}"):
        build(folder, tmp_path / "corpus", str(tmp_path / "b.jsonl"))
    assert not (tmp_path / "corpus").exists()


def test_everything_may_live_in_a_bucket(folder, tmp_path, monkeypatch, request):
    def local(path):
        return str(path).replace("gs://", f"{tmp_path}/")

    class StandIn(LocalFileSystem):
        def __init__(self, **_):
            super().__init__(auto_mkdir=True)

        _strip_protocol = staticmethod(local)

    for protocol in ("gs", "gcs"):
        monkeypatch.setitem(_registry, protocol, StandIn)
    backend.fsspec_backend._get_filesystem.cache_clear()
    request.addfinalizer(backend.fsspec_backend._get_filesystem.cache_clear)
    # ArrayRecord has a Cloud Storage client of its own.
    reader = array_record_module.ArrayRecordReader
    monkeypatch.setattr(array_record_module, "ArrayRecordReader", lambda x, **rest: reader(local(x), **rest))
    monkeypatch.chdir(tmp_path)
    with fsspec.open("gs://bucket/a.jsonl.bz2", "wb", compression="bz2") as file:
        file.write((folder / "a.jsonl").read_bytes())

    build_tokenizer(["gs://bucket/a.jsonl.bz2"], "gs://bucket/tokenizer", size=320)
    build_corpus(["gs://bucket/a.jsonl.bz2"], "gs://bucket/tokenizer", "gs://bucket/corpus", validation=0)
    assert [x["text"] for x in open_corpus("gs://bucket/corpus").examples] == [x["text"] for x in PASSAGES]
    assert [path.name for path in tmp_path.iterdir()] == ["bucket"]


@pytest.mark.parametrize(
    ("dump", "options", "fact"),
    [
        ("enwiki-pages-articles-part.xml.bz2", [], ("Q22", "P17", "Q145")),
        ("kowiki-one-page.xml.bz2", ["--language", "ko"], ("Q145", "P36", "Q84")),
    ],
)
def test_real_dumps_go_through_the_commands(tmp_path, monkeypatch, dump, options, fact):
    samples = real_data("format-samples")
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        with pytest.raises(SystemExit) as end:
            main(["facts", *map(str, arguments), "--workers", "1"])
        return end.value.code

    building = ["build-kb", samples / dump, "--wikidata", samples / "wikidata-entities-cut.json", *options]
    assert "wikidata-entities-cut.json, line 50: cut short" in run(*building, "--out", "kb")
    assert run(*building, "--out", "kb", "--partial") == 0
    assert run("build-tokenizer", "kb/passages.jsonl", "--out", "pieces", "--size", 2000) == 0
    assert run("build-corpus", "kb/passages.jsonl", "--tokenizer", "pieces", "--out", "corpus") == 0
    base = read_knowledge_base("kb")
    assert fact in base.facts
    mentioned = {id_ for x in open_corpus("corpus").examples for id_ in x["mentions"]["entity"]}
    assert {fact[0], fact[2]} <= mentioned <= {entity.id for entity in base.entities}
