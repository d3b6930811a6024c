"""Pictures for notebooks. Those with text in them are HTML, which draws any script, and escapes all of it."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from html import escape
from itertools import groupby
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxdial.engine.events import read_curves
from jaxdial.engine.model import Model
from jaxdial.engine.runs import Run
from jaxdial.engine.task import Result
from jaxdial.errors import InputError
from jaxdial.tasks.facts import Facts
from jaxdial.tasks.tracking import Tracking
from jaxdial.text.printing import printable

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Picture:
    """A notebook shows it. Elsewhere, write `html` to a file."""

    html: str

    def _repr_html_(self) -> str:
        # The classes keep Jupyter from reading the text between two dollar signs as a formula.
        return f'<div class="tex2jax_ignore mathjax_ignore">{self.html}</div>'


def spans(document: str | Sequence[str], result: Result) -> Picture:
    """A reader's or a selector's document, shaded by the summed scores of the spans over each character."""
    text, answers = "".join(document), result.get("answers", [result])
    heat = np.zeros(len(text))
    for answer in answers:
        heat[answer["start"] : answer["end"]] += answer["score"]
    rows = [[_text(x["answer"] or "(no answer)"), _bar(x["score"])] for x in answers[:5]]
    return Picture(f'<p style="white-space:pre-wrap">{_shaded(text, heat)}</p>{_table(rows)}')


def pointer(tracker: Model, history: Sequence[Mapping[str, Any]]) -> Picture:
    """For each slot of the last turn's goal, where the pointer looks for the value's first token."""
    if not isinstance(tracker.task, Tracking):
        raise InputError(f"only a tracker has a pointer, and this is a {tracker.config.task} run")
    pieces, weights = tracker.task.attention(
        tracker.params, tracker.parse({"history": history}, "the history")
    )
    rows = [
        [_text(slot), _shaded(pieces, own[1:]), f"no token {_bar(own[0])}"] for slot, own in weights.items()
    ]
    return Picture(_table(rows))


def facts(expert: Model, result: Result) -> Picture:
    """A facts run's answers, and the facts that it read, each with its key's weight."""
    if not isinstance(expert.task, Facts):
        raise InputError(f"only a facts run reads facts, and this is a {expert.config.task} run")
    name = expert.task.store.name
    answers = [[_text(x["name"]), _bar(x["score"])] for x in result["answers"]]
    read = [
        [*map(_text, (name(x["subject"]), x["relation"], name(x["object"]))), _bar(x["score"])]
        for x in result["facts"]
    ]
    return Picture(f"<b>Answers</b>{_table(answers)}<b>Facts read</b>{_table(read or [['none']])}")


def curves(*runs: str | os.PathLike[str], tags: Sequence[str] = ()) -> "Figure":
    """A panel for each TensorBoard tag: by default the loss, and the main score where it was measured."""
    from matplotlib.figure import Figure

    from jaxdial import tasks

    logged = {str(run): read_curves(run) for run in map(Run, runs) if run.settings()}
    main = (tasks.configure(Run(run).settings(), run)[0].main_score for run in logged)
    wanted = tags or dict.fromkeys(["train/loss", *(f"eval/{name}" for name in main)])
    if not (shown := [tag for tag in wanted if any(tag in own for own in logged.values())]):
        raise InputError(f"these runs have logged none of {', '.join(wanted)}")
    figure = Figure(figsize=(4.5 * len(shown), 3.2), layout="constrained")
    for axes, tag in zip(figure.subplots(1, len(shown), squeeze=False)[0], shown, strict=True):
        own = {run: curve[tag] for run, curve in logged.items() if tag in curve}
        lines = [axes.plot([*x], [*x.values()], marker=".")[0] for x in own.values()]
        axes.set(xlabel="step", title=tag)
        for label in axes.legend(lines, [*own]).get_texts():
            label.set_parse_math(False)
    return figure


def _text(text: str) -> str:
    return escape(printable(text))


def _shaded(pieces: Sequence[str], heat: Iterable[float]) -> str:
    runs = groupby(zip(pieces, heat, strict=True), key=lambda pair: round(min(1.0, float(pair[1])), 2))
    return "".join(
        f'<span style="background:rgba(255,170,0,{level})" title="{level}">'
        f"{_text(''.join(piece for piece, _ in run))}</span>"
        for level, run in runs
    )


def _bar(share: float) -> str:
    style = f"display:inline-block;height:0.7em;width:{8 * share:.2f}em;background:#fa0"
    return f'{share:.2f} <span style="{style}"></span>'


def _table(rows: Iterable[Iterable[str]]) -> str:
    """The cells are HTML already."""
    cells = ("".join(f'<td style="text-align:left">{cell}</td>' for cell in row) for row in rows)
    return f"<table>{''.join(f'<tr>{row}</tr>' for row in cells)}</table>"
