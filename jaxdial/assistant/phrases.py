"""The few words that the assistant says and hears itself, in the language of the user's turn."""

import regex

from jaxdial.text.korean import has_hangul

# A tracker's corpus seldom has a bare refusal or a prohibition, so it may take either for the opposite.
REFUSES = regex.compile(
    r"(?i)\b(?:no|nope|nah|not|never|cancel|stop|wait|wrong)\b|n['’]t\b|"
    r"아니|아뇨|아냐|취소|싫|지 ?마|말고|잠깐|됐"
)
FORBIDS = regex.compile(
    r"(?i)\b(?:don['’]?t|do not|never)\b(?! (?:care|mind|forget|know))|지 ?(?:마|말아)(?:라|요|세요|\b)"
)

_PHRASES = {
    "no evidence": ("I have no evidence for an answer to that.", "그 질문에 답할 근거가 없습니다."),
    "closest": (
        "I found no direct answer. This comes closest:",
        "직접적인 답은 찾지 못했습니다. 가장 가까운 내용입니다:",
    ),
    "no function": (
        "I understood that, but no function is connected to carry it out.",
        "요청은 이해했지만, 실행할 함수가 연결되어 있지 않습니다.",
    ),
    "cancelled": ("All right, I have not done that.", "알겠습니다. 실행하지 않았습니다."),
    "failed": ("That did not work.", "요청을 처리하지 못했습니다."),
}


def phrase(name: str, user: str) -> str:
    return _PHRASES[name][has_hangul(user)]
