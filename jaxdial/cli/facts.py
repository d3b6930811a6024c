"""The `jaxdial facts` commands."""

import io
import json
import sys
from typing import Annotated

import typer

import jaxdial
from jaxdial.cli import building
from jaxdial.text.printing import printable

app = typer.Typer(
    help="Edit a run's facts; build a knowledge base, a tokenizer and a corpus.",
    no_args_is_help=True,
    rich_markup_mode=None,
)

RunArgument = Annotated[str, typer.Argument(metavar="RUN", help="A finished facts run.")]
FileArgument = Annotated[str, typer.Argument(metavar="FILE", help="A table of subject, relation and object.")]


@app.command()
def add(
    run: RunArgument,
    file: FileArgument,
    replace: Annotated[
        bool, typer.Option("--replace", help="Also removes the other objects of each subject and relation.")
    ] = False,
) -> None:
    """Add facts to a run, without training."""
    print(json.dumps(jaxdial.facts.add(run, file, replace=replace)))


@app.command()
def remove(run: RunArgument, file: FileArgument) -> None:
    """Remove facts from a run: all of them, or none."""
    print(json.dumps(jaxdial.facts.remove(run, file)))


@app.command("list")
def list_(
    run: RunArgument,
    entity: Annotated[str | None, typer.Argument(metavar="[ENTITY]", help="An id or a name.")] = None,
) -> None:
    """Print a run's facts, or one entity's, as a table that add and remove read."""
    from jaxdial.tasks.facts.knowledge import write_facts

    write_facts(table := io.StringIO(newline=""), jaxdial.facts.list(run, entity))
    # A file must read back as it was, so only a terminal gets control codes spelled out.
    sys.stdout.buffer.write((printable if sys.stdout.isatty() else str)(table.getvalue()).encode())


for name, command in building.COMMANDS.items():
    app.command(name)(command)
