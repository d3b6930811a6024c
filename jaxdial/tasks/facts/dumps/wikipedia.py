"""Wikipedia's XML dumps: the articles' paragraphs, and where their links lead."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import IO, Any, NamedTuple
from xml.etree.ElementTree import Element, ParseError, XMLPullParser
from xml.parsers import expat

from jaxdial.errors import InputError
from jaxdial.records import MAX_LINE_BYTES, MAX_TEXT_CHARACTERS
from jaxdial.tasks.facts.dumps.passages import encode_passages
from jaxdial.tasks.facts.dumps.streams import BLOCK_BYTES, BrokenOffError, breaking_off, read_blocks
from jaxdial.tasks.facts.dumps.wikitext import Site, paragraphs
from jaxdial.tasks.facts.dumps.workers import map_in_order


class _Batch(NamedTuple):
    site: Site
    texts: dict[str, str]


@dataclass
class Wikipedia:
    """The titles of one wiki. `site` is its name in Wikidata, such as kowiki."""

    site: str = ""
    articles: set[str] = field(default_factory=set)
    redirects: dict[str, str | None] = field(default_factory=dict)
    links: set[str] = field(default_factory=set)

    def read(self, paths: Sequence[str], out: IO[bytes], workers: int, partial: bool) -> None:
        """Notes the titles in these dumps, and writes their paragraphs, whose mentions name titles."""
        batches = (batch for path in paths for batch in self._batches(path, workers, partial))
        for passages, links in map_in_order(_render, batches, workers):
            out.write(passages)
            self.links |= links

    def follow(self, title: str) -> str | None:
        """Where the redirects from `title` end. None if they go round, or out of the articles."""
        passed = []
        end: str | None = title
        while end is not None and end in self.redirects:
            passed.append(end)
            # Cutting each redirect as it is passed is what ends a loop.
            self.redirects[passed[-1]], end = None, self.redirects[end]
        self.redirects.update(dict.fromkeys(passed, end))
        return end

    def _batches(self, path: str, threads: int, partial: bool) -> Iterator[_Batch]:
        site, size = None, 0
        texts: dict[str, str] = {}
        with breaking_off(partial):
            for element in _elements(path, threads):
                if element.tag.endswith("siteinfo"):
                    site = self._site(element, path)
                elif site is None:
                    raise InputError(f"{path}: has no siteinfo before its pages")
                elif article := self._article(element, site, path):
                    texts[article[0]] = article[1]
                    if (size := size + len(article[1])) >= BLOCK_BYTES:
                        yield _Batch(site, texts)
                        texts, size = {}, 0
        if site and texts:
            yield _Batch(site, texts)

    def _site(self, siteinfo: Element, path: str) -> Site:
        name = siteinfo.findtext("{*}dbname", "")
        if self.site and name != self.site:
            raise InputError(f"{path}: is from {name}, and the dump before it from {self.site}")
        self.site = name
        try:
            namespaces = {int(x.get("key", "")): x.text or "" for x in siteinfo.iterfind("*/{*}namespace")}
        except ValueError:
            raise InputError(f"{path}: a namespace in its siteinfo has no number as its key") from None
        return Site.of(name, namespaces, siteinfo.findtext("{*}case") != "case-sensitive")

    def _article(self, page: Element, site: Site, path: str) -> tuple[str, str] | None:
        """The title and latest text of an article that is new. A redirect is only noted."""
        title = page.findtext("{*}title")
        if not title or page.findtext("{*}ns", "0") != "0" or title in self.articles:
            return None
        if (redirect := page.find("{*}redirect")) is not None:
            self.redirects[title] = site.title(redirect.get("title", ""))
            return None
        text = "".join(x.text or "" for x in page.findall("{*}revision/{*}text")[-1:])
        if len(text) > MAX_TEXT_CHARACTERS:
            raise InputError(
                f"{path}, page {title!r}: longer than the limit of {MAX_TEXT_CHARACTERS:,} characters"
            )
        self.articles.add(title)
        return title, text


def _render(batch: _Batch) -> tuple[bytes, set[str]]:
    rendered = [paragraphs(text, batch.site, title) for title, text in batch.texts.items()]
    passages = (passage for passages, _ in rendered for passage in passages)
    return encode_passages(passages), {link for _, links in rendered for link in links}


def _elements(path: str, threads: int) -> Iterator[Element]:
    """The siteinfo and the pages. Each is let go when the next is asked for."""
    parser: Any = XMLPullParser(("start", "end"))
    root, depth, held, after, ended = None, 0, 0, "before the first page", False
    try:
        for block in read_blocks(path, threads):
            if (held := held + len(block)) > MAX_LINE_BYTES:
                raise InputError(
                    f"{path}, {after}: a page is larger than the limit of {MAX_LINE_BYTES:,} bytes"
                )
            parser.feed(block)
            for event, element in parser.read_events():
                depth += 1 if event == "start" else -1
                if root is None:
                    root = element
                    if not root.tag.endswith("mediawiki"):
                        raise InputError(f"{path}: is XML, but not a Wikipedia dump")
                elif event == "end" and depth == 1:
                    yield element
                    if title := element.findtext("{*}title"):
                        after = f"after the page {title!r}"
                    root.clear()
                    held = 0
        ended = True
        parser.close()
    except ParseError as error:
        if root is None:
            raise InputError(f"{path}: is not a Wikipedia XML dump ({error})") from None
        cause = "cut short" if ended else f"damaged ({expat.ErrorString(error.code)})"
        raise BrokenOffError(f"{path}, line {error.position[0]}, {after}", cause) from None
    except BrokenOffError as error:
        raise BrokenOffError(f"{path}, {after}", error.cause) from None
