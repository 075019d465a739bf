"""Sends simulated sensor data to a board with SYS_HITL=1, over the port that also carries its commands."""

import contextlib
import socket
import time

import numpy as np
from pymavlink.dialects.v20 import common as mavlink

from firmware_bridge.arrays import FloatArray
from firmware_bridge.dynamics.airframe import MAX_ROTOR_COUNT
from firmware_bridge.faults import Faults
from firmware_bridge.sitl import STEPS_PER_S
from firmware_bridge.sitl.airframe import STEPS_PER_TICK, SimulatedAirframe, step_airframe

_MAX_CATCH_UP_S = 0.025  # The rest of a longer stall is skipped, since it would be simulated with stale throttles.


class SensorFeeder:
    """A board has no lockstep, and timestamps each sample on arrival, so steps follow the wall clock.

    PX4's estimator reads a gap of over 20 ms as upward acceleration, and can learn it as an accelerometer bias.
    """

    def __init__(self, link: socket.socket, system_id: int, airframe: SimulatedAirframe) -> None:
        link.setblocking(False)
        self._link = link
        self._system_id = system_id
        self._airframe = airframe
        self._parser = mavlink.MAVLink(None)
        self._parser.robust_parsing = True
        self._throttles = np.zeros(MAX_ROTOR_COUNT)
        self._due_at = time.monotonic()

    def feed_tick(self, wind: FloatArray, faults: Faults) -> None:
        """Simulate one tick, blocking for its duration. `wind` is the air's NEU velocity in m/s, shape [3]."""
        self._airframe.begin_tick(wind, faults)
        for _ in range(STEPS_PER_TICK):
            self._due_at = max(self._due_at + 1 / STEPS_PER_S, time.monotonic() - _MAX_CATCH_UP_S)
            time.sleep(max(self._due_at - time.monotonic(), 0))
            self._read_throttles()
            with contextlib.suppress(BlockingIOError):
                self._link.send(step_airframe(self._airframe.bodies, self._throttles).tobytes())
        self._airframe.end_tick()

    def _read_throttles(self) -> None:
        with contextlib.suppress(BlockingIOError):
            while data := self._link.recv(65536):
                for message in self._parser.parse_buffer(data) or ():
                    if message.get_type() == "HIL_ACTUATOR_CONTROLS" and message.get_srcSystem() == self._system_id:
                        armed = message.mode & mavlink.MAV_MODE_FLAG_SAFETY_ARMED
                        self._throttles[:] = message.controls[:MAX_ROTOR_COUNT] if armed else 0
