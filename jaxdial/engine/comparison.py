"""Finished runs side by side: their rows, and a plot of score against size and speed."""

import io
import math
from collections.abc import Sequence
from typing import Any

import jax

from jaxdial.engine.runs import Run
from jaxdial.engine.task import AnyTask
from jaxdial.errors import InputError
from jaxdial.records import as_path, nearest, write_bytes

type Row = dict[str, Any]

_AXES = {"parameters": "Parameters", "examples_per_second": "Examples per second"}
_FORMATS = ("png", "svg", "pdf")


def describe(run: Run, task: AnyTask, score: str | None) -> Row:
    if not run.finished():
        raise InputError(f"{run}: is not finished, so it has no scores yet")
    metrics, name = run.metrics, score or task.main_score
    if "examples" not in metrics:
        raise InputError(f"{run}: was trained without data.eval, so it has no scores")
    if not isinstance(metrics.get(name), int | float):
        near = nearest(name, [key for key in metrics if "." not in key])
        raise InputError(f"{run}: has no score {name!r}" + (f"; did you mean {near}?" if near else ""))
    shapes = jax.tree.leaves(jax.eval_shape(task.init, jax.random.key(0)))
    return {
        "run": str(run),
        "task": task.config.task,
        "metric": name,
        "score": metrics[name],
        "parameters": sum(math.prod(x.shape) for x in shapes),
        **{
            key: metrics[key]
            for key in ("examples_per_second", "train_seconds", "device", "data", "data_sha256")
        },
    }


def plot(rows: Sequence[Row], path: str) -> None:
    """Two panels for each metric and data set. Points bear their row's number, which any font can draw."""
    from matplotlib.figure import Figure

    kind = as_path(path).suffix.lower().removeprefix(".")
    if kind not in _FORMATS:
        raise InputError(f"{path}: a plot's name should end in .png, .svg or .pdf")
    groups: dict[tuple, dict[int, Row]] = {}
    for number, row in enumerate(rows, start=1):
        groups.setdefault((row["task"], row["metric"], row["data_sha256"]), {})[number] = row
    figure = Figure(figsize=(9, 3.6 * len(groups)), layout="constrained")
    for panels, ((task, metric, _), members) in zip(
        figure.subplots(len(groups), 2, squeeze=False), groups.items(), strict=True
    ):
        for axes, (key, label) in zip(panels, _AXES.items(), strict=True):
            axes.set(xscale="log", xlabel=label, ylabel=metric, title=task)
            axes.margins(0.15)
            for number, row in members.items():
                axes.scatter(row[key], row["score"])
                axes.annotate(
                    str(number), (row[key], row["score"]), xytext=(5, 5), textcoords="offset points"
                )
    figure.savefig(content := io.BytesIO(), format=kind)
    write_bytes(path, content.getvalue())
