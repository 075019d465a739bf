"""CPU affinity and thread limits for worker processes."""

import os

SINGLE_THREAD_ENVIRONMENT = {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}


def list_usable_cores() -> list[int]:
    """Return the cores that this process may use, or an empty list where processes cannot be pinned.

    The list is rotated by the process id, so that concurrent runs do not all start on the same core.
    """
    cores = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []
    offset = os.getpid() % max(len(cores), 1)
    return cores[offset:] + cores[:offset]
