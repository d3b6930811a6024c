import math

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from jaxdial.text.lexical import GramIndex

TEXTS = st.lists(st.text("abB \n", max_size=12), min_size=1, max_size=5)


@given(TEXTS, TEXTS)
def test_cosines_equal_brute_force(passages, queries):
    def grams(text):
        text = f" {' '.join(text.lower().split())} "
        return {text[at : at + 4] for at in range(len(text) - 3)}

    def vector(text):
        counts = {gram: sum(gram in grams(passage) for passage in passages) for gram in grams(text)}
        weights = {gram: math.log((1 + len(passages)) / (1 + n)) + 1 for gram, n in counts.items() if n}
        return {gram: weight / math.hypot(*weights.values()) for gram, weight in weights.items()}

    expected = [
        [sum(x * vector(p).get(gram, 0) for gram, x in vector(q).items()) for p in passages] for q in queries
    ]
    np.testing.assert_allclose(GramIndex(passages).cosines(queries), expected, atol=1e-9)


def test_a_korean_noun_matches_under_another_particle():
    (cosines,) = GramIndex(["환불은 7일 안에 됩니다.", "배송비는 무료입니다."]).cosines(["환불을 원해요"])
    assert cosines[0] > 0.2 > cosines[1]
