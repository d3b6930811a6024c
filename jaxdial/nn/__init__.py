"""Layers and array functions that know nothing of tasks: arrays in, arrays out."""

from jaxdial.nn.attention import Kernel, masked_attention, self_attention
from jaxdial.nn.dense import Dense, product
from jaxdial.nn.dropout import Dropout, keep_scale
from jaxdial.nn.norm import LayerNorm
from jaxdial.nn.pooling import attentive_pool, segment_max, segment_mean
from jaxdial.nn.recurrent import GRU, BiGRU
from jaxdial.nn.spans import BestSpans, best_spans, segment_log_softmax

__all__ = [
    "GRU",
    "BestSpans",
    "BiGRU",
    "Dense",
    "Dropout",
    "Kernel",
    "LayerNorm",
    "attentive_pool",
    "best_spans",
    "keep_scale",
    "masked_attention",
    "product",
    "segment_log_softmax",
    "segment_max",
    "segment_mean",
    "self_attention",
]
