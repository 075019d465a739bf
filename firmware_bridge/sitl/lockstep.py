"""A `Simulator` whose PX4 process takes its clock from the rigid-body model."""

import contextlib
import os
import select
import socket
import time
from typing import Any

import numpy as np
from pymavlink.dialects.v20 import common as mavlink

from firmware_bridge.arrays import FloatArray
from firmware_bridge.errors import SilentEndpointError
from firmware_bridge.faults import Faults
from firmware_bridge.mavlink.battery import make_battery_status
from firmware_bridge.mavlink.vehicle import ANSWER_TIMEOUT_S
from firmware_bridge.sitl import wire
from firmware_bridge.sitl.airframe import SimulatedAirframe
from firmware_bridge.sitl.exchange import exchange_tick
from firmware_bridge.sitl.process import Px4Process
from firmware_bridge.world_frame import WorldFrame

_POLL_S = 0.25
_BATTERY_PERIOD_US = 1_000_000
_PARAMETER_WAIT_S = 0.05  # PX4 reads its link on the wall clock, so that without a wait the reaction time would vary.


class Px4Simulator:
    def __init__(self, process: Px4Process, frame: WorldFrame, start: tuple[float, float], seed: int) -> None:
        self.endpoint = process.endpoint
        self.booted = False
        self._process = process
        self._airframe = SimulatedAirframe(process.vehicle.airframe, frame, start, seed, process.system_id)
        self.battery = self._airframe.battery
        self._has_removed_rotor = False
        self._component_mav = mavlink.MAVLink(None, process.system_id, mavlink.MAV_COMP_ID_BATTERY)
        self._actuators = np.zeros(1, wire.ACTUATORS)
        self._socket: socket.socket | None = None

    @property
    def truth(self) -> FloatArray:
        return self._airframe.truth

    @property
    def has_lost_thrust(self) -> bool:
        return self._airframe.has_lost_thrust

    def step(self, wind: FloatArray, faults: Faults) -> None:
        link = self._socket or self._accept_connection()
        if faults.rotor_failed and not self._has_removed_rotor:
            self._remove_failed_rotor()
        self._airframe.begin_tick(wind, faults)
        if not exchange_tick(link.fileno(), self._airframe.bodies, self._actuators, self.booted):
            time.sleep(_POLL_S)  # A dying process closes its socket just before it can be reaped.
            self.check_alive()
            raise self._make_timeout_error("stopped answering its simulator")
        self._airframe.end_tick()
        if self.booted and self.battery.airframe.has_battery and self._airframe.stamp_us % _BATTERY_PERIOD_US == 0:
            with contextlib.suppress(BlockingIOError):
                self._send_message(make_battery_status(self.battery))
        if not self.booted:
            self.booted = self._process.booted and bool(self._actuators["stamp_us"][0] == self._airframe.stamp_us)

    def check_alive(self) -> None:
        self._process.check_alive()

    def close(self) -> None:
        self._process.close()
        if self._socket:
            self._socket.close()

    def _remove_failed_rotor(self) -> None:
        """Take the last rotor out of PX4's allocation, as CA_FAILURE_MODE=1 does on a report from the ESCs."""
        name = f"CA_ROTOR{self.battery.airframe.rotor_count - 1}_CT"
        target = self._process.system_id, mavlink.MAV_COMP_ID_AUTOPILOT1
        message = mavlink.MAVLink_param_set_message(*target, name.encode(), 0.0, mavlink.MAV_PARAM_TYPE_REAL32)
        with contextlib.suppress(BlockingIOError):  # The next tick retries.
            self._send_message(message)
            self._has_removed_rotor = True
            time.sleep(_PARAMETER_WAIT_S)

    def _send_message(self, message: Any) -> None:
        """Send on the MAVLink link, as a component of the vehicle. The simulator port takes only sensor messages."""
        os.write(self.endpoint, message.pack(self._component_mav))

    def _accept_connection(self) -> socket.socket:
        for _ in range(round(2 * ANSWER_TIMEOUT_S / _POLL_S)):
            if select.select([self._process.listener], [], [], _POLL_S)[0]:
                self._socket, _ = self._process.listener.accept()
                self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                self._socket.setblocking(False)
                self._process.check_version()
                return self._socket
            self.check_alive()
        raise self._make_timeout_error("never connected to its simulator")

    def _make_timeout_error(self, description: str) -> SilentEndpointError:
        return SilentEndpointError(f"PX4 {self._process.system_id} {description}")
