"""Output folders whose files appear only once all of them are complete."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from jaxdial.errors import InputError
from jaxdial.records import as_path, filesystem_of

_UNFINISHED = ".unfinished"


@contextmanager
def new_folder(address: str, last: str) -> Iterator[Path]:
    """A local folder to write in. Its files then move to `address`, ending with the one that readers open."""
    target = str(as_path(address))
    filesystem, inner = filesystem_of(target)
    existed = filesystem.exists(inner)
    if existed and (not filesystem.isdir(inner) or filesystem.ls(inner)):
        if filesystem.exists(f"{inner}/{_UNFINISHED}"):
            raise InputError(
                f"{address}: a build is running there or was killed; if it was, delete the folder"
            )
        raise InputError(f"{address}: exists and is not an empty folder; choose another with --out")

    remote = "://" in target
    # Inside the target it is on the same disk, and keeps a second build out.
    staging = Path(tempfile.mkdtemp()) if remote else Path(target, _UNFINISHED)
    staging.mkdir(parents=True, exist_ok=remote)
    try:
        yield staging
        for file in sorted(staging.iterdir(), key=lambda file: file.name == last):
            if remote:
                filesystem.put_file(str(file), f"{inner}/{file.name}")
            else:
                file.rename(Path(target, file.name))
    finally:
        shutil.rmtree(staging)
        if not remote and not existed:
            with suppress(OSError):  # It is only removed if it is empty.
                Path(target).rmdir()
