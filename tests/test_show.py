from html.parser import HTMLParser

import pytest

from jaxdial import InputError, show
from tests import toy

MARKUP = '<img src=x onerror="alert(1)"></td>&amp; $x$'


def parsed(picture):
    """The tags, and each piece of text with the title of the tag before it."""
    tags, texts, parser = [], [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.handle_data = lambda text: texts.append((text, tags[-1][1].get("title")))
    parser.feed(picture._repr_html_())
    assert {tag for tag, _ in tags} <= {"div", "p", "b", "span", "table", "tr", "td"}
    return texts


def test_spans_are_shaded_by_their_summed_scores():
    spans = [(0, len(MARKUP), 0.5), (5, len(MARKUP), 0.25)]
    answers = [{"answer": MARKUP[a:b], "start": a, "end": b, "score": x} for a, b, x in spans]
    texts = parsed(show.spans(f"{MARKUP} more", {"answers": answers}))
    assert texts[:4] == [(MARKUP[:5], "0.5"), (MARKUP[5:], "0.75"), (" more", "0.0"), (MARKUP, None)]


def test_the_pointer_looks_at_the_value(tracker):
    texts = parsed(show.pointer(tracker, [{"role": "user", "text": "could I order a large cocoa?"}]))
    assert max(texts[1:], key=lambda x: float(x[1] or 0))[0].strip() == "cocoa"
    marked = parsed(show.pointer(tracker, [{"role": "user", "text": f"I want a latte {MARKUP}"}]))
    assert MARKUP in "".join(text for text, _ in marked)


def test_facts_are_shown_by_name(expert, world, reader):
    subject, relation, other = next(x for x in world.facts[101:] if x[1] == "cap")
    result = expert(question=f"what hat is {world.names[subject]}?")
    result["answers"][0]["name"] = MARKUP
    shown = "|".join(text for text, _ in parsed(show.facts(expert, result)))
    assert f"{world.names[subject]}|{relation}|{world.names[other]}" in shown and MARKUP in shown
    with pytest.raises(InputError, match="this is a reading run"):
        show.facts(reader, result)


def test_curves_are_what_the_run_logged(run):
    loss, score = show.curves(run).axes
    assert dict(loss.lines[0].get_xydata()) == toy.logged(run, "train/loss")
    assert score.get_title() == "eval/f1" and [*score.lines[0].get_xdata()] == [40, 80, 120]
