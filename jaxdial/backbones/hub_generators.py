"""Where the parameters of GPT-2 and BART are in the Hub's checkpoints."""

import re
from collections.abc import Callable

import numpy as np

#: Gives the tensor of this name, which must have this shape.
type Take = Callable[[str, tuple[int, ...]], np.ndarray]

# Our modules, and the Hub's names for them. A layer's number goes in the braces.
_GPT2 = {
    "words": "wte",
    "decoder/embeddings/positions": "wpe",
    "decoder/layer_{}/attention_norm": "h.{}.ln_1",
    "decoder/layer_{}/query": "h.{}.attn.c_attn",
    "decoder/layer_{}/key": "h.{}.attn.c_attn",
    "decoder/layer_{}/value": "h.{}.attn.c_attn",
    "decoder/layer_{}/attention_out": "h.{}.attn.c_proj",
    "decoder/layer_{}/output_norm": "h.{}.ln_2",
    "decoder/layer_{}/expand": "h.{}.mlp.c_fc",
    "decoder/layer_{}/contract": "h.{}.mlp.c_proj",
    "decoder/norm": "ln_f",
}
_BART_STACK = {
    "embeddings/positions": "embed_positions",
    "embeddings/norm": "layernorm_embedding",
    "layer_{}/query": "layers.{}.self_attn.q_proj",
    "layer_{}/key": "layers.{}.self_attn.k_proj",
    "layer_{}/value": "layers.{}.self_attn.v_proj",
    "layer_{}/attention_out": "layers.{}.self_attn.out_proj",
    "layer_{}/attention_norm": "layers.{}.self_attn_layer_norm",
    "layer_{}/expand": "layers.{}.fc1",
    "layer_{}/contract": "layers.{}.fc2",
    "layer_{}/output_norm": "layers.{}.final_layer_norm",
}
_BART = {
    "words": "shared",
    **{
        f"{x}/{ours}": f"{x}.{theirs}" for x in ("encoder", "decoder") for ours, theirs in _BART_STACK.items()
    },
    "decoder/layer_{}/source_query": "decoder.layers.{}.encoder_attn.q_proj",
    "source_{}/key": "decoder.layers.{}.encoder_attn.k_proj",
    "source_{}/value": "decoder.layers.{}.encoder_attn.v_proj",
    "decoder/layer_{}/source_attention_out": "decoder.layers.{}.encoder_attn.out_proj",
    "decoder/layer_{}/source_norm": "decoder.layers.{}.encoder_attn_layer_norm",
}
_FUSED = ("query", "key", "value")
# A checkpoint holds the tied word vectors under any of their names.
_TIED = ("lm_head.weight", "encoder.embed_tokens.weight", "decoder.embed_tokens.weight")

#: Heads that a task replaces, and buffers that are not weights.
NOT_GENERATOR = re.compile(
    r"(score|classifier|classification_head|multiple_choice_head|qa_outputs)\."
    r"|h\.\d+\.attn\.(masked_)?bias$|(en|de)coder\.version$"
)


def gpt2_tensors(tensors: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    return _renamed(tensors, "transformer.", "wte.weight")


def bart_tensors(tensors: dict[str, np.ndarray], vocab_size: int) -> dict[str, np.ndarray]:
    """A checkpoint that was saved without its head has no bias for the logits."""
    return {"final_logits_bias": np.zeros((1, vocab_size))} | _renamed(tensors, "model.", "shared.weight")


def gpt2_parameter(take: Take, path: tuple[str, ...], shape: tuple[int, ...]) -> np.ndarray:
    """GPT-2 stores kernels as [in, out], with the query's, the key's and the value's side by side."""
    *_, module, leaf = path
    parts, part = (len(_FUSED), _FUSED.index(module)) if module in _FUSED else (1, 0)
    name, shape = _hub_name(_GPT2, path), (parts * shape[0], *shape[1:])
    tensor = take(name, shape[::-1]).T if leaf == "kernel" else take(name, shape)
    return np.ascontiguousarray(np.split(tensor, parts)[part])


def bart_parameter(take: Take, path: tuple[str, ...], shape: tuple[int, ...]) -> np.ndarray:
    if path == ("logit_bias",):
        return take("final_logits_bias", (1, *shape))[0]
    return take(_hub_name(_BART, path), shape)


def _hub_name(table: dict[str, str], path: tuple[str, ...]) -> str:
    module = "/".join(path[:-1])
    name = table[re.sub(r"\d+", "{}", module)].format(*re.findall(r"\d+", module))
    return f"{name}.{'bias' if path[-1] == 'bias' else 'weight'}"


def _renamed(tensors: dict[str, np.ndarray], prefix: str, words: str) -> dict[str, np.ndarray]:
    plain = {name.removeprefix(prefix): tensor for name, tensor in tensors.items()}
    return {words if name in _TIED else name: tensor for name, tensor in plain.items()}
