"""One vehicle interface for every autopilot, in the shared world frame."""

import asyncio
import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from pymavlink.dialects.v20 import common as mavlink

from firmware_bridge.errors import SilentEndpointError
from firmware_bridge.faults import REPOSITION_SPEED_MPS
from firmware_bridge.mavlink.acks import format_rejection
from firmware_bridge.mavlink.connection import AUTOPILOT_COMPONENT, GROUND_STATION, Connection, Fields
from firmware_bridge.mavlink.identity import decode_git_hash, decode_version
from firmware_bridge.mavlink.modes import Mode
from firmware_bridge.world_frame import WorldFrame

type VectorNeu = tuple[float, float, float]
"""North, east and up in the world frame."""

ANSWER_TIMEOUT_S = 10.0
_NAN_VECTOR = (math.nan, math.nan, math.nan)
_VELOCITY_TYPE_MASK = 0b1101_1100_0111


def get_message_id(name: str) -> int:
    """Return the id of the MAVLink message `name`, such as `HOME_POSITION`."""
    return int(getattr(mavlink, f"MAVLINK_MSG_ID_{name}"))


@dataclass(slots=True)
class Telemetry:
    """The autopilot's latest state estimate, in metres and m/s. `stamp_s` is its time since boot."""

    stamp_s: float = math.nan
    position: VectorNeu = _NAN_VECTOR
    velocity: VectorNeu = _NAN_VECTOR
    armable: bool = False
    armed: bool = False
    mode: Mode = Mode.OTHER


