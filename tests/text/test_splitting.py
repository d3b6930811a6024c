import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxdial.text.splitting import split_spans

PIECES = [
    "# ",
    "- ",
    "1. ",
    "|",
    "```",
    "\n",
    "\r\n",
    " ",
    ". ",
    "If it rains hard, ",
    "Word",
    "다.",
    "가",
    "x" * 300,
]


@given(st.lists(st.sampled_from(PIECES), max_size=25).map("".join))
def test_spans_cover_the_text_and_none_is_blank_or_long(text):
    spans = [text[start:end] for start, end in split_spans(text)]
    assert "".join(spans) == text
    assert not text.strip() or all(0 < len(span.strip()) <= 400 for span in spans)


@pytest.mark.parametrize("form", ["\n", "\r\n", "NFD"])
@pytest.mark.parametrize(
    "spans",
    [
        ["Mr. J. Kim paid $3.50, e.g. by card, in the U.S. Army. ", "Was it enough? ", '"Yes." ', "Good."],
        ["# 1. Fees. Costs\n\n", "Bring:\n", "- a photo\n", "- the form\n\n", "1. Sign it.\n", "2. Send it."],
        ["| a. B | c |\n", "|---|---|\n", "```\nx = 1\n\n# Not. A heading\n```\n", "Done."],
        ["This sentence was wrapped by an editor, at a width of about\nsixty characters. ", "This was not."],
        ["Opening hours\n", "If you come on a Sunday, ", "ring the bell."],
        [
            "환불 안내\n",
            "상품이 파손된 경우, ",
            "7일 안에 환불됩니다. ",
            "배송비는 2.5달러입니다.",
            "문의하세요!",
        ],
        ["가. 신분증\n", "나. 사진"],
    ],
)
def test_documents_split_as_a_reader_would(spans, form):
    spans = [unicodedata.normalize(form, x) if form == "NFD" else x.replace("\n", form) for x in spans]
    text = "".join(spans)
    assert [text[start:end] for start, end in split_spans(text)] == spans
