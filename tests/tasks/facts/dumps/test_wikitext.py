import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxdial.tasks.facts.dumps.wikitext import Site, paragraphs

SITE = Site.of("dewiki", {0: "", 3: "User talk", 6: "Datei", 14: "Kategorie"}, True)


def shown(wikitext):
    """The paragraphs, with each mention as <text=title>."""
    lines = []
    for passage in paragraphs(wikitext, SITE, "Self")[0]:
        parts = passage.segments()
        parts[1::2] = [f"<{text}={x.entity}>" for text, x in zip(parts[1::2], passage.mentions, strict=True)]
        lines.append("".join(parts))
    return " / ".join(lines)


@pytest.mark.parametrize(
    ("wikitext", "expected"),
    [
        ("[[서울]]은 [[대한민국|한국]]의 수도", "<서울=서울>은 <한국=대한민국>의 수도"),
        (unicodedata.normalize("NFD", "옛 [[서울]]은"), "옛 <서울=서울>은"),
        ("[[bus]]es, [[bus]]<nowiki/>es", "<buses=Bus>, <bus=Bus>es"),
        ("[[ new_york  city#Parks | ''it'' ]] [[#Parks|here]]", "<it=New york city> here"),
        ("[[AT&amp;T]] [[Caf%C3%A9|c]] [[ß]] cut&copy&nbsp;x", "<AT&T=AT&T> <c=Café> <ß=ß> cut&copy x"),
        ("a[[File:x.png|thumb|[[b]] and [http://c.example d]]][[그림:y.png|[[e]]]] f", "a f"),
        ("a[[datei:x|[[b]]]][[Kategorie:c]][[분류:d| ]][[zh-min-nan:e]]", "a"),
        (
            "[[:Category:A|cats]] [[user_talk:B|me]] [[Alien: Covenant]]",
            "cats me <Alien: Covenant=Alien: Covenant>",
        ),
        ("{{box|a=[[b]]|c={{d|\n\n}}\n|}}e<ref name=f/> g<REF>[[h]] }}</ref><!-- [[i]] {{ -->", "e g"),
        ("a\n:{| x\n|\n{|\n|[[b]]\n|}\n[[c]]\n|}\nd <table><tr><td>[[e]]</table>", "a d"),
        ("{{start}}\n|-\n| [[a]]\n|}\nb", "b"),
        ("a\nb\n\nc\n== [[d]] ==\n* [[e]] f\n#: g\n__NOTOC__", "a b / c / <e=E> f / g"),
        ("<nowiki>[[a]]</nowiki> <math>{{x}</math><small>b</small><br>c < d", "[[a]] b c < d"),
        ("A ({{IPA|x}}; {{llang|de|Ort}}) (''{{y}}'') is {{convert|5|to|9|km|mi}}", "A (Ort) is 5 to 9 km"),
        ("See [https://a.example/?b=c the [[site]]][//d.example].", "See the <site=Site>."),
        ("{{hatnote}}\n'''''It''''' is '''b'''\n\n'''C''''s", "<It=Self> is b / C's"),
        ("a {{never closed [[b]]\n\nc <ref>d", "c d"),
    ],
)
def test_what_a_reader_would_see(wikitext, expected):
    assert shown(wikitext) == expected


def test_an_article_does_not_link_to_itself_by_its_bold_name():
    assert paragraphs("'''A''' and [[b]][[c| ]]", SITE, "A")[1] == {"B"}


def test_a_wiki_may_tell_first_letters_apart():
    assert Site.of("enwiktionary", {}, False).title("bus") == "bus"


MARKUP = (
    "[[ ]] [ ] {{ }} {| |} | ''' '' <ref> </ref> <nowiki> </nowiki> <b < > <!-- --> ( ) , * = File: [//x &#1;"
)


@settings(max_examples=400)
@given(
    st.lists(st.sampled_from([*MARKUP.split(), "[[a]]", "[[a|", "b", "한", "\u0301", " ", "\n"]), max_size=25)
)
def test_any_markup_gives_sound_passages(pieces):
    passages, links = paragraphs("".join(pieces), SITE, "Self")
    for passage in passages:
        assert passage.text.isprintable()
        assert "".join(passage.segments()) == passage.text
        assert all(name and name == name.strip() for name in passage.segments()[1::2])
    assert {x.entity for passage in passages for x in passage.mentions} - {"Self"} == links


@pytest.mark.parametrize("opener", ["{{a|", "[[a|", "<ref ", "<ref>", "{|\n", "[http://a ", "[[File:a|"])
def test_unclosed_markup_of_any_depth_spares_the_paragraph_before_it(opener):
    assert shown("[[a]] b\n\n" + opener * 100_000).startswith("<a=A> b")
