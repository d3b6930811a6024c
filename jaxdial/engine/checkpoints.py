"""Everything that touches Orbax: the best weights, and the state to resume from."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp
from etils import epath

from jaxdial.backbones.hub import Params
from jaxdial.engine.mesh import path_name, place, shardings
from jaxdial.engine.runs import Run
from jaxdial.engine.step import State
from jaxdial.engine.task import AnyTask
from jaxdial.errors import InputError


class Checkpoints:
    """A run's writer. An older save is removed only after the newer one is whole."""

    def __init__(self, run: Run) -> None:
        options = ocp.CheckpointManagerOptions(max_to_keep=1, cleanup_tmp_directories=True)
        self._latest = ocp.CheckpointManager(run.checkpoints, options=options)
        self._best = ocp.CheckpointManager(run.weights, options=options)

    def save(self, step: int, state: State, seconds: float) -> None:
        """Returns once the arrays are copied. They are written while training goes on."""
        items = {name: ocp.args.StandardSave(tree) for name, tree in state._asdict().items()}
        self._latest.save(
            step, args=ocp.args.Composite(**items, clock=ocp.args.JsonSave({"seconds": seconds}))
        )

    def restore(self, abstract: State) -> tuple[int, State, float]:
        """The step, the state in `abstract`'s shardings, and the training time so far."""
        step = self._latest.latest_step()
        items = {name: ocp.args.StandardRestore(tree) for name, tree in abstract._asdict().items()}
        with _reading(self._latest.directory):
            saved = self._latest.restore(step, args=ocp.args.Composite(**items, clock=ocp.args.JsonRestore()))
        return step, State(saved.params, saved.optimizer), saved.clock["seconds"]

    def save_best(self, step: int, params: Params, metrics: dict[str, Any]) -> None:
        items = ocp.args.Composite(params=ocp.args.StandardSave(params), scores=ocp.args.JsonSave(metrics))
        self._best.save(step, args=items)
        self._best.wait_until_finished()  # A checkpoint must never be ahead of the best weights.

    def best_metrics(self) -> dict[str, Any]:
        if (step := self._best.latest_step()) is None:
            return {}
        with _reading(self._best.directory):
            return self._best.restore(step, args=ocp.args.Composite(scores=ocp.args.JsonRestore())).scores

    def close(self) -> None:
        self._latest.close()
        self._best.close()


def can_resume(run: Run) -> bool:
    return _last_save(run.checkpoints) is not None


def read_weights(run: Run, task: AnyTask, abstract: Params) -> Params:
    """The best weights, or before the first evaluation the last checkpoint's, in `abstract`'s shardings."""
    folder = _last_save(run.weights) or _last_save(run.checkpoints)
    if folder is None:
        raise InputError(f"{run}: has no saved weights")
    adapt = None
    if run.settings().get("task") == task.config.task:
        with run.assets() as assets:
            adapt = task.adapter(assets)
    with closing(ocp.StandardCheckpointHandler()) as reader:
        with _reading(folder):
            saved = reader.metadata(folder / "params").tree
        if adapt is None:
            _check_shapes(run, saved, abstract)
        whole = jax.tree.map(lambda leaf: np.empty(leaf.shape, leaf.dtype), saved) if adapt else abstract
        with _reading(folder):
            params = reader.restore(folder / "params", args=ocp.args.StandardRestore(whole))
    if adapt is None:
        return params
    _check_shapes(run, params := adapt(params), abstract)
    return jax.tree.map(place, params, shardings(abstract))


def _check_shapes(run: Run, params: Params, abstract: Params) -> None:
    saved, wanted = _shapes(params), _shapes(abstract)
    for name in sorted(saved.keys() | wanted.keys()):
        if saved.get(name) != wanted.get(name):
            here, there = wanted.get(name, "absent"), saved.get(name, "absent")
            raise InputError(f"{run}: {name} is {there} in its weights, but {here} in the configured model")


def _last_save(folder: epath.Path) -> epath.Path | None:
    steps = ocp.utils.checkpoint_steps(folder) if folder.exists() else []
    return folder / str(max(steps)) if steps else None


def _shapes(tree: Any) -> dict[str, tuple[int, ...]]:
    return {path_name(path): tuple(leaf.shape) for path, leaf in jax.tree.leaves_with_path(tree)}


@contextmanager
def _reading(folder: epath.Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Orbax wraps what TensorStore raises in a bare Exception.
        raise InputError(f"{folder}: damaged checkpoint ({str(error).strip()[:200]})") from error
