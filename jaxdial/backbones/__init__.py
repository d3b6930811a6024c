"""Pretrained models as pure Flax modules, with their tokenizers and the Hub's file layout."""

from jaxdial.backbones.encoder import Encoder, EncoderConfig, SpanReader
from jaxdial.backbones.hub import Checkpoint, load_encoder, save_reader
from jaxdial.backbones.tokenizer import Tokenizer

__all__ = ["Checkpoint", "Encoder", "EncoderConfig", "SpanReader", "Tokenizer", "load_encoder", "save_reader"]
