import os
import re
import subprocess
import sys

import pytest

import jaxdial
from jaxdial.tasks.tracking.generating import generate_part
from tests.toy import ROOT

PAGE = (ROOT / "docs/domains.md").read_text()


@pytest.fixture(scope="session")
def cafe(tmp_path_factory):
    """A folder with the files that the manual tells its reader to save."""
    folder = tmp_path_factory.mktemp("cafe")
    for name, content in re.findall(r"Save this as `(.+?)`.\s+```toml\n(.*?)```", PAGE, re.DOTALL):
        (folder / name).write_text(content)
    return folder


@pytest.fixture(scope="session")
def printed(cafe):
    """What the manual's commands print."""
    script = f'set -e; jaxdial() {{ "{sys.executable}" -m jaxdial "$@"; }}\n'
    script += re.search(r"```sh\n(.*?)```", PAGE, re.DOTALL)[1]
    environment = os.environ | {"PYTHONPATH": str(ROOT), "PYTHONHASHSEED": "1"}
    return subprocess.check_output(["bash", "-c", script], cwd=cafe, env=environment, text=True).splitlines()


@pytest.fixture(scope="session")
def tracker(cafe, printed):
    return jaxdial.load(cafe / "runs/cafe", {"mesh.data": 1, "data.eval": cafe / "cafe.toml"})


@pytest.fixture(scope="session")
def dialogues(cafe):
    return generate_part(str(cafe / "cafe.toml"), "dev")
