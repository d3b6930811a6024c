import gzip
import io
import unicodedata

import fsspec
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from jaxdial import InputError
from jaxdial.tasks.facts.knowledge import (
    Entity,
    Fact,
    knowledge_files,
    read_entities,
    read_facts,
    read_knowledge_base,
    write_entities,
    write_facts,
)
from jaxdial.tasks.facts.tables import tidy
from tests.toy import real_data

FACTS = [Fact("Paris, Texas", "director", "Wim Wenders"), Fact("'71", "언어", "영어")]
CLEAN = "subject\trelation\tobject\nParis, Texas\tdirector\tWim Wenders\n'71\t언어\t영어\n"
cells = st.text("ab한 \t\r\n\"',;|\\=+-@\u2028", min_size=1, max_size=6).map(tidy).filter(bool)


def saved(content, name="facts.csv"):
    path = f"memory://knowledge/{name}"
    with fsspec.open(path, "wb") as file:
        file.write(content.encode() if isinstance(content, str) else content)
    return path


def written(write, rows):
    write(file := io.StringIO(newline=""), rows)
    return file.getvalue()


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN + CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\t", " ; ").replace("\n", ";\n;;;\n\n"),
        unicodedata.normalize("NFD", CLEAN),
        CLEAN.replace(" ", "\N{NO-BREAK SPACE}"),
        'My "films, 2024\n\n' + CLEAN.replace("subject", "SUBJECT").rstrip(),
        'Object, note, "Subject" , relation\nWim Wenders,"a\nb", "Paris, Texas" ,director\n영어,,\'71,언어',
        ',subject,relation,object\n0,"Paris, Texas",director,Wim Wenders,\n1,\'71,언어,영어',
        "Paris, Texas|director|Wim Wenders\r\n\r\n'71|언어|영어\r\n",
        CLEAN.replace("\t", "|"),
    ],
)
def test_every_way_to_save_facts_reads_the_same(content):
    assert read_facts(saved(content)) == FACTS


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "line 1: needs a header .*empty"),
        ("a\tb\tc\n", "line 1: needs a header with the columns subject, relation, object"),
        ("subject,relation,object,Object\n", "line 1: two columns are called object"),
        ("title\nsubject,relation,object\n\nParis, Texas,year,1984\n", "line 4: has 4 cells.*double quotes"),
        ("subject,relation,object,note\na,b,c,\nParis, Texas,year,1984,\n", "line 3: has 5 cells"),
        ('subject,relation,object\n"a\nb",c,d\na, ,c\n', "line 4: relation is empty"),
        ("subject,relation,object\na,b\n", "line 2: object is empty"),
        ('subject,relation,object\n"Weird Al" Yankovic,b,c\n', "line 2: a quote is out of place"),
        ('subject,relation,object\na,b,"c\nd,e,f\n', "line 2: a quote is out of place"),
        ("subject,relation,object\na,b," + "c" * 200_000, "line 2: .*limit of 131,072"),
        (CLEAN.encode("cp949"), "line 3: not UTF-8"),
        ("a|b|c\n\na|b\n", r"line 3: should be subject\|relation\|object"),
    ],
    ids=lambda value: value[:40],
)
def test_a_faulty_file_is_named_with_the_line_and_the_cause(content, message):
    with pytest.raises(InputError, match=f"facts.csv, {message}"):
        read_facts(saved(content))


@given(st.lists(st.builds(Fact, cells, cells, cells), unique=True))
@example([Fact("subject", "relation", "object")])
def test_facts_come_back_as_they_were_written(facts):
    assert read_facts(saved(written(write_facts, facts))) == facts


@given(st.lists(st.builds(Entity, cells, cells, st.lists(cells).map(tuple)), unique_by=lambda x: x.id))
def test_entities_come_back_as_they_were_written(entities):
    assert read_entities(saved(written(write_entities, entities))) == entities


def test_a_spreadsheet_finds_no_formula_in_what_is_written():
    rows = written(write_facts, [Fact("=1+1", "@home", "+44"), Fact("-ism", "'71", "'=")]).splitlines()
    assert rows[1:] == ["'=1+1\t'@home\t'+44", "'-ism\t'71\t''="]


def test_an_id_has_one_row():
    assert read_entities(saved("name,id\nSeoul,Q1\nSeoul,Q1")) == [Entity("Q1", "Seoul")]
    with pytest.raises(InputError, match="line 4: the id 'Q1' has other names on line 2"):
        read_entities(saved("id,name\nQ1,Seoul\nQ2,Busan\nQ1,서울"))


def test_a_knowledge_base_covers_every_id_in_its_facts(tmp_path, monkeypatch):
    with pytest.raises(InputError, match=r"holds no facts\.tsv"):
        read_knowledge_base(str(tmp_path))
    (tmp_path / "facts.tsv.gz").write_bytes(gzip.compress(CLEAN.encode()))
    (tmp_path / "Entities.csv").write_text("id,name,aliases\n영어,English, 영국어 | 英語 |\nQ9,unused\n")
    base = read_knowledge_base(str(tmp_path))
    assert base.facts == FACTS
    assert base.entities == [
        Entity("영어", "English", ("영국어", "英語")),
        Entity("Q9", "unused"),
        *(Entity(id_, id_) for id_ in ("Paris, Texas", "Wim Wenders", "'71")),
    ]
    monkeypatch.chdir(tmp_path)
    assert knowledge_files("facts.tsv.gz") == ["facts.tsv.gz", "Entities.csv"]
    (tmp_path / "kb.txt").touch()
    with pytest.raises(InputError, match=r"holds both facts\.tsv\.gz and kb\.txt"):
        knowledge_files(str(tmp_path))


@pytest.mark.parametrize(("name", "facts"), [("trex", 21_736), ("metaqa", 133_582), ("korean-kb", 7_841)])
def test_real_knowledge_bases(name, facts):
    folder = real_data(name)
    base = read_knowledge_base(str(folder))
    assert len(base.facts) == facts
    assert base.entities == read_entities(str(folder / "entities.tsv"))
