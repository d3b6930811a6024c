import json
import unicodedata

from hypothesis import given
from hypothesis import strategies as st

from jaxdial.text.printing import printable


@given(st.text(st.sampled_from("\x00\x07\x1b\x7f\x9b\r\n\t\u202e\u2066[a한\\") | st.characters()))
def test_no_control_code_is_left_and_json_keeps_its_value(text):
    left = set(printable(text)) - set("\t\n")
    assert not any(unicodedata.category(x) == "Cc" or x in "\u202e\u2066" for x in left)
    assert json.loads(printable(json.dumps(text, ensure_ascii=False))) == json.loads(json.dumps(text))
