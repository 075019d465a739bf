"""A simulated vehicle whose clock advances only after it has received each setpoint and reported its position.

Telemetry and commands pass through MAVSDK. The per-tick synchronisation messages bypass it, since they would be most
of its load.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator

from pymavlink.dialects.v20 import common as mavlink

from firmware_bridge.mavlink import frames
from firmware_bridge.mavlink.connection import AUTOPILOT_COMPONENT, GROUND_STATION, Connection, Fields
from firmware_bridge.mavlink.vehicle import ANSWER_TIMEOUT_S, Vehicle
from firmware_bridge.world_frame import WorldFrame

_CLOCK_SOURCE = GROUND_STATION[0], mavlink.MAV_COMP_ID_USER1
_PING = frames.FramePacker(mavlink.MAVLink_ping_message, *_CLOCK_SOURCE)(0, 0, 0, 0)
_pack_command = frames.FramePacker(mavlink.MAVLink_command_long_message, *_CLOCK_SOURCE)
_STATION_HEARTBEAT = frames.FramePacker(mavlink.MAVLink_heartbeat_message, *_CLOCK_SOURCE)(
    0, mavlink.MAV_TYPE_GCS, mavlink.MAV_AUTOPILOT_INVALID, 0, mavlink.MAV_STATE_ACTIVE, 3
)
_HEARTBEAT_TICKS = 10
# Payload offset and size in bytes.
_PING_TARGET_COMPONENT = (13, 1)
_ACK_COMMAND = (0, 2)
_POSITION_STAMP = (0, 4)


class _Barrier(Connection):
    """An autopilot processes messages in order, so a ping response confirms every earlier message."""

    def __init__(self, stream: int, always_send_heartbeats: bool) -> None:
        self.pending_ping_count = 0
        self.position_ms: int | None = None
        """The timestamp of the last position that was passed to MAVSDK."""
        self.update_event = asyncio.Event()
        self._request_count = 0
        self._splitter = frames.FrameSplitter()
        super().__init__(stream, always_send_heartbeats)

    def request_position(self) -> None:
        self.pending_ping_count += 1
        self.position_ms = None
        parameters = mavlink.MAVLINK_MSG_ID_GLOBAL_POSITION_INT, *[0] * 6
        request = _pack_command(*parameters, mavlink.MAV_CMD_REQUEST_MESSAGE, self.system_id, AUTOPILOT_COMPONENT, 0)
        if self._request_count % _HEARTBEAT_TICKS == 0:
            request += _STATION_HEARTBEAT  # MAVSDK's follow the wall clock, so a fast run would lose its data link.
        self._request_count += 1
        self._write_bytes(request + _PING)

    def _write_bytes(self, data: bytes) -> None:
        # MAVSDK sends asynchronously from its own thread, so only here is a ping certain to follow a setpoint.
        is_setpoint = frames.read_message_id(data) == mavlink.MAVLINK_MSG_ID_SET_POSITION_TARGET_LOCAL_NED
        super()._write_bytes(data + _PING if is_setpoint else data)

    def _handle_bytes(self, data: bytes) -> None:
        other_frames = [frame for frame in self._splitter.feed_bytes(data) if not self._consume_clock_frame(frame)]
        if other_frames:
            super()._handle_bytes(b"".join(other_frames))

    def _consume_clock_frame(self, frame: bytes) -> bool:
        match frames.read_message_id(frame):
            case mavlink.MAVLINK_MSG_ID_PING if frames.read_field(frame, *_PING_TARGET_COMPONENT) == _CLOCK_SOURCE[1]:
                self.pending_ping_count -= 1
                self.update_event.set()
                return True
            case mavlink.MAVLINK_MSG_ID_COMMAND_ACK:
                return bool(frames.read_field(frame, *_ACK_COMMAND) == mavlink.MAV_CMD_REQUEST_MESSAGE)
            case mavlink.MAVLINK_MSG_ID_GLOBAL_POSITION_INT:
                self.position_ms = frames.read_field(frame, *_POSITION_STAMP)
        return False


class LockstepVehicle(Vehicle):
    def __init__(self, barrier: _Barrier, frame: WorldFrame, timeout_s: float) -> None:
        super().__init__(barrier, frame, timeout_s)
        self._barrier = barrier
        self._position_ms: int | None = None
        self._has_sent_command = False
        self._has_requested_position = False

    @classmethod
    @contextlib.asynccontextmanager
    async def connect(
        cls, stream: int, frame: WorldFrame, timeout_s: float = ANSWER_TIMEOUT_S
    ) -> AsyncIterator[LockstepVehicle]:
        """Connect to the autopilot on the file descriptor `stream`. `timeout_s` bounds each wait for it."""
        async with _Barrier.open(stream) as barrier:
            await barrier.discover_autopilot(timeout_s)
            yield cls(barrier, frame, timeout_s)

    def request_position(self) -> None:
        """Request the current position, since a stream's latest sample can be a whole tick old."""
        if not self.firmware:
            self.request_message(mavlink.MAVLINK_MSG_ID_AUTOPILOT_VERSION)
        self._barrier.request_position()
        self._has_requested_position = True

    async def wait_until_synchronized(self) -> None:
        """Wait until the autopilot has received everything sent, and any requested position is in `telemetry`."""
        barrier = self._barrier
        await self._wait_until(barrier.update_event, lambda: not barrier.pending_ping_count)
        if self._has_sent_command or (self._has_requested_position and barrier.position_ms is None):
            await self.flush()
        elif self._has_requested_position:
            await self._wait_until(barrier.update_event, lambda: self._position_ms == barrier.position_ms)
        self._has_sent_command = False
        self._has_requested_position = False

    def set_velocity(self, north: float, east: float, up: float) -> None:
        super().set_velocity(north, east, up)
        if not self.released:
            self._barrier.pending_ping_count += 1

    def send_command(self, command: int, *parameters: float) -> None:
        super().send_command(command, *parameters)
        self._has_sent_command = True

    def go_to(self, north: float, east: float) -> None:
        super().go_to(north, east)
        self._has_sent_command = True

    def _on_position(self, fields: Fields) -> None:
        super()._on_position(fields)
        self._position_ms = fields["time_boot_ms"]
        self._barrier.update_event.set()
