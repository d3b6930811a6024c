"""The `jaxdial data` commands."""

import signal
import sys
from typing import Annotated

import typer

import jaxdial

app = typer.Typer(help="List and download the public data sets.", rich_markup_mode=None)


@app.callback(invoke_without_command=True)
def _list_by_default(context: typer.Context) -> None:
    if context.invoked_subcommand is None:
        list_()


@app.command("list")
def list_() -> None:
    """Print each data set with its licence, its makers and whether it is here."""
    for name, one in jaxdial.data.DATA_SETS.items():
        state = "here" if jaxdial.data.is_here(name) else "not here" if one.files else "by hand only"
        print(f"{name} ({state}): {one.title}, for {one.task}")
        print(f"  {one.licence}; by {one.makers}; {one.page}")


@app.command()
def download(
    names: Annotated[list[str], typer.Argument(metavar="NAME...", help="As `jaxdial data list` has them.")],
    mirror: Annotated[
        str | None, typer.Option(metavar="URL", help="Fetches URL/NAME/FILE instead of the publisher's.")
    ] = None,
) -> None:
    """Download data sets into $JAXDIAL_DATA. Files that are there already stay as they are."""
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # So that it tidies up.
    for name in names:
        print(jaxdial.data.download(name, mirror=mirror))
