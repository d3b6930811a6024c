import os
import platform
import subprocess
import sys

import pytest

from jaxdial.engine import allocator

pytestmark = pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc")

# Prints how many whole GiB the heap has grown by, after each time that a block of 3 GiB came and went.
PROGRAM = """
import ctypes, runpy, sys
keep_freed_blocks = runpy.run_path(sys.argv[1])["keep_freed_blocks"]
libc = ctypes.CDLL(None)
libc.malloc.restype = libc.sbrk.restype = ctypes.c_void_p
began = libc.sbrk(0)
for of_any_size in (False, True, False):
    keep_freed_blocks(of_any_size)
    for size in (3 << 30, 1 << 20):
        libc.free(ctypes.c_void_p(libc.malloc(ctypes.c_size_t(size))))
    print(round((libc.sbrk(0) - began) / 2**30))
"""


@pytest.mark.parametrize(("settings", "kept"), [({}, "0 3 0"), ({"MALLOC_ARENA_MAX": "2"}, "0 0 0")])
def test_a_large_block_is_kept_only_while_asked_and_never_against_the_users_settings(settings, kept):
    environment = {name: x for name, x in os.environ.items() if not name.startswith("MALLOC_")} | settings
    command = [sys.executable, "-c", PROGRAM, allocator.__file__]
    assert subprocess.check_output(command, env=environment, text=True).split() == kept.split()


ON_A_THREAD = """
import ctypes, runpy, sys, threading
runpy.run_path(sys.argv[1])["share_one_arena"]()
libc = ctypes.CDLL(None)
libc.malloc.restype = libc.sbrk.restype = ctypes.c_void_p
threading.Thread(target=lambda: print(libc.malloc(ctypes.c_size_t(4096)) < libc.sbrk(0))).start()
"""


@pytest.mark.parametrize(("package", "shared"), [("other", True), ("jax_plugins", False), ("libtpu", False)])
def test_threads_share_the_main_arena_only_without_an_accelerators_plugin(tmp_path, package, shared):
    (tmp_path / package).mkdir()
    command = [sys.executable, "-S", "-c", ON_A_THREAD, allocator.__file__]
    assert subprocess.check_output(command, cwd=tmp_path, env={}, text=True).strip() == str(shared)
