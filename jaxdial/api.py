"""The Python API. The command line is a thin layer over it."""

import json
import os
import tempfile
import time
from collections.abc import Mapping, Sequence
from itertools import batched
from pathlib import Path
from typing import Any

import jax

from jaxdial import tasks
from jaxdial.engine import comparison, evaluation, runtime
from jaxdial.engine.config import Config, Settings, override, read_settings
from jaxdial.engine.mesh import make_mesh
from jaxdial.engine.model import CHUNK, Model
from jaxdial.engine.params import abstract_params, move_arrays
from jaxdial.engine.runs import Run, copy_files
from jaxdial.engine.sources import Data, Source, locate, open_source
from jaxdial.engine.task import AnyTask, Task, official_ids
from jaxdial.errors import InputError
from jaxdial.records import as_path, empty_folder, write_json, write_text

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
        params = move_arrays(task, pretrained, mesh)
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
    source = _evaluation_source(model, examples)
    if predictions is not None:
        official_ids(example.id for example in source.examples)
        _check_replaceable(predictions, source, "predictions")
    metrics, results = evaluation.evaluate(model, source)
    if predictions is not None and runtime.is_main_process():
        write_json(predictions, model.task.official(list(source.examples), results))
    return metrics


def simulate(
    run: Address | Model,
    dialogues: int = 1000,
    seed: int = 0,
    *,
    corpus: Data | None = None,
    transcripts: Address | None = None,
) -> dict[str, Any]:
    """Lets simulated users talk to a tracker, and reports how many get what they wanted.

    They learn their goals and words from `corpus`; by default, from the run's `data.eval`.
    `transcripts` names a JSON Lines file to write.
    """
    from jaxdial.tasks.tracking import Tracking
    from jaxdial.tasks.tracking.simulator.simulation import MAX_DIALOGUES, Simulator, report

    if not 0 < dialogues <= MAX_DIALOGUES:
        raise InputError(f"dialogues should be between 1 and {MAX_DIALOGUES:,} (got {dialogues})")
    model = run if isinstance(run, Model) else load(run)
    if not isinstance(model.task, Tracking):
        raise InputError(f"only a tracking run can be simulated, and this is a {model.config.task} run")
    source = _evaluation_source(model, corpus)
    if transcripts is not None:
        _check_replaceable(transcripts, source, "transcripts")

    def system(requests: list[dict[str, Any]]) -> list[dict[str, Any]]:
        return [*model.run(batched((model.parse(x, "a simulated dialogue") for x in requests), CHUNK))]

    simulator = Simulator(model.task.labels, model.task.wording, source.examples)
    talked, seconds, compile_seconds = evaluation.timed(
        model, lambda: [*simulator.run(system, dialogues, seed)]
    )
    if transcripts is not None and runtime.is_main_process():
        write_text(transcripts, "".join(json.dumps(x, ensure_ascii=False) + "\n" for x in talked))
    speed = {"dialogues_per_second": dialogues / seconds, "compile_seconds": compile_seconds}
    return report(talked) | speed | {"seed": seed} | source.describe("data") | evaluation.circumstances(model)


def compare(
    runs: Sequence[Address], *, score: str | None = None, plot: Address | None = None
) -> list[dict[str, Any]]:
    """A row for each finished run, from its `metrics.json`. `plot` names a .png, .svg or .pdf file to draw.

    `score` is a key of the metrics; by default, each task's main one.
    """
    rows = [
        comparison.describe(run, _restore(*tasks.configure(run.settings(), str(run)), run), score)
        for run in map(Run, runs)
    ]
    if plot is not None and rows:
        comparison.plot(rows, os.fspath(plot))
    return rows


def generate(domain: Address, folder: Address) -> dict[str, int]:
    """Writes a domain file's corpus in the schema-guided format. Returns each part's number of dialogues."""
    from jaxdial.tasks.tracking.generating import write_corpus

    return write_corpus(locate(os.fspath(domain)), empty_folder(folder))


def export(run: Address | Model, folder: Address) -> None:
    """Writes a reader in the Hub's layout, into a folder that is new or empty."""
    target = empty_folder(folder)
    model = run if isinstance(run, Model) else load(run)
    with tempfile.TemporaryDirectory() as staging:
        model.task.export(jax.device_get(model.params), Path(staging))
        copy_files(as_path(staging), target)


def _evaluation_source(model: Model, examples: Data | None) -> Source:
    examples = model.config.data.eval if examples is None else examples
    if examples is None:
        raise InputError("nothing to evaluate on: the model has no data.eval, so name a data set with --data")
    source = open_source(type(model.task), examples, "eval")
    source.check(model.task)
    return source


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
    if resolved.precision == "int8":
        raise InputError(f"{place}: precision = 'int8' is for inference; set it on `eval` or `predict`")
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

    with run.claimed(resolved, checksums):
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


def _check_replaceable(file: Address, source: Source, content: str) -> None:
    """Finds out before the work is done, and keeps a slip of the keyboard from destroying the data."""
    target = as_path(file)
    if target.is_dir() or (Path(target).exists() and not Path(target).is_file()):
        raise InputError(f"{file}: is not a regular file; name one for the {content}")
    if target in map(as_path, source.files):
        raise InputError(f"{file}: is the data set itself; name another file for the {content}")
    target.parent.mkdir(parents=True, exist_ok=True)
