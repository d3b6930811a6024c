"""Work spread over processes, with results in order and few of them in memory."""

import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from itertools import chain, islice

_FEW_JOBS = 8  # These are done before a process has started.


def core_count() -> int:
    """The cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def map_in_order[Job, Result](
    work: Callable[[Job], Result], jobs: Iterable[Job], workers: int
) -> Iterator[Result]:
    """`map(work, jobs)`. It takes a job only when a worker is about to need one."""
    jobs = iter(jobs)
    first = list(islice(jobs, _FEW_JOBS + 1))
    if workers == 1 or len(first) <= _FEW_JOBS:
        yield from map(work, chain(first, jobs))
        return
    # A plain fork would copy this process's threads' locks. The server imports once, for all workers.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__])
    pool = ProcessPoolExecutor(workers, context, initializer=_start_worker)
    pending: deque[Future[Result]] = deque()
    try:
        for job in chain(first, jobs):
            pending.append(pool.submit(work, job))
            if len(pending) > 2 * workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    except BrokenProcessPool:
        raise ChildProcessError("a worker was killed; if memory ran out, pass fewer --workers") from None
    finally:
        pool.shutdown(cancel_futures=True)


def _start_worker() -> None:
    os.environ["TOKENIZERS_PARALLELISM"] = "false"  # The other cores have workers of their own.
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # On Ctrl-C, the main process ends the workers.
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
