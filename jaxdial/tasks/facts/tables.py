"""Tables with a header: read as people save or type them, and written so that a spreadsheet runs nothing."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from itertools import islice
from operator import itemgetter
from typing import IO, NamedTuple

import regex

from jaxdial.errors import InputError
from jaxdial.text.normalize import nfc

HEADER_LINES = 50

_DELIMITERS = "\t,;|"
_LINE = regex.compile(r"(?!\Z)[^\r\n]*+(?:\r\n?|\n|\Z)")
# A spreadsheet runs such a cell. With one more apostrophe before it, it is text, and reads back as it was.
_FORMULA = regex.compile(r"'*+[=+\-@]")

type Row = tuple[str, ...]


class Header(NamedTuple):
    line: int
    delimiter: str
    names: list[str]


def tidy(cell: str) -> str:
    """A name or an id as a knowledge base holds it. Pasted text brings no-break spaces, which nobody sees."""
    return nfc(cell.strip().replace("\N{NO-BREAK SPACE}", " "))


def find_header(text: str, required: Sequence[str]) -> Header | None:
    """The first line that names all of these columns. What stands between them is the table's delimiter."""
    for number, line in enumerate(islice(_LINE.finditer(text), HEADER_LINES), start=1):
        for delimiter in _DELIMITERS:
            with suppress(csv.Error):  # A title need not be CSV.
                names = _column_names(next(csv.reader([line[0]], delimiter=delimiter, skipinitialspace=True)))
                if set(required) <= set(names):
                    return Header(number, delimiter, names)
    return None


def read_rows(
    text: str, path: str, required: Sequence[str], optional: Sequence[str] = ()
) -> Iterator[tuple[Row, int]]:
    """Each row's cells under these columns, and its line. Only an optional cell can be ""."""
    header = find_header(text, required)
    if header is None:
        first = text.lstrip()[:80].partition("\n")[0].strip()
        raise InputError(
            f"{path}, line 1: needs a header with the columns {', '.join(required)} "
            + (f"(it begins {first!r})" if first else "(it is empty)")
        )
    names, width = header.names, len(header.names)
    if twice := [name for name in (*required, *optional) if names.count(name) > 1]:
        raise InputError(f"{path}, line {header.line}: two columns are called {twice[0]}")
    # Each row gets a last, empty cell, which stands for a column that the file lacks.
    pick = itemgetter(*(names.index(name) if name in names else -1 for name in (*required, *optional)))
    value = cache(_value)  # Ids recur, so this also makes their rows share one string.
    named = max(index for index, name in enumerate(names) if name) + 1
    ends_filled = names[named - 1] in required
    usual = None

    for cells, line in _cells_below(header, text, path):
        usual = usual or len(cells)
        if len(cells) > named and (
            (any(map(str.strip, cells[named:])) and (len(cells) > width or len(cells) != usual))
            # An unquoted delimiter pushes out the last cell, which shows nothing if that one was empty.
            or (len(cells) > max(width, usual) and not ends_filled)
        ):
            raise InputError(
                f"{path}, line {line}: has {len(cells)} cells, and the header has {named}; "
                f"put double quotes around a cell that holds {header.delimiter!r}"
            )
        cells += [""] * max(1, width - len(cells))
        row = tuple(map(value, pick(cells)))
        if "" in row and row.index("") < len(required):
            raise InputError(f"{path}, line {line}: {required[row.index('')]} is empty")
        yield row, line


def write_rows(file: IO[str], names: Row, rows: Iterable[Row]) -> None:
    """Tab-separated values. `read_rows` gives back every row of tidy cells as it was."""
    writer = csv.writer(file, delimiter="\t", lineterminator="\n")
    writer.writerow(names)
    for row in rows:
        cells = [f"'{cell}" if _FORMULA.match(cell) else cell for cell in row]
        if cells[0] == names[0]:
            cells[0] += " "  # Or it might be passed over as a repeated header.
        writer.writerow(cells)


def _column_names(cells: list[str]) -> list[str]:
    return [cell.strip().casefold() for cell in cells]


def _value(cell: str) -> str:
    cell = tidy(cell)
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def _cells_below(header: Header, text: str, path: str) -> Iterator[tuple[list[str], int]]:
    """The rows that hold something, each with the line where it begins."""
    lines = io.StringIO(_without_spaces_after_quotes(text, header.delimiter), newline="")
    reader = csv.reader(
        islice(lines, header.line - 1, None), delimiter=header.delimiter, skipinitialspace=True, strict=True
    )
    line = header.line
    try:
        titles = next(reader)  # Files that were joined repeat them.
        line += 1
        for cells in reader:
            if cells != titles and any(map(str.strip, cells)):
                yield cells, line
            line = header.line + reader.line_num
    except csv.Error:
        raise InputError(
            f"{path}, line {line}: a quote is out of place, or a cell is longer than the limit of "
            f"{csv.field_size_limit():,} characters; a cell that begins with a double quote must end with "
            "one, and those inside it are doubled"
        ) from None


def _without_spaces_after_quotes(text: str, delimiter: str) -> str:
    """The csv module either refuses these, or also drops the quotes of `"Weird Al" Yankovic` unasked."""
    edge = rf"[{delimiter}\r\n]"
    return regex.sub(rf'("(?<=(?:\A|{edge}) *")(?:[^"]++|"")*+")(?: ++(?={edge}|\Z))?', r"\1", text)
