"""The PyTorch side of planning_training.py. Each line in holds steps of (tokens, targets) examples.

Examples are sorted by length, and only the positions with a target go through the vocabulary head.
"""

import json
import sys
import time

import torch
from transformers import AutoModelForCausalLM


def main(name: str) -> None:
    model = AutoModelForCausalLM.from_pretrained(name, attn_pdrop=0.0).train()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5, fused=True)
    for line in sys.stdin:
        request, began = json.loads(line), time.perf_counter()
        for step in request["pairs"]:
            step.sort(key=lambda example: len(example[0]))
            for first in range(0, len(step), request["batch_size"]):
                batch = step[first : first + request["batch_size"]]
                # Causal attention never looks at padding on the right, so no mask is needed.
                ids = torch.nn.utils.rnn.pad_sequence([torch.tensor(x) for x, _ in batch], batch_first=True)
                places = [
                    (row, len(x) - len(y) + n) for row, (x, y) in enumerate(batch) for n in range(len(y))
                ]
                with torch.autocast("cpu", torch.bfloat16):
                    states = model.transformer(ids, use_cache=False).last_hidden_state
                    logits = model.lm_head(states[tuple(torch.tensor(places).T)])
                targets = torch.tensor([token for _, y in batch for token in y])
                loss = torch.nn.functional.cross_entropy(logits.float(), targets, reduction="sum")
                (loss / len(step)).backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            optimizer.zero_grad()
        print(json.dumps({"seconds": time.perf_counter() - began, "answers": []}), flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
