import unicodedata

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from jaxdial.text.normalize import compose, locate

TRICKY = st.sampled_from(unicodedata.normalize("NFD", "한글을 é ộ が") + "한가\r\n\u0301\u212b\u0958")


@given(st.text(TRICKY | st.characters(codec="utf-8"), max_size=30))
def test_composing_equals_nfc_and_each_character_points_at_its_source(text):
    composed = compose(text)
    assert composed.text == unicodedata.normalize("NFC", text)
    each = np.arange(len(composed.text))[:, None] + np.arange(2)
    for character, (start, end) in zip(composed.text, composed.to_original(each), strict=True):
        assert character in unicodedata.normalize("NFC", text[start:end])


def test_a_span_of_syllables_maps_to_all_their_jamo():
    text = unicodedata.normalize("NFD", "수도는 서울이다")
    ((start, end),) = compose(text).to_original(np.array([[4, 6]]))
    assert text[start:end] == unicodedata.normalize("NFD", "서울")


def test_an_answer_is_located_by_composed_or_decomposed_offsets():
    text, answer = (unicodedata.normalize("NFD", x) for x in ("수도는 서울이다", "서울"))
    assert {locate(answer, text, 4), locate(answer, text, 8), locate("서울", text)} == {(8, 13)}
    assert locate(answer, text, 5) is None
    assert locate(" b ", "a b c") == (2, 3)
