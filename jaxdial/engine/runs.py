"""A run folder, local or at a gs:// address. docs/runs.md describes its layout."""

import errno
import os
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import filelock
import tomli_w
from etils import epath
from jax.experimental.multihost_utils import sync_global_devices

from jaxdial.engine.config import Config, Settings, flatten, read_settings
from jaxdial.engine.runtime import is_main_process
from jaxdial.engine.task import AnyTask
from jaxdial.errors import InputError
from jaxdial.records import as_path, read_json, validate, write_json, write_text

FORMAT = 1
# These decide where and how closely a run is watched, not what it computes.
_FREE_TO_CHANGE = ("mesh.", "train.checkpoint_every", "train.log_every", "train.profile")
_LOCK = "train.lock"
# What a start can leave that is killed before it has written anything whole.
_LEFTOVERS = {_LOCK, "run.json.partial"}


class Run(os.PathLike[str]):
    """A run's address. It can be passed wherever a path can."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._name = os.fspath(path)
        self.path = as_path(path)
        self.events = self.path / "events"
        self.checkpoints = self.path / "checkpoints"
        self.weights = self.path / "weights"

    def __fspath__(self) -> str:
        return os.fspath(self.path)

    def __str__(self) -> str:
        return self._name

    def __repr__(self) -> str:
        return f"Run({self._name!r})"

    def exists(self) -> bool:
        return self.path.is_dir() and (self.path / "run.json").exists()

    def finished(self) -> bool:
        return self.exists() and (self.path / "metrics.json").exists()

    @property
    def metrics(self) -> dict[str, Any]:
        """The scores of the weights that were kept."""
        return read_json(self.path / "metrics.json")

    def settings(self) -> Settings:
        self._manifest()
        return read_settings(self.path / "config.toml")

    @contextmanager
    def assets(self) -> Iterator[Path]:
        """A local copy of the task's assets."""
        with tempfile.TemporaryDirectory() as folder:
            try:
                copy_files(self.path / "assets", epath.Path(folder))
            except OSError as error:
                raise InputError(f"{self}: its assets cannot be read ({error})") from None
            yield Path(folder)

    @contextmanager
    def claimed(self, config: Config, checksums: Mapping[str, str]) -> Iterator[None]:
        """Keeps other trainers out of a local run. The lock dies with its process."""
        self._check_writable(config, checksums)
        if "://" in self._name or not is_main_process():
            yield
            return
        folder, is_new = Path(self.path), not self.path.exists()
        lock = filelock.FileLock(folder / _LOCK, blocking=False)
        with self.saving(), suppress(filelock.Timeout):
            lock.acquire()
        if not lock.is_locked:
            raise InputError(
                f"{self}: another process is training this run; wait for it, or choose another --out"
            )
        try:
            self._check_writable(config, checksums)  # Another trainer may have come and gone.
            yield
        finally:
            (folder / _LOCK).unlink(missing_ok=True)
            lock.release()
            if is_new and not any(folder.iterdir()):
                folder.rmdir()

    @contextmanager
    def saving(self) -> Iterator[None]:
        try:
            yield
        except InputError:
            raise
        except Exception as error:  # Orbax raises what TensorStore reports as one of several types.
            raise InputError(
                f"{self}: cannot be written ({_cause(error)}). What was saved is whole: "
                "mend that, and the same command resumes"
            ) from error

    def _check_writable(self, config: Config, checksums: Mapping[str, str]) -> None:
        """Training may only use an empty place, or go on with the same unfinished run."""
        advice = "choose another folder with --out"
        if not self.exists():
            if self.path.exists() and (
                not self.path.is_dir() or {file.name for file in self.path.iterdir()} - _LEFTOVERS
            ):
                raise InputError(f"{self}: exists and is not a run; {advice}")
            return
        if self.finished():
            raise InputError(f"{self}: this run is finished; {advice}")
        self.check_same(config, checksums)

    def check_same(self, config: Config, checksums: Mapping[str, str]) -> None:
        advice = "choose another folder with --out"
        manifest = self._manifest()
        if (self.path / "config.toml").exists():
            old, new = flatten(self._resolved(type(config))), flatten(config.settings())
            if config.pretrain:  # Its first stage lies beside it, wherever it has been moved.
                old["init_from"] = new["init_from"]
            for key in sorted(old.keys() | new.keys()):
                if old.get(key) != new.get(key) and not key.startswith(_FREE_TO_CHANGE):
                    raise InputError(
                        f"{self}: was started with {key} = {old.get(key)}, not {new.get(key)}; {advice}"
                    )
        if manifest.get("sha256") != checksums:
            raise InputError(f"{self}: was started on other data; {advice}")

    def create(self, task: AnyTask, checksums: Mapping[str, str]) -> None:
        """The manifest comes first, so that an interrupted start is known as a run and can be repeated."""
        sync_global_devices("checked")
        if is_main_process():
            with self.saving(), tempfile.TemporaryDirectory() as folder:
                write_json(self.path / "run.json", {"format": FORMAT, "sha256": checksums})
                write_text(self.path / "config.toml", tomli_w.dumps(task.config.settings()))
                task.save(Path(folder))
                copy_files(epath.Path(folder), self.path / "assets")
        sync_global_devices("created")

    def finish(self, metrics: Mapping[str, Any]) -> None:
        if is_main_process():
            with self.saving():
                write_json(self.path / "metrics.json", metrics)
            self.checkpoints.rmtree(missing_ok=True)  # Only resuming needs them.
        sync_global_devices("finished")

    def _resolved(self, kind: type[Config]) -> Settings:
        """Keys that are newer than the run have their defaults."""
        return validate(kind, self.settings(), f"{self}/config.toml").settings()

    def _manifest(self) -> dict[str, Any]:
        if not self.exists():
            raise InputError(f"{self}: not a run folder (it has no run.json)")
        manifest = read_json(self.path / "run.json")
        version = manifest.get("format") if isinstance(manifest, dict) else None
        if version != FORMAT:
            raise InputError(
                f"{self}: has format {version}, and this jaxdial reads format {FORMAT}; upgrade it"
            )
        return manifest


def _cause(error: Exception) -> str:
    """TensorStore's messages run to pages, with the system's own words somewhere among them."""
    known = (os.strerror(x) for x in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EACCES, errno.EROFS))
    return next((cause for cause in known if cause in str(error)), str(error).strip()[:200])


def copy_files(source: epath.Path, target: epath.Path) -> None:
    target.mkdir(parents=True, exist_ok=True)
    for file in source.iterdir():
        (target / file.name).write_bytes(file.read_bytes())
