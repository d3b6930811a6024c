"""Pretrained models as pure Flax modules, with their tokenizers and the Hub's file layout."""

from jaxdial.backbones.bart import Bart, BartConfig
from jaxdial.backbones.encoder import Encoder, EncoderConfig, SpanReader
from jaxdial.backbones.generation import generate, generate_labels
from jaxdial.backbones.gpt2 import GPT2, GPT2Config
from jaxdial.backbones.hub import Checkpoint, load_encoder, load_generator, save_reader
from jaxdial.backbones.precision import quantize, round_kernels
from jaxdial.backbones.tokenizer import Tokenizer
from jaxdial.backbones.trie import Trie

__all__ = [
    "GPT2",
    "Bart",
    "BartConfig",
    "Checkpoint",
    "Encoder",
    "EncoderConfig",
    "GPT2Config",
    "SpanReader",
    "Tokenizer",
    "Trie",
    "generate",
    "generate_labels",
    "load_encoder",
    "load_generator",
    "quantize",
    "round_kernels",
    "save_reader",
]
