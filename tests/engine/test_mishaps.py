"""Whatever befalls a run, the same command ends it bit for bit as an unbroken one."""

import asyncio
import gc
import json
import os
import random
import resource
import shutil
import signal
import subprocess
import time

import chex
import pytest

import jaxdial
from jaxdial import InputError
from jaxdial.engine.step import Stepper
from tests import toy
from tests.toy import logged, weights

OVERRIDES = {"train.steps": 300, "train.checkpoint_every": 10, "train.eval_every": 50}
KILLS = 20
# Each line on stdin starts the command in a forked child, which saves importing everything twenty times.
FORKER = """
import os, sys, jaxdial.api, jaxdial.cli, jaxdial.engine.training, jaxdial.tasks.reading.task
from transformers import AutoTokenizer, BertTokenizer
for _ in sys.stdin:
    if not (child := os.fork()):
        jaxdial.cli.main(sys.argv[1:])
    print(child, flush=True)
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
"""
STOPPED_ON_ONE_HOST = """
import os, signal
from jaxdial.engine.runtime import join_cluster
from jaxdial.engine.step import Stepper
join_cluster(address, 2, int(rank))
config, out = arguments
step = Stepper.__call__
def signal_at_5(self, state, packs, number):
    if (rank, number) == ("1", 5):
        os.kill(os.getpid(), signal.SIGTERM)
    return step(self, state, packs, number)
Stepper.__call__ = signal_at_5
overrides = {"mesh.data": 2, "train.steps": 20000, "train.checkpoint_every": 20000}
try:
    jaxdial.train(config, out=out, overrides=overrides)
except SystemExit as stop:
    print(json.dumps(stop.code))
"""


def arguments(config, out, overrides=OVERRIDES):
    return ["train", config, "--out", out, *(f"--set={key}={value}" for key, value in overrides.items())]


def saved(run):
    return sorted(int(x.name) for x in run.glob("checkpoints/*") if x.name.isdigit())


def wait_for(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.001)


def started(config, out, overrides=OVERRIDES):
    process = subprocess.Popen(
        toy.command(*arguments(config, out, overrides)), stderr=subprocess.PIPE, text=True
    )
    wait_for(lambda: saved(out) or process.poll() is not None)
    return process


def signalled_at(moment, number, config, out):
    step = Stepper.__call__

    def signal_there(self, state, packs, at):
        if at == moment:
            signal.raise_signal(number)
        return step(self, state, packs, at)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Stepper, "__call__", signal_there)
        jaxdial.train(config, out=out, overrides=OVERRIDES)


@pytest.fixture(scope="module")
def ends_unbroken(config, tmp_path_factory):
    unbroken = jaxdial.train(config, out=tmp_path_factory.mktemp("unbroken"), overrides=OVERRIDES)

    def check(out):
        run = jaxdial.train(config, out=out, overrides=OVERRIDES)
        chex.assert_trees_all_equal(weights(run), weights(unbroken))
        assert run.metrics["best_step"] == unbroken.metrics["best_step"]
        assert logged(run, "train/loss") == logged(unbroken, "train/loss")

    return check


@pytest.fixture(scope="module")
def near_its_end(config, tmp_path_factory):
    out, before = tmp_path_factory.mktemp("near"), signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        signalled_at(287, signal.SIGINT, config, out)
    assert signal.signal(signal.SIGINT, before) is signal.default_int_handler
    return out


def test_twenty_kills_at_random_moments(config, tmp_path, ends_unbroken):
    out, rng, cut_short = tmp_path / "run", random.Random(0), 0

    def saving():
        return set(out.glob("checkpoints/*tmp*")) | set(out.glob("weights/*tmp*"))

    command = [toy.command()[0], "-c", FORKER, *map(str, arguments(config, out))]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as forker:
        for kill in range(KILLS):
            logs, stale = set(out.glob("events/events.*")), saving()
            print(file=forker.stdin, flush=True)
            child = int(forker.stdout.readline())
            if kill < 2:  # While it starts.
                wait_for(out.exists)
                time.sleep(kill * rng.random())
            else:
                wait_for(lambda logs=logs: set(out.glob("events/events.*")) - logs)
                wait_for(lambda stale=stale: saving() - stale)
                time.sleep(rng.uniform(0, 0.3) * (kill % 2))
            os.kill(child, signal.SIGKILL)
            assert int(forker.stdout.readline()) == -signal.SIGKILL
            cut_short += bool(saving())
    assert cut_short >= 3 and saved(out)
    ends_unbroken(out)


