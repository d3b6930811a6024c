"""Makes the tiny random models here, and PyTorch's outputs and gradients for them.

Run it in an environment with torch and transformers: `python tests/references/make.py`.
"""

from pathlib import Path

import torch
from safetensors.torch import save_file
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForQuestionAnswering,
    AutoModelForSeq2SeqLM,
)

HERE = Path(__file__).parent


def shaken(model):
    """Large weights, and biases and norms that are not 0 and 1, so that a mix-up shows."""
    for parameter in model.parameters():
        parameter.data += 0.3 * torch.randn_like(parameter)
    return model.eval()


def save_results(model, tensors):
    folder = HERE / model.config.model_type
    save_file({name: x.detach() for name, x in tensors.items()}, folder / "outputs.safetensors")
    save_file({name: x.grad for name, x in model.named_parameters()}, folder / "gradients.safetensors")


def reader(model_type):
    torch.manual_seed(0)
    config = AutoConfig.for_model(
        model_type,
        vocab_size=40,
        hidden_size=16,
        num_hidden_layers=2,
        num_attention_heads=2,
        intermediate_size=24,
        max_position_embeddings=20,
        type_vocab_size=2 if model_type == "bert" else 1,
        layer_norm_eps=1e-12 if model_type == "bert" else 1e-5,
    )
    model = shaken(AutoModelForQuestionAnswering.from_config(config))
    model.save_pretrained(HERE / model_type)

    mask = (torch.arange(12) < torch.tensor([[12], [7], [4]])).long()
    ids = torch.where(mask > 0, torch.randint(4, 40, mask.shape), config.pad_token_id)
    types = torch.randint(config.type_vocab_size, mask.shape)
    output = model(ids, attention_mask=mask, token_type_ids=types, output_hidden_states=True)
    logits = torch.stack([output.start_logits, output.end_logits])
    weights = torch.randn_like(logits) * mask
    (logits * weights).sum().backward()

    tensors = {"ids": ids, "mask": mask, "types": types, "weights": weights}
    tensors |= {"states": output.hidden_states[-1], "logits": logits}
    save_results(model, tensors)


def generator(model_type):
    torch.manual_seed(0)
    sizes = {"vocab_size": 12, "bos_token_id": 0, "eos_token_id": 2}
    if model_type == "gpt2":
        config = AutoConfig.for_model(
            "gpt2", n_embd=16, n_layer=2, n_head=2, n_inner=24, n_positions=20, **sizes
        )
        model = shaken(AutoModelForCausalLM.from_config(config))
    else:
        sizes |= {"encoder_layers": 1, "encoder_attention_heads": 4, "encoder_ffn_dim": 20}
        sizes |= {"decoder_layers": 2, "decoder_attention_heads": 2, "decoder_ffn_dim": 24}
        config = AutoConfig.for_model("bart", d_model=16, max_position_embeddings=20, **sizes)
        model = shaken(AutoModelForSeq2SeqLM.from_config(config))
        model.final_logits_bias.normal_(std=0.3)
    model.save_pretrained(HERE / model_type)
    (HERE / model_type / "generation_config.json").unlink()

    def sequences(*lengths):
        mask = (torch.arange(max(lengths)) < torch.tensor(lengths)[:, None]).long()
        # BART's padding token gets no gradient from being looked up.
        return torch.randint(2, 12, mask.shape), mask

    ids, mask = sequences(12, 7, 4)
    tensors, targets = {"ids": ids, "mask": mask}, {}
    if model_type == "bart":
        tensors["target_ids"], tensors["target_mask"] = sequences(3, 5, 1)
        targets = {"decoder_input_ids": tensors["target_ids"]}
    logits = model(ids, attention_mask=mask, **targets).logits
    weights = torch.randn_like(logits) * tensors.get("target_mask", mask)[..., None]
    (logits * weights).sum().backward()
    save_results(model, tensors | {"logits": logits, "weights": weights})


def bigru():
    torch.manual_seed(0)
    gru, lengths = torch.nn.GRU(5, 4, batch_first=True, bidirectional=True), torch.tensor([7, 4, 1])
    x, weights = torch.randn(3, 7, 5, requires_grad=True), torch.randn(3, 7, 8)
    packed, final = gru(torch.nn.utils.rnn.pack_padded_sequence(x, lengths, batch_first=True))
    states, _ = torch.nn.utils.rnn.pad_packed_sequence(packed, batch_first=True)
    (states * weights).sum().backward()
    tensors = {
        "x": x,
        "lengths": lengths,
        "weights": weights,
        "states": states,
        "final": final,
        "d_x": x.grad,
    }
    tensors |= dict(gru.named_parameters())
    save_file({name: x.detach().contiguous() for name, x in tensors.items()}, HERE / "bigru.safetensors")


if __name__ == "__main__":
    bigru()
    for name in ("bert", "roberta", "xlm-roberta"):
        reader(name)
    for name in ("gpt2", "bart"):
        generator(name)
