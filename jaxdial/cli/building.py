"""The `jaxdial facts` commands that turn dumps into a knowledge base, a tokenizer and a corpus."""

import json
from collections.abc import Callable
from typing import Annotated

import typer

PassagesArgument = Annotated[
    list[str], typer.Argument(metavar="PASSAGES...", help="JSON Lines with text and mentions.")
]
OutOption = Annotated[str, typer.Option(metavar="FOLDER", help="A new or empty folder.")]
WorkersOption = Annotated[int | None, typer.Option(min=1, metavar="N", help="Default: one for each core.")]


def build_kb(
    wikipedia: Annotated[
        list[str], typer.Argument(metavar="WIKIPEDIA...", help="A pages-articles XML dump, or its parts.")
    ],
    wikidata: Annotated[str, typer.Option(metavar="FILE", help="A Wikidata JSON dump.")],
    out: OutOption,
    language: Annotated[
        str | None, typer.Option(metavar="CODE", help="Such as ko or en. Default: the Wikipedia dump's own.")
    ] = None,
    partial: Annotated[
        bool, typer.Option("--partial", help="Uses a dump that is cut short, up to where it breaks off.")
    ] = False,
    workers: WorkersOption = None,
) -> None:
    """Build a knowledge base and linked passages from dumps."""
    from jaxdial.tasks.facts.dumps.joining import build_knowledge_base

    print(json.dumps(build_knowledge_base(wikipedia, wikidata, out, language, _count(workers), partial)))


def build_tokenizer(
    passages: PassagesArgument,
    out: OutOption,
    size: Annotated[int, typer.Option(max=1_000_000, metavar="N", help="The most word pieces.")] = 30_000,
    workers: WorkersOption = None,
) -> None:
    """Train a WordPiece tokenizer on passages."""
    from jaxdial.tasks.facts.dumps import word_pieces

    print(json.dumps(word_pieces.build_tokenizer(passages, out, size, _count(workers))))


def build_corpus(
    passages: PassagesArgument,
    tokenizer: Annotated[str, typer.Option(metavar="FOLDER", help="A tokenizer, or a Hub encoder's id.")],
    out: OutOption,
    tokens: Annotated[
        int, typer.Option(min=8, max=8192, metavar="N", help="The most in a passage, with [CLS] and [SEP].")
    ] = 128,
    mentions: Annotated[int, typer.Option(min=1, metavar="N", help="The most in a passage.")] = 10,
    validation: Annotated[
        float, typer.Option(min=0, max=0.5, metavar="SHARE", help="The share of paragraphs held out.")
    ] = 0.01,
    workers: WorkersOption = None,
) -> None:
    """Cut passages to size, and store them for pretraining."""
    from jaxdial.tasks.facts.dumps import corpus

    counts = corpus.build_corpus(passages, tokenizer, out, tokens, mentions, validation, _count(workers))
    print(json.dumps(counts))


def _count(workers: int | None) -> int:
    from jaxdial.tasks.facts.dumps.workers import core_count

    return workers or core_count()


COMMANDS: dict[str, Callable[..., None]] = {
    "build-kb": build_kb,
    "build-tokenizer": build_tokenizer,
    "build-corpus": build_corpus,
}
