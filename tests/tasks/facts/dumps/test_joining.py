import bz2
import gzip
import json

import pytest

from jaxdial import InputError
from jaxdial.tasks.facts.dumps import streams, wikipedia
from jaxdial.tasks.facts.dumps.joining import build_knowledge_base
from jaxdial.tasks.facts.dumps.wikidata import Item, read_wikidata
from jaxdial.tasks.facts.knowledge import Entity, Fact, read_knowledge_base
from tests.tasks.facts.dumps import samples
from tests.tasks.facts.dumps.samples import entry, page, statement
from tests.toy import real_data

PAGES = [
    page("서울", "'''서울'''은 [[남한]]의 수도다. [[맴돌이]] [[없는 문서]] [[바깥]]\n\n{{틀|[[부산]]}}"),
    page("남한", redirect="한국"),
    page("한국", redirect="대한민국"),
    page("맴돌이", redirect="돌이"),
    page("돌이", redirect="맴돌이"),
    page("바깥", redirect="사용자:갑"),
    page("사용자:갑", "[[부산]]", namespace=2),
    page("부산", "'''부산'''은 [[서울]]과 [[한강 (강)|한강]]에서 멀다."),
    page("한강 (강)", "강."),
]
UNKNOWN = {"mainsnak": {"snaktype": "somevalue"}}
DATE = {"mainsnak": {"datavalue": {"value": {"time": "+1948-08-15T00:00:00Z"}}}}
ENTRIES = [
    entry(
        "Q1", "서울", ["한양", "서울"], {"P17": [statement(2, year=2015)] * 2}, ko="서울특별시", en="Seoul"
    ),
    entry(
        "Q2",
        "대한민국",
        claims={
            "P36": [statement(3), statement(2, "deprecated"), UNKNOWN, DATE, statement(1)],
            "P9": [statement(1), statement(2, "preferred")],
        },
    ),
    entry("Q3", "부산", claims={"P17": [statement(2)]}, ko="부산"),
    entry("Q4", claims={"P17": [statement(2)]}),
    entry("Q5", "사용자:갑"),
    entry("P17", ko="국가", en="country"),
    entry("P36", en="capital"),
]
XML, JSON = samples.wikipedia(*PAGES), samples.wikidata(*ENTRIES)
FACTS = [
    Fact("Q1", "국가", "Q2"),
    Fact("Q2", "capital", "Q1"),
    Fact("Q2", "P9", "Q2"),
    Fact("Q2", "P9", "Q1"),
]


def build(folder, files=(), **options):
    """The dumps above, or those in `files` instead."""
    files = dict(files)
    for name, content in {"a.xml": XML, "a.json": JSON}.items():
        if not any(name[1:] in other for other in files):
            files[name] = content
    for name, content in files.items():
        (folder / name).write_bytes(content)
    xml, (data,) = ([str(folder / name) for name in files if kind in name] for kind in (".xml", ".json"))
    build_knowledge_base(xml, data, str(folder / "kb"), **options)
    return read_knowledge_base(str(folder / "kb"))


def test_the_papers_rules(tmp_path):
    base = build(tmp_path)
    assert base.facts == FACTS
    assert base.entities == [
        Entity("Q1", "서울특별시", ("서울", "한양")),
        Entity("Q2", "대한민국"),
        Entity("ko:한강 (강)", "한강"),
    ]
    passages = map(json.loads, (tmp_path / "kb/passages.jsonl").read_text().splitlines())
    assert [[(x["text"][m["start"] : m["end"]], m["entity"]) for m in x["mentions"]] for x in passages] == [
        [("서울", "Q1"), ("남한", "Q2")],
        [("서울", "Q1"), ("한강", "ko:한강 (강)")],
        [],
    ]
    assert {x.name for x in (tmp_path / "kb").iterdir()} == {"entities.tsv", "facts.tsv", "passages.jsonl"}


@pytest.mark.parametrize(
    "files",
    [
        {"a.xml.bz2": bz2.compress(XML[:500]) + bz2.compress(XML[500:]), "a.json.gz": gzip.compress(JSON)},
        {"a.xml.gz": gzip.compress(XML), "a.json.bz2": bz2.compress(JSON.rstrip())},
        {"a.xml": samples.wikipedia(*PAGES[:2]), "b.xml": samples.wikipedia(*PAGES[2:])},
        {"a.json": "\r\n".join(map(json.dumps, ENTRIES * 2)).encode("utf-8-sig")},
    ],
    ids=["multistream", "compressed", "parts", "filtered"],
)
def test_every_form_of_the_dumps_gives_the_same_facts(tmp_path, monkeypatch, files):
    monkeypatch.setattr(streams, "_PIECE_BYTES", 7)
    monkeypatch.setattr(streams, "BLOCK_BYTES", 70)
    assert build(tmp_path, files).facts == FACTS


def test_two_properties_with_one_label_stay_apart(tmp_path):
    facts = build(tmp_path, {"a.json": samples.wikidata(*ENTRIES, entry("P9", ko="국가"))}).facts
    assert {fact.relation for fact in facts} == {"국가 (P17)", "capital", "국가 (P9)"}


