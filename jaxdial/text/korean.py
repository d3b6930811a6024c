"""Korean particles, which are written onto the noun before them."""

import regex

_CLEAR = (
    "을|를|에|에서|에게|으로|로서|로써|으로서|으로써|부터|까지|에서부터|으로부터|로부터|"
    "처럼|보다|이라고|라고|이라|이다|이며|이자|이었다|였다"
)
_AFTER_CLEAR = "는|은|도|의|만"
# These also end many nouns (나이, 국가, 제도), so they count only after two characters or more.
_UNCLEAR = "이|가|은|는|의|와|과|로|도|만|인|나|라는|와는|과는|와의|과의|로는|로의"

#: Matches the particles at the end of a word. "▁" is SentencePiece's mark for a space.
PARTICLE_PATTERN = (
    rf"(?:(?<=[^\s▁])(?:{_CLEAR})(?:{_AFTER_CLEAR})?|(?<=[^\s▁]{{2}})(?:{_UNCLEAR}))(?![가-힣])"
)
_HANGUL = regex.compile(r"\p{Hangul}")

_PAIRS = [
    *[("을", "를"), ("이", "가"), ("은", "는"), ("과", "와"), ("이에요", "예요"), ("이었어", "였어")],
    *((f"으{x}", x) for x in ("로", "로는", "로요", "로도")),
    *(
        (f"이{x}", x)
        for x in ("랑", "나", "야", "요", "면", "지", "라고", "라고요", "라는", "란", "든", "니까")
    ),
]
# After a consonant and after a vowel, by each way of writing the particle.
_FORMS = {
    written: (a, b)
    for a, b in _PAIRS
    for written in (a, b, f"{a}/{b}", f"{b}/{a}", f"{a}({b})", f"{b}({a})", f"({a[0]}){a[1:]}")
}
_AGREEING = regex.compile(r"\L<forms>(?![가-힣])", forms=list(_FORMS))
_READINGS = dict(zip([*"0123456789lmn", "ng", "ck"], "영일이삼사오육칠팔구엘엠엔잉윽", strict=True))
_RIEUL = 8


def has_hangul(text: str) -> bool:
    return _HANGUL.search(text) is not None


def agree(word: str, following: str) -> str:
    """`following`, with the particle that it begins with in the form that `word` takes.

    >>> agree("거실", "를 켜 줘"), agree("안방", "로"), agree("서울", "(으)로"), agree("TV", "이랑")
    ('을 켜 줘', '으로', '로', '랑')
    """
    particle = _AGREEING.match(following)
    if not particle:
        return following
    after_consonant, after_vowel = _FORMS[particle[0]]
    final = _final_consonant(word)
    takes_vowel_form = not final or (final == _RIEUL and after_consonant.startswith("으로"))
    return (after_vowel if takes_vowel_form else after_consonant) + following[particle.end() :]


def either_form(following: str) -> str:
    """A pattern for `following`, after whichever word."""
    forms = dict.fromkeys(agree(word, following) for word in "각가")
    return f"(?:{'|'.join(map(regex.escape, forms))})"


def _final_consonant(word: str) -> int:
    """Its number in Unicode's order, or 0 for none. Digits and letters count as they are read aloud."""
    last = regex.sub(r"\W+$", "", word)[-2:].lower()
    sound = _READINGS.get(last) or _READINGS.get(last[-1:], last[-1:])
    return (ord(sound) - ord("가")) % 28 if "가" <= sound <= "힣" else 0
