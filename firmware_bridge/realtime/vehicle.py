"""A vehicle on the wall clock, which a pilot or a ground station may also command."""

import asyncio
import contextlib
import math
import socket
import time
from collections import deque
from collections.abc import AsyncIterator, Callable

from pymavlink.dialects.v20 import common as mavlink

from firmware_bridge.errors import SilentEndpointError
from firmware_bridge.mavlink.connection import Connection, Fields
from firmware_bridge.mavlink.identity import AutopilotKind
from firmware_bridge.mavlink.modes import Mode
from firmware_bridge.mavlink.vehicle import Vehicle
from firmware_bridge.world_frame import WorldFrame

SILENCE_LIMIT_S = 0.8
"""Below PX4's offboard timeout of 1 s, so that control is released before its failsafe can trigger and clear."""
HEARTBEAT_TIMEOUT_S = 4.0
_MODE_POLL_S = 0.2
_MAX_HEARTBEAT_AGE_S = 0.3
_RETRY_INTERVAL_S = 0.5
_PREARM_REPORT_TIMEOUT_S = 2.5  # PX4 reports its checks at most every 2 s.


class RealtimeVehicle(Vehicle):
    """Once `released`, it sends no setpoint, mode change or arm command.

    It polls instead of changing stream rates: PX4 answers a request immediately even when it throttles streams.
    """

    def __init__(self, connection: Connection, frame: WorldFrame) -> None:
        super().__init__(connection, frame, HEARTBEAT_TIMEOUT_S)
        self.status_texts = deque(maxlen=8)
        self.release_reason = ""
        self.link_failed = False
        """Whether a link timeout caused the release."""
        self.is_px4 = False
        self.hil_flag = False
        self.may_arm_real_sensors = False
        self.unique_id = 0
        self.positions_received = 0
        self.position_at = -math.inf
        self.heartbeat_at = -math.inf
        self._last_ack_at = -math.inf
        self._polled_at = -math.inf
        self._setpoint_at: float | None = None
        self._requested_mode: Mode | None = None

    @classmethod
    @contextlib.asynccontextmanager
    async def attach_link(
        cls, link: socket.socket, name: str, system_id: int, frame: WorldFrame, timeout_s: float = HEARTBEAT_TIMEOUT_S
    ) -> AsyncIterator[RealtimeVehicle]:
        """Connect to an autopilot.

        Args:
            link: A socket that carries its MAVLink bytes. It is closed on exit.
            name: The link's name in error messages.
            system_id: The autopilot's MAVLink system id.
            frame: The world frame.
            timeout_s: How long to wait for its heartbeat.
        """
        async with contextlib.AsyncExitStack() as stack:
            stream = stack.enter_context(link).fileno()
            connection = await stack.enter_async_context(Connection.open(stream, always_send_heartbeats=True))
            try:
                await connection.discover_autopilot(timeout_s, system_id)
            except SilentEndpointError:
                raise SilentEndpointError(_describe_missing_heartbeat(connection, name, system_id, timeout_s)) from None
            yield cls(connection, frame)

    @property
    def kind(self) -> AutopilotKind:
        return AutopilotKind.from_identity(self.unique_id, self.connection.system_id, self.hil_flag)

    @property
    def is_position_stale(self) -> bool:
        return time.monotonic() - self.position_at > SILENCE_LIMIT_S

    @property
    def state(self) -> tuple[float, ...]:
        """The NEU position in metres, extrapolated from the last sample, and the velocity in m/s."""
        age_s = min(time.monotonic() - self.position_at, SILENCE_LIMIT_S)
        telemetry = self.telemetry
        axes = zip(telemetry.position, telemetry.velocity, strict=True)
        position = (coordinate + age_s * speed for coordinate, speed in axes)
        return *position, *telemetry.velocity

    def poll_telemetry(self) -> None:
        self.request_message(mavlink.MAVLINK_MSG_ID_GLOBAL_POSITION_INT)
        if time.monotonic() - self._polled_at > 0.9 * _MODE_POLL_S:
            self._polled_at = time.monotonic()
            self.request_message(mavlink.MAVLINK_MSG_ID_HEARTBEAT)

    async def retry_until(
        self, send_request: Callable[[], None], condition: Callable[[], object], timeout_s: float
    ) -> bool:
        """Repeat `send_request`, since the link is lossy, until `condition` holds. Returns False on a timeout."""
        deadline = time.monotonic() + timeout_s
        retry_at = 0.0
        while not condition():
            now = time.monotonic()
            if now >= deadline:
                break
            if now > retry_at:
                retry_at = now + _RETRY_INTERVAL_S
                send_request()
            await asyncio.sleep(0.02)
        return bool(condition())

    async def read_identity(self) -> bool:
        """Request the version and a heartbeat. Returns whether both arrived."""

        def request_identity() -> None:
            self.request_message(mavlink.MAVLINK_MSG_ID_AUTOPILOT_VERSION)
            self.request_message(mavlink.MAVLINK_MSG_ID_HEARTBEAT)

        return await self.retry_until(
            request_identity, lambda: self.firmware and self.heartbeat_at > 0, self._timeout_s
        )

    async def read_arming_errors(self) -> str:
        """Rerun PX4's pre-arm checks, and return its messages about those that fail."""
        denials = [self.rejection_reason, *(text for text in self.status_texts if "denied" in text.lower())]
        self.status_texts.clear()
        await self.retry_until(
            lambda: self.send_command(mavlink.MAV_CMD_RUN_PREARM_CHECKS), lambda: False, _PREARM_REPORT_TIMEOUT_S
        )
        return "; ".join(dict.fromkeys(filter(None, (*denials, *self.status_texts)))) or "nothing"

    def shift_frame(self, north: float, east: float, up: float) -> None:
        """Add an NEU offset in metres to this vehicle's reported positions."""
        self.frame = self.frame.with_offset(north, east, up)
        position = self.telemetry.position
        self.telemetry.position = position[0] + north, position[1] + east, position[2] + up

    def release_control(self, reason: str) -> None:
        """Stop commanding the vehicle permanently. Only the first `reason` is kept."""
        if not self.released:
            self.released = True
            self.release_reason = reason

    def set_velocity(self, north: float, east: float, up: float) -> None:
        self._check_timeouts()
        self._setpoint_at = time.monotonic()
        super().set_velocity(north, east, up)

    def set_mode(self, mode: Mode) -> None:
        self._check_timeouts()
        # Requires a recent heartbeat, because a pilot may have taken control since an older one.
        if not self.released and time.monotonic() - self.heartbeat_at < _MAX_HEARTBEAT_AGE_S:
            self._requested_mode = mode
            super().set_mode(mode)

    def go_to(self, north: float, east: float) -> None:
        if not self.released:
            super().go_to(north, east)

    def arm(self) -> None:
        """As `Vehicle.arm`, but an autopilot on real sensors also needs `may_arm_real_sensors`."""
        if self.kind is AutopilotKind.REAL and not self.may_arm_real_sensors:
            self.release_control("it does not report simulation")
        super().arm()

    def _check_timeouts(self) -> None:
        if self._setpoint_at is None or self.released:
            return
        if time.monotonic() - self._setpoint_at > SILENCE_LIMIT_S:
            self.release_control(f"the agent sent no setpoint for over {SILENCE_LIMIT_S:g} s")
        elif self.is_position_stale or time.monotonic() - self._last_ack_at > SILENCE_LIMIT_S:
            self.link_failed = True
            self.release_control(f"the autopilot gave no answer or no position for over {SILENCE_LIMIT_S:g} s")

    def _on_heartbeat(self, fields: Fields) -> None:
        mode = Mode(fields["custom_mode"])
        previous_mode = self.telemetry.mode
        if self._setpoint_at is not None and mode is not previous_mode and mode is not self._requested_mode:
            cause = "a failsafe" if fields["system_status"] == mavlink.MAV_STATE_CRITICAL else "someone else"
            self.release_control(f"{cause} changed the mode to {mode.name.lower()}")
        was_armed = self.telemetry.armed
        super()._on_heartbeat(fields)
        # PX4 stays in offboard mode in both cases, and further commands would restart the motors.
        if self._setpoint_at is not None and fields["system_status"] == mavlink.MAV_STATE_FLIGHT_TERMINATION:
            self.release_control("a kill switch or a failsafe stopped its motors")
        if self._setpoint_at is not None and was_armed and not self.telemetry.armed:
            self.release_control("it was disarmed")
        self.heartbeat_at = time.monotonic()
        self.is_px4 = fields["autopilot"] == mavlink.MAV_AUTOPILOT_PX4
        self.hil_flag = bool(fields["base_mode"] & mavlink.MAV_MODE_FLAG_HIL_ENABLED)

    def _on_position(self, fields: Fields) -> None:
        self.positions_received += 1
        self.position_at = time.monotonic()
        super()._on_position(fields)

    def _on_ack(self, fields: Fields) -> None:
        self._last_ack_at = time.monotonic()  # If only the uplink fails, streams continue but responses stop.
        super()._on_ack(fields)

    def _on_version(self, fields: Fields) -> None:
        self.unique_id = fields["uid"]
        super()._on_version(fields)


def _describe_missing_heartbeat(connection: Connection, name: str, system_id: int, timeout_s: float) -> str:
    if other_ids := sorted(connection.get_autopilots()):
        found_ids = ", ".join(map(str, other_ids))
        return f"{name} has system {found_ids}, and no system {system_id}. Correct system_id, or the board's MAV_SYS_ID"
    if connection.bytes_received:
        return (
            f"{name} sent {connection.bytes_received:,} bytes, but no autopilot's heartbeat was among them. "
            "Check the baud rate, and that the port runs MAVLink"
        )
    return f"{name} sent no bytes in {timeout_s:g} s. Check the power, the cable and the port"
