"""transformers' `generate` in PyTorch, with its inputs sorted by length."""

from collections import defaultdict
from typing import Any

import torch
from pytorch_models import DEVICE, batch_sizes
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer, GenerationConfig
from workers import Work, fastest


class Writer:
    def __init__(self, name: str, precision: str) -> None:
        self.tokenizer = AutoTokenizer.from_pretrained(name, truncation_side="left")
        self.model = (
            AutoModelForSeq2SeqLM.from_pretrained(name, dtype=getattr(torch, precision)).to(DEVICE).eval()
        )
        # The checkpoint's own settings force tokens and forbid repeats.
        self.model.generation_config = GenerationConfig(
            decoder_start_token_id=self.model.config.decoder_start_token_id,
            pad_token_id=self.tokenizer.pad_token_id,
        )
        self.following = defaultdict(lambda: [self.tokenizer.eos_token_id])

    def learn(self, labels: dict[str, list[str]]) -> None:
        """Notes the tokens that may follow each prefix of each kind of label."""
        following = defaultdict(set)
        for kind, names in labels.items():
            for ids in self.tokenizer(names, add_special_tokens=False).input_ids:
                for length, token in enumerate([*ids, self.tokenizer.eos_token_id]):
                    following[kind, *ids[:length]].add(token)
        self.following.update({prefix: sorted(tokens) for prefix, tokens in following.items()})

    @torch.inference_mode()
    def write(
        self, pairs: list[list[str]], batch_size: int, length: int, beams: int, held: bool, **options: int
    ) -> list[list[str]]:
        """Each history's texts, best first. If `held`, they are labels of the kind that is paired with it."""
        ids = self.tokenizer([history for history, _ in pairs], truncation=True, max_length=length).input_ids
        order, texts = sorted(range(len(ids)), key=lambda index: len(ids[index])), {}
        if beams > 1:
            options |= {"num_beams": beams, "num_return_sequences": beams, "length_penalty": 0.0}
        for first in range(0, len(order), batch_size):
            batch = order[first : first + batch_size]
            if held:
                kinds = [pairs[index][1] for index in batch]
                options |= {
                    "eos_token_id": self.tokenizer.eos_token_id,
                    "prefix_allowed_tokens_fn": lambda row, x, kinds=kinds: self.following[
                        kinds[row], *x.tolist()[1:]
                    ],
                }
            inputs = self.tokenizer.pad({"input_ids": [ids[index] for index in batch]}, return_tensors="pt")
            written = self.model.generate(**inputs.to(DEVICE), **options)
            decoded = self.tokenizer.batch_decode(written, skip_special_tokens=True)
            texts |= {index: decoded[place * beams :][:beams] for place, index in enumerate(batch)}
        return [texts[index] for index in range(len(pairs))]


def writing(
    model: str,
    pairs: list[list[str]],
    labels: dict[str, list[str]],
    precision: str,
    new_tokens: int,
    **workload: Any,
) -> Work:
    writer = Writer(model, precision)
    writer.learn(labels)
    if workload["held"]:
        new_tokens = max(map(len, writer.following))
    options = workload | {"max_new_tokens": new_tokens, "renormalize_logits": workload["held"]}
    size = fastest(lambda size: writer.write(pairs, size, **options), batch_sizes(8, 16))
    return Work(
        lambda: [x[0] for x in writer.write(pairs, size, **options)], len(pairs), note=f"batch {size}"
    )
