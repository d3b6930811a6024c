"""The one training loop."""

import logging
import math
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager

import jax
from jax.sharding import Mesh

from jaxdial.backbones.hub import Params
from jaxdial.engine.checkpoints import Checkpoints, read_weights
from jaxdial.engine.config import Train
from jaxdial.engine.evaluation import Metrics, circumstances, evaluate
from jaxdial.engine.events import Events
from jaxdial.engine.model import Model
from jaxdial.engine.params import initial_params
from jaxdial.engine.pipeline import host_share, read_ahead, step_count, training_steps
from jaxdial.engine.progress import progress_bar
from jaxdial.engine.runs import Run
from jaxdial.engine.sources import Source
from jaxdial.engine.step import Report, State, Stepper
from jaxdial.engine.stopping import deferred_stop
from jaxdial.engine.task import AnyTask
from jaxdial.errors import InputError

logger = logging.getLogger(__name__)

_PROFILED_STEP = 5  # Counted from where this process starts, so that compiling is over.


class Trainer:
    """Checks on creation that the task, the data and the mesh fit. Nothing is written until `run`."""

    def __init__(self, task: AnyTask, mesh: Mesh, train_data: Source, eval_data: Source | None) -> None:
        for source in filter(None, (train_data, eval_data)):
            source.check(task)
        self.task, self.mesh, self.train_data, self.eval_data = task, mesh, train_data, eval_data
        self.stepper = Stepper(task, mesh, step_count(task, train_data.examples))
        self.batches = training_steps(
            task, train_data.examples, host_share(mesh, self.stepper.packs_per_device)
        )
        self._model: Model | None = None

    def starting_params(self, pretrained: Params) -> Params:
        if source := self.task.config.init_from:
            return read_weights(Run(source), self.task, self.stepper.abstract.params)
        return initial_params(self.task, self.stepper.abstract.params, pretrained)

    def run(self, run: Run, params: Params | None) -> None:
        """Trains from `params`, or with None from the run's last checkpoint, and finishes the run."""
        with deferred_stop() as must_stop:
            with closing(Checkpoints(run)) as checkpoints:
                if params is None:
                    first, state, seconds = checkpoints.restore(self.stepper.abstract)
                    logger.info("Resuming %s after step %d of %d", run, first, len(self.batches))
                else:
                    first, state, seconds = 0, self.stepper.begin(params), 0.0
                with closing(_Log(run, self.task.config.train, first, len(self.batches))) as log:
                    step, metrics = self._loop(state, first, seconds, checkpoints, log, must_stop)
            if step < len(self.batches):
                logger.warning("Saved %s after step %d; the same command resumes it", run, step)
            else:
                run.finish(metrics | {"steps": step} | self.train_data.describe("train_data"))

    def _loop(
        self,
        state: State,
        first: int,
        seconds: float,
        checkpoints: Checkpoints,
        log: "_Log",
        must_stop: Callable[[int], bool],
    ) -> tuple[int, Metrics]:
        """The last step that was taken, and the best weights' metrics."""
        train, steps, best = self.task.config.train, len(self.batches), checkpoints.best_metrics()
        began = time.perf_counter() - seconds
        for step, packs in enumerate(read_ahead(self.batches[first:]), start=first + 1):
            with _profiled(log.run, train.profile and step == min(steps, first + _PROFILED_STEP)):
                state, report = self.stepper(state, packs, step)
            log.add(step, report)

            stopping = must_stop(step)
            evaluating = step == steps or bool(train.eval_every and step % train.eval_every == 0)
            saving = step < steps and (stopping or step % train.checkpoint_every == 0)
            if evaluating or saving:
                self.stepper.pause()
                log.settle()
                seconds = time.perf_counter() - began
                if evaluating:
                    metrics = self._evaluate(state.params) | {"best_step": step}
                    log.events.write(step, "eval", metrics)
                    if self._improves(metrics, best):
                        checkpoints.save_best(step, state.params, best := metrics)
                if saving:
                    log.events.flush()
                    checkpoints.save(step, state, seconds)
                began = time.perf_counter() - seconds
            if stopping:
                break
        return step, best | {"train_seconds": seconds}

    def _evaluate(self, params: Params) -> Metrics:
        self._model = self._model or Model(self.task, params, self.mesh, self.stepper.fixed)
        self._model.params = params
        return evaluate(self._model, self.eval_data)[0] if self.eval_data else circumstances(self._model)

    def _improves(self, metrics: Metrics, best: Metrics) -> bool:
        """Without evaluation data, later is better."""
        name = self.task.main_score if self.eval_data else "best_step"
        if self.eval_data:
            logger.info("Step %d: %s %.2f", metrics["best_step"], name, metrics[name])
        # A resumed run repeats some steps, and the verdict on those stands.
        return not best or (metrics["best_step"] > best["best_step"] and metrics[name] > best[name])


class _Log:
    """Checks, records and shows each step's report, a step late, so that the devices stay busy meanwhile."""

    def __init__(self, run: Run, train: Train, first: int, steps: int) -> None:
        self.run, self.events = run, Events(run, first)
        self._every, self._steps = train.log_every, steps
        self._bar = progress_bar("train", steps, "steps", first)
        self._waiting: dict[int, Report] = {}

    def add(self, step: int, report: Report) -> None:
        self.settle()
        self._waiting = {step: report}

    def settle(self) -> None:
        waiting, self._waiting = jax.device_get(self._waiting), {}
        for step, report in waiting.items():
            if not all(map(math.isfinite, report.values())):
                raise InputError(
                    f"{self.run}: the loss or its gradient is not finite at step {step}, and nothing "
                    "after it was saved; start a new run with a lower optimizer.learning_rate, and with "
                    "init_from to go on from what this one has saved"
                )
            if step % self._every == 0 or step == self._steps:
                self.events.write(step, "train", report)
            self._bar.set_postfix(loss=f"{report['loss']:.3f}", refresh=False)
            self._bar.update()

    def close(self) -> None:
        self._bar.close()
        self.events.close()


@contextmanager
def _profiled(run: Run, active: bool) -> Iterator[None]:
    if not active:
        yield
        return
    with jax.profiler.trace(str(run.events)):
        yield
        jax.block_until_ready(jax.live_arrays())
