"""Real-time thread scheduling. Without Linux and the privilege to use it, these functions do nothing."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path


def set_realtime_priority(thread_id: int | None = None) -> None:
    """Give the lowest real-time priority to the thread with this native id, or by default to all threads."""
    for native_id in _list_threads(thread_id):
        with contextlib.suppress(OSError):
            os.sched_setscheduler(native_id, os.SCHED_RR, os.sched_param(1))


@contextlib.contextmanager
def use_realtime_priority() -> Iterator[None]:
    set_realtime_priority()
    try:
        yield
    finally:
        for native_id in _list_threads(None):
            with contextlib.suppress(OSError):
                os.sched_setscheduler(native_id, os.SCHED_OTHER, os.sched_param(0))


def _list_threads(thread_id: int | None) -> list[int]:
    return [int(path.name) for path in Path("/proc/self/task").glob(str(thread_id or "*"))]
