import pytest

import jaxdial
from jaxdial import InputError, tasks
from jaxdial.engine.config import SHIPPED, override, read_settings
from jaxdial.records import field_paths
from tests.toy import ROOT


@pytest.mark.parametrize("path", sorted(SHIPPED.rglob("*.toml")), ids=lambda path: path.stem)
def test_shipped_configs_open_by_name_and_their_keys_are_documented(path):
    name = f"{path.parent.name}/{path.stem}"
    _, config = tasks.configure(read_settings(name), name)
    assert config.task == path.parent.name
    assert path.read_text().startswith("# ")
    manual = (ROOT / "docs/config.md").read_text()
    assert [key for key in field_paths(type(config)) if "." in key and f"`{key}`" not in manual] == []


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"train.stepz": 3}, "train.stepz is not a known key; did you mean train.steps"),
        ({"train.learning_rate": 1}, "did you mean optimizer.learning_rate"),
        ({"Seed": 1}, "did you mean seed"),
        ({"train.batch_size": 0}, r"toy.toml: train.batch_size should be greater than 0 \(got 0\)"),
        ({"precision": "half"}, "precision should be 'auto', 'float32', 'bfloat16' or 'int8'"),
        ({"train": {"steps": 2, "epochs": 1}}, "train sets both steps and epochs"),
        ({"task": "writing"}, "task should be one of facts, planning, reading, selection, tracking"),
        ({"precision.x": 1}, "precision is a value, not a table"),
        ({"data.train": None}, "data.train is missing"),
        ({"data.eval": "absent.json"}, "absent.json: no such file .*JAXDIAL_DATA"),
        ({"mesh.data": 9}, "9 devices, but there are 8"),
        ({"mesh.model": 3}, "mesh.model = 3 does not divide encoder/"),
        ({"optimizer.rates": {"decoder": 0.1}}, "'decoder' matches no parameter"),
        ({"optimizer.rates": {"(": 0.1}}, "no regular expression"),
        ({"init_from": "absent"}, "absent: has no saved weights"),
    ],
)
def test_a_wrong_setting_is_named_and_nothing_is_written(config, tmp_path, overrides, message):
    with pytest.raises(InputError, match=message):
        jaxdial.train(config, out=tmp_path / "run", overrides=overrides)
    assert not (tmp_path / "run").exists()


def test_a_broken_or_misnamed_config_is_named(tmp_path):
    (tmp_path / "a.toml").write_text('task = "reading"\nseed = = 1\n')
    with pytest.raises(InputError, match=r"a.toml: invalid TOML.*line 2"):
        read_settings(tmp_path / "a.toml")
    with pytest.raises(InputError, match="did you mean reading/squad2_small"):
        read_settings("reading/squad2-small")


def test_a_config_saved_on_windows_opens(tmp_path):
    (tmp_path / "a.toml").write_bytes(b"\xef\xbb\xbfseed = 1\r\n")
    assert read_settings(tmp_path / "a.toml") == {"seed": 1}


def test_setting_the_steps_unsets_the_epochs():
    assert override({"train": {"epochs": 2}}, {"train.steps": 5}) == {"train": {"steps": 5}}
    assert override({"train": {"steps": 2}}, {"train": {"epochs": 5}}) == {"train": {"epochs": 5}}
