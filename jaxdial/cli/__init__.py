"""The `jaxdial` command: arguments in, results to stdout, progress and errors to stderr."""

import gc
import json
import logging
import os
import sys
import tomllib
from collections.abc import Sequence
from typing import Annotated, Any

import typer

import jaxdial
from jaxdial.cli import chat, data, facts
from jaxdial.errors import InputError
from jaxdial.text.printing import printable

app = typer.Typer(
    help="Knowledge-grounded dialogue in JAX, for Korean and English.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

app.add_typer(facts.app, name="facts")
app.add_typer(data.app, name="data")
app.command()(chat.chat)

RunArgument = Annotated[
    str,
    typer.Argument(metavar="RUN", help="A run folder, or a Hub id or folder with a question-answering head."),
]
SetOption = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Overrides a config key. Repeatable.")
]
FolderArgument = Annotated[str, typer.Argument(metavar="FOLDER", help="A new or empty folder.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Prints one flat JSON object.")]


@app.command()
def train(
    config: Annotated[str, typer.Argument(metavar="CONFIG", help="A TOML file, or a shipped config's name.")],
    out: Annotated[
        str | None, typer.Option(metavar="RUN", help="The run folder. Default: runs/NAME.")
    ] = None,
    settings: SetOption = None,
    as_json: JsonOption = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Prints the memory that each device would need, and stops.")
    ] = False,
    distributed: Annotated[
        bool, typer.Option("--distributed", help="Finds the other hosts of a TPU pod, or a Slurm or MPI job.")
    ] = False,
    coordinator: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="Without a scheduler: where process 0 listens.")
    ] = None,
    processes: Annotated[
        int | None, typer.Option(min=1, help="With --coordinator: how many there are.")
    ] = None,
    process: Annotated[int | None, typer.Option(min=0, help="With --coordinator: which this one is.")] = None,
) -> None:
    """Train a model, or resume an unfinished run."""
    if dry_run:
        _show(jaxdial.dry_run(config, _overrides(settings)), as_json)
        return
    if distributed or any(x is not None for x in (coordinator, processes, process)):
        from jaxdial.engine.runtime import join_cluster

        join_cluster(coordinator, processes, process)
    run = jaxdial.train(config, out=out, overrides=_overrides(settings))
    logging.getLogger(__name__).info("Saved the run in %s", run)
    _show(run.metrics, as_json)


@app.command("eval")
def evaluate(
    run: RunArgument,
    data: Annotated[str | None, typer.Option(metavar="PATH", help="Default: the run's data.eval.")] = None,
    predictions: Annotated[
        str | None, typer.Option(metavar="FILE", help="Writes predictions for the official scorer.")
    ] = None,
    as_json: JsonOption = False,
    settings: SetOption = None,
) -> None:
    """Score a model on a data set."""
    _show(jaxdial.evaluate(run, data, predictions=predictions, overrides=_overrides(settings)), as_json)


@app.command()
def predict(run: RunArgument, settings: SetOption = None) -> None:
    """Answer JSON Lines from stdin on stdout, in order, as they arrive."""
    from jaxdial.cli.streaming import answer_lines

    # A reader of its own: at exit, Python would wait for a thread that is blocked on sys.stdin's.
    lines = os.fdopen(os.dup(sys.stdin.fileno()), "rb")
    answer_lines(jaxdial.load(run, _overrides(settings)), lines, sys.stdout.buffer)


@app.command()
def simulate(
    run: Annotated[str, typer.Argument(metavar="RUN", help="A tracking run.")],
    dialogues: Annotated[int, typer.Option(metavar="N", help="How many to simulate.")] = 1000,
    seed: Annotated[int, typer.Option(metavar="S", help="The same seed gives the same users.")] = 0,
    data: Annotated[
        str | None,
        typer.Option(metavar="PATH", help="What the users learn from. Default: the run's data.eval."),
    ] = None,
    transcripts: Annotated[
        str | None, typer.Option(metavar="FILE", help="Writes the dialogues, as JSON Lines.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Let simulated users talk to a tracker, and report how many succeed."""
    _show(jaxdial.simulate(run, dialogues, seed, corpus=data, transcripts=transcripts), as_json)


@app.command()
def compare(
    runs: Annotated[list[str], typer.Argument(metavar="RUN...", help="Finished runs, of any task.")],
    score: Annotated[str | None, typer.Option(metavar="KEY", help="Default: each task's main score.")] = None,
    plot: Annotated[
        str, typer.Option(metavar="FILE", help="A .png, .svg or .pdf file.")
    ] = "jaxdial-compare.png",
    as_json: Annotated[bool, typer.Option("--json", help="Prints a JSON object for each run.")] = False,
) -> None:
    """Print a table of runs, and plot their scores against their size and speed."""
    rows = jaxdial.compare(runs, score=score, plot=plot)
    logging.getLogger(__name__).info("Saved the plot in %s", plot)
    if as_json:
        print(*map(json.dumps, rows), sep="\n")
        return
    keys = [key for key in rows[0] if not key.endswith("sha256")]
    table = [
        ["#", *keys],
        *([str(n), *(_cell(row[key]) for key in keys)] for n, row in enumerate(rows, start=1)),
    ]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for line in table:
        print("  ".join(map(str.ljust, line, widths, strict=True)).rstrip())


@app.command()
def generate(
    domain: Annotated[str, typer.Argument(metavar="DOMAIN", help="A domain file.")], folder: FolderArgument
) -> None:
    """Write a domain file's dialogues in the schema-guided format."""
    _show(jaxdial.generate(domain, folder), as_json=False)


@app.command()
def export(run: RunArgument, folder: FolderArgument) -> None:
    """Write a reader in the Hub's layout, for transformers."""
    jaxdial.export(run, folder)


def main(arguments: Sequence[str] | None = None) -> None:
    gc.set_threshold(50_000)  # Imports and data sets make many objects, and little garbage.
    logger = logging.getLogger("jaxdial")
    logger.handlers, logger.propagate = [_Stderr()], False
    logger.setLevel(logging.INFO)
    sys.unraisablehook = _unless_left_over
    try:
        app(arguments, prog_name="jaxdial")
    except (InputError, OSError) as error:
        sys.exit(printable(f"error: {error}"))


def _unless_left_over(fault: Any) -> None:
    """After one of a checkpoint's reads or writes has failed, the others report to a loop that is gone."""
    if str(fault.exc_value) != "Event loop is closed":
        sys.__unraisablehook__(fault)


class _Stderr(logging.StreamHandler):
    def format(self, record: logging.LogRecord) -> str:
        return printable(record.getMessage())


def _overrides(settings: Sequence[str] | None) -> dict[str, Any]:
    """A value is read as TOML, and as a plain string where it is not TOML."""
    overrides = {}
    for setting in settings or []:
        key, equals, text = (part.strip() for part in setting.partition("="))
        if not key or not equals:
            raise InputError(f"--set {setting}: should be KEY=VALUE")
        try:
            overrides[key] = tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:
            overrides[key] = text
    return overrides


def _show(metrics: dict[str, Any], as_json: bool) -> None:
    if as_json:
        print(json.dumps(metrics))
        return
    shown = {key: value for key, value in metrics.items() if "." not in key and not key.endswith("sha256")}
    for key, value in shown.items():
        print(f"{key:<{max(map(len, shown))}}  {_cell(value)}")


def _cell(value: Any) -> str:
    return f"{value:.2f}" if isinstance(value, float) else printable(str(value))
