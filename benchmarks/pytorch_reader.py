"""The peer: a transformers reader in PyTorch, in bfloat16, with its windows sorted by length.

It runs in its own environment. Each line on stdin asks for one timed pass, from tokenising through
decoding, and is answered by a line on stdout.
"""

import json
import sys
import time

import torch
from transformers import AutoModelForQuestionAnswering, AutoTokenizer


class Reader:
    def __init__(self, name: str) -> None:
        self.device = "cuda" if torch.cuda.is_available() else "cpu"
        self.tokenizer = AutoTokenizer.from_pretrained(name)
        self.model = AutoModelForQuestionAnswering.from_pretrained(name, dtype=torch.bfloat16)
        self.model.to(self.device).eval()

    @torch.inference_mode()
    def answer(
        self,
        pairs: list[list[str]],
        batch_size: int,
        length: int,
        overlap: int,
        longest: int,
        allow_none: bool,
    ) -> list[str]:
        windows = self.tokenizer(
            *map(list, zip(*pairs, strict=True)),
            truncation="only_second",
            max_length=length,
            stride=overlap,
            return_overflowing_tokens=True,
            return_offsets_mapping=True,
        )
        order = sorted(range(len(windows.input_ids)), key=lambda index: len(windows.input_ids[index]))
        best = [(-torch.inf, "")] * len(pairs)
        null = [torch.inf if allow_none else -torch.inf] * len(pairs)
        for first in range(0, len(order), batch_size):
            batch = order[first : first + batch_size]
            inputs = {
                name: [windows[name][index] for index in batch] for name in self.tokenizer.model_input_names
            }
            output = self.model(**self.tokenizer.pad(inputs, return_tensors="pt").to(self.device))
            logits = output.start_logits.float().cpu(), output.end_logits.float().cpu()
            for index, start, end in zip(batch, *logits, strict=True):
                pair, offsets = windows.overflow_to_sample_mapping[index], windows.offset_mapping[index]
                null[pair] = min(null[pair], float(start[0] + end[0]))
                low, high = windows.sequence_ids(index).index(1), len(offsets) - 1
                ends = torch.nn.functional.pad(end[low:high], (0, longest - 1), value=-torch.inf)
                scores = start[low:high, None] + ends.unfold(0, longest, 1)
                begin, extra = divmod(int(scores.argmax()), longest)
                text = pairs[pair][1][offsets[low + begin][0] : offsets[low + begin + extra][1]]
                best[pair] = max(best[pair], (float(scores.max()), text.strip()))
        return [text if score > null[pair] else "" for pair, (score, text) in enumerate(best)]


if __name__ == "__main__":
    reader = Reader(sys.argv[1])
    for line in sys.stdin:
        request, began = json.loads(line), time.perf_counter()
        answers = reader.answer(**request)
        print(json.dumps({"seconds": time.perf_counter() - began, "answers": answers}), flush=True)
