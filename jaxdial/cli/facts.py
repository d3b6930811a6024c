"""The `jaxdial facts` commands."""

import typer

from jaxdial.cli import building

app = typer.Typer(
    help="Build a knowledge base, a tokenizer and a corpus.", no_args_is_help=True, rich_markup_mode=None
)
for name, command in building.COMMANDS.items():
    app.command(name)(command)
