"""The manual's examples and the notebooks, as written, on stand-ins and with two steps of training."""

import ast
import inspect
import re
import shlex
import sys
import tomllib
from contextlib import redirect_stdout
from pathlib import Path

import nbformat
import pytest

import jaxdial
from jaxdial import api, cli, tasks
from tests.manual import small, stand_ins
from tests.toy import ROOT

BLOCK = re.compile(r"(?:Save this as `([^`]+)`.\s+)?```(\w+)\n(.*?)```", re.DOTALL)
# The cafe of domains.md is the tracking tests' own. CI runs the README's installs, and a pod is not here.
PAGES = [x for x in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if x.name != "domains.md"]
ELSEWHERE = re.compile("-m venv|pip install|--distributed")
#: What each must end with, or print.
SHOWN = {
    "quick_start": "[no evidence]",
    "reading": "rgba(255,170,0",
    "selection": "rgba(255,170,0",
    "tracking": "Hamlet?\nI have no evidence",
    "planning": "topics",
    "facts": "Facts read",
    "sharded_pretraining": "total",
}


@pytest.fixture(scope="module")
def shelf(tmp_path_factory, plans, world):
    folder = tmp_path_factory.mktemp("shelf")
    stand_ins.write_models(folder, plans)
    stand_ins.write_data(folder, plans, world)
    stand_ins.write_domains(folder)
    stand_ins.write_dumps(folder)
    return folder


@pytest.fixture(autouse=True)
def _at_small_size(shelf, tmp_path, monkeypatch):
    for path in shelf.iterdir():
        (tmp_path / path.name).symlink_to(path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("JAXDIAL_DATA", str(shelf))
    monkeypatch.setattr(jaxdial.data, "_fetch", lambda *_: pytest.fail("a stand-in is missing"))
    monkeypatch.setattr(tasks, "__path__", [*tasks.__path__, str(tmp_path / "jaxdial/tasks")])
    for name, function in small.SHORTER.items():
        monkeypatch.setattr(api, name, function)


def run_command(line, monkeypatch):
    """In this process, which has JAX imported: `[echo TEXT |] jaxdial ... [> FILE]`."""
    words, given = shlex.split(line), ""
    if words[0] == "echo":
        _, given, _, *words = words
    words, target = (words[:-2], words[-1]) if words[-2] == ">" else (words, "stdout")
    assert words[0] == "jaxdial"
    Path("stdin").write_text(f"{given}\n", "utf-8")
    with Path("stdin").open() as source, Path(target).open("w") as sink, redirect_stdout(sink):
        monkeypatch.setattr(sys, "stdin", source)
        with pytest.raises(SystemExit) as ended:
            cli.main(words[1:])
    assert ended.value.code == 0, line
    assert not given or Path(target).read_text(), line


@pytest.mark.parametrize("page", [x for x in PAGES if "```" in x.read_text()], ids=lambda x: x.stem)
def test_a_pages_examples(page, monkeypatch):
    names = {}
    for file, language, code in BLOCK.findall(page.read_text()):
        if file:
            Path(file).parent.mkdir(parents=True, exist_ok=True)
            Path(file).write_text(code, "utf-8")
        elif language == "python":
            exec(compile(code, page, "exec"), names)
        elif language == "toml":
            assert tomllib.loads(code)
        elif language == "sh" and not ELSEWHERE.search(code):
            for line in re.split("\n|&&", code.replace("\\\n", "").strip()):
                run_command(line, monkeypatch)
    if page.stem == "extending":
        assert names["run"].metrics["accuracy"] == 100


@pytest.mark.parametrize("path", sorted(ROOT.glob("colab/*.ipynb")), ids=lambda x: x.stem)
def test_a_notebook(path, capsys):
    notebook, names = nbformat.read(path, 4), {}
    nbformat.validate(notebook)
    for cell in filter(lambda cell: cell.cell_type == "code", notebook.cells):
        *body, last = ast.parse(cell.source).body
        exec(ast.unparse(body), names)
        print((eval if isinstance(last, ast.Expr) else exec)(ast.unparse(last), names))
    assert SHOWN[path.stem] in capsys.readouterr().out


def test_links_lead_somewhere():
    for page in [ROOT / "CHANGELOG.md", ROOT / "docs/domains.md", *PAGES]:
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", BLOCK.sub("", page.read_text())):
            target = page.parent / file if file else page
            assert target.exists(), f"{page.name}: {file}"
            headings = re.findall("(?m)^#+ (.*)", target.read_text()) if anchor else [""]
            anchors = {re.sub(r"[^\w -]", "", x.lower()).replace(" ", "-") for x in headings}
            assert anchor in anchors, f"{page.name}: {file}#{anchor}"


def test_the_api_page_has_each_public_function_with_its_parameters():
    page = (ROOT / "docs/api.md").read_text()
    for name in set(jaxdial.__all__) - {"InputError", "Model", "Run", "simulate"}:
        listed = re.findall(r"(?:^|, )(\w+)", re.search(rf"`{name}\((.*?)\)` \|", page)[1])
        assert listed == [*inspect.signature(getattr(jaxdial, name)).parameters], name
