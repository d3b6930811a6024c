"""Makes the tiny random models here, and PyTorch's outputs and gradients for them.

Run it in an environment with torch and transformers: `python tests/references/make.py`.
"""

from pathlib import Path

import torch
from safetensors.torch import save_file
from transformers import AutoConfig, AutoModelForQuestionAnswering

HERE = Path(__file__).parent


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
    model = AutoModelForQuestionAnswering.from_config(config).eval()
    # Large weights, and biases and norms that are not 0 and 1, so that a mix-up shows.
    for parameter in model.parameters():
        parameter.data += 0.3 * torch.randn_like(parameter)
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
    save_file({name: x.detach() for name, x in tensors.items()}, HERE / model_type / "outputs.safetensors")
    gradients = {name: parameter.grad for name, parameter in model.named_parameters()}
    save_file(gradients, HERE / model_type / "gradients.safetensors")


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
