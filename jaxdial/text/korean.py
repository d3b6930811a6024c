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


def has_hangul(text: str) -> bool:
    return _HANGUL.search(text) is not None
