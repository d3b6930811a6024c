"""The public data sets: their licences, and downloading them whole or not at all."""

import logging
import posixpath
import shutil
import tempfile
import zipfile
from dataclasses import dataclass
from pathlib import Path

import regex

from jaxdial.errors import InputError
from jaxdial.records import READ_ERRORS, data_folder, nearest, parse_json

logger = logging.getLogger(__name__)

_TIMEOUT_SECONDS = 60


@dataclass(frozen=True)
class File:
    """`sha256` is known only for a file that we have had in hand.

    Of a zip archive, `members` matches the end of each path to keep, and `holds` is one that it must have.
    """

    url: str
    sha256: str | None = None
    members: str = ""
    holds: str = ""

    @property
    def name(self) -> str:
        return posixpath.basename(self.url)


@dataclass(frozen=True)
class DataSet:
    title: str
    task: str
    makers: str
    licence: str
    page: str
    files: tuple[File, ...] = ()


_SQUAD, _KORQUAD = "https://rajpurkar.github.io/SQuAD-explorer/", "https://korquad.github.io/"
_SGD = "https://github.com/google-research-datasets/dstc8-schema-guided-dialogue"
_DURECDIAL = "https://github.com/liuzeming01/DuRecDial"

DATA_SETS = {
    "squad2": DataSet(
        "SQuAD 2.0",
        "reading",
        "Rajpurkar, Jia and Liang",
        "CC BY-SA 4.0",
        _SQUAD,
        (
            File(f"{_SQUAD}dataset/train-v2.0.json"),
            File(
                f"{_SQUAD}dataset/dev-v2.0.json",
                "80a5225e94905956a6446d296ca1093975c4d3b3260f1d6c8f68bc2ab77182d8",
            ),
        ),
    ),
    "korquad1": DataSet(
        "KorQuAD 1.0",
        "reading",
        "Lim, Kim and Lee",
        "CC BY-ND 2.0 KR",
        _KORQUAD,
        (
            File(f"{_KORQUAD}dataset/KorQuAD_v1.0_train.json"),
            File(
                f"{_KORQUAD}dataset/KorQuAD_v1.0_dev.json",
                "25ffeb51e6c51ec02c071b60a10188e10005c144110f0d876b26079d80a35bdf",
            ),
        ),
    ),
    "glove": DataSet(
        "GloVe 840B word vectors",
        "reading",
        "Pennington, Socher and Manning",
        "PDDL",
        "https://nlp.stanford.edu/projects/glove/",
        (
            File(
                "https://nlp.stanford.edu/data/glove.840B.300d.zip",
                members=r"glove\.840B\.300d\.txt",
                holds="glove.840B.300d.txt",
            ),
        ),
    ),
    "doc2dial": DataSet(
        "Doc2Dial v1.0.1",
        "selection",
        "IBM Research",
        "CC BY 3.0",
        "https://doc2dial.github.io/",
        (
            File(
                "https://doc2dial.github.io/file/doc2dial_v1.0.1.zip",
                members=r"doc2dial_\w+\.json",
                holds="doc2dial_dial_train.json",
            ),
        ),
    ),
    "sgd": DataSet(
        "Schema-Guided Dialogue",
        "tracking",
        "Google",
        "CC BY-SA 4.0",
        _SGD,
        (
            File(
                f"{_SGD}/archive/refs/heads/master.zip",
                members=r"(?<=^[^/]+/)(?:train|dev|test)/\w+\.json",
                holds="train/schema.json",
            ),
        ),
    ),
    "durecdial2": DataSet(
        "DuRecDial 2.0",
        "planning",
        "Liu et al., Baidu",
        "CC BY-NC-SA 4.0",
        _DURECDIAL,
        (File(f"{_DURECDIAL}/raw/main/data.zip", members=r"(?:en|zh)_\w+\.txt", holds="en_train.txt"),),
    ),
    "metaqa": DataSet("MetaQA", "facts", "Zhang et al.", "CC BY 3.0", "https://github.com/yuyuz/MetaQA"),
    "trex": DataSet(
        "LAMA's cut of T-REx",
        "facts",
        "Petroni et al.",
        "CC BY-NC 4.0",
        "https://github.com/facebookresearch/LAMA",
    ),
}


def is_here(name: str) -> bool:
    """Whether the data folder has all of the data set."""
    folder = _folder(name)
    return folder.is_dir() and not _missing(DATA_SETS[name], folder)


def download(name: str, *, mirror: str | None = None) -> Path:
    """Fetches the files that the data folder lacks, and returns the data set's folder.

    With `mirror`, each comes from `MIRROR/NAME/FILE`.
    """
    if name not in DATA_SETS:
        near = nearest(name, DATA_SETS)
        hint = f"did you mean {near}?" if near else f"those are: {', '.join(DATA_SETS)}"
        raise InputError(f"{name}: not a known data set; {hint}")
    one, folder = DATA_SETS[name], _folder(name)
    if not one.files:
        raise InputError(f"{name}: has no direct download; get it from {one.page}, and put it in {folder}")
    logger.info("%s is by %s, under %s", one.title, one.makers, one.licence)
    for file in _missing(one, folder):
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".download-", dir=folder.parent) as staging:
            url = f"{mirror.rstrip('/')}/{name}/{file.name}" if mirror else file.url
            for path in _fetch(file, url, Path(staging)):
                if not (target := folder / path.relative_to(staging)).exists():
                    target.parent.mkdir(parents=True, exist_ok=True)
                    path.rename(target)
    return folder


def _folder(name: str) -> Path:
    if "://" in data_folder():
        raise InputError(f"$JAXDIAL_DATA is {data_folder()}; download to a local folder, and copy that there")
    return Path(data_folder()).expanduser() / name


def _missing(one: DataSet, folder: Path) -> list[File]:
    return [file for file in one.files if not (folder / (file.holds or file.name)).exists()]


def _fetch(file: File, url: str, staging: Path) -> list[Path]:
    """The files to keep. The one that stands for an archive is last, so that it is there only with all."""
    import pooch

    path = staging / file.name
    try:
        pooch.HTTPDownloader(progressbar=True, chunk_size=2**16, timeout=_TIMEOUT_SECONDS)(url, path, None)
        if file.sha256 and pooch.file_hash(path) != file.sha256:
            raise InputError(f"{url}: is not the file that we know (its SHA-256 differs); nothing was kept")
        if not file.members:
            parse_json(path.read_bytes(), f"{url} (not kept)")  # Refuses a proxy's page, or half a file.
            return [path]
        kept = _unzip(path, file.members)
    except READ_ERRORS as error:
        raise InputError(f"{url}: could not be downloaded ({error}); nothing was kept") from None
    if staging / file.holds not in kept:
        raise InputError(f"{url}: has no {file.holds}; nothing was kept")
    return sorted(kept, key=lambda path: path == staging / file.holds)


def _unzip(path: Path, members: str) -> set[Path]:
    """Only the matched end of a member's name is used, so none can lead out of the folder."""
    kept = set()
    with zipfile.ZipFile(path) as archive:
        for member in archive.namelist():
            if found := regex.search(f"(?:^|(?<=/))(?:{members})$", member):
                kept.add(target := path.parent / found[0])
                target.parent.mkdir(exist_ok=True)
                with archive.open(member) as source, target.open("wb") as copy:
                    shutil.copyfileobj(source, copy)
    return kept
