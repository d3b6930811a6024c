import unicodedata

import pytest

from jaxdial.text.metrics import answer_scores


@pytest.mark.parametrize(
    ("metric", "prediction", "answers", "match", "f1"),
    [
        ("squad", "The  Eiffel Tower!", ["eiffel tower"], 1, 1),
        ("squad", "tower in Paris", ["the tower", "Paris, France"], 0, 1 / 2),
        ("squad", "very very old", ["very old"], 0, 4 / 5),
        ("squad", "well-known", ["well known"], 0, 0),
        ("squad", "theatre", ["atre"], 0, 0),
        ("squad", "", [], 1, 1),
        ("squad", "", ["Paris"], 0, 0),
        ("squad", "Paris", [], 0, 0),
        ("squad", "", [".", "Paris"], 0, 0),
        ("korquad", "《난중일기》", ["난중일기"], 1, 1),
        ("korquad", "서울에서", ["서울"], 0, 2 / 3),
        ("korquad", "1989년 2월", ["1989년2월"], 0, 1),
        ("korquad", "한국(조선)", ["한국 조선"], 1, 1),
        ("korquad", "The Beatles", ["Beatles"], 0, 14 / 17),
        ("korquad", unicodedata.normalize("NFD", "서울"), ["서울"], 1, 1),
    ],
)
def test_scores_follow_the_official_definitions(metric, prediction, answers, match, f1):
    assert answer_scores(prediction, answers, metric) == pytest.approx((match, f1))
