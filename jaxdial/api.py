"""The Python API. The command line is a thin layer over it."""

import os
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax

from jaxdial import tasks
from jaxdial.engine import evaluation, runtime
from jaxdial.engine.config import Config, Settings, override, read_settings
from jaxdial.engine.mesh import make_mesh
from jaxdial.engine.model import Model
from jaxdial.engine.params import abstract_params, initial_params
from jaxdial.engine.runs import Run, copy_files
from jaxdial.engine.sources import Data, Source, open_source
from jaxdial.engine.task import AnyTask, Task, official_ids
from jaxdial.errors import InputError
from jaxdial.records import as_path, write_json

type Address = str | os.PathLike[str]
type Overrides = Mapping[str, Any] | None


def load(run: Address, overrides: Overrides = None) -> Model:
    """Opens a run folder, or a Hub id or folder that has a question-answering head."""
    runtime.start()
    began, folder = time.perf_counter(), Run(run)
    if folder.exists() or "://" in str(folder):
        from jaxdial.engine.checkpoints import read_weights  # Orbax is slow to import.

        # The mesh that trained a run says nothing about the machine that opens it.
        settings = {key: value for key, value in folder.settings().items() if key != "mesh"}
        task = _restore(*tasks.configure(override(settings, overrides), str(folder)), folder)
        mesh = make_mesh(task.config.mesh)
        params = read_weights(folder, task, abstract_params(task, mesh))
    else:
        # A reader keeps the tokenizer that it was trained with.
        settings = {"task": "reading", "model": {"encoder": str(folder), "split_particles": False}}
        kind, config = tasks.configure(override(settings, overrides), str(folder))
        task, pretrained = kind.prepare(config, [])
        if "pointer" not in pretrained:
            raise InputError(f"{folder}: has no question-answering head; fine-tune it with `jaxdial train`")
        mesh = make_mesh(config.mesh)
        params = initial_params(task, abstract_params(task, mesh), pretrained)
    model = Model(task, params, mesh)
    model.load_seconds = time.perf_counter() - began
    return model


def train(
    config: Address,
    examples: Data | None = None,
    *,
    eval_examples: Data | None = None,
    out: Address | None = None,
    overrides: Overrides = None,
) -> Run:
    """Trains by a config file or a shipped config's name, or resumes the unfinished run at `out`.

    `examples` and `eval_examples` replace `data.train` and `data.eval`, as paths or as records in memory.
    """
    runtime.start()
    run = Run(Path("runs") / Path(config).stem if out is None else out)
    _train(override(read_settings(config), overrides), os.fspath(config), run, examples, eval_examples)
    return run


def dry_run(config: Address, overrides: Overrides = None) -> dict[str, Any]:
    """The memory that training would take on each device of the config's mesh. Nothing is put on a device."""
    from jaxdial.engine.sizing import memory_per_device

    kind, resolved = tasks.configure(override(read_settings(config), overrides), os.fspath(config))
    examples = _training_source(kind, resolved.data.train, os.fspath(config)).examples
    return memory_per_device(kind.prepare(resolved, examples)[0], examples)


def evaluate(
    run: Address | Model,
    examples: Data | None = None,
    *,
    predictions: Address | None = None,
    overrides: Overrides = None,
) -> dict[str, Any]:
    """Scores a model on a path or on records in memory; by default, on its run's `data.eval`.

    `predictions` names a file to write for the data set's official scorer.
    """
    if isinstance(run, Model) and overrides:
        raise InputError("a loaded model takes no overrides; give them to jaxdial.load")
    model = run if isinstance(run, Model) else load(run, overrides)
    examples = model.config.data.eval if examples is None else examples
    if examples is None:
        raise InputError("nothing to evaluate on: the model has no data.eval, so name a data set with --data")
    source = open_source(type(model.task), examples, "eval")
    source.check(model.task)
    if predictions is not None:
        _check_replaceable(predictions, source)
    metrics, results = evaluation.evaluate(model, source)
    if predictions is not None and runtime.is_main_process():
        write_json(predictions, model.task.official(list(source.examples), results))
    return metrics


def export(run: Address | Model, folder: Address) -> None:
    """Writes a reader in the Hub's layout, into a folder that is new or empty."""
    target = as_path(folder)
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise InputError(f"{folder}: exists and is not an empty folder")
    model = run if isinstance(run, Model) else load(run)
    with tempfile.TemporaryDirectory() as staging:
        model.task.export(jax.device_get(model.params), Path(staging))
        copy_files(as_path(staging), target)


def _training_source(kind: type[Task], examples: Data | None, place: str) -> Source:
    if examples is None:
        raise InputError(f"{place}: data.train is missing")
    return open_source(kind, examples, "train")


def _train(
    settings: Settings,
    place: str,
    run: Run,
    examples: Data | None = None,
    eval_examples: Data | None = None,
    *,
    reuse: bool = False,
) -> None:
    """With `reuse`, a finished run with the same settings and data is left as it is."""
    from jaxdial.engine.checkpoints import can_resume
    from jaxdial.engine.training import Trainer

    given = {"data.train": examples, "data.eval": eval_examples}
    paths = {
        key: x if isinstance(x, str | os.PathLike) else None for key, x in given.items() if x is not None
    }
    kind, resolved = tasks.configure(override(settings, paths), place)
    eval_examples = resolved.data.eval if eval_examples is None else eval_examples
    first_stage = Run(f"{run.path}-pretrain")
    if resolved.pretrain:
        resolved = resolved.model_copy(update={"init_from": os.fspath(first_stage)})

    mesh = make_mesh(resolved.mesh)
    train_data = _training_source(kind, resolved.data.train if examples is None else examples, place)
    eval_data = open_source(kind, eval_examples, "eval") if eval_examples else None
    checksums = {"train": train_data.sha256, "eval": eval_data.sha256 if eval_data else ""}
    if reuse and run.finished():
        run.check_same(resolved, checksums)
        return
    run.check_writable(resolved, checksums)

    if can_resume(run):
        Trainer(_restore(kind, resolved, run), mesh, train_data, eval_data).run(run, None)
        return
    if resolved.pretrain:
        shared = {key: value for key, value in settings.items() if key != "pretrain"}
        _train(override(shared, resolved.pretrain), f"{place}, [pretrain]", first_stage, reuse=True)
    task, pretrained = kind.prepare(resolved, train_data.examples)
    trainer = Trainer(task, mesh, train_data, eval_data)
    params = trainer.starting_params(pretrained)
    del pretrained
    run.create(task, checksums)
    trainer.run(run, params)


def _restore(kind: type[Task], config: Config, run: Run) -> AnyTask:
    with run.assets() as folder:
        return kind.restore(config, folder)


def _check_replaceable(predictions: Address, source: Source) -> None:
    """Finds out before the work is done, and keeps a slip of the keyboard from destroying the data."""
    target = as_path(predictions)
    official_ids(example.id for example in source.examples)
    if target.is_dir() or (Path(target).exists() and not Path(target).is_file()):
        raise InputError(f"{predictions}: is not a regular file; name one for the predictions")
    if target in map(as_path, source.files):
        raise InputError(f"{predictions}: is the data set itself; name another file for the predictions")
    target.parent.mkdir(parents=True, exist_ok=True)
