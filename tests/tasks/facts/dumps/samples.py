"""Small dumps and passage files, written as their publishers lay them out."""

import json
from xml.sax.saxutils import escape, quoteattr

from jaxdial.engine.sources import open_source


def page(title, text="", *, redirect=None, namespace=0):
    to = f"<redirect title={quoteattr(redirect)} />" if redirect else ""
    return (
        f"<page><title>{escape(title)}</title><ns>{namespace}</ns>{to}\n"
        f"<revision><text>{escape(text)}</text></revision></page>\n"
    )


def wikipedia(*pages, site="kowiki"):
    return (
        '<mediawiki xmlns="http://www.mediawiki.org/xml/export-0.11/">\n'
        f"<siteinfo><dbname>{site}</dbname><case>first-letter</case><namespaces>"
        '<namespace key="0" /><namespace key="2">사용자</namespace></namespaces></siteinfo>\n'
        f"{''.join(pages)}</mediawiki>\n"
    ).encode()


def statement(number, rank="normal", year=2025):
    value = {"entity-type": "item", "numeric-id": number} | ({"id": f"Q{number}"} if year > 2015 else {})
    return {"mainsnak": {"snaktype": "value", "datavalue": {"value": value}}, "rank": rank}


def entry(id_, title=None, aliases=(), claims=None, **labels):
    return {
        "type": "property" if id_.startswith("P") else "item",
        "id": id_,
        "labels": {code: {"language": code, "value": label} for code, label in labels.items()} or [],
        "aliases": {"ko": [{"language": "ko", "value": alias} for alias in aliases]},
        "claims": claims or [],
        "sitelinks": {"kowiki": {"site": "kowiki", "title": title}} if title else [],
    }


def wikidata(*entries):
    return ("[\n" + ",\n".join(map(json.dumps, entries)) + "\n]\n").encode()


def passage(marked):
    """Every second part between bars is a mention, of the entity of that name."""
    text, mentions = "", []
    for index, part in enumerate(marked.split("|")):
        if index % 2:
            mentions.append({"start": len(text), "end": len(text) + len(part), "entity": part.strip()})
        text += part
    return {"text": text, "mentions": mentions}


def write_lines(path, records):
    path.write_text("".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records), "utf-8")
    return str(path)


class AsTheyAre:
    """Stands for a task, and keeps records as they arrive."""

    @staticmethod
    def parse(record, place, purpose):
        return record


def open_corpus(folder, purpose="train"):
    return open_source(AsTheyAre, f"tfds:{folder}", purpose)
