import json
import shutil

import chex
import jax
import pytest
from etils.epath import backend
from fsspec.implementations.local import LocalFileSystem
from fsspec.registry import _registry
from orbax.checkpoint._src.path import gcs_utils
from tensorboardX import record_writer

import jaxdial
from jaxdial import InputError
from jaxdial.engine.step import Stepper
from tests import toy


def interrupted(config, out, overrides):
    """Trains until step 5 begins, by when step 4 is saved."""
    step = Stepper.__call__

    def stop_at_5(self, state, packs, number):
        if number == 5:
            raise KeyboardInterrupt
        return step(self, state, packs, number)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Stepper, "__call__", stop_at_5)
        jaxdial.train(config, out=out, overrides=overrides | {"train.checkpoint_every": 2})
    return out


@pytest.fixture(scope="module")
def on_eight(config, tmp_path_factory):
    return interrupted(config, tmp_path_factory.mktemp("eight"), {"mesh": {"data": 4, "model": 2}})


@pytest.fixture
def bucket(tmp_path, monkeypatch):
    """A local folder that stands in for Cloud Storage under fsspec, Orbax and tensorboardX."""
    root = tmp_path / "cloud"

    class StandIn(LocalFileSystem):
        protocol = ("gs", "gcs")

        def __init__(self, **_):
            super().__init__(auto_mkdir=True)

        @classmethod
        def _strip_protocol(cls, path):
            return str(path).replace("gs://", f"{root}/").rstrip("/")

        def glob(self, path, **options):
            return [name.removeprefix(f"{root}/") for name in super().glob(path, **options)]

        def open_events(self, path):
            return self.open(path, "wb")

    class Events:
        open = StandIn().open_events

        def directory_check(self, path):
            pass

    def no_client():
        raise AssertionError("the real Cloud Storage client was asked for")

    for protocol in StandIn.protocol:
        monkeypatch.setitem(_registry, protocol, StandIn)
    monkeypatch.setitem(record_writer.REGISTERED_FACTORIES, "gs", Events())
    monkeypatch.setattr(gcs_utils, "_get_storage_client", no_client)
    monkeypatch.setattr(gcs_utils, "_get_bucket_info", lambda _: gcs_utils._BucketInfo())
    monkeypatch.setattr(
        gcs_utils,
        "get_kvstore_for_gcs",
        lambda path: {"driver": "file", "path": StandIn._strip_protocol(path)},
    )
    backend.fsspec_backend._get_filesystem.cache_clear()
    monkeypatch.chdir(tmp_path)
    (root / "bucket").mkdir(parents=True)
    return root / "bucket"


def test_data_and_runs_may_live_in_a_bucket(config, files, bucket):
    shutil.copy(files / "dev.json", bucket)
    overrides = {"data.eval": "gs://bucket/dev.json"}
    run = jaxdial.train(config, out=interrupted(config, "gs://bucket/run", overrides), overrides=overrides)
    metrics = jaxdial.evaluate(run, predictions="gs://bucket/predictions.json", overrides={"mesh.data": 1})
    assert (metrics["examples"], metrics["f1"]) == (101, run.metrics["f1"])
    assert len(json.loads((bucket / "predictions.json").read_text())) == 101
    assert list(bucket.glob("run/events/events.*"))
    assert [path.name for path in bucket.parents[1].iterdir()] == ["cloud"], (
        "gs:// was taken for a local path"
    )


def test_a_checkpoint_from_8_devices_opens_and_resumes_on_2_and_on_1(config, on_eight, tmp_path):
    meshes = {"two": {"data": 1, "model": 2}, "one": {"data": 1}}
    opened = [jaxdial.load(on_eight, {"mesh": mesh}).params for mesh in meshes.values()]
    chex.assert_trees_all_equal(*jax.device_get(opened))
    assert opened[0]["encoder"]["layer_0"]["query"]["kernel"].addressable_shards[0].data.shape == (16, 32)

    unbroken = jaxdial.load(jaxdial.train(config, out=tmp_path / "unbroken")).params
    for name, mesh in meshes.items():
        resumed = jaxdial.train(
            config, out=shutil.copytree(on_eight, tmp_path / name), overrides={"mesh": mesh}
        )
        kernels = [x["encoder"]["layer_0"]["expand"] for x in (jaxdial.load(resumed).params, unbroken)]
        chex.assert_trees_all_close(*kernels, atol=1e-5)


def test_training_overwrites_nothing(config, run, on_eight, tmp_path):
    with pytest.raises(InputError, match="this run is finished"):
        jaxdial.train(config, out=run)
    with pytest.raises(InputError, match="was started with seed = 0, not 1"):
        jaxdial.train(config, out=on_eight, overrides={"seed": 1})
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(InputError, match="exists and is not a run"):
        jaxdial.train(config, out=tmp_path)

    data = {"data.train": toy.write_squad(tmp_path / "train.json", toy.questions(50))}
    interrupted(config, tmp_path / "run", data)
    toy.write_squad(tmp_path / "train.json", toy.questions(51))
    with pytest.raises(InputError, match="was started on other data"):
        jaxdial.train(config, out=tmp_path / "run", overrides=data)


def test_a_moved_run_needs_nothing_else(run, reader, tmp_path):
    moved = shutil.copytree(run, tmp_path / "moved")
    records = toy.questions(5)
    assert jaxdial.load(moved, {"model.encoder": "absent", "mesh.data": 1}).batch(records) == reader.batch(
        records
    )


def test_a_damaged_or_newer_run_is_named(run, tmp_path):
    copy = shutil.copytree(run, tmp_path / "copy")
    for path in copy.glob("weights/*/params/**/d/*"):
        path.write_bytes(path.read_bytes()[:10])
    with pytest.raises(InputError, match=r"copy/weights/\d+: damaged checkpoint"):
        jaxdial.load(copy)
    (copy / "run.json").write_text('{"format": 99}')
    with pytest.raises(InputError, match="has format 99"):
        jaxdial.load(copy)
