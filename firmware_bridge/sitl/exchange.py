"""One tick's steps over PX4's simulator socket.

The loop is compiled, system calls included: PX4 runs between steps, and evicts the interpreter from the CPU caches.
"""

import select
from typing import Any

import numpy as np
from numba import types

from firmware_bridge.arrays import Record, RecordArray
from firmware_bridge.jit import jit_compile, jit_compile_nogil
from firmware_bridge.mavlink.vehicle import ANSWER_TIMEOUT_S
from firmware_bridge.sitl.airframe import STEPS_PER_TICK, step_airframe
from firmware_bridge.sitl.wire import read_actuators

_SILENT_TIMEOUT_MS = 4
_DISARMED_TIMEOUT_MS = 30
_ARMED_TIMEOUT_MS = round(1000 * ANSWER_TIMEOUT_S)
_SILENT_AFTER_US = 200_000
_READABLE = select.POLLIN

_read: Any = types.ExternalFunction("read", types.intp(types.intc, types.uintp, types.uintp))
_write: Any = types.ExternalFunction("write", _read.sig)
_poll: Any = types.ExternalFunction("poll", types.intc(types.uintp, types.uintp, types.intc))


@jit_compile_nogil
def exchange_tick(link: int, bodies: RecordArray, actuators: RecordArray, booted: bool) -> bool:
    """Run one tick on the non-blocking socket `link`. Returns False if PX4 disconnected or timed out."""
    pollfd = np.empty(2, np.intc)
    pollfd[0] = link
    pollfd[1] = _READABLE
    for _ in range(STEPS_PER_TICK):
        frames = step_airframe(bodies, actuators[0]["throttles"])
        if _write(link, frames.ctypes.data, len(frames)) != len(frames):
            return False
        if not _wait_for_actuators(link, pollfd, actuators[0], bodies[0]["stamp_us"], booted):
            return False
    return True


@jit_compile
def _wait_for_actuators(link: int, pollfd: Any, actuators: Record, stamp_us: int, booted: bool) -> bool:
    """Wait for PX4's actuator outputs for the step at `stamp_us`. Returns False on a disconnection or timeout.

    PX4 sends none while it boots, or in a disarmed mode that runs no controller, and its clock must still advance.
    In those states a short timeout is not an error.
    """
    while actuators["stamp_us"] < stamp_us:
        free_space = actuators["buffer"][actuators["buffered_bytes"] :]
        byte_count = _read(link, free_space.ctypes.data, len(free_space))
        if byte_count == 0:
            return False
        if byte_count > 0:
            actuators["buffered_bytes"] += byte_count
            read_actuators(actuators)
            continue
        may_skip = not booted or not actuators["armed"]
        is_silent = not booted or stamp_us - actuators["stamp_us"] > _SILENT_AFTER_US
        if not may_skip:
            timeout_ms = _ARMED_TIMEOUT_MS
        elif is_silent:
            timeout_ms = _SILENT_TIMEOUT_MS
        else:
            timeout_ms = _DISARMED_TIMEOUT_MS
        if _poll(pollfd.ctypes.data, 1, timeout_ms) == 0:
            return may_skip
    return True
