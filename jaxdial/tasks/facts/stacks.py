"""The two transformer stacks that a run starts from: a Hub encoder's first layers, or random ones."""

from dataclasses import replace

import numpy as np

from jaxdial.backbones import Checkpoint, EncoderConfig, Tokenizer
from jaxdial.backbones.hub import Params
from jaxdial.engine.encoders import Backbone, tokenizer_folder
from jaxdial.errors import InputError
from jaxdial.tasks.facts.config import Model

_UPPER_LAYERS = 8
_HEAD_WIDTH = 64


def starting_stacks(settings: Model, seed: int) -> tuple[Backbone, Params]:
    """The encoder, and those of its parameters that the engine does not draw."""
    return _from_hub(settings) if settings.pretrained else _from_scratch(settings, seed)


def _from_hub(settings: Model) -> tuple[Backbone, Params]:
    checkpoint = Checkpoint.open(settings.encoder)
    available = checkpoint.config.num_hidden_layers
    layers = settings.lower_layers + (settings.upper_layers or max(1, available - settings.lower_layers))
    if layers > available:
        raise InputError(
            f"{settings.encoder}: has {available} layers, too few for model.lower_layers and upper_layers"
        )
    unused = {f"layer_{number}" for number in range(layers, available)}
    weights = {name: x for name, x in checkpoint.read_weights()["encoder"].items() if name not in unused}
    shorter = replace(checkpoint, config=checkpoint.config.model_copy(update={"num_hidden_layers": layers}))
    return Backbone.from_checkpoint(settings, shorter), weights


def _from_scratch(settings: Model, seed: int) -> tuple[Backbone, Params]:
    """Only the tokenizer is read. Word vectors are drawn here, since entities' start from them."""
    with tokenizer_folder(settings.encoder) as folder:
        config = EncoderConfig(
            vocab_size=Tokenizer(folder, settings.encoder).size,
            hidden_size=settings.width,
            num_hidden_layers=settings.lower_layers + (settings.upper_layers or _UPPER_LAYERS),
            num_attention_heads=settings.width // _HEAD_WIDTH,
            intermediate_size=4 * settings.width,
        )
        backbone = Backbone.from_checkpoint(settings, Checkpoint(settings.encoder, folder, config))
    words = np.random.default_rng(seed).standard_normal((config.vocab_size, settings.width), np.float32)
    return backbone, {"embeddings": {"words": {"embedding": 0.02 * words}}}
