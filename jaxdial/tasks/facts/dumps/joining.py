"""A knowledge base and its passages, from a Wikipedia joined with Wikidata by the paper's rules.

The entities are the pages that article text links to. A fact is kept when both of its ends are entities.
"""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

import msgspec
import regex

from jaxdial.engine.sources import locate
from jaxdial.errors import InputError
from jaxdial.tasks.facts.dumps.passages import Mention, Passage, encode_passages
from jaxdial.tasks.facts.dumps.staging import new_folder
from jaxdial.tasks.facts.dumps.streams import read_lines
from jaxdial.tasks.facts.dumps.wikidata import Item, Property, read_wikidata
from jaxdial.tasks.facts.dumps.wikipedia import Wikipedia
from jaxdial.tasks.facts.knowledge import Entity, Fact, write_entities, write_facts
from jaxdial.tasks.facts.tables import tidy

_QUALIFIER = regex.compile(r" \([^()]*\)$")  # As in "Queen (chess)".


def build_knowledge_base(
    wikipedia: Sequence[str],
    wikidata: str,
    out: str,
    language: str | None = None,
    workers: int = 1,
    partial: bool = False,
) -> dict[str, int]:
    """Writes entities.tsv, facts.tsv and passages.jsonl, reading each dump once. Returns their counts."""
    wikipedia, wikidata = [locate(path) for path in wikipedia], locate(wikidata)
    with new_folder(out, last="facts.tsv") as folder:
        # What cannot be settled until a whole dump has been read waits on disk.
        paragraphs, claims = folder / "paragraphs", folder / "claims"
        wiki = Wikipedia()
        with paragraphs.open("wb") as file:
            wiki.read(wikipedia, file, workers, partial)
        if not language and not wiki.site.endswith("wiki"):
            raise InputError(f"{wikipedia[0]}: its siteinfo names no Wikipedia; pass --language")
        join = _Join(wiki, language or wiki.site.removesuffix("wiki").replace("_", "-"))

        with _table(folder / "entities.tsv") as table, claims.open("wb") as file:
            write_entities(
                table, join.entities(read_wikidata(wikidata, join.language, workers, partial), file)
            )
        if not join.ids:
            raise InputError(
                f"{wikipedia[0]}: no link leads to one of its articles, or to a page of the Wikipedia in "
                f"{join.language!r} that {wikidata} knows; check the dumps and --language"
            )
        with _table(folder / "facts.tsv") as table, claims.open("rb") as file:
            write_facts(table, join.facts(file))
        with (folder / "passages.jsonl").open("wb") as file:
            file.writelines(map(encode_passages, join.passages(paragraphs)))
        paragraphs.unlink()
        claims.unlink()
    if not join.counts["facts"]:
        logging.getLogger(__name__).warning("%s: has no statement between two of the entities", wikidata)
    counts = {"articles": len(wiki.articles), "entities": len(join.ids)}
    return counts | {key: join.counts[key] for key in ("relations", "facts", "paragraphs", "mentions")}


@dataclass
class _Join:
    """`entities` fills `ids` (by title) and `relations` (by property), which the other two then use."""

    wiki: Wikipedia
    language: str
    ids: dict[str, str] = field(default_factory=dict)
    relations: dict[str, str] = field(default_factory=dict)
    counts: Counter[str] = field(default_factory=Counter)

    def entities(self, entries: Iterable[Item | Property], claims: IO[bytes]) -> Iterator[Entity]:
        waiting = {title for link in self.wiki.links if (title := self.wiki.follow(link))}
        self.wiki.links.clear()
        taken = set()
        for entry in entries:
            if isinstance(entry, Property):
                self.relations[entry.id] = entry.name
            elif entry.title in waiting and entry.id not in taken:
                waiting.remove(entry.title)
                taken.add(entry.id)
                claims.write(msgspec.json.encode((entry.id, entry.claims)) + b"\n")
                yield self._entity(entry.id, entry.title, *entry.names)
        # An article without an item is an entity too. A link to no page at all is not.
        for title in sorted(waiting & self.wiki.articles):
            yield self._entity(f"{self.language}:{title}", title)

    def facts(self, claims: IO[bytes]) -> Iterator[Fact]:
        entities, used = set(self.ids.values()), set()
        uses = Counter(self.relations.values())
        names = {id_: name if uses[name] == 1 else f"{name} ({id_})" for id_, name in self.relations.items()}
        for subject, pairs in map(msgspec.json.decode, claims):
            for relation, object_ in pairs:
                if object_ in entities:
                    used.add(relation)
                    self.counts["facts"] += 1
                    yield Fact(subject, names.get(relation, relation), object_)
        self.counts["relations"] = len(used)

    def passages(self, paragraphs: Path) -> Iterator[list[Passage]]:
        """All paragraphs, as the tokenizer learns from those without mentions too."""
        for lines in read_lines(str(paragraphs), label="passages.jsonl"):
            passages = msgspec.json.Decoder(Passage).decode_lines(lines.content)
            for passage in passages:
                passage.mentions = [
                    Mention(mention.start, mention.end, id_)
                    for mention in passage.mentions
                    if (id_ := self.ids.get(self.wiki.follow(mention.entity) or ""))
                ]
                self.counts["mentions"] += len(passage.mentions)
            self.counts["paragraphs"] += len(passages)
            yield passages

    def _entity(self, id_: str, title: str, label: str = "", *aliases: str) -> Entity:
        self.ids[title] = id_
        name, *others = dict.fromkeys(filter(None, (label, tidy(_QUALIFIER.sub("", title)), *aliases)))
        return Entity(id_, name, tuple(others))


def _table(path: Path) -> IO[str]:
    return path.open("w", encoding="utf-8", newline="")
