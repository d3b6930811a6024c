import ast
import doctest
import importlib
import subprocess
import sys

import pytest

from tests.toy import ROOT

LAYERS = ["cli", "assistant", "show", "data", "facts", "api"]
LAYERS += ["tasks", "engine", "backbones", "nn", "text", "records", "errors"]
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts): path
    for path in sorted(ROOT.glob("jaxdial/**/*.py"))
    if not (path.parent.name == "jaxdial" and path.name.startswith("__"))
}


def test_imports_point_down_and_tasks_do_not_import_each_other():
    for name, path in MODULES.items():
        own = name.split(".")
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("jaxdial."):
                other = node.module.split(".")
                assert LAYERS.index(other[1]) >= LAYERS.index(own[1]), f"{name} imports {node.module}"
                assert not (own[1] == other[1] == "tasks") or own[2] == other[2], (
                    f"{name} imports {node.module}"
                )


@pytest.mark.parametrize("name", [name for name, path in MODULES.items() if ">>>" in path.read_text()])
def test_docstring_examples(name):
    assert doctest.testmod(importlib.import_module(name)).failed == 0


def test_importing_starts_nothing_and_text_needs_no_jax():
    script = """
import sys, jaxdial.text.metrics, jaxdial.text.packing, jaxdial.text.windows
assert "jax" not in sys.modules
import jaxdial.api
assert jaxdial.engine.runtime.start.cache_info().currsize == 0
assert not sys.modules["jax"]._src.xla_bridge.backends_are_initialized()
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