class Vehicle:
    """Commands do not block, because a simulated autopilot responds only while its clock advances.

    Read their outcome from `telemetry` and `rejection_reason`. Nothing is ever re-sent on the caller's behalf, so
    the autopilot's offboard failsafe catches a caller that hangs.
    """

    def __init__(self, connection: Connection, frame: WorldFrame, timeout_s: float) -> None:
        self.telemetry = Telemetry()
        self.firmware = ""
        self.firmware_git_hash: str | None = None
        self.rejection_reason = ""
        self.accepted = False
        """Whether the last acknowledged arming or mode command was accepted."""
        self.status_texts: deque[str] = deque(maxlen=3)
        self.released = False
        """Latched when offboard control ends. PX4 would resume it with the next setpoint, so none is sent."""
        self.has_armed = False
        """The autopilot has accepted an arm command or has reported being armed. It is never reset."""
        self.connection = connection
        self.frame = frame
        self._timeout_s = timeout_s
        self._arm_was_sent = False
        self._ping_sequence = 0
        self._pong = asyncio.Event()
        self._target = {"target_system": connection.system_id, "target_component": AUTOPILOT_COMPONENT}
        connection.subscribe_message("HEARTBEAT", self._on_heartbeat)
        connection.subscribe_message("GLOBAL_POSITION_INT", self._on_position)
        connection.subscribe_message("PING", self._on_ping)
        connection.subscribe_message("COMMAND_ACK", self._on_ack)
        connection.subscribe_message("AUTOPILOT_VERSION", self._on_version)
        connection.subscribe_message("STATUSTEXT", self._on_text)

    @property
    def state(self) -> tuple[float, ...]:
        """The estimated NEU position in metres and velocity in m/s: six values."""
        return *self.telemetry.position, *self.telemetry.velocity

    async def flush(self) -> None:
        """Wait for a ping's round trip, after which all earlier messages in both directions are processed."""
        self._ping_sequence += 1
        self._pong.clear()
        self.send_ping(self._ping_sequence)
        await self._wait_until(self._pong, self._pong.is_set)

    def send_ping(self, sequence: int) -> None:
        self.connection.send_message(
            "PING", {"time_usec": 0, "seq": sequence, "target_system": 0, "target_component": 0}
        )

    def set_velocity(self, north: float, east: float, up: float) -> None:
        """Send one NEU velocity setpoint in m/s, unless `released`."""
        if not math.isfinite(north + east + up):
            raise ValueError(f"a velocity setpoint must be finite, not {(north, east, up)}")
        if not self.released:
            setpoint = {"vx": north, "vy": east, "vz": -up, "type_mask": _VELOCITY_TYPE_MASK}
            self.connection.send_message(
                "SET_POSITION_TARGET_LOCAL_NED",
                {**setpoint, **self._target, "coordinate_frame": mavlink.MAV_FRAME_LOCAL_NED},
            )

    def arm(self) -> None:
        """Request arming, never forced. Does nothing once `has_armed` or `released`: a vehicle never arms twice."""
        if not (self.has_armed or self.released):
            self._arm_was_sent = True
            self.send_command(mavlink.MAV_CMD_COMPONENT_ARM_DISARM, 1)

    def disarm(self) -> None:
        self.send_command(mavlink.MAV_CMD_COMPONENT_ARM_DISARM, 0)

    def set_mode(self, mode: Mode) -> None:
        self.send_command(mavlink.MAV_CMD_DO_SET_MODE, mavlink.MAV_MODE_FLAG_CUSTOM_MODE_ENABLED, *mode.to_command())

    def go_to(self, north: float, east: float) -> None:
        """Switch to Hold, and fly level to a point of the world frame at REPOSITION_SPEED_MPS."""
        latitude, longitude, altitude = self.frame.to_geodetic(north, east, self.telemetry.position[2])
        fields = {
            "command": mavlink.MAV_CMD_DO_REPOSITION,
            "frame": mavlink.MAV_FRAME_GLOBAL,
            "param1": REPOSITION_SPEED_MPS,
            "param2": float(mavlink.MAV_DO_REPOSITION_FLAGS_CHANGE_MODE),
            "x": round(latitude * 1e7),
            "y": round(longitude * 1e7),
            "z": altitude,
        }
        self.connection.send_message("COMMAND_INT", fields | self._target)

    def request_message(self, message_id: int) -> None:
        self.send_command(mavlink.MAV_CMD_REQUEST_MESSAGE, message_id)

    def send_command(self, command: int, *parameters: float) -> None:
        fields = {f"param{index}": float(value) for index, value in enumerate(parameters, 1)}
        self.connection.send_message("COMMAND_LONG", {"command": command, **fields, **self._target})

    async def _wait_until(self, update_event: asyncio.Event, condition: Callable[[], bool]) -> None:
        try:
            while not condition():
                update_event.clear()
                async with asyncio.timeout(self._timeout_s):
                    await update_event.wait()
        except TimeoutError:
            raise SilentEndpointError(
                f"autopilot {self.connection.system_id} did not answer within {self._timeout_s:g} s"
            ) from None

    def _on_heartbeat(self, fields: Fields) -> None:
        telemetry = self.telemetry
        was_flying_offboard = telemetry.armed and telemetry.mode is Mode.OFFBOARD
        telemetry.mode = Mode(fields["custom_mode"])
        telemetry.armed = bool(fields["base_mode"] & mavlink.MAV_MODE_FLAG_SAFETY_ARMED)
        telemetry.armable = fields["system_status"] == mavlink.MAV_STATE_STANDBY
        self.has_armed |= telemetry.armed
        self.released |= was_flying_offboard and telemetry.mode is not Mode.OFFBOARD

    def _on_position(self, fields: Fields) -> None:
        telemetry = self.telemetry
        telemetry.stamp_s = fields["time_boot_ms"] / 1e3
        telemetry.position = self.frame.to_world(fields["lat"] / 1e7, fields["lon"] / 1e7, fields["alt"] / 1e3)
        telemetry.velocity = (fields["vx"] / 100, fields["vy"] / 100, -fields["vz"] / 100)

    def _on_ping(self, fields: Fields) -> None:
        if fields["seq"] == self._ping_sequence and fields["target_system"]:
            self._pong.set()

    def _on_ack(self, fields: Fields) -> None:
        command = fields["command"]
        result = fields["result"]
        # An arming and a disarming can both fall between two heartbeats.
        if command == mavlink.MAV_CMD_COMPONENT_ARM_DISARM and result == mavlink.MAV_RESULT_ACCEPTED:
            self.has_armed |= self._arm_was_sent
        # The acknowledgements of another ground station's commands arrive here too.
        is_own_command = fields.get("target_system", 0) in (0, GROUND_STATION[0])
        if is_own_command and command in (mavlink.MAV_CMD_COMPONENT_ARM_DISARM, mavlink.MAV_CMD_DO_SET_MODE):
            self.accepted = result == mavlink.MAV_RESULT_ACCEPTED
            self.rejection_reason = "" if self.accepted else format_rejection(command, result)

    def _on_text(self, fields: Fields) -> None:
        previous_chunks = self.status_texts.pop() if fields.get("chunk_seq") and self.status_texts else ""
        self.status_texts.append((previous_chunks + fields["text"]).strip("\t\n"))

    def _on_version(self, fields: Fields) -> None:
        self.firmware = decode_version(fields["flight_sw_version"])
        self.firmware_git_hash = decode_git_hash(fields["flight_custom_version"])
