"""Files and JSON in and out. Records come back typed, or with an error that names the place."""

import difflib
import json
import os
import tomllib
import zlib
from collections.abc import Iterable, Iterator
from compression.zstd import ZstdError
from functools import partial
from lzma import LZMAError
from pathlib import Path
from typing import IO, Annotated, Any, Literal, get_args
from zipfile import BadZipFile

import fsspec
import platformdirs
import pydantic
from etils import epath

from jaxdial.errors import InputError

MAX_FILE_BYTES = 2**30
MAX_LINE_BYTES = 2**26
MAX_TEXT_CHARACTERS = 5_000_000
READ_ERRORS = (OSError, EOFError, zlib.error, LZMAError, ZstdError, BadZipFile)


def _not_blank(text: str) -> str:
    if not text.strip():
        raise ValueError("is empty")
    return text


type Text = Annotated[str, pydantic.Field(max_length=MAX_TEXT_CHARACTERS)]
type FilledText = Annotated[Text, pydantic.AfterValidator(_not_blank)]
type Role = Annotated[
    Literal["user", "agent"],
    pydantic.BeforeValidator(lambda role: role.lower() if isinstance(role, str) else role),
]


class Said(pydantic.BaseModel):
    """One turn of a request's `history`."""

    role: Role
    text: Text


def _says_something(history: list[Said]) -> list[Said]:
    _not_blank("".join(said.text for said in history))
    return history


SAYS_SOMETHING = pydantic.AfterValidator(_says_something)


def data_folder() -> str:
    return os.environ.get("JAXDIAL_DATA") or str(platformdirs.user_cache_path("jaxdial"))


def filesystem_of(address: str | os.PathLike[str]) -> tuple[fsspec.AbstractFileSystem, str]:
    """The file system that holds `address`, and its path there."""
    try:
        return fsspec.url_to_fs(os.fspath(address))
    except (ImportError, ValueError) as error:
        raise InputError(f"{address}: cannot be reached ({error})") from None


def as_path(address: str | os.PathLike[str]) -> epath.Path:
    """An absolute local path, or a remote one such as gs://bucket/name."""
    name = os.fspath(address)
    if "://" not in name:
        return epath.Path(Path(name).expanduser().resolve())
    if not name.startswith("gs://"):
        raise InputError(f"{name}: should be a local path or a gs:// address")
    filesystem_of(name)
    return epath.Path(name)


def empty_folder(address: str | os.PathLike[str]) -> epath.Path:
    """A place where files can be written without replacing any."""
    folder = as_path(address)
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{address}: exists and is not an empty folder")
    return folder


def read_bytes(path: str | os.PathLike[str]) -> bytes:
    """The content of a local or remote file, decompressed if its name says so."""
    filesystem, name = filesystem_of(path)
    content = bytearray()
    try:
        with filesystem.open(name, "rb", compression="infer") as file:
            size = filesystem.size(name) or 0
            while max(size, len(content)) <= MAX_FILE_BYTES and (block := file.read(2**24)):
                content += block
    except READ_ERRORS as error:
        raise InputError(f"{path}: cannot be read ({getattr(error, 'strerror', None) or error})") from None
    if max(size, len(content)) > MAX_FILE_BYTES:
        raise InputError(f"{path}: larger than the limit of {MAX_FILE_BYTES:,} bytes")
    return bytes(content)


def read_text(path: str | os.PathLike[str]) -> str:
    try:
        return read_bytes(path).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line}: not UTF-8 text; save it as UTF-8") from None


def parse_json(content: bytes, place: str) -> Any:
    try:
        return json.loads(content)
    except json.JSONDecodeError as error:
        line = f"line {error.lineno}, " if b"\n" in content.strip() else ""
        cause = error.msg.removesuffix(" at")
        raise InputError(f"{place}: invalid JSON at {line}column {error.colno}: {cause}") from None
    except UnicodeDecodeError as error:
        raise InputError(f"{place}: not UTF-8 text (at byte {error.start}); save it as UTF-8") from None
    except RecursionError:
        raise InputError(f"{place}: the JSON is nested too deeply") from None
    except ValueError as error:
        raise InputError(f"{place}: invalid JSON: {error}") from None


