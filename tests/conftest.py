import gc
import logging
import os
import sys

import hypothesis
import jax
import pytest

import jaxdial
from tests import toy

pytest_plugins = [f"tests.fixtures.{task}" for task in ("facts", "planning", "selection", "tracking")]

# This process has eight CPU devices. Those that it starts have one.
os.environ["JAX_PLATFORMS"] = "cpu"
jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 8)
# Toy models spend longer compiling than running.
os.environ.setdefault("XLA_FLAGS", toy.xla_flags(level=0))
os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
gc.set_threshold(50_000)  # Tracing makes many objects, and little garbage.
hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _own_compilation_cache(tmp_path_factory):
    shared = toy.shared_folder(tmp_path_factory, "compiled")
    folder = os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(shared))
    jax.config.update("jax_compilation_cache_dir", folder)


@pytest.fixture(autouse=True)
def _logging_as_it_was(monkeypatch):
    """The command line takes these for itself."""
    monkeypatch.setattr(sys, "unraisablehook", sys.unraisablehook)
    monkeypatch.setattr(logging.getLogger("jaxdial"), "handlers", [])
    monkeypatch.setattr(logging.getLogger("jaxdial"), "propagate", True)


@pytest.fixture(scope="session")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("toy")
    toy.write_encoder(folder / "encoder")
    toy.write_squad(folder / "train.json", toy.questions(200))
    toy.write_squad(folder / "dev.json", toy.questions(101, seed=1))
    (folder / "toy.toml").write_text(toy.CONFIG.format(folder=folder))
    return folder


@pytest.fixture(scope="session")
def config(files):
    return files / "toy.toml"


@pytest.fixture(scope="session")
def run(files, config):
    overrides = {"train.steps": 120, "train.eval_every": 40, "train.profile": True}
    return jaxdial.train(config, out=files / "run", overrides=overrides)


@pytest.fixture(scope="session")
def reader(run):
    return jaxdial.load(run, {"mesh.data": 1})
