"""Forwards a copy of an autopilot's telemetry to a ground station such as QGroundControl.

Nothing that the station sends is read, so it cannot change the flight.
"""

import asyncio
import contextlib
import os
import socket

from pymavlink.dialects.v20 import common as mavlink

StationAddress = tuple[str, int]
"""An IPv4 address and a UDP port."""

_UNFORWARDED_MESSAGES = {"PING", "COMMAND_ACK", "BAD_DATA"}


class TelemetryForwarder:
    """A tap on a MAVLink byte stream. Connect to `endpoint` instead of the `autopilot` file descriptor."""

    def __init__(self, autopilot: int, station: StationAddress) -> None:
        self._autopilot = autopilot
        self._station = station
        self._tap_socket, self._endpoint_socket = socket.socketpair()
        self.endpoint = self._endpoint_socket.fileno()
        self._udp_socket = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        if station[0].startswith("127."):
            self._udp_socket.bind(("127.0.0.1", 0))
        self._parser = mavlink.MAVLink(None)
        self._parser.robust_parsing = True
        self._loop = asyncio.get_running_loop()
        for descriptor in (autopilot, self._tap_socket.fileno(), self._udp_socket.fileno()):
            os.set_blocking(descriptor, False)
        self._loop.add_reader(autopilot, self._forward_telemetry)
        self._loop.add_reader(self._tap_socket, self._copy_bytes, self._tap_socket.fileno(), autopilot)

    def close(self) -> None:
        self._loop.remove_reader(self._autopilot)
        self._loop.remove_reader(self._tap_socket)
        for open_socket in (self._tap_socket, self._endpoint_socket, self._udp_socket):
            open_socket.close()

    def _forward_telemetry(self) -> None:
        """Send one datagram for each complete message, since a station parses all vehicles' bytes as one stream."""
        for message in self._parser.parse_buffer(self._copy_bytes(self._autopilot, self._tap_socket.fileno())) or ():
            if message.get_type() not in _UNFORWARDED_MESSAGES:
                with contextlib.suppress(OSError):  # The station may not be running.
                    self._udp_socket.sendto(message.get_msgbuf(), self._station)

    def _copy_bytes(self, source: int, sink: int) -> bytes:
        """A closed stream is not an error here: the connection's timeout reports it."""
        data = b""
        with contextlib.suppress(OSError):
            data = os.read(source, 65536)
            os.write(sink, data)
        if not data:
            self._loop.remove_reader(source)
        return data
