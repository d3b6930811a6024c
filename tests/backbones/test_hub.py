import json
import shutil

import chex
import huggingface_hub
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import jaxdial
from jaxdial import InputError
from jaxdial.backbones import Checkpoint
from tests import toy

BIAS = "bert.encoder.layer.1.output.dense.bias"
IN_TRANSFORMERS = """
import json, sys
from transformers import AutoModelForQuestionAnswering, AutoTokenizer
model, report = AutoModelForQuestionAnswering.from_pretrained(sys.argv[1], output_loading_info=True)
assert not any(report.values()), report
output = model(**AutoTokenizer.from_pretrained(sys.argv[1])(*sys.argv[2:], return_tensors="pt"))
print(json.dumps([output.start_logits.tolist(), output.end_logits.tolist()]))
"""


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(toy.ROOT / "tests/references/bert", tmp_path / "bert")


def rewritten(folder, change):
    save_file(change(load_file(folder / "model.safetensors")), folder / "model.safetensors")
    return Checkpoint.open(folder).read_weights()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda t: {name: x for name, x in t.items() if name != BIAS},
            "lack the tensor encoder.layer.1.output",
        ),
        (lambda t: t | {BIAS.replace("1", "2"): t[BIAS]}, "encoder.layer.2.output.dense.bias has no place"),
        (lambda t: t | {BIAS: t[BIAS][:3]}, r"is \(3,\), but config.json says \(16,\)"),
        (
            lambda t: {name: x for name, x in t.items() if name != "qa_outputs.bias"},
            "lack .* qa_outputs.bias",
        ),
    ],
)
def test_a_missing_or_left_over_tensor_is_an_error(folder, change, message):
    with pytest.raises(InputError, match=message):
        rewritten(folder, change)


def test_replaced_heads_old_names_and_shards_load(folder):
    expected, tensors = Checkpoint.open(folder).read_weights(), load_file(folder / "model.safetensors")
    tensors = {name.replace("Norm.weight", "Norm.gamma"): x for name, x in tensors.items()}
    items = [*tensors.items(), ("cls.predictions.bias", np.zeros(2)), ("bert.pooler.dense.bias", np.zeros(2))]
    (folder / "model.safetensors").unlink()
    for shard in (1, 2):
        save_file(dict(items[shard - 1 :: 2]), folder / f"model-0000{shard}-of-00002.safetensors")
    chex.assert_trees_all_equal(Checkpoint.open(folder).read_weights(), expected)


def test_bfloat16_weights_load_as_float32(folder):
    rounded = jax.tree.map(
        lambda x: x.astype(jnp.bfloat16).astype(np.float32), Checkpoint.open(folder).read_weights()
    )
    weights = rewritten(folder, lambda tensors: {name: x.astype(jnp.bfloat16) for name, x in tensors.items()})
    chex.assert_trees_all_equal(weights, rounded, strict=True)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("model.safetensors", "not weights", "model.safetensors: damaged"),
        ("model.safetensors", None, "no model.safetensors"),
        ("config.json", None, "config.json: cannot be read"),
        ("config.json", json.dumps({"model_type": "t5"}), "config.json: model_type should be 'bert'.*'t5'"),
    ],
)
def test_a_broken_model_folder_names_the_file(folder, name, content, message):
    (folder / name).write_text(content) if content else (folder / name).unlink()
    with pytest.raises(InputError, match=message):
        Checkpoint.open(folder).read_weights()


@pytest.mark.parametrize("name", ["nobody/nothing", "runs/a/b", "/absent"])
def test_an_unknown_model_is_named(monkeypatch, name):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(InputError, match=f"{name}: not a folder, and not available from the Hub"):
        jaxdial.load(name)


def test_an_encoder_without_a_head_or_a_tokenizer_is_no_reader(files, folder, tmp_path):
    with pytest.raises(InputError, match="tokenizer"):
        jaxdial.load(folder)
    headless = shutil.copytree(files / "encoder", tmp_path / "headless")
    rewritten(headless, lambda tensors: {name: x for name, x in tensors.items() if "qa_" not in name})
    with pytest.raises(InputError, match="no question-answering head"):
        jaxdial.load(headless)


def test_an_exported_reader_gives_the_same_logits_in_transformers(reader, tmp_path):
    jaxdial.export(reader, tmp_path)
    texts = "what colour is the fox?", "the fox is red."
    tokenizer = reader.task.backbone.tokenizer
    tokens, _ = tokenizer.join(*tokenizer.ids(texts))
    ours = reader.module.apply({"params": reader.params}, tokens.ids[None], types=tokens.types[None])
    np.testing.assert_allclose(ours, toy.run_with_pytorch(IN_TRANSFORMERS, tmp_path, *texts), atol=1e-4)


def test_an_export_loads_again_and_overwrites_nothing(reader, tmp_path):
    jaxdial.export(reader, tmp_path / "out")
    chex.assert_trees_all_equal(*jax.device_get([jaxdial.load(tmp_path / "out").params, reader.params]))
    with pytest.raises(InputError, match="not an empty folder"):
        jaxdial.export(reader, tmp_path / "out")
