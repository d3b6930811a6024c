"""What the PyTorch peers share, and the smallest of them."""

from collections.abc import Callable

import torch
import transformers
from sizes import ACCELERATOR_PASSES
from workers import Work, fastest

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def batch_sizes(*on_cpu: int) -> list[int]:
    return sorted({size * factor for size in on_cpu for factor in ((16, 32) if DEVICE == "cuda" else (1,))})


def autocast(precision: str) -> torch.autocast:
    return torch.autocast(DEVICE, torch.bfloat16, enabled=precision == "bfloat16")


def updater(model: torch.nn.Module) -> Callable[[], None]:
    """Clips the gradients and takes a step of AdamW, as jaxdial does."""
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5, fused=True)

    def update() -> None:
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True)
        optimizer.step()
        optimizer.zero_grad()

    return update


def training_work(steps: Callable[..., None], count: int, sizes: list[int], note: str = "") -> Work:
    """`steps` takes `count` examples, in batches of whichever of the `sizes` runs fastest."""

    def run(size: int, passes: int = 1) -> None:
        for _ in range(passes):
            steps(size)
        wait()

    size, passes = fastest(run, sizes), ACCELERATOR_PASSES if DEVICE == "cuda" else 1
    return Work(lambda: run(size, passes), passes * count, note=note or f"batch {size}")


def wait() -> None:
    if DEVICE == "cuda":
        torch.cuda.synchronize()


def write_copy(name: str, head: str, folder: str, random_weights: bool) -> None:
    torch.manual_seed(0)
    kind = getattr(transformers, f"AutoModelFor{head}" if head else "AutoModel")
    model = (
        kind.from_config(transformers.AutoConfig.from_pretrained(name))
        if random_weights
        else kind.from_pretrained(name)
    )
    transformers.AutoTokenizer.from_pretrained(name).save_pretrained(folder)
    model.save_pretrained(folder)


def gru(length: int, batch: int, width: int, repeats: int, precision: str) -> Work:
    """Its rows are full, so it needs no packing, which is its fastest case."""
    layer = torch.nn.GRU(2 * width, width, batch_first=True, bidirectional=True, device=DEVICE)
    x = torch.randn(batch, length, 2 * width, requires_grad=True, device=DEVICE)

    def run() -> None:
        for _ in range(repeats):
            with autocast(precision):
                states, _ = layer(x)
            torch.autograd.grad(states.square().sum(), [x, *layer.parameters()])
            wait()

    run()
    return Work(run, repeats)
