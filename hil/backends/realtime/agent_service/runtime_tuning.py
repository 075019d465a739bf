"""Reduces the memory use and the timing jitter of the agent process."""

import contextlib
import ctypes
import gc
import sys
from collections.abc import Iterator

from firmware_bridge.realtime.priority import use_realtime_priority

_UNUSED_NUMBA_IMPORTS = ("scipy.linalg.cython_blas", "cffi")


def start_compiler() -> None:
    """Initialize Numba without the optional modules that it imports only to detect them, which saves 45 MB."""
    hidden = [name for name in _UNUSED_NUMBA_IMPORTS if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    try:
        from numba.core.registry import cpu_target

        cpu_target.target_context.refresh()
    finally:
        for name in hidden:
            del sys.modules[name]


@contextlib.contextmanager
def enter_realtime_section() -> Iterator[None]:
    """Freeze the garbage collector's existing objects, and use real-time scheduling, inside the block."""
    gc.collect()
    gc.freeze()  # A full collection would take longer than a control period.
    with contextlib.suppress(AttributeError):  # Only glibc has it.
        ctypes.CDLL(None).malloc_trim(0)
    try:
        with use_realtime_priority():
            yield
    finally:
        gc.unfreeze()
