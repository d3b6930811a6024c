"""glibc's allocator. XLA allocates its temporaries on each call, and fresh pages are slow to fault in."""

import ctypes
import os
import platform
from importlib.util import find_spec

# From glibc's malloc.h, and its manual page for mallopt.
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -3, -4, -8
_DEFAULT_MMAP_MAX, _NEVER_TRIM = 65536, -1


def keep_freed_blocks(of_any_size: bool = False) -> None:
    """Blocks of under 1 GiB are kept for reuse.

    Keep larger ones only while one call repeats. Whatever else is allocated meanwhile pins them in place, and
    their holes add up.
    """
    if not _may_tune():
        return
    mallopt = ctypes.CDLL(None).mallopt
    limited = mallopt(_M_MMAP_THRESHOLD, 2**30) and not of_any_size  # An older glibc refuses this limit.
    mallopt(_M_MMAP_MAX, _DEFAULT_MMAP_MAX if limited else 0)
    mallopt(_M_TRIM_THRESHOLD, _NEVER_TRIM if of_any_size else 2**31 - 1)


def share_one_arena() -> None:
    """Only the main arena keeps large blocks, so threads that start after this all use it.

    An accelerator's temporaries are not here, and its host's many threads would queue for the one lock.
    """
    if _may_tune() and not any(map(find_spec, ("jax_plugins", "libtpu"))):
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)


def _may_tune() -> bool:
    """A user's own settings stay as they are."""
    return platform.libc_ver()[0] == "glibc" and not any(name.startswith("MALLOC_") for name in os.environ)
