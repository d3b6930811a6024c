"""Wikidata's JSON dumps: the items that have a page in one wiki, and the names of the properties."""

from collections.abc import Iterator
from functools import cache, partial
from typing import Any, NamedTuple

import msgspec

from jaxdial.errors import InputError
from jaxdial.tasks.facts.dumps.passages import decode
from jaxdial.tasks.facts.dumps.streams import BrokenOffError, Lines, breaking_off, read_lines
from jaxdial.tasks.facts.dumps.workers import map_in_order
from jaxdial.tasks.facts.tables import tidy

# Older dumps write an empty map as [].
type _Map[Value] = dict[str, Value] | tuple[()]
_NOTHING = msgspec.Raw(b"{}")


class Item(NamedTuple):
    """`names` has the label first. `claims` are (property, object) pairs."""

    id: str
    title: str
    names: list[str]
    claims: list[tuple[str, str]]


class Property(NamedTuple):
    id: str
    name: str


class _Entry(msgspec.Struct):
    """A line of the dump. Most are of no use to one wiki, so their large parts are checked but not built."""

    id: str
    type: str = "item"
    sitelinks: msgspec.Raw = _NOTHING
    labels: msgspec.Raw = _NOTHING
    aliases: msgspec.Raw = _NOTHING
    claims: msgspec.Raw = _NOTHING


class _Sitelink(msgspec.Struct):
    title: str


class _Term(msgspec.Struct):
    value: str


class _Value(msgspec.Struct):
    value: Any = None


class _Snak(msgspec.Struct):
    datavalue: _Value | None = None  # Absent where the object is unknown, or there is none.


class _Statement(msgspec.Struct):
    mainsnak: _Snak
    rank: str = "normal"


def read_wikidata(path: str, language: str, workers: int, in_part: bool) -> Iterator[Item | Property]:
    """The dump's properties, and its items that have a page in the Wikipedia of `language`."""
    for entries in map_in_order(partial(_parse, language), _whole_lines(path, workers, in_part), workers):
        yield from entries


def _whole_lines(path: str, threads: int, in_part: bool) -> Iterator[Lines]:
    """A dump is a JSON list with an entry on each line. Tools that filter one leave out the brackets."""
    first = last = b""
    with breaking_off(in_part):
        for lines in read_lines(path, threads):
            if not (content := lines.content.strip()):
                continue
            first, last = (
                first or content.partition(b"\n")[0].rstrip()[:2],
                content.rpartition(b"\n")[2].lstrip(),
            )
            number = lines.first + lines.content.rstrip().count(b"\n")
            if first != b"[" and not first.startswith(b"{"):
                raise InputError(f"{path}, line {lines.first}: is not a Wikidata dump, with an entry a line")
            if not lines.content.endswith(b"\n") and last != b"]" and not _is_json(last.removesuffix(b",")):
                raise BrokenOffError(f"{path}, line {number}", "cut short in the middle of an entry")
            yield lines
        if not first:
            raise InputError(f"{path}: is empty")
        if first == b"[" and last != b"]":
            raise BrokenOffError(f"{path}, line {number}", "cut short, as the closing ] is missing")


def _is_json(content: bytes) -> bool:
    try:
        decode(content, _decoder(msgspec.Raw), "")
    except InputError:
        return False
    return True


def _parse(language: str, lines: Lines) -> list[Item | Property]:
    site = f"{language.replace('-', '_')}wiki"
    entries: list[Item | Property] = []
    for line, place in lines.numbered():
        if line in (b"[", b"]"):
            continue
        entry = decode(line.removesuffix(b","), _decoder(_Entry), place)
        if entry.type == "property":
            label = _label(entry, (language, "mul", "en"), place)
            entries.append(Property(entry.id, label or entry.id))
        elif sitelink := _part(entry.sitelinks, msgspec.Raw, place).get(site):
            title = decode(sitelink, _decoder(_Sitelink), place).title
            entries.append(Item(entry.id, title, _names(entry, language, place), _claims(entry, place)))
    return entries


def _label(entry: _Entry, languages: tuple[str, ...], place: str) -> str:
    labels = _part(entry.labels, _Term, place)
    return next((tidy(labels[language].value) for language in languages if language in labels), "")


def _names(entry: _Entry, language: str, place: str) -> list[str]:
    """The label is "" if there is none. "mul" holds the names that all languages share."""
    aliases = _part(entry.aliases, list[_Term], place)
    others = (tidy(alias.value) for code in (language, "mul") for alias in aliases.get(code, ()))
    return [_label(entry, (language, "mul"), place), *others]


def _claims(entry: _Entry, place: str) -> list[tuple[str, str]]:
    """The statements whose object is an item, less those that Wikidata marks as wrong."""
    claims = []
    for relation, statements in _part(entry.claims, list[_Statement], place).items():
        # The model keeps a key's first objects, so the preferred ones lead.
        for statement in sorted(statements, key=lambda statement: statement.rank != "preferred"):
            value = statement.mainsnak.datavalue.value if statement.mainsnak.datavalue else None
            if (
                statement.rank != "deprecated"
                and isinstance(value, dict)
                and value.get("entity-type") == "item"
            ):
                # In 2015 a value had only its number.
                claims.append((relation, str(value.get("id") or f"Q{value.get('numeric-id')}")))
    return list(dict.fromkeys(claims))


def _part(content: msgspec.Raw, kind: Any, place: str) -> dict[str, Any]:
    return decode(content, _decoder(_Map[kind]), place) or {}


@cache
def _decoder(kind: Any) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(kind)