def read_json(path: str | os.PathLike[str]) -> Any:
    return parse_json(read_bytes(path), os.fspath(path))


def read_toml(path: str | os.PathLike[str]) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path}: invalid TOML: {error}") from None
    except RecursionError:
        raise InputError(f"{path}: the TOML is nested too deeply") from None


def write_json(path: str | os.PathLike[str], value: Any) -> None:
    write_text(path, json.dumps(value, indent=2, ensure_ascii=False) + "\n")


def write_text(path: str | os.PathLike[str], text: str) -> None:
    write_bytes(path, text.encode())


def write_bytes(path: str | os.PathLike[str], content: bytes) -> None:
    """Writes a local or remote file whole or not at all."""
    target = as_path(path)
    unfinished = target.with_name(f"{target.name}.partial")
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        unfinished.write_bytes(content)
        unfinished.replace(target)
    finally:
        unfinished.unlink(missing_ok=True)


def json_lines(file: IO[bytes], name: str) -> Iterator[tuple[Any, str]]:
    """Each line's value and place, as soon as the line arrives. Blank lines are passed over."""
    for number, line in enumerate(iter(partial(file.readline, MAX_LINE_BYTES + 1), b""), start=1):
        place = f"{name}, line {number}"
        if len(line) > MAX_LINE_BYTES:
            raise InputError(f"{place}: longer than the limit of {MAX_LINE_BYTES:,} bytes")
        if line.strip():
            yield parse_json(line, place), place


def validate[Record: pydantic.BaseModel](kind: type[Record], value: Any, place: str) -> Record:
    """`value` as a `kind`, or an error that gives the path to the first fault in it."""
    try:
        return kind.model_validate(value)
    except pydantic.ValidationError as error:
        fault = error.errors()[0]
    path = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in fault["loc"]).lstrip(".")
    match fault["type"]:
        case "missing":
            keys = [key for key in fault["input"] if isinstance(key, str)]
            near = nearest(str(fault["loc"][-1]), set(keys) - kind.model_fields.keys())
            cause = "is missing" + (f" (there is a key {near!r})" if near else "")
        case "extra_forbidden":
            near = nearest(path, field_paths(kind)) or _nearest_in_table(kind, fault["loc"])
            cause = "is not a known key" + (f"; did you mean {near}?" if near else "")
        case "value_error":
            cause = str(fault["ctx"]["error"])
        case "model_type":
            cause = f"should be an object with named fields, not {_brief(fault['input'])}"
        case _:
            cause = f"{fault['msg'].removeprefix('Input ')} (got {_brief(fault['input'])})"
    raise InputError(f"{place}: {path} {cause}" if path else f"{place}: {cause}")


def nearest(word: str, known: Iterable[str]) -> str | None:
    """The known word that `word` most likely meant. A dotted key is also known by its last part."""
    spellings = {key.rpartition(".")[2].lower(): key for key in sorted(known)} | {k.lower(): k for k in known}
    if (last := word.rpartition(".")[2].lower()) in spellings:
        return spellings[last]
    matches = difflib.get_close_matches(word.lower(), spellings, n=1)
    return spellings[matches[0]] if matches else None


def field_paths(kind: type[pydantic.BaseModel]) -> list[str]:
    paths = []
    for name, field in kind.model_fields.items():
        paths.append(name)
        if isinstance(field.annotation, type) and issubclass(field.annotation, pydantic.BaseModel):
            paths += [f"{name}.{inner}" for inner in field_paths(field.annotation)]
    return paths


def _nearest_in_table(kind: type[pydantic.BaseModel], place: tuple[int | str, ...]) -> str | None:
    """For a key in one of several tables whose names the user chose."""
    field = kind.model_fields.get(str(place[0]))
    table = get_args(field.annotation)[-1:] if field else ()
    return nearest(str(place[-1]), getattr(table[0], "model_fields", ())) if table else None


def _brief(value: Any) -> str:
    if isinstance(value, list | dict):
        return "a list" if isinstance(value, list) else "an object"
    return repr(value[:40] + "..." if isinstance(value, str) and len(value) > 40 else value)
