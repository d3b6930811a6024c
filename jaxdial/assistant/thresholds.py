"""When a component takes a turn. docs/assistant.md says how the defaults were chosen."""

from dataclasses import dataclass

from jaxdial.errors import InputError


@dataclass(frozen=True, kw_only=True)
class Thresholds:
    """Each is a share, from 0 up to 1. A lower one makes its component take more turns."""

    #: Of a request's words and pairs, apart from its values, that the tracker has met.
    request: float = 0.6
    #: The same, for a turn that follows the tracker's own question.
    answer: float = 0.4
    #: The probability that word counts give to the goal that the tracker chose.
    goal: float = 0.3
    #: Of a question's words and pairs, apart from the name, that the facts run has met.
    question: float = 0.7
    #: The best passage's coverage of the turn's terms, by rarity.
    passage: float = 0.33
    #: The same, where the reader finds an answer or the last reply came from that document.
    likely_passage: float = 0.2

    def __post_init__(self) -> None:
        for name, share in vars(self).items():
            if not 0 <= share < 1:
                raise InputError(f"the threshold {name} should be from 0 up to 1 (got {share})")
