"""A transformers reader in PyTorch or ONNX Runtime, with its windows sorted by length.

As a script, `pytorch_reader.py MODEL PRECISION` answers JSON Lines.
"""

import json
import sys
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

import torch
from pytorch_models import DEVICE, autocast, batch_sizes, training_work, updater
from transformers import AutoModelForQuestionAnswering, AutoTokenizer
from workers import Work, fastest


def windows_of(tokenizer: Any, records: list[dict]) -> Any:
    return tokenizer(
        [x["question"] for x in records],
        [x["context"] for x in records],
        truncation="only_second",
        max_length=384,
        stride=128,
        return_overflowing_tokens=True,
        return_offsets_mapping=True,
    )


def batches_of(tokenizer: Any, windows: Any, size: int) -> Iterator[tuple[list[int], Any]]:
    order = sorted(range(len(windows.input_ids)), key=lambda index: len(windows.input_ids[index]))
    for first in range(0, len(order), size):
        batch = order[first : first + size]
        inputs = {name: [windows[name][index] for index in batch] for name in tokenizer.model_input_names}
        yield batch, tokenizer.pad(inputs, return_tensors="pt").to(DEVICE)


@torch.inference_mode()
def answer(
    tokenizer: Any, logits: Callable, records: list[dict], batch_size: int, longest: int = 30
) -> list[str]:
    windows = windows_of(tokenizer, records)
    best, null = [(-torch.inf, "")] * len(records), [torch.inf] * len(records)
    for batch, inputs in batches_of(tokenizer, windows, batch_size):
        for index, start, end in zip(batch, *logits(inputs), strict=True):
            number, offsets = windows.overflow_to_sample_mapping[index], windows.offset_mapping[index]
            null[number] = min(null[number], float(start[0] + end[0]))
            low, high = windows.sequence_ids(index).index(1), len(offsets) - 1
            ends = torch.nn.functional.pad(end[low:high], (0, longest - 1), value=-torch.inf)
            scores = start[low:high, None] + ends.unfold(0, longest, 1)
            begin, extra = divmod(int(scores.argmax()), longest)
            text = records[number]["context"][offsets[low + begin][0] : offsets[low + begin + extra][1]]
            best[number] = max(best[number], (float(scores.max()), text.strip()))
    return [text if score > null[number] else "" for number, (score, text) in enumerate(best)]


def in_pytorch(name: str, precision: str) -> Callable:
    model = (
        AutoModelForQuestionAnswering.from_pretrained(name, dtype=getattr(torch, precision)).to(DEVICE).eval()
    )
    return lambda inputs: [x.float().cpu() for x in model(**inputs).values()]


def in_onnx(name: str, precision: str, folder: Path) -> Callable:
    """Exported once, and for int8 quantised dynamically."""
    import onnxruntime

    path = folder / f"{Path(name).name}-{precision}.onnx"
    if not path.exists():
        export(name, precision, path)
    session = onnxruntime.InferenceSession(path)
    return lambda inputs: map(
        torch.from_numpy, session.run(None, {x.name: inputs[x.name].numpy() for x in session.get_inputs()})
    )


def export(name: str, precision: str, path: Path) -> None:
    from onnxruntime.quantization import quantize_dynamic

    plain = path.with_name(f"{Path(name).name}-float32.onnx")
    if not plain.exists():
        model = AutoModelForQuestionAnswering.from_pretrained(name, attn_implementation="eager").eval()
        sample = AutoTokenizer.from_pretrained(name)(["a b c", "a"], padding=True, return_tensors="pt")
        names = ["input_ids", "attention_mask"]
        axes = {x: {0: "batch", 1: "length"} for x in names}
        torch.onnx.export(
            model, tuple(sample[x] for x in names), plain, input_names=names, dynamic_axes=axes, dynamo=False
        )
    if precision == "int8":
        quantize_dynamic(plain, path, op_types_to_quantize=["MatMul"], per_channel=True, reduce_range=True)


def answering(
    model: str,
    records: list[dict],
    precision: str,
    singly: bool = False,
    longest: int = 30,
    compare: bool = True,
    onnx_folder: str | None = None,
) -> Work:
    tokenizer = AutoTokenizer.from_pretrained(model)
    logits = in_onnx(model, precision, Path(onnx_folder)) if onnx_folder else in_pytorch(model, precision)
    # The middle of the sorted order pads as little as a large set would.
    middle = sorted(records, key=lambda x: len(x["context"]))[
        3 * len(records) // 8 : 5 * len(records) // 8 + 1
    ]
    size = (
        1
        if singly
        else fastest(lambda size: answer(tokenizer, logits, middle, size), batch_sizes(1, 2, 4, 8))
    )

    def run() -> list[str] | None:
        calls = [[x] for x in records] if singly else [records]
        answers = [x for some in calls for x in answer(tokenizer, logits, some, size, longest)]
        return answers if compare else None

    answer(tokenizer, logits, middle[:1], size)
    return Work(run, len(records), note="" if singly else f"batch {size}")


def training(
    model: str, steps: list[list[dict]], precision: str, attention_dropout: float | None = None
) -> Work:
    """Each step's windows are sorted into batches, which are tokenised and placed ahead of the timing."""
    rates = {} if attention_dropout is None else {"attention_probs_dropout_prob": attention_dropout}
    tokenizer = AutoTokenizer.from_pretrained(model)
    reader = AutoModelForQuestionAnswering.from_pretrained(model, **rates).to(DEVICE).train()
    update = updater(reader)

    def targets(windows: Any, index: int, records: list[dict]) -> list[int]:
        record = records[windows.overflow_to_sample_mapping[index]]
        text = "".join(record["answers"]).strip()
        first = max(0, record["context"].find(text))
        ends = [windows.char_to_token(index, at, 1) for at in (first, first + max(0, len(text) - 1))]
        return ends if text and None not in ends else [0, 0]

    @cache
    def batches(step: int, size: int) -> list[tuple[Any, torch.Tensor, float]]:
        windows = windows_of(tokenizer, steps[step])
        return [
            (
                inputs,
                torch.tensor([targets(windows, x, steps[step]) for x in batch], device=DEVICE).T,
                len(batch) / len(windows.input_ids),
            )
            for batch, inputs in batches_of(tokenizer, windows, size)
        ]

    def run(size: int) -> None:
        for step in range(len(steps)):
            for inputs, (starts, ends), share in batches(step, size):
                with autocast(precision):
                    loss = reader(**inputs, start_positions=starts, end_positions=ends).loss
                (loss * share).backward()
            update()

    return training_work(run, sum(map(len, steps)), batch_sizes(2, 4))


if __name__ == "__main__":
    parts = AutoTokenizer.from_pretrained(sys.argv[1]), in_pytorch(*sys.argv[1:])
    for found in answer(*parts, [*map(json.loads, sys.stdin)], batch_sizes(4)[0]):
        print(json.dumps({"answer": found}), flush=True)
