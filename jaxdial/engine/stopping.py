"""SIGTERM and Ctrl-C wait for the end of a training step, so that the run can be saved first."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import jax
from jax.experimental.multihost_utils import reached_preemption_sync_point


@contextmanager
def deferred_stop() -> Iterator[Callable[[int], bool]]:
    """Gives a function that says whether to stop after a step. The signal takes its course on leaving."""
    if jax.process_count() > 1:
        yield from _on_all_hosts()
    else:
        yield from _on_this_host()


def _on_this_host() -> Iterator[Callable[[int], bool]]:
    received: list[int] = []

    def note(number: int, _: object) -> None:
        if number == signal.SIGINT and number in received:
            raise KeyboardInterrupt
        received.append(number)

    # Only the main thread may set handlers, and one that was not set from Python could not be put back.
    heeded = [x for x in (signal.SIGTERM, signal.SIGINT) if signal.getsignal(x) not in (signal.SIG_IGN, None)]
    before = {
        x: signal.signal(x, note) for x in heeded if threading.current_thread() is threading.main_thread()
    }
    try:
        yield lambda _: bool(received)
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
    if received:
        signal.raise_signal(received[0])
        raise SystemExit(128 + received[0])  # The program's own handler returned, and the run is unfinished.


def _on_all_hosts() -> Iterator[Callable[[int], bool]]:
    """JAX catches SIGTERM on any host, and names one step to all of them."""
    reached = False

    def due(step: int) -> bool:
        nonlocal reached
        reached |= jax.config.jax_enable_preemption_service and reached_preemption_sync_point(step)
        return reached

    yield due
    if reached:
        raise SystemExit(128 + signal.SIGTERM)
