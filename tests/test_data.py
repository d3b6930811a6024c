"""Downloads, from a server on loopback."""

import dataclasses
import hashlib
import io
import json
import signal
import subprocess
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

from jaxdial import InputError, data
from tests import toy

TRAIN, DEV = (json.dumps({"data": [name] * 30_000}).encode() for name in ("train", "dev"))


@pytest.fixture
def site(tmp_path, monkeypatch):
    """`files` are served by path. Those in `cut` stop halfway, and hang there until `release` is set."""
    site = SimpleNamespace(
        files={}, cut=set(), asked=[], halfway=threading.Event(), release=threading.Event()
    )

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            site.asked.append(self.path)
            body = site.files.get(self.path, b"")
            self.send_response(200 if body else 404)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body[: len(body) // (1 + (self.path in site.cut))])
            if self.path in site.cut:
                site.halfway.set()
                site.release.wait(120)

    monkeypatch.setenv("JAXDIAL_DATA", str(tmp_path))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    squad = data.DATA_SETS["squad2"]
    dev = dataclasses.replace(squad.files[1], sha256=hashlib.sha256(DEV).hexdigest())
    monkeypatch.setitem(data.DATA_SETS, "squad2", dataclasses.replace(squad, files=(squad.files[0], dev)))
    site.files |= {"/squad2/train-v2.0.json": TRAIN, "/squad2/dev-v2.0.json": DEV}
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        site.url = f"http://127.0.0.1:{server.server_port}"
        yield site
        site.release.set()
        server.shutdown()


def kept(folder):
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())


def zipped(*names):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for name in names:
            archive.writestr(name, name)
    return content.getvalue()


def test_a_download_shows_progress_and_happens_once(site, tmp_path, capsys):
    assert not data.is_here("squad2")
    for _ in range(2):
        assert data.download("squad2", mirror=site.url) == tmp_path / "squad2"
    assert (tmp_path / "squad2/dev-v2.0.json").read_bytes() == DEV and data.is_here("squad2")
    assert len(site.asked) == 2 and "100%" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("body", "cause"),
    [(b"", "404"), (DEV + b" ", "SHA-256 differs"), (None, "could not be downloaded")],
    ids="abc",
)
def test_a_bad_download_leaves_nothing_of_itself(site, tmp_path, body, cause):
    site.release.set()
    if body is None:
        site.cut.add("/squad2/dev-v2.0.json")
    else:
        site.files["/squad2/dev-v2.0.json"] = body
    with pytest.raises(InputError, match=rf"dev-v2\.0\.json: .*{cause}"):
        data.download("squad2", mirror=site.url)
    assert kept(tmp_path) == ["squad2/train-v2.0.json"] and not data.is_here("squad2")


def test_a_page_in_place_of_the_data_is_not_kept(site, tmp_path):
    site.files |= dict.fromkeys(["/squad2/train-v2.0.json", "/sgd/master.zip"], b"<html>Sign in</html>")
    for name in ("squad2", "sgd"):
        with pytest.raises(InputError, match="kept"):
            data.download(name, mirror=site.url)
    assert not [*tmp_path.iterdir()]


def test_an_archive_gives_only_its_data_and_replaces_nothing(site, tmp_path):
    names = [
        "train/schema.json",
        "dev/schema.json",
        "README.md",
        "sgd_x/v1/test/schema.json",
        "../../up.json",
    ]
    site.files["/sgd/master.zip"] = zipped(*(f"top/{name}" for name in names))
    (tmp_path / "sgd/dev").mkdir(parents=True)
    (tmp_path / "sgd/dev/schema.json").write_text("mine")
    data.download("sgd", mirror=site.url)
    assert kept(tmp_path) == ["sgd/dev/schema.json", "sgd/train/schema.json"]
    assert (tmp_path / "sgd/dev/schema.json").read_text() == "mine"


def test_sigterm_leaves_no_partial_file(site, tmp_path):
    site.cut.add("/squad2/train-v2.0.json")
    with subprocess.Popen(toy.command("data", "download", "squad2", "--mirror", site.url)) as process:
        assert site.halfway.wait(120) and [*tmp_path.iterdir()]
        process.terminate()
    assert process.returncode == 128 + signal.SIGTERM and not [*tmp_path.iterdir()]


def test_the_list_has_every_licence(site):
    listed = subprocess.check_output(toy.command("data"), text=True)
    assert "squad2 (not here): SQuAD 2.0" in listed and "metaqa (by hand only)" in listed
    assert all(one.licence in listed for one in data.DATA_SETS.values())
    for name, cause in (("squad", "did you mean squad2"), ("trex", "has no direct download")):
        with pytest.raises(InputError, match=cause):
            data.download(name, mirror=site.url)


@pytest.mark.parametrize("name", ["squad2", "korquad1"])
def test_a_recorded_checksum_is_the_real_files(name):
    (file,) = (x for x in data.DATA_SETS[name].files if x.sha256)
    assert hashlib.sha256(toy.real_data(f"{name}/{file.name}").read_bytes()).hexdigest() == file.sha256
