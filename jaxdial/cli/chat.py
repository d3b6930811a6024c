"""The `jaxdial chat` command."""

import io
import sys
from contextlib import redirect_stdout
from functools import partial
from typing import Annotated

import typer

import jaxdial
from jaxdial.errors import InputError
from jaxdial.text.printing import printable


def chat(
    runs: Annotated[
        list[str] | None, typer.Argument(metavar="[RUN]...", help="At most one of each task, in any order.")
    ] = None,
    documents: Annotated[
        str | None, typer.Option(metavar="FOLDER", help="Your .md and .txt files, to answer from.")
    ] = None,
    functions: Annotated[
        str | None, typer.Option(metavar="FILE", help="A Python file whose functions carry out intents.")
    ] = None,
    state_file: Annotated[
        str | None, typer.Option("--state", metavar="FILE", help="Keeps the conversation, and resumes it.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Prints a JSON object for each reply.")] = False,
) -> None:
    """Talk to trained runs and your own documents: a turn on each line of stdin."""
    from jaxdial.assistant import State
    from jaxdial.assistant.functions import read_functions
    from jaxdial.assistant.turns import MAX_TURN_CHARACTERS
    from jaxdial.records import as_path

    state = State.load(state_file) if state_file and as_path(state_file).exists() else State()
    aside = partial(redirect_stdout, sys.stderr)  # What the user's functions print is no reply.
    with aside():
        own = read_functions(functions) if functions else {}
    assistant = jaxdial.Assistant(runs or (), documents=documents, functions=own)
    if state_file:
        state.save(state_file)  # A place that cannot be written is found before any function has run.

    lines = io.TextIOWrapper(sys.stdin.buffer, encoding="utf-8-sig", errors="replace")
    prompt = partial(print, "> " * lines.isatty(), end="", file=sys.stderr, flush=True)
    prompt()
    for number, line in enumerate(iter(partial(lines.readline, MAX_TURN_CHARACTERS + 1), ""), start=1):
        if line.strip():
            try:
                if "\0" in line or "\ufffd" in line:
                    raise InputError("not UTF-8 text; save it as UTF-8")
                with aside():
                    reply, state = assistant(line.removesuffix("\n"), state)
            except InputError as error:
                raise InputError(f"stdin, line {number}: {error}") from None
            if state_file:
                state.save(state_file)
            print(printable(reply.model_dump_json()) if as_json else reply, flush=True)
        prompt()
