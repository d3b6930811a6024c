import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxdial import InputError
from jaxdial.assistant import library
from jaxdial.assistant.functions import read_functions
from jaxdial.assistant.library import Library

PIECES = [
    "# Title\n",
    "\n\n",
    "\n",
    " ",
    "A sentence ends. ",
    "문장이 끝난다. ",
    "word " * 60,
    "x" * 900,
    "- item\n",
]


@given(st.lists(st.sampled_from(PIECES), max_size=40).map("".join))
def test_passages_slice_the_text_in_order_and_leave_out_only_space(text):
    passages = [*library._passages("a.md", text)]
    assert all(x.text and x.text == text[x.start : x.end] for x in passages)
    assert "".join("".join(x.text for x in passages).split()) == "".join(text.split())


def test_a_passage_is_found_by_its_heading_and_its_file(tmp_path):
    body = "It takes a while. " * 50
    (tmp_path / "Visas.MD").write_text(
        f"# Renewal\n\n{body}\n\nThe fee is forty.\n\n# Loss\n\nThe fee is ten."
    )
    (tmp_path / "parking.txt").write_text("The fee is two.")
    (tmp_path / ".secret.txt").write_text("The secret fee is one.")
    found = Library(tmp_path)
    for query, end in (("renewal fee", "forty."), ("visa loss", "ten."), ("parking fee", "two.")):
        assert found.passages[found.index.search(query, 1)[0].number].text.endswith(end)
    assert set(found.texts) == {"Visas.MD", "parking.txt"}


@pytest.mark.parametrize("end", ["\r\n", "\r"])
def test_decomposed_hangul_and_other_line_ends_find_the_same(tmp_path, end):
    text = "# 도서관\n\n아홉 시에 엽니다.\n\n# 수영장\n\n요금은 사천 원입니다.\n"
    saved = "\ufeff" + unicodedata.normalize("NFD", text).replace("\n", end)
    hits = []
    for name, content in (("a.md", text), ("b.md", saved)):
        (tmp_path / name).write_bytes(content.encode())
        hits.append(Library(tmp_path / name).index.search("수영장 요금이 얼마예요?", 3))
    assert hits[0] == hits[1] and [x.number for x in hits[0]] == [1]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.pdf", b"words", "has no .md or .txt file with any words"),
        ("a.txt", b" \n", "has no .md or .txt file with any words"),
        ("a.txt", "한글".encode("cp949"), "a.txt.* UTF-8"),
        ("a.txt", "words".encode("utf-16-le"), "a.txt: not UTF-8"),
    ],
)
def test_a_folder_that_cannot_be_read_is_refused(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=cause):
        Library(tmp_path)


def test_too_much_text_is_refused_unread(tmp_path):
    with (tmp_path / "a.txt").open("wb") as sparse:
        sparse.truncate(2**40)
    with pytest.raises(InputError, match="over 134,217,728 bytes"):
        Library(tmp_path)


def test_a_functions_file_gives_its_own_public_functions_or_its_line(tmp_path):
    path = tmp_path / "mine.py"
    path.write_text("from shutil import which\ndef _helper(): pass\ndef order(): pass\n")
    assert [*read_functions(str(path))] == ["order"]
    path.write_text("x = 1\nx / 0\n")
    with pytest.raises(InputError, match=r"mine\.py, line 2: ZeroDivisionError"):
        read_functions(str(path))
