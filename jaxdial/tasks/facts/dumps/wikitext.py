"""An article's wikitext as plain paragraphs, whose mentions name the titles that they link to.

Full parsers backtrack over unclosed markup, in quadratic time. Here each step is one scan.
"""

import html
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from urllib.parse import unquote

from jaxdial.tasks.facts.dumps.passages import Mention, Passage
from jaxdial.text.normalize import nfc

# Links to these show no text. Every wiki knows the English names, and siteinfo lists no alias such as 그림.
_UNSEEN = frozenset({"file", "image", "category", "파일", "그림", "분류"})
_UNSEEN_KEYS = (6, 14)
_LONGEST_TITLE = 255

# What these tags hold is not prose, and not wikitext of this page.
_OPAQUE_TAGS = (
    "ref|references|gallery|imagemap|math|chem|ce|score|timeline|graph|hiero|mapframe|maplink|"
    "syntaxhighlight|source|pre|templatedata|includeonly|nowiki"
)
_OPAQUE = re.compile(rf"<!--|<({_OPAQUE_TAGS})(?=[\s/>])[^<>]*+>", re.I)
_CLOSERS = {tag: re.compile(rf"</{tag}\s*>", re.I) for tag in _OPAQUE_TAGS.split("|")} | {
    "": re.compile(r"-->|\Z")
}
_LITERAL = str.maketrans({char: f"&#{ord(char)};" for char in "[]{}<>|'=*_"})

# The commonest templates that stand inside a sentence, and would leave a hole in it.
_FOREIGN_WORDS = re.compile(r"\{\{(?:[Ll]l?ang\|[\w-]++|[Nn]owrap)\|([^{}\[\]|=]*+)(?:\|[^{}]*+)?\}\}")
_MEASURE = re.compile(r"\{\{[Cc](?:onvert|vt)\|((?:[-−\d.,]++\|[^{}|=]++(?=[|}])\|?)++)[^{}]*+\}\}")

_TEMPLATE_EDGE = re.compile(r"\{\{(?P<opens>)|\}\}")
_TABLE_EDGE = re.compile(r"(?:\n[: \t]*+\{\||<table\b)(?P<opens>)|\n[ \t]*+\|\}|</table\s*+>")
_LINK_EDGE = re.compile(r"\[\[(?P<opens>)|\]\]")
_EXTERNAL_LINK = re.compile(r"\[(?:https?:|ftp:)?//[^\s\[\]]*+((?:[^\[\]\n]++|\[\[[^\[\]\n]*+\]\])*+)\]")
_PREFIX = re.compile(r"\[\[([^\[\]:|\n]{1,50}):")
_OTHER_LANGUAGE = re.compile(r"\[\[(?:[a-z]{2,3}(?:-[a-z]++)*+|simple):[^\[\]|]*+\]\]")
# Latin letters after a link belong to it, as in [[bus]]es. A Korean particle does not.
_LINK = re.compile(r"\[\[([^\[\]|\n]*+)(?:\|((?:[^\[\]]++|\[(?!\[)|\](?!\]))*+))?\]\]([a-z]*+)")
_BREAK = re.compile(r"</?(?:br|p|div|li|blockquote)\b[^<>]*+>", re.I)
_DECORATION = re.compile(r"</?[a-zA-Z][a-zA-Z0-9]*+(?:[\s/][^<>]*+)?>|__[A-Z가-힣]++__")
_QUOTES = re.compile(r"'''(?='s\b)|''+")
_BOLD = re.compile(r"'{3,5}+([^\x01-\x03]{1,200}?)'''")
_ENTITY = re.compile(r"&#?\w{1,31};")
# Brackets and commas around what a template would have filled in.
_EMPTIED = re.compile(r" (?=[,;] )| ?\([ ,;:]*+\)|(?<=\()[ ,;:]++|(?<![ ,;:])[ ,;:]++(?=\))")
# XML cannot hold these characters, so they can mark a mention: its target's number, then its text.
_MARKED = re.compile(r"\x01(\d+)\x02([^\x01-\x03]*+)\x03")
_LEFTOVER = re.compile(r"\[\[|\]\]|\{\{|\}\}|\{\|")


@dataclass(frozen=True)
class Site:
    """What a dump's siteinfo says about titles."""

    name: str
    namespaces: frozenset[str]
    unseen: frozenset[str]
    capitalizes: bool

    @classmethod
    def of(cls, name: str, namespaces: dict[int, str], capitalizes: bool) -> Site:
        unseen = _UNSEEN | {_key(namespaces[key]) for key in _UNSEEN_KEYS if key in namespaces}
        return cls(name, unseen | {_key(name) for name in namespaces.values() if name}, unseen, capitalizes)

    def title(self, target: str) -> str | None:
        """The article that a link's target names, if it names one."""
        title = _spaced(unquote(_unescape(target)).partition("#")[0]).removeprefix(":").lstrip()
        prefix, colon, _ = title.partition(":")
        if not 0 < len(title) <= _LONGEST_TITLE or (colon and _key(prefix) in self.namespaces):
            return None
        first = title[0].upper()
        return nfc(first + title[1:] if self.capitalizes and len(first) == 1 else title)  # ß stays ß.


