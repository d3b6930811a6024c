"""Everything that touches Orbax: the best weights, and the state to resume from."""

import logging
import traceback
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

logger = logging.getLogger(__name__)


class Checkpoints:
    """A run's writer. An older save is removed only after the newer one is whole."""

    def __init__(self, run: Run) -> None:
        def manager(folder: epath.Path, kept: int) -> ocp.CheckpointManager:
            options = ocp.CheckpointManagerOptions(max_to_keep=kept, cleanup_tmp_directories=True)
            return ocp.CheckpointManager(folder, options=options)

        logging.getLogger("absl").addFilter(_is_not_raised_too)
        logging.getLogger("asyncio").addFilter(_is_not_raised_too)
        self._run = run
        with run.saving():
            self._latest, self._best = manager(run.checkpoints, 2), manager(run.weights, 1)

    def save(self, step: int, state: State, seconds: float) -> None:
        """Returns once the arrays are copied. They are written while training goes on."""
        items = {name: ocp.args.StandardSave(tree) for name, tree in state._asdict().items()}
        clock = ocp.args.JsonSave({"seconds": seconds, "checksum": int(_checksum(state))})
        with self._run.saving():
            self._latest.save(step, args=ocp.args.Composite(**items, clock=clock), force=True)

    def restore(self, abstract: State) -> tuple[int, State, float]:
        """The newest sound checkpoint's step, state in `abstract`'s shardings, and training time."""
        damaged: dict[int, InputError] = {}
        for step in sorted(self._latest.all_steps(), reverse=True):
            try:
                state, seconds = self._restore(step, abstract)
            except InputError as error:
                damaged[step] = error
                continue
            for later, fault in damaged.items():
                logger.warning("%s; going back to step %d", fault, step)
                self._latest.delete(later)
            return step, state, seconds
        raise InputError(
            f"{damaged[max(damaged)]}, and there is no sound one before it; "
            f"remove {self._run.checkpoints} to train this run from its start"
        )

    def _restore(self, step: int, abstract: State) -> tuple[State, float]:
        items = {name: ocp.args.StandardRestore(tree) for name, tree in abstract._asdict().items()}
        with _reading(self._latest.directory / str(step)):
            saved = self._latest.restore(step, args=ocp.args.Composite(**items, clock=ocp.args.JsonRestore()))
            state = State(saved.params, saved.optimizer)
            if saved.clock.get("checksum") not in (None, int(_checksum(state))):
                raise ValueError("its numbers are not those that were saved")
            return state, saved.clock["seconds"]

    def save_best(self, step: int, params: Params, metrics: dict[str, Any]) -> None:
        items = ocp.args.Composite(params=ocp.args.StandardSave(params), scores=ocp.args.JsonSave(metrics))
        with self._run.saving():
            self._best.save(step, args=items)
            self._best.wait_until_finished()  # A checkpoint must never be ahead of the best weights.

    def best_metrics(self) -> dict[str, Any]:
        if (step := self._best.latest_step()) is None:
            return {}
        with _reading(self._best.directory):
            return self._best.restore(step, args=ocp.args.Composite(scores=ocp.args.JsonRestore())).scores

    def close(self) -> None:
        with self._run.saving(), closing(self._best):
            self._latest.close()


def _is_not_raised_too(record: logging.LogRecord) -> bool:
    """Orbax's threads and abandoned tasks each log a failed write, which reaches us as one error."""
    frames = traceback.extract_tb(record.exc_info[2]) if record.exc_info else []
    files = record.pathname, *(frame.filename for frame in frames)
    return record.levelno < logging.ERROR or not any("orbax" in file for file in files)


@jax.jit
def _checksum(state: State) -> jax.Array:
    """The sum of all bit patterns, which is the same on any mesh. Orbax does not notice a changed byte."""
    patterns = (jax.lax.bitcast_convert_type(x, f"uint{8 * x.itemsize}") for x in jax.tree.leaves(state))
    return sum((x.sum(dtype=np.uint32) for x in patterns), jax.numpy.uint32(0))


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
