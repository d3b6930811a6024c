"""Weights in and out of the Hub's layout, without PyTorch."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import huggingface_hub
import jax
import jax.numpy as jnp
import numpy as np
import safetensors.numpy
from flax.traverse_util import flatten_dict, unflatten_dict
from jax.typing import DTypeLike

from jaxdial.backbones.encoder import Encoder, EncoderConfig
from jaxdial.errors import InputError
from jaxdial.records import read_json, validate

type Params = dict[str, Any]

# Our modules, and the Hub's names for them. Tensors have the same layout on both sides.
_EMBEDDINGS = {
    "words": "word_embeddings",
    "types": "token_type_embeddings",
    "positions": "position_embeddings",
    "norm": "LayerNorm",
}
_LAYER = {
    "query": "attention.self.query",
    "key": "attention.self.key",
    "value": "attention.self.value",
    "attention_out": "attention.output.dense",
    "attention_norm": "attention.output.LayerNorm",
    "expand": "intermediate.dense",
    "contract": "output.dense",
    "output_norm": "output.LayerNorm",
}
_POINTER = {"kernel": "qa_outputs.weight", "bias": "qa_outputs.bias"}
# Heads that a task replaces, and index buffers that are not weights.
_NOT_ENCODER = re.compile(
    r"(pooler|cls|lm_head|classifier|qa_outputs)\.|embeddings\.(position|token_type)_ids$"
)
_READER_CLASSES = {"bert": "Bert", "roberta": "Roberta", "xlm-roberta": "XLMRoberta"}
_FILES = ["config.json", "*token*.json", "*.model", "vocab.*", "merges.txt"]


@dataclass(frozen=True)
class Checkpoint:
    """A pretrained model's files."""

    name: str
    folder: Path
    config: EncoderConfig

    @classmethod
    def open(cls, name: str | Path) -> Self:
        """Opens a folder, or downloads a Hub model by its id."""
        folder = model_folder(name)
        config = folder / "config.json"
        return cls(str(name), folder, validate(EncoderConfig, read_json(config), str(config)))

    def read_weights(self) -> Params:
        """Float32 parameters: `encoder`, and `pointer` if there is a question-answering head."""
        tensors = self._read_tensors()
        ids = jax.ShapeDtypeStruct((1, 1), jnp.int32)
        expected = jax.eval_shape(Encoder(self.config).init, jax.random.key(0), ids)["params"]

        def take(name: str, shape: tuple[int, ...]) -> np.ndarray:
            if name not in tensors:
                raise InputError(f"{self.name}: the weights lack the tensor {name}")
            if tensors[name].shape != shape:
                raise InputError(
                    f"{self.name}: {name} is {tensors[name].shape}, but config.json says {shape}"
                )
            return tensors.pop(name).astype(np.float32, copy=False)

        encoder = {path: take(_hub_name(path), leaf.shape) for path, leaf in flatten_dict(expected).items()}
        params = {"encoder": unflatten_dict(encoder)}
        if tensors.keys() & _POINTER.values():
            shapes = {"kernel": (2, self.config.hidden_size), "bias": (2,)}
            params["pointer"] = {leaf: take(name, shapes[leaf]) for leaf, name in _POINTER.items()}
        if extra := sorted(name for name in tensors if not _NOT_ENCODER.match(name)):
            raise InputError(f"{self.name}: the tensor {extra[0]} has no place in the model of config.json")
        return params

    def _read_tensors(self) -> dict[str, np.ndarray]:
        files = [*self.folder.glob("model.safetensors")] or sorted(self.folder.glob("model-*.safetensors"))
        if not files:
            raise InputError(f"{self.name}: no model.safetensors; weights in other formats cannot be read")
        tensors: dict[str, np.ndarray] = {}
        for file in files:
            try:
                tensors |= safetensors.numpy.load_file(file)
            except (OSError, safetensors.SafetensorError) as error:
                raise InputError(f"{file}: damaged weights ({error})") from None
        return {_plain_name(name): tensor for name, tensor in tensors.items()}


def model_folder(name: str | Path, weights: bool = True) -> Path:
    """`name` if it is a folder, or else a download of the Hub model with that id."""
    if (folder := Path(name).expanduser()).is_dir():
        return folder
    patterns = _FILES + ["model*.safetensors"] * weights
    try:
        return Path(huggingface_hub.snapshot_download(str(name), allow_patterns=patterns))
    except (OSError, ValueError, huggingface_hub.errors.HfHubHTTPError) as error:
        cause = str(error).strip().splitlines()[0]
        raise InputError(f"{name}: not a folder, and not available from the Hub ({cause})") from None


def load_encoder(name: str | Path, dtype: DTypeLike = jnp.float32) -> tuple[Encoder, Params]:
    """A pretrained encoder and its parameters, from a Hub id or a folder."""
    checkpoint = Checkpoint.open(name)
    return Encoder(checkpoint.config, dtype), jax.device_put(checkpoint.read_weights()["encoder"])


def save_reader(folder: Path, config: EncoderConfig, params: Params) -> None:
    """Writes a `SpanReader` as transformers' `AutoModelForQuestionAnswering` reads it."""
    prefix = "bert" if config.model_type == "bert" else "roberta"
    tensors = {f"{prefix}.{_hub_name(path)}": x for path, x in flatten_dict(params["encoder"]).items()}
    tensors |= {name: params["pointer"][leaf] for leaf, name in _POINTER.items()}
    tensors = {name: np.ascontiguousarray(tensor) for name, tensor in tensors.items()}
    safetensors.numpy.save_file(tensors, folder / "model.safetensors", metadata={"format": "pt"})
    architectures = [f"{_READER_CLASSES[config.model_type]}ForQuestionAnswering"]
    (folder / "config.json").write_text(
        json.dumps({"architectures": architectures, **dict(config)}, indent=2)
    )


def _hub_name(path: tuple[str, ...]) -> str:
    block, module, leaf = path
    suffix = "bias" if leaf == "bias" else "weight"
    if block == "embeddings":
        return f"embeddings.{_EMBEDDINGS[module]}.{suffix}"
    return f"encoder.layer.{block.removeprefix('layer_')}.{_LAYER[module]}.{suffix}"


def _plain_name(name: str) -> str:
    """Drops the model's prefix, and renames the layer norms of the first BERT checkpoints."""
    name = name.removeprefix("bert.").removeprefix("roberta.")
    return name.replace("LayerNorm.gamma", "LayerNorm.weight").replace("LayerNorm.beta", "LayerNorm.bias")
