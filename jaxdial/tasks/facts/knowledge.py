"""A knowledge base as files: its facts, and the names of the entities in them."""

import posixpath
from collections.abc import Iterable
from typing import IO, NamedTuple

import regex

from jaxdial.errors import InputError
from jaxdial.records import filesystem_of, read_text
from jaxdial.tasks.facts.metaqa import is_metaqa_kb, metaqa_triples
from jaxdial.tasks.facts.tables import find_header, read_rows, write_rows

_COMPRESSED = r"(?:\.(?:gz|bz2|xz|zst|zip))?"
_FACTS_FILE = regex.compile(rf"(?i)(?:facts\.[ct]sv|kb\.txt){_COMPRESSED}")
_ENTITIES_FILE = regex.compile(rf"(?i)entities\.[ct]sv{_COMPRESSED}")
_BETWEEN_ALIASES = regex.compile(r"(?<!\\)\|")


class Fact(NamedTuple):
    subject: str
    relation: str
    object: str


class Entity(NamedTuple):
    id: str
    name: str
    aliases: tuple[str, ...] = ()


class KnowledgeBase(NamedTuple):
    entities: list[Entity]
    facts: list[Fact]


def read_facts(path: str) -> list[Fact]:
    """The distinct facts of a table or of MetaQA's kb.txt, in the file's order."""
    text = read_text(path)
    if is_metaqa_kb(text) and not find_header(text, Fact._fields):
        rows = metaqa_triples(text, path)
    else:
        rows = (row for row, _ in read_rows(text, path, Fact._fields))
    return list(map(Fact._make, dict.fromkeys(rows)))


def read_entities(path: str) -> list[Entity]:
    entities: dict[str, Entity] = {}
    lines: dict[str, int] = {}
    for (id_, name, aliases), line in read_rows(read_text(path), path, ("id", "name"), ("aliases",)):
        entity = Entity(id_, name, _split_aliases(aliases))
        if entities.setdefault(id_, entity) != entity:
            raise InputError(
                f"{path}, line {line}: the id {id_!r} has other names on line {lines[id_]}; "
                "keep one row, and list further names under aliases"
            )
        lines.setdefault(id_, line)
    return list(entities.values())


def knowledge_files(path: str) -> list[str]:
    """The facts file that `path` is or holds, then the entities file beside it if there is one."""
    filesystem, inner = filesystem_of(path)
    if not filesystem.exists(inner):
        raise InputError(f"{path}: no such file or folder")
    if not filesystem.isdir(inner):
        return [path, *_files_named(_ENTITIES_FILE, posixpath.dirname(path))]
    if not (facts := _files_named(_FACTS_FILE, path)):
        raise InputError(f"{path}: holds no facts.tsv, facts.csv or kb.txt")
    return facts + _files_named(_ENTITIES_FILE, path)


def read_knowledge_base(path: str) -> KnowledgeBase:
    """The entities are those of the entities file, then the other ids in the order that facts name them."""
    facts_file, *entities_files = knowledge_files(path)
    facts = read_facts(facts_file)
    entities = [entity for file in entities_files for entity in read_entities(file)]
    named = {entity.id for entity in entities}
    unnamed = dict.fromkeys(id_ for fact in facts for id_ in (fact.subject, fact.object) if id_ not in named)
    return KnowledgeBase(entities + [Entity(id_, id_) for id_ in unnamed], facts)


def write_facts(file: IO[str], facts: Iterable[Fact]) -> None:
    write_rows(file, Fact._fields, facts)


def write_entities(file: IO[str], entities: Iterable[Entity]) -> None:
    write_rows(file, Entity._fields, ((id_, name, _join_aliases(aliases)) for id_, name, aliases in entities))


def _files_named(pattern: regex.Pattern[str], folder: str) -> list[str]:
    """One file or none."""
    filesystem, inner = filesystem_of(folder or ".")
    names = sorted(filter(pattern.fullmatch, map(posixpath.basename, filesystem.ls(inner, detail=False))))
    if len(names) > 1:
        raise InputError(f"{folder or '.'}: holds both {names[0]} and {names[1]}; keep one of them")
    return [posixpath.join(folder, name) for name in names]


def _split_aliases(cell: str) -> tuple[str, ...]:
    aliases = (alias.strip().replace("\\|", "|") for alias in _BETWEEN_ALIASES.split(cell))
    return tuple(filter(None, aliases))


def _join_aliases(aliases: Iterable[str]) -> str:
    # The space keeps an alias's last backslash from escaping the bar after it.
    return "|".join(alias.replace("|", "\\|") + " " * alias.endswith("\\") for alias in aliases)
