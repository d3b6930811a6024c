import contextlib
import json
import select
import subprocess
import sys
import time

import psutil
import pytest

from jaxdial.cli import main
from tests import toy


def lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def invoke(*arguments):
    with pytest.raises(SystemExit) as ended:
        main(list(map(str, arguments)))
    return ended.value.code


def test_train_eval_and_export(config, tmp_path, capsys):
    run, predictions = tmp_path / "run", tmp_path / "predictions.json"
    assert invoke("train", config, "--out", run, "--set", "train.steps=2", "--set", "precision=float32") == 0
    assert "exact_match" in capsys.readouterr().out
    assert invoke("eval", run, "--json", "--predictions", predictions) == 0
    printed, saved = json.loads(capsys.readouterr().out), json.loads((run / "metrics.json").read_text())
    assert (printed["f1"], printed["config.train.steps"]) == (saved["f1"], 2)
    assert list(json.loads(predictions.read_text())) == [f"q{number}" for number in range(101)]
    assert invoke("export", run, tmp_path / "hub") == 0
    assert (tmp_path / "hub/model.safetensors").exists()


def test_errors_are_one_line(run, files, tmp_path):
    assert invoke("train", "absent.toml") == "error: absent.toml: cannot be read (No such file or directory)"
    assert invoke("eval", run, "--set", "seed") == "error: --set seed: should be KEY=VALUE"
    assert "nothing to evaluate on" in invoke("eval", files / "encoder")
    assert "is the data set itself" in invoke("eval", run, "--predictions", files / "dev.json")
    assert "is not a regular file" in invoke("eval", run, "--predictions", files)
    assert "cannot be reached" in invoke("eval", run, "--data", "nowhere://dev.json")
    twice = toy.write_squad(tmp_path / "twice.json", toy.questions(1) * 2)
    assert "2 examples have the id 'q0'" in invoke(
        "eval", run, "--data", twice, "--predictions", tmp_path / "p"
    )


@pytest.mark.parametrize("script", ["train", "eval"])
def test_the_scripts_show_help_without_importing_jax(script):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", toy.ROOT / f"{script}.py", "--help"],
        capture_output=True,
        text=True,
    )
    assert f"Usage: jaxdial {script}" in done.stdout
    assert "jax" not in {line.split()[-1] for line in done.stderr.splitlines()}


def test_a_line_on_an_open_pipe_is_answered_and_a_bad_one_loses_nothing(run, reader):
    records = toy.questions(4)
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(toy.command("predict", run), text=True, bufsize=1, **pipes) as process:
        try:
            for record in records[:2]:
                process.stdin.write(lines([record]))
                assert select.select([process.stdout], [], [], 120)[0], "no answer while the pipe is open"
                assert json.loads(process.stdout.readline())["answer"] == reader(**record)["answer"]
            process.stdin.write(lines([*records[2:], {"question": "why?"}]))
            assert process.wait(120) == 1
        finally:
            process.kill()
        assert [json.loads(line)["id"] for line in process.stdout] == ["q2", "q3"]
        errors = process.stderr.read()
    assert errors.endswith("error: stdin, line 5: context is missing\n")
    assert "Traceback" not in errors


def test_peak_memory_is_flat_from_10_000_to_100_000_lines(run, tmp_path, monkeypatch):
    monkeypatch.setenv("JAX_ENABLE_COMPILATION_CACHE", "false")  # Or only the first would pay for compiling.

    def peak_bytes(count):
        records = ({"id": n, "question": "what?", "context": f"the fox is red {n}"} for n in range(count))
        (tmp_path / "in").write_text(lines(records))
        with (tmp_path / "in").open() as source, (tmp_path / "out").open("w") as sink:
            process = subprocess.Popen(
                toy.command("predict", run, "--set=windows.length=64"), stdin=source, stdout=sink
            )
            peak = 0
            while process.poll() is None:
                with contextlib.suppress(psutil.NoSuchProcess):
                    peak = max(peak, psutil.Process(process.pid).memory_info().rss)
                time.sleep(0.05)
        assert [json.loads(line)["id"] for line in (tmp_path / "out").read_text().splitlines()] == list(
            range(count)
        )
        return peak

    assert peak_bytes(100_000) < peak_bytes(10_000) + 20 * 2**20
