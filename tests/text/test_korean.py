import pytest
import regex

from jaxdial.text.korean import agree, either_form


@pytest.mark.parametrize(
    ("word", "written", "expected"),
    [
        ("거실", "를 켜", "을 켜"),
        ("침대", "을(를) 켜", "를 켜"),
        ("안방", "이/가", "이"),
        ("부엌", "(으)로", "으로"),
        ("거실", "으로", "로"),
        ("엄마", "이랑 통화", "랑 통화"),
        ("형", "와", "과"),
        ("우유", "이에요.", "예요."),
        ("3", "로", "으로"),
        ("7", "으로", "로"),
        ("2", "은", "는"),
        ("Kim", "가", "이"),
        ("TV", "을", "를"),
        ("(서울)", "는", "은"),
        ("엄마", "이모", "이모"),
        ("거실", " 가 줘", " 가 줘"),
    ],
)
def test_a_particle_agrees_with_the_word_before_it(word, written, expected):
    assert agree(word, written) == expected
    assert regex.fullmatch(either_form(written), expected)
