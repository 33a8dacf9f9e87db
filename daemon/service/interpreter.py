"""Sets Python and its allocator up for a process that runs for months, with many threads."""

import ctypes
import gc
import sys

SWITCH_SECONDS = 0.001
"""A post waits its turn at the interpreter some twenty times, and by default 5 ms each while a diagnosis computes.

Much less makes the posts interrupt each other, and on a busy host each then waits for a core too.
"""
NEW_OBJECTS_BETWEEN_COLLECTIONS = 20_000
"""More than one read of the counters makes, since its rows hold no cycles."""
_M_ARENA_MAX = -8
_libc = ctypes.CDLL(None)


def tune_for_service() -> None:
    """Once the modules are loaded."""
    sys.setswitchinterval(SWITCH_SECONDS)
    gc.freeze()
    gc.set_threshold(NEW_OBJECTS_BETWEEN_COLLECTIONS, 2, 2)
    # By default each thread keeps the most that it has ever needed.
    if hasattr(_libc, "mallopt"):
        _libc.mallopt(_M_ARENA_MAX, 1)


def release_memory() -> None:
    if hasattr(_libc, "malloc_trim"):
        _libc.malloc_trim(0)
