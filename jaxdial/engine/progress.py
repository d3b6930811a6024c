"""Progress bars on stderr, with the rate and the time left."""

import sys

from tqdm.auto import tqdm

from jaxdial.engine.runtime import is_main_process


def progress_bar(label: str, total: int | None, unit: str, done: int = 0) -> tqdm:
    """Appears only once the work has taken a moment, and seldom redraws when stderr is a log file."""
    live = sys.stderr.isatty() or "ipykernel" in sys.modules
    return tqdm(
        desc=label,
        total=total,
        initial=done,
        unit=f" {unit}",
        delay=1,
        mininterval=0.2 if live else 15,
        maxinterval=60,
        dynamic_ncols=live,
        disable=not is_main_process(),
    )
