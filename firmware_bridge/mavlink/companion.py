"""The companion link of a user's own program: a relay between an autopilot's byte stream and a loopback UDP port."""

import asyncio
import contextlib
import math
import os
import random
import socket
from collections import deque
from typing import Any, NamedTuple

from pymavlink.dialects.v20 import common as mavlink

from firmware_bridge.errors import PortError
from firmware_bridge.mavlink import frames
from firmware_bridge.mavlink.acks import format_rejection
from firmware_bridge.mavlink.identity import decode_git_hash, decode_version
from firmware_bridge.mavlink.modes import Mode
from firmware_bridge.world_frame import WorldFrame

COMPANION_STREAMS_HZ = {
    "GLOBAL_POSITION_INT": 50,
    "LOCAL_POSITION_NED": 30,
    "ATTITUDE": 50,
    "ATTITUDE_QUATERNION": 50,
    "HIGHRES_IMU": 50,
    "ODOMETRY": 30,
    "ALTITUDE": 10,
    "VFR_HUD": 10,
    "GPS_RAW_INT": 10,
    "SYS_STATUS": 5,
    "EXTENDED_SYS_STATE": 5,
    "BATTERY_STATUS": 1,
    "HOME_POSITION": 1,
    "GPS_GLOBAL_ORIGIN": 1,
    "ESTIMATOR_STATUS": 1,
    "SYSTEM_TIME": 1,
}
"""The state and health messages of PX4's `onboard` stream set. A program can request others."""

_LOOPBACK = "127.0.0.1"
_PORTS = range(20000, 32000)  # Below the ephemeral range, so no other socket takes one before the program binds it.
_TESTBED_SOURCE = 245, mavlink.MAV_COMP_ID_USER2
_PING = frames.FramePacker(mavlink.MAVLink_ping_message, *_TESTBED_SOURCE)(0, 0, 0, 0)
_STATION_HEARTBEAT = frames.FramePacker(mavlink.MAVLink_heartbeat_message, *_TESTBED_SOURCE)(
    0, mavlink.MAV_TYPE_GCS, mavlink.MAV_AUTOPILOT_INVALID, 0, 0, 3
)
_pack_command = frames.FramePacker(mavlink.MAVLink_command_long_message, *_TESTBED_SOURCE)
_POSITION_ID = mavlink.MAVLINK_MSG_ID_GLOBAL_POSITION_INT
_STREAM_COMMANDS = (mavlink.MAV_CMD_SET_MESSAGE_INTERVAL, mavlink.MAV_CMD_REQUEST_MESSAGE)
_HIL_IDS = {message_id for message_id, kind in mavlink.mavlink_map.items() if kind.msgname.startswith("HIL_")}
_DECODED_IDS = {
    mavlink.MAVLINK_MSG_ID_HEARTBEAT,
    mavlink.MAVLINK_MSG_ID_PING,
    mavlink.MAVLINK_MSG_ID_COMMAND_ACK,
    mavlink.MAVLINK_MSG_ID_STATUSTEXT,
    mavlink.MAVLINK_MSG_ID_AUTOPILOT_VERSION,
}
_READ_BYTES = 65536
_MAX_QUEUED_BYTES = 65536  # Beyond this the program's messages are dropped, as on a saturated serial port.
_MAX_DATAGRAMS_PER_READ = 1024
_INTERVAL_TOLERANCE = 0.9


class CompanionState(NamedTuple):
    """What the autopilot last reported."""

    stamp_s: float = math.nan
    """The autopilot's time since boot at `estimate`."""
    estimate: tuple[float, ...] = (math.nan,) * 6
    """The NEU position in metres and velocity in m/s."""
    armable: bool = False
    armed: bool = False
    mode: Mode = Mode.OTHER
    in_failsafe: bool = False


