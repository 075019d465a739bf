"""Connects the mock's flight controller, telemetry and message handlers to a MAVLink byte stream."""

import asyncio
import socket

from pymavlink.dialects.v20 import common as mavlink

from firmware_bridge.arrays import FloatArray
from firmware_bridge.faults import Faults
from firmware_bridge.mock_autopilot.flight_controller import FlightController
from firmware_bridge.mock_autopilot.receiver import Receiver
from firmware_bridge.mock_autopilot.telemetry import TelemetrySender
from firmware_bridge.vehicle_model import DEFAULT_VEHICLE, VehicleModel
from firmware_bridge.world_frame import WorldFrame

_READ_BYTES = 2048  # The peer may share this thread, so the responses to one read must fit in its next read of 64 KiB.


class MockAutopilot:
    """A `Simulator` that runs on the current event loop."""

    booted = True

    def __init__(
        self,
        system_id: int,
        frame: WorldFrame,
        start: tuple[float, float],
        for_companion: bool = False,
        vehicle: VehicleModel = DEFAULT_VEHICLE,
    ) -> None:
        """
        Args:
            system_id: The MAVLink system id.
            frame: The world frame.
            start: The start and home position: north and east in metres.
            for_companion: A user's program commands it. See `FlightController`.
            vehicle: The airframe and its response.
        """
        self._socket, self._peer_socket = socket.socketpair()
        self.endpoint = self._peer_socket.fileno()
        self._output = bytearray()
        self._mav = mavlink.MAVLink(self, system_id, mavlink.MAV_COMP_ID_AUTOPILOT1)
        self._mav.robust_parsing = True
        self._controller = FlightController(start, for_companion, vehicle, frame.get_ground_height)
        self.battery = self._controller.battery
        self._telemetry = TelemetrySender(self._mav, self._controller, frame)
        self._receiver = Receiver(self._mav, self._controller, self._telemetry, frame)
        self._loop = asyncio.get_running_loop()
        self._loop.add_reader(self._socket, self._read_messages)
        self._telemetry.send_due_messages()
        self._flush_output()

    @property
    def truth(self) -> FloatArray:
        return self._controller.truth

    @property
    def has_lost_thrust(self) -> bool:
        return bool(self.battery.is_empty[0])

    def step(self, wind: FloatArray, faults: Faults) -> None:
        self._controller.step(wind, faults)
        self._telemetry.send_due_messages()
        self._flush_output()

    def check_alive(self) -> None:
        """Does nothing: the mock runs in this process."""

    def close(self) -> None:
        self._loop.remove_reader(self._socket)
        self._socket.close()
        self._peer_socket.close()

    def write(self, frame: bytes) -> None:
        """Called by pymavlink for each outgoing frame."""
        self._output += frame

    def _read_messages(self) -> None:
        for message in self._mav.parse_buffer(self._socket.recv(_READ_BYTES)) or ():
            self._receiver.handle_message(message)
        self._flush_output()

    def _flush_output(self) -> None:
        if self._output:
            self._socket.sendall(self._output)
            self._output.clear()
