"""Layers and array functions that know nothing of tasks: arrays in, arrays out."""

from jaxdial.nn.attention import Kernel, masked_attention, self_attention
from jaxdial.nn.dense import Dense, Linear, product
from jaxdial.nn.dropout import Dropout, keep_scale
from jaxdial.nn.matching import Additive, Fusion, Gate, Similarity, mix, weights_of
from jaxdial.nn.norm import LayerNorm
from jaxdial.nn.pooling import attentive_pool, segment_max, segment_mean
from jaxdial.nn.quantized import int8_product, to_int8
from jaxdial.nn.recurrent import GRU, BiGRU
from jaxdial.nn.self_critic import self_critic_loss, span_f1
from jaxdial.nn.spans import NEVER, BestSpans, best_spans, segment_log_softmax, span_logits

__all__ = [
    "GRU",
    "NEVER",
    "Additive",
    "BestSpans",
    "BiGRU",
    "Dense",
    "Dropout",
    "Fusion",
    "Gate",
    "Kernel",
    "LayerNorm",
    "Linear",
    "Similarity",
    "attentive_pool",
    "best_spans",
    "int8_product",
    "keep_scale",
    "masked_attention",
    "mix",
    "product",
    "segment_log_softmax",
    "segment_max",
    "segment_mean",
    "self_attention",
    "self_critic_loss",
    "span_f1",
    "span_logits",
    "to_int8",
    "weights_of",
]