class CompanionLink:
    """Relays on the running event loop. The responses to the testbed's own requests never reach the program."""

    def __init__(self, stream: int, system_id: int, frame: WorldFrame) -> None:
        """
        Args:
            stream: The file descriptor of the autopilot's MAVLink byte stream.
            system_id: The autopilot's MAVLink system id. Other systems on the stream are not relayed.
            frame: The world frame of `state`.
        """
        self.system_id = system_id
        self.state = CompanionState()
        self.firmware = ""
        self.firmware_git_hash: str | None = None
        self.received_count = 0
        """The number of MAVLink messages that the program has sent."""
        self.synchronized = asyncio.Event()
        """Set while the autopilot has answered every ping, and so has processed all earlier messages."""
        self.is_configuring_streams = False
        """PX4 reads no further messages after a stream command until its clock has advanced."""
        self._stream = stream
        self._frame = frame
        self._reservation, self.port = _reserve_port()
        self._socket = socket.socket(type=socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)
        self._socket.bind((_LOOPBACK, 0))
        self._splitter = frames.FrameSplitter()
        self._parser = mavlink.MAVLink(None)
        self._parser.robust_parsing = True
        self._queued_bytes = bytearray()
        self._pending_ping_count = 0
        self._has_unconfirmed_messages = False
        self._position_interval_ms = 0.0
        self._relayed_position_ms: int | None = None
        self._rejection_reason = ""
        self._status_texts: deque[str] = deque(maxlen=3)
        self._loop = asyncio.get_running_loop()
        os.set_blocking(stream, False)
        self._loop.add_reader(stream, self._relay_telemetry)
        self._loop.add_reader(self._socket, self._relay_program_messages)
        self._send_command(mavlink.MAV_CMD_REQUEST_MESSAGE, mavlink.MAVLINK_MSG_ID_AUTOPILOT_VERSION)
        for name, rate_hz in COMPANION_STREAMS_HZ.items():
            message_id = getattr(mavlink, f"MAVLINK_MSG_ID_{name}")
            self._send_command(mavlink.MAV_CMD_SET_MESSAGE_INTERVAL, message_id, 1e6 / rate_hz)
        self.is_configuring_streams = True
        self._send_ping()

    @property
    def url(self) -> str:
        """Where the program listens, in MAVSDK's form."""
        return f"udpin://{_LOOPBACK}:{self.port}"

    @property
    def errors(self) -> str:
        """The program's last refused command, and the autopilot's last status texts."""
        return "; ".join(filter(None, (self._rejection_reason, *self._status_texts)))

    def flush_program_messages(self) -> None:
        """Relay what the program has sent so far. `synchronized` is set when the autopilot has processed it."""
        self._relay_program_messages()
        if self._has_unconfirmed_messages:
            self._send_ping()

    def request_position(self) -> None:
        """`synchronized` is set when the current position, and all earlier telemetry, has been relayed."""
        self._send_command(mavlink.MAV_CMD_REQUEST_MESSAGE, _POSITION_ID)
        self._send_ping()

    def send_station_heartbeat(self) -> None:
        """A program's heartbeats follow the wall clock, so in lockstep PX4's data link failsafe needs these."""
        self._write_bytes(_STATION_HEARTBEAT)

    def land(self) -> None:
        """Send one command to switch to Land."""
        self._send_command(
            mavlink.MAV_CMD_DO_SET_MODE, mavlink.MAV_MODE_FLAG_CUSTOM_MODE_ENABLED, *Mode.LAND.to_command()
        )

    def close(self) -> None:
        self._loop.remove_reader(self._stream)
        self._loop.remove_writer(self._stream)
        self._loop.remove_reader(self._socket)
        self._socket.close()
        self._reservation.close()

    def _send_command(self, command: int, *parameters: float) -> None:
        padding = [0] * (7 - len(parameters))
        self._write_bytes(
            _pack_command(*parameters, *padding, command, self.system_id, mavlink.MAV_COMP_ID_AUTOPILOT1, 0)
        )

    def _send_ping(self) -> None:
        self._pending_ping_count += 1
        self._has_unconfirmed_messages = False
        self.synchronized.clear()
        self._write_bytes(_PING)

    def _write_bytes(self, data: bytes = b"") -> None:
        """Queue what the stream does not take at once, since a truncated frame would corrupt the next one."""
        was_waiting = bool(self._queued_bytes)
        self._queued_bytes += data
        try:
            del self._queued_bytes[: os.write(self._stream, self._queued_bytes)]
        except BlockingIOError:
            pass
        except OSError:  # The autopilot has exited, which its owner reports.
            self._queued_bytes.clear()
        if self._queued_bytes:
            self._loop.add_writer(self._stream, self._write_bytes)
        elif was_waiting:
            self._loop.remove_writer(self._stream)

    def _relay_program_messages(self) -> None:
        for _ in range(_MAX_DATAGRAMS_PER_READ):
            try:
                datagram, source = self._socket.recvfrom(_READ_BYTES)
            except BlockingIOError:
                return
            if source == (_LOOPBACK, self.port):
                for message in self._parser.parse_buffer(datagram) or ():
                    self._relay_program_message(message)

    def _relay_program_message(self, message: Any) -> None:
        # On a shared link, another system id would command another program's vehicle.
        is_for_other_system = getattr(message, "target_system", 0) not in (0, self.system_id)
        if message.get_type() == "BAD_DATA" or message.get_msgId() in _HIL_IDS or is_for_other_system:
            return
        self.received_count += 1
        if message.get_type() in ("COMMAND_LONG", "COMMAND_INT") and message.command in _STREAM_COMMANDS:
            self.is_configuring_streams = True
            if message.param1 == _POSITION_ID:
                self._relayed_position_ms = None
                if message.command == mavlink.MAV_CMD_SET_MESSAGE_INTERVAL:
                    self._position_interval_ms = message.param2 / 1e3 if message.param2 >= 0 else math.inf
        if len(self._queued_bytes) < _MAX_QUEUED_BYTES:
            self._has_unconfirmed_messages = True
            self._write_bytes(bytes(message.get_msgbuf()))

    def _relay_telemetry(self) -> None:
        try:
            data = os.read(self._stream, _READ_BYTES)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        if not data:  # The autopilot has exited, which its owner reports.
            self._loop.remove_reader(self._stream)
        last_position = None
        for frame in self._splitter.feed_bytes(data):
            system_id, component_id = frames.read_source(frame)
            message_id = frames.read_message_id(frame)
            should_relay = system_id == self.system_id and message_id not in _HIL_IDS
            if should_relay and component_id == mavlink.MAV_COMP_ID_AUTOPILOT1:
                if message_id == _POSITION_ID:
                    last_position = frame
                    should_relay = self._is_position_due(frames.read_field(frame, 0, 4))
                elif message_id in _DECODED_IDS:
                    should_relay = self._inspect_frame(frame)
            if should_relay:
                with contextlib.suppress(OSError):  # As on any UDP link, a datagram may be lost.
                    self._socket.sendto(frame, (_LOOPBACK, self.port))
        if last_position:
            self._inspect_frame(last_position)

    def _is_position_due(self, stamp_ms: int) -> bool:
        """The testbed requests a position at every tick. The program receives them at the interval that it has set."""
        if self._relayed_position_ms is not None:
            elapsed_ms = abs(stamp_ms - self._relayed_position_ms)
            if elapsed_ms <= _INTERVAL_TOLERANCE * self._position_interval_ms:
                return False
        self._relayed_position_ms = stamp_ms
        return True

    def _inspect_frame(self, frame: bytes) -> bool:
        """Update the attributes from one of the autopilot's frames. Returns whether it is meant for the program."""
        try:
            message = self._parser.decode(bytearray(frame))
        except mavlink.MAVError:
            return False
        is_for_testbed = (
            getattr(message, "target_system", 0),
            getattr(message, "target_component", 0),
        ) == _TESTBED_SOURCE
        match message.get_type():
            case "PING" if is_for_testbed:
                self._pending_ping_count -= 1
                if self._pending_ping_count <= 0:
                    self.is_configuring_streams &= self._has_unconfirmed_messages
                    self.synchronized.set()
            case "COMMAND_ACK" if not is_for_testbed and message.command not in _STREAM_COMMANDS:
                if message.result not in (mavlink.MAV_RESULT_ACCEPTED, mavlink.MAV_RESULT_IN_PROGRESS):
                    self._rejection_reason = format_rejection(message.command, message.result)
            case "HEARTBEAT":
                self.state = self.state._replace(
                    armable=message.system_status == mavlink.MAV_STATE_STANDBY,
                    armed=bool(message.base_mode & mavlink.MAV_MODE_FLAG_SAFETY_ARMED),
                    mode=Mode(message.custom_mode),
                    in_failsafe=message.system_status >= mavlink.MAV_STATE_CRITICAL,
                )
            case "GLOBAL_POSITION_INT":
                position = self._frame.to_world(message.lat / 1e7, message.lon / 1e7, message.alt / 1e3)
                velocity = message.vx / 100, message.vy / 100, -message.vz / 100
                self.state = self.state._replace(stamp_s=message.time_boot_ms / 1e3, estimate=(*position, *velocity))
            case "STATUSTEXT":
                previous_chunks = self._status_texts.pop() if message.chunk_seq and self._status_texts else ""
                self._status_texts.append((previous_chunks + message.text).strip("\t\n"))
            case "AUTOPILOT_VERSION":
                self.firmware = decode_version(message.flight_sw_version)
                self.firmware_git_hash = decode_git_hash(message.flight_custom_version)
        return not is_for_testbed


def _reserve_port() -> tuple[socket.socket, int]:
    """Find a free UDP port. A bound TCP socket of that number, which never listens, reserves it against other runs."""
    for port in random.SystemRandom().sample(_PORTS, 200):
        reservation = socket.socket()
        try:
            reservation.bind((_LOOPBACK, port))
            with socket.socket(type=socket.SOCK_DGRAM) as probe:
                probe.bind((_LOOPBACK, port))
        except OSError:
            reservation.close()
        else:
            return reservation, port
    raise PortError(f"no UDP port from {_PORTS.start} to {_PORTS.stop - 1} is free on {_LOOPBACK}")