def test_redirects_of_any_length_and_shape():
    wiki = wikipedia.Wikipedia(redirects={str(n): str(n + 1) for n in range(50_000)} | {"a": "b", "b": "b"})
    assert {wiki.follow(str(n)) for n in range(50_001)} == {"50000"}
    assert [wiki.follow(title) for title in "abac"] == [None, None, None, "c"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.xml", XML[:-40], r"a.xml, line 22, after the page '부산': cut short; .*--partial"),
        ("a.xml", XML.replace(b"<ns>2", b"<ns<2"), "a.xml, line 17, after the page '바깥': damaged"),
        ("a.xml.bz2", bz2.compress(XML)[:-50], "a.xml.bz2, before the first page: cut short or damaged"),
        ("a.xml", JSON, "a.xml: is not a Wikipedia XML dump"),
        ("a.xml", b"<html></html>", "a.xml: is XML, but not a Wikipedia dump"),
        ("a.xml", samples.wikipedia(page("갑", "[[을]]")), "a.xml: no link leads to one of its articles"),
        ("a.json", JSON[:-2], "a.json, line 8: cut short, as the closing ] is missing"),
        ("a.json", JSON[:-20], "a.json, line 8: cut short in the middle of an entry"),
        ("a.json.gz", gzip.compress(JSON)[:-9], r"a.json.gz, line \d+: cut short or damaged"),
        ("a.json", JSON.replace(b'"Q4"', b'"Q4'), "a.json, line 5: invalid JSON at column"),
        ("a.json", JSON.replace(b"mainsnak", b"snak"), "a.json, line 2: .*`mainsnak`"),
        (
            "a.json",
            json.dumps(ENTRIES).encode(),
            "a.json, line 1: is not a Wikidata dump, with an entry a line",
        ),
        ("a.json", XML, "a.json, line 1: is not a Wikidata dump"),
        ("a.json", b"", "a.json: is empty"),
    ],
    ids=lambda value: value[-30:] if isinstance(value, str) else "",
)
def test_a_faulty_dump_is_named_with_the_place_and_leaves_nothing(tmp_path, name, content, message):
    with pytest.raises(InputError, match=message):
        build(tmp_path, {name: content})
    assert not (tmp_path / "kb").exists()


def test_dumps_that_are_cut_short_can_be_used_on_request(tmp_path):
    base = build(tmp_path, {"a.xml": XML[:-40], "a.json": JSON[:-20]}, partial=True)
    assert base.facts == [FACTS[0], Fact("Q2", "P36", "Q1"), *FACTS[2:]]
    assert [entity.id for entity in base.entities] == ["Q1", "Q2"]


def test_dumps_of_two_wikis_are_not_mixed(tmp_path):
    with pytest.raises(InputError, match=r"b\.xml: is from enwiki, and the dump before it from kowiki"):
        build(tmp_path, {"a.xml": XML, "b.xml": samples.wikipedia(site="enwiki")})


@pytest.mark.parametrize(
    ("module", "limit"),
    [(wikipedia, "MAX_TEXT_CHARACTERS"), (wikipedia, "MAX_LINE_BYTES"), (streams, "MAX_LINE_BYTES")],
)
def test_input_past_a_limit_is_refused(tmp_path, monkeypatch, module, limit):
    monkeypatch.setattr(streams, "_PIECE_BYTES", 10)
    monkeypatch.setattr(streams, "BLOCK_BYTES", 10)
    monkeypatch.setattr(module, limit, 30)
    with pytest.raises(InputError, match="limit of 30 "):
        build(tmp_path)


def test_a_folder_in_use_is_left_alone(tmp_path):
    (tmp_path / "kb/.unfinished").mkdir(parents=True)
    with pytest.raises(InputError, match="a build is running there or was killed"):
        build(tmp_path)
    (tmp_path / "kb/.unfinished").rmdir()
    build(tmp_path)
    with pytest.raises(InputError, match="exists and is not an empty folder"):
        build(tmp_path, {"a.json": samples.wikidata(*ENTRIES[:1])})
    assert read_knowledge_base(str(tmp_path / "kb")).facts == FACTS


def test_the_real_layout_of_2015(tmp_path):
    # The sample's sitelinks were emptied, so two of its items get theirs back.
    lines = gzip.decompress(real_data("format-samples/wikidata-20150815-sample.json.gz").read_bytes())
    for id_, title in (("Q23", "서울"), ("Q8", "대한민국")):
        link = json.dumps({"kowiki": {"title": title}})
        lines = lines.replace(f'{{}},"id":"{id_}"'.encode(), f'{link},"id":"{id_}"'.encode())
    (tmp_path / "a.json").write_bytes(lines)
    items = [x for x in read_wikidata(str(tmp_path / "a.json"), "ko", 1, False) if isinstance(x, Item)]
    assert [(x.id, x.claims) for x in items] == [
        ("Q8", [("P31", "Q331769"), ("P31", "Q9415")]),
        ("Q23", [("P31", "Q5")]),
    ]
