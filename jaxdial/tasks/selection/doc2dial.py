"""Doc2Dial's files, by the protocol of the DialDoc 2021 shared task."""

import posixpath
from collections.abc import Iterator

from pydantic import AliasChoices, BaseModel, Field

from jaxdial.engine.task import Purpose
from jaxdial.errors import InputError
from jaxdial.records import FilledText, Role, Text, filesystem_of, read_json, validate
from jaxdial.tasks.selection.data import Document, Turn, Utterance


class _Span(BaseModel):
    start_sp: int
    end_sp: int


class _Document(BaseModel):
    doc_text: FilledText
    spans: dict[str, _Span] = Field(min_length=1)


class _Documents(BaseModel):
    doc_data: dict[str, dict[str, _Document]]


class _Reference(BaseModel, coerce_numbers_to_str=True):
    sp_id: str = Field(validation_alias=AliasChoices("sp_id", "id_sp"))


class _Turn(BaseModel):
    turn_id: int
    role: Role
    utterance: Text
    references: list[_Reference] = []


class _Dialogue(BaseModel):
    dial_id: str
    turns: list[_Turn]


class _Dialogues(BaseModel):
    dial_data: dict[str, dict[str, list[_Dialogue]]]


def document_files(path: str) -> list[str]:
    """The documents lie beside the dialogues, as doc2dial_doc.json, compressed or not."""
    filesystem, inner = filesystem_of(path)
    names = map(posixpath.basename, filesystem.ls(posixpath.dirname(inner), detail=False))
    found = sorted(name for name in names if name.startswith("doc2dial_doc") and ".json" in name)
    if not found:
        raise InputError(f"{path}: its documents should be beside it, in doc2dial_doc.json")
    return [posixpath.join(posixpath.dirname(path), name) for name in found]


def read_doc2dial(path: str, purpose: Purpose) -> list[Turn]:
    dialogues = validate(_Dialogues, read_json(path), path).dial_data
    documents = {
        (domain, name): (file, document)
        for file in document_files(path)
        for domain, by_name in validate(_Documents, read_json(file), file).doc_data.items()
        for name, document in by_name.items()
    }
    turns: list[Turn] = []
    for domain, by_name in dialogues.items():
        for name, about_it in by_name.items():
            if (domain, name) not in documents:
                raise InputError(
                    f"{path}: doc2dial_doc.json has no document {name!r} in the domain {domain!r}"
                )
            file, raw = documents[domain, name]
            document, numbers = _document(raw, f"{file}: document {name!r}")
            for dialogue in about_it:
                turns += _turns(dialogue, document, numbers, f"{path}: dialogue {dialogue.dial_id}", purpose)
    return turns


def _document(raw: _Document, place: str) -> tuple[Document, dict[str, int]]:
    """The document, and each span id's position in it."""
    spans = sorted((span.start_sp, span.end_sp, id_) for id_, span in raw.spans.items())
    for start, end, id_ in spans:
        if not 0 <= start <= end <= len(raw.doc_text):
            raise InputError(f"{place}: span {id_} lies outside the text")
    numbers = {id_: number for number, (_, _, id_) in enumerate(spans)}
    return Document(raw.doc_text, tuple((start, end) for start, end, _ in spans)), numbers


def _turns(
    dialogue: _Dialogue, document: Document, numbers: dict[str, int], place: str, purpose: Purpose
) -> Iterator[Turn]:
    """One example for each user turn that an agent turn directly follows."""
    history: list[Utterance] = []
    for turn in dialogue.turns:
        if unknown := [x.sp_id for x in turn.references if x.sp_id not in numbers]:
            raise InputError(f"{place}, turn {turn.turn_id}: its document has no span {unknown[0]}")
        grounding = tuple(sorted({numbers[reference.sp_id] for reference in turn.references}))
        if turn.role == "agent" and history and history[-1].role == "user":
            id_ = f"{dialogue.dial_id}_{dialogue.turns[len(history) - 1].turn_id}"
            # From the earliest span to the latest, with whatever lies between them.
            start, end = (
                (document.spans[grounding[0]][0], document.spans[grounding[-1]][1]) if grounding else (0, 0)
            )
            if purpose != "train":
                yield Turn(tuple(history), document, id_, document.text[start:end])
            elif grounding:
                yield Turn(tuple(history), document, id_, document.text[start:end], (start, end))
        history.append(Utterance(turn.role, turn.utterance, grounding if purpose == "train" else ()))