def test_sigterm_saves_and_exits_and_a_second_writer_is_refused(config, tmp_path, ends_unbroken):
    with started(config, tmp_path) as process:
        process.send_signal(signal.SIGSTOP)
        try:
            with pytest.raises(InputError, match="another process is training this run"):
                jaxdial.train(config, out=tmp_path, overrides=OVERRIDES)
        finally:
            process.terminate()
            process.send_signal(signal.SIGCONT)
        assert f"after step {(message := process.stderr.read()) and saved(tmp_path)[-1]}; the same" in message
    assert process.returncode == -signal.SIGTERM
    assert saved(tmp_path)[-1] == max(logged(tmp_path, "train/loss"))
    ends_unbroken(tmp_path)


def test_sigterm_on_one_host_saves_and_stops_all(config, tmp_path):
    assert toy.on_two_hosts(STOPPED_ON_ONE_HOST, config, tmp_path) == [128 + signal.SIGTERM] * 2
    assert saved(tmp_path) == [max(logged(tmp_path, "train/loss"))]


def test_ctrl_c_saves_the_step_that_it_falls_in(near_its_end):
    assert saved(near_its_end) == [280, 287]


@pytest.mark.parametrize(("file", "reported"), [("orbax/write.py", False), ("users/own.py", True)])
def test_of_abandoned_tasks_only_a_checkpoints_fail_silently(run, caplog, file, reported):
    async def abandon():
        names = {}
        exec(compile("async def write(): raise OSError('full')", file, "exec"), names)
        await asyncio.wait([asyncio.create_task(names["write"]())])

    asyncio.run(abandon())
    gc.collect()
    assert ("OSError: full" in caplog.text) == reported


def test_a_disk_that_takes_no_more(config, tmp_path, ends_unbroken):
    with started(config, tmp_path) as process:
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (2**14, 2**14))
        message = process.stderr.read()
    assert process.returncode == 1 and "Traceback" not in message
    assert "cannot be written (File too large). What was saved is whole" in message
    ends_unbroken(tmp_path)


def change_a_byte(folder):
    path = max(folder.glob("params/**/d/*"), key=lambda x: x.stat().st_size)
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


def empty_every_file(folder):
    for path in filter(type(folder).is_file, folder.rglob("*")):
        path.write_bytes(b"")


@pytest.mark.parametrize(
    "damage", [change_a_byte, empty_every_file, lambda x: shutil.rmtree(x / "optimizer")]
)
def test_a_damaged_checkpoint_gives_way_to_the_one_before(
    near_its_end, tmp_path, ends_unbroken, caplog, damage
):
    out = shutil.copytree(near_its_end, tmp_path / "run")
    damage(out / "checkpoints/287")
    ends_unbroken(out)
    assert "checkpoints/287: damaged checkpoint" in caplog.text and "going back to step 280" in caplog.text


def test_with_no_sound_checkpoint_nothing_is_removed(config, near_its_end, tmp_path):
    out = shutil.copytree(near_its_end, tmp_path / "run")
    for step in saved(out):
        change_a_byte(out / f"checkpoints/{step}")
    with pytest.raises(InputError, match=r"287: damaged checkpoint .* no sound one before it"):
        jaxdial.train(config, out=out, overrides=OVERRIDES)
    assert saved(out) == [280, 287]


def test_a_checkpoint_without_a_checksum_resumes(near_its_end, tmp_path, ends_unbroken):
    out = shutil.copytree(near_its_end, tmp_path / "run")
    shutil.rmtree(out / "checkpoints/280")
    (out / "checkpoints/287/clock/metadata").write_text(json.dumps({"seconds": 1.0}))
    ends_unbroken(out)


def test_a_new_run_goes_on_from_one_whose_loss_became_infinite(config, tmp_path, monkeypatch):
    step = Stepper.__call__

    def overflow_at_25(self, state, packs, number):
        state, report = step(self, state, packs, number)
        return state, report | {"loss": report["loss"] / (number != 25)}

    with monkeypatch.context() as patch, pytest.raises(InputError, match="not finite at step 25"):
        patch.setattr(Stepper, "__call__", overflow_at_25)
        jaxdial.train(config, out=tmp_path / "first", overrides=OVERRIDES)
    assert saved(tmp_path / "first") == [10, 20]
    overrides = {"init_from": tmp_path / "first", "optimizer.learning_rate": 0}
    second = jaxdial.train(config, out=tmp_path / "second", overrides=overrides)
    chex.assert_trees_all_equal(weights(second), weights(tmp_path / "first"))
