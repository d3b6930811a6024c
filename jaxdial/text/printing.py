"""Users' text on its way to a terminal."""

import regex

# Control codes, and the marks that reorder the text after them.
_ACTIVE = regex.compile(r"(?V1)[[\p{Cc}\p{Cs}\u202a-\u202e\u2066-\u2069]--[\t\n]]")


def printable(text: str) -> str:
    """`text`, with what a terminal would obey spelled out as JSON spells it.

    >>> print(printable("\\x1b[2J한글"))
    \\u001b[2J한글
    """
    return _ACTIVE.sub(lambda found: f"\\u{ord(found[0]):04x}", text.replace("\r\n", "\n"))