def paragraphs(wikitext: str, site: Site, title: str) -> tuple[list[Passage], set[str]]:
    """The paragraphs and list items of the article called `title`, and the titles that they link to.

    The bold name that opens an article is a mention of the article, though not a link to it.

    >>> (passage,), links = paragraphs("'''A''' has [[bus]]es.{{cn}}", Site.of("enwiki", {}, True), "A")
    >>> passage.text, [(passage.text[x.start : x.end], x.entity) for x in passage.mentions], links
    ('A has buses.', [('A', 'A'), ('buses', 'Bus')], {'Bus'})
    """
    targets = [title]

    def mark(link: re.Match[str]) -> str:
        label = " ".join(_QUOTES.sub("", link[2] or link[1].strip().removeprefix(":")).split()) + link[3]
        if not (target := site.title(link[1])):
            return label
        targets.append(target)
        return f"\x01{len(targets) - 1}\x02{label}\x03"

    passages = []
    links: set[str] = set()
    for index, block in enumerate(_blocks(_LINK.sub(mark, _prose(wikitext, site)))):
        if index == 0:
            block = _BOLD.sub("\x010\x02\\1\x03", block, count=1)
        if _LEFTOVER.search(block):  # Its markup is broken, so its words cannot be trusted to be prose.
            continue
        passage, numbers = _unmark(_plain(block), targets)
        if any(map(str.isalnum, passage.text)):
            passages.append(passage)
            links.update(targets[number] for number in numbers if number)
    return passages, links


def _prose(wikitext: str, site: Site) -> str:
    """What is left when all but running text, lists, headings and the links in them is taken out."""
    text = _FOREIGN_WORDS.sub(r"\1", _without_opaque("\n" + wikitext))
    text = _MEASURE.sub(lambda found: found[1].replace("|", " ").strip(), text)
    text = _without_nested(_without_nested(text, _TEMPLATE_EDGE), _TABLE_EDGE)
    linked = _EXTERNAL_LINK.sub(r"\1", _OTHER_LANGUAGE.sub("", text))

    def is_unseen(start: int) -> bool:
        prefix = _PREFIX.match(linked, start)
        return prefix is not None and _key(prefix[1]) in site.unseen

    text = _without_nested(linked, _LINK_EDGE, is_unseen)
    return _DECORATION.sub("", _BREAK.sub(" ", text))


def _without_opaque(text: str) -> str:
    kept, position = [], 0
    never_closed = set()
    while opener := _OPAQUE.search(text, position):
        kept.append(text[position : opener.start()])
        position, tag = opener.end(), (opener[1] or "").casefold()
        if tag in never_closed or tag not in _CLOSERS:
            continue
        if opener[0].endswith("/>"):
            kept.append("&#8203;" * (tag == "nowiki"))  # It keeps a suffix out of the link before it.
        elif closer := _CLOSERS[tag].search(text, position):
            kept.append(text[position : closer.start()].translate(_LITERAL) if tag == "nowiki" else "")
            position = closer.end()
        else:
            never_closed.add(tag)
    return "".join(kept) + text[position:]


def _without_nested(text: str, edges: re.Pattern[str], wanted: Callable[[int], bool] | None = None) -> str:
    """Cuts out the balanced pairs, or those whose start is `wanted`. An edge with no partner stays."""
    starts: list[int] = []
    cuts: list[tuple[int, int]] = []
    for edge in edges.finditer(text):
        if edge.lastgroup == "opens":
            starts.append(edge.start())
        elif starts:
            start = starts.pop()
            if wanted is None or wanted(start):
                while cuts and cuts[-1][0] > start:
                    cuts.pop()
                cuts.append((start, edge.end()))
    bounds = [0, *(bound for cut in cuts for bound in cut), len(text)]
    return "".join(text[start:end] for start, end in zip(bounds[::2], bounds[1::2], strict=True))


def _blocks(text: str) -> Iterator[str]:
    """Paragraphs and list items, each as one line."""
    lines: list[str] = []
    for line in [*map(str.strip, text.split("\n")), ""]:
        # A template may open or close a table, and so leave its rows behind.
        if line and not line.startswith(("=", "*", "#", ":", ";", "|", "!", "{|", "----")):
            lines.append(line)
            continue
        if lines:
            yield " ".join(lines)
            lines = []
        if line.startswith(("*", "#", ":", ";")) and (item := line.lstrip("*#:; ")):
            yield item


def _plain(block: str) -> str:
    text = _unescape(_QUOTES.sub("", block)).replace("\u200b", "")
    return _EMPTIED.sub("", " ".join(text.split())).strip()


def _unmark(marked: str, targets: list[str]) -> tuple[Passage, list[int]]:
    """The passage, and the number of each mention's target."""
    parts = _MARKED.split(marked)
    pieces, mentions, numbers = [nfc(parts[0])], [], []
    length = len(pieces[0])
    for number, label, after in zip(map(int, parts[1::3]), parts[2::3], parts[3::3], strict=True):
        label, after = nfc(label), nfc(after)
        if name := label.strip():
            start = length + label.index(name)
            mentions.append(Mention(start, start + len(name), targets[number]))
            numbers.append(number)
        pieces += [label, after]
        length += len(label) + len(after)
    return Passage("".join(pieces), mentions), numbers


def _unescape(text: str) -> str:
    # Unlike a browser, MediaWiki leaves the "&copy" of "cut&copy" alone.
    return _ENTITY.sub(lambda entity: html.unescape(entity[0]), text)


def _spaced(name: str) -> str:
    return " ".join(name.replace("_", " ").replace("\u200e", "").replace("\u200f", "").split())


def _key(namespace: str) -> str:
    return _spaced(namespace).casefold()
