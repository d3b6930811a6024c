"""GPT-2's usual recipe in PyTorch: steps of (tokens, targets) examples, one for each turn.

Examples are sorted by length, and only the positions with a target go through the vocabulary head.
"""

import torch
from pytorch_models import DEVICE, autocast, batch_sizes, training_work, updater
from transformers import AutoModelForCausalLM
from workers import Work


def training(model: str, steps: list[list], precision: str) -> Work:
    planner = AutoModelForCausalLM.from_pretrained(model, attn_pdrop=0.0).to(DEVICE).train()
    update, steps = updater(planner), [sorted(step, key=lambda example: len(example[0])) for step in steps]

    def run(size: int) -> None:
        for step in steps:
            for first in range(0, len(step), size):
                batch = step[first : first + size]
                # Causal attention never looks at padding on the right, so no mask is needed.
                ids = torch.nn.utils.rnn.pad_sequence([torch.tensor(x) for x, _ in batch], batch_first=True)
                places = [
                    (row, len(x) - len(y) + n) for row, (x, y) in enumerate(batch) for n in range(len(y))
                ]
                with autocast(precision):
                    states = planner.transformer(ids.to(DEVICE), use_cache=False).last_hidden_state
                    logits = planner.lm_head(states[tuple(torch.tensor(places).T)])
                targets = torch.tensor([token for _, y in batch for token in y], device=DEVICE)
                loss = torch.nn.functional.cross_entropy(logits.float(), targets, reduction="sum")
                (loss / len(step)).backward()
            update()

    return training_work(run, sum(map(len, steps)), batch_sizes(2, 4))
