import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxdial.tasks.facts.knowledge import Entity
from jaxdial.tasks.facts.names import NameIndex

NAMES = [
    "Toy Story",
    "Toy Story 2",
    "Mercury (planet)",
    "Al",
    "서울",
    "서울대학교",
    "내 사랑 싸가지",
    "北京",
    "Straße",
    "?",
]
INDEX = NameIndex([*(Entity(name, name) for name in NAMES), Entity("Q60", "New York City", ("NYC",))])


@pytest.mark.parametrize(
    ("question", "expected"),
    [
        ("who made toy-story 2?", [("toy-story 2", False, False), ("toy-story", True, False)]),
        ("Is Mercury's orbit all round?", [("Mercury", False, False)]),
        ("STRASSE in N.Y.C.", [("STRASSE", False, False), ("N.Y.C", False, False)]),
        ("서울에서는 뭐가 유명해?", [("서울", False, False)]),
        ("서울대학교의 총장은?", [("서울대학교", False, False), ("서울", True, True)]),
        ("내사랑 싸가지는 누가 감독했나요?", [("내사랑 싸가지", False, False)]),
        ("NYC는 어디?", [("NYC", False, False)]),
        ("我在北京工作", [("北京", False, False)]),
    ],
)
def test_names_are_found_as_people_type_them(question, expected):
    assert [(question[x.start : x.end], x.nested, x.ragged) for x in INDEX.find(question, 10)] == expected


def test_namesakes_share_a_match():
    index = NameIndex([Entity("a", "Ginger Rogers"), Entity("b", "Fred"), Entity("c", "ginger rogers")])
    assert [match.entities for match in index.find("Ginger Rogers films", 10)] == [[1, 3]]


WORDS = st.lists(st.sampled_from(["a", "b", "ab", "é"]), min_size=1, max_size=6)


@given(st.lists(WORDS, min_size=1, max_size=5), WORDS)
def test_matches_equal_brute_force_over_runs_of_words(names, words):
    index, text = NameIndex([Entity(str(n), " ".join(name)) for n, name in enumerate(names)]), " ".join(words)
    found = {
        (text[: x.start].count(" "), text[: x.end].count(" ") + 1, e)
        for x in index.find(text, 99)
        for e in x.entities
    }
    assert found == {
        (first, stop, number)
        for number, name in enumerate(names, start=1)
        for first in range(len(words))
        for stop in range(first + 1, len(words) + 1)
        if "".join(words[first:stop]) == "".join(name)
    }
