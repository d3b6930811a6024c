"""Weights in and out of the Hub's layout, without PyTorch."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, get_args, overload

import flax.linen as nn
import huggingface_hub
import jax
import jax.numpy as jnp
import numpy as np
import safetensors.numpy
from flax.traverse_util import flatten_dict, unflatten_dict
from jax.typing import DTypeLike

from jaxdial.backbones import hub_generators as generators
from jaxdial.backbones.bart import Bart, BartConfig
from jaxdial.backbones.encoder import Encoder, EncoderConfig
from jaxdial.backbones.gpt2 import GPT2, GPT2Config
from jaxdial.errors import InputError
from jaxdial.records import read_json, validate

type Params = dict[str, Any]
type ModelConfig = EncoderConfig | GPT2Config | BartConfig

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
class Checkpoint[C: ModelConfig]:
    """A pretrained model's files."""

    name: str
    folder: Path
    config: C

    @overload
    @staticmethod
    def open(name: str | Path) -> Checkpoint[EncoderConfig]: ...
    @overload
    @staticmethod
    def open(name: str | Path, *kinds: type[ModelConfig]) -> Checkpoint[Any]: ...
    @staticmethod
    def open(name: str | Path, *kinds: type[ModelConfig]) -> Checkpoint[Any]:
        """Opens a folder, or downloads a Hub model by its id. It must be of one of `kinds`, or an encoder."""
        folder = model_folder(name)
        config = folder / "config.json"
        return Checkpoint(str(name), folder, parse_config(read_json(config), str(config), *kinds))

    def read_weights(self) -> Params:
        """Float32 parameters.

        A generator's are those of its module. An encoder's are `encoder`, and `pointer` if there is a
        question-answering head.
        """
        config: ModelConfig = self.config
        tensors, used = self._read_tensors(), set()

        def take(name: str, shape: tuple[int, ...]) -> np.ndarray:
            if name not in tensors:
                raise InputError(f"{self.name}: the weights lack the tensor {name}")
            if tensors[name].shape != shape:
                raise InputError(
                    f"{self.name}: {name} is {tensors[name].shape}, but config.json says {shape}"
                )
            used.add(name)
            return tensors[name].astype(np.float32, copy=False)

        ids, spare = jax.ShapeDtypeStruct((1, 1), jnp.int32), generators.NOT_GENERATOR
        if isinstance(config, GPT2Config):
            tensors = generators.gpt2_tensors(tensors)
            params = _filled(partial(generators.gpt2_parameter, take), GPT2(config), ids)
        elif isinstance(config, BartConfig):
            tensors = generators.bart_tensors(tensors, config.vocab_size)
            params = _filled(partial(generators.bart_parameter, take), Bart(config), ids, ids, ids)
        else:
            spare = _NOT_ENCODER
            params = {"encoder": _filled(lambda path, x: take(_hub_name(path), x), Encoder(config), ids)}
            if tensors.keys() & _POINTER.values():
                shapes = {"kernel": (2, config.hidden_size), "bias": (2,)}
                params["pointer"] = {leaf: take(name, shapes[leaf]) for leaf, name in _POINTER.items()}
        if extra := sorted(name for name in tensors.keys() - used if not spare.match(name)):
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


def parse_config(fields: Any, place: str, *kinds: type[ModelConfig]) -> Any:
    """A `config.json` as whichever of `kinds` has its `model_type`. With no `kinds`, as an encoder's."""
    kinds = kinds or (EncoderConfig,)
    known = {name: kind for kind in kinds for name in get_args(kind.model_fields["model_type"].annotation)}
    name = fields.get("model_type") if isinstance(fields, dict) else None
    if isinstance(name, str) and name not in known:
        raise InputError(f"{place}: model_type should be {' or '.join(map(repr, known))} (got {name!r})")
    return validate(known[name] if isinstance(name, str) else kinds[0], fields, place)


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


def load_generator(name: str | Path, dtype: DTypeLike = jnp.float32) -> tuple[GPT2 | Bart, Params]:
    """A pretrained GPT-2 or BART and its parameters, from a Hub id or a folder."""
    checkpoint = Checkpoint.open(name, GPT2Config, BartConfig)
    module = GPT2 if isinstance(checkpoint.config, GPT2Config) else Bart
    return module(checkpoint.config, dtype), jax.device_put(checkpoint.read_weights())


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


def _filled(find: Callable[..., np.ndarray], module: nn.Module, *inputs: Any) -> Params:
    """The module's parameters, each found by its path and its shape."""
    expected = jax.eval_shape(module.init, jax.random.key(0), *inputs)["params"]
    return unflatten_dict({path: find(path, leaf.shape) for path, leaf in flatten_dict(expected).items()})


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
