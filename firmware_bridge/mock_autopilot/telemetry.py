"""The mock's outgoing state messages, and the intervals at which it streams them."""

import math
from collections.abc import Callable
from typing import Any

from pymavlink.dialects.v20 import common as mavlink

from firmware_bridge import TICK_S
from firmware_bridge.mavlink.battery import make_battery_status
from firmware_bridge.mavlink.identity import MOCK_UID
from firmware_bridge.mavlink.modes import Mode
from firmware_bridge.mock_autopilot.flight_controller import FlightController, Vector
from firmware_bridge.world_frame import WorldFrame

_VERSION = (0, 1, 0)
_CAPABILITIES = (
    mavlink.MAV_PROTOCOL_CAPABILITY_MAVLINK2
    | mavlink.MAV_PROTOCOL_CAPABILITY_COMMAND_INT
    | mavlink.MAV_PROTOCOL_CAPABILITY_SET_POSITION_TARGET_LOCAL_NED
    | mavlink.MAV_PROTOCOL_CAPABILITY_SET_POSITION_TARGET_GLOBAL_INT
)
_HEARTBEAT_TICKS = 2
_SENSORS = (
    mavlink.MAV_SYS_STATUS_SENSOR_3D_GYRO
    | mavlink.MAV_SYS_STATUS_SENSOR_3D_ACCEL
    | mavlink.MAV_SYS_STATUS_SENSOR_3D_MAG
    | mavlink.MAV_SYS_STATUS_SENSOR_ABSOLUTE_PRESSURE
    | mavlink.MAV_SYS_STATUS_SENSOR_GPS
    | mavlink.MAV_SYS_STATUS_SENSOR_BATTERY
    | mavlink.MAV_SYS_STATUS_PREARM_CHECK
)
_UNKNOWN_UINT16 = 0xFFFF
_MAX_INT16 = 0x7FFF
_SATELLITE_COUNT = 14
_GRAVITY_MPS2 = 9.81


class TelemetrySender:
    def __init__(self, mav: Any, controller: FlightController, frame: WorldFrame) -> None:
        """
        Args:
            mav: The pymavlink encoder.
            controller: The state to report.
            frame: The world frame.
        """
        self._mav = mav
        self._controller = controller
        self._frame = frame
        # GLOBAL_POSITION_INT is last, so a program that has received it has all of that tick's telemetry.
        self._senders: dict[int, Callable[[], None]] = {
            mavlink.MAVLINK_MSG_ID_HEARTBEAT: self._send_heartbeat,
            mavlink.MAVLINK_MSG_ID_AUTOPILOT_VERSION: self._send_version,
            mavlink.MAVLINK_MSG_ID_SYS_STATUS: self._send_system_status,
            mavlink.MAVLINK_MSG_ID_EXTENDED_SYS_STATE: self._send_landed_state,
            mavlink.MAVLINK_MSG_ID_BATTERY_STATUS: self._send_battery_status,
            mavlink.MAVLINK_MSG_ID_HOME_POSITION: self._send_home_position,
            mavlink.MAVLINK_MSG_ID_GPS_GLOBAL_ORIGIN: self._send_origin,
            mavlink.MAVLINK_MSG_ID_GPS_RAW_INT: self._send_gps_fix,
            mavlink.MAVLINK_MSG_ID_ALTITUDE: self._send_altitude,
            mavlink.MAVLINK_MSG_ID_VFR_HUD: self._send_hud,
            mavlink.MAVLINK_MSG_ID_ATTITUDE: self._send_attitude,
            mavlink.MAVLINK_MSG_ID_ATTITUDE_QUATERNION: self._send_attitude_quaternion,
            mavlink.MAVLINK_MSG_ID_LOCAL_POSITION_NED: self._send_local_position,
            mavlink.MAVLINK_MSG_ID_GLOBAL_POSITION_INT: self._send_global_position,
        }
        self._streams = {mavlink.MAVLINK_MSG_ID_HEARTBEAT: (0, _HEARTBEAT_TICKS)}
        """The start tick and the interval in ticks, by message id, in the order of `_senders`."""

    def send_due_messages(self) -> None:
        for message_id, (start_tick, interval_ticks) in self._streams.items():
            if (self._controller.tick - start_tick) % interval_ticks == 0:
                self._senders[message_id]()

    def try_send_message(self, message_id: float) -> bool:
        """Send one message. Returns False if the mock has none with `message_id`."""
        if message_id not in self._senders:
            return False
        self._senders[int(message_id)]()
        return True

    def try_set_interval(self, message_id: float, interval_s: float) -> bool:
        """Stream a message, at most once in a tick. An `interval_s` of 0 means every tick, and a negative one stops."""
        if message_id not in self._senders or message_id == mavlink.MAVLINK_MSG_ID_HEARTBEAT:
            return False
        streams = self._streams
        if 0 <= interval_s < math.inf:
            streams[int(message_id)] = self._controller.tick, max(round(interval_s / TICK_S), 1)
        else:
            streams.pop(int(message_id), None)
        self._streams = {sender_id: streams[sender_id] for sender_id in self._senders if sender_id in streams}
        return True

    def send_warning(self, text: str) -> None:
        """`text` has at most 50 ASCII characters."""
        self._mav.statustext_send(mavlink.MAV_SEVERITY_CRITICAL, text.encode())

    @property
    def _time_ms(self) -> int:
        return round(self._controller.tick * TICK_S * 1e3)

    @property
    def _relative_altitude_m(self) -> float:
        return self._controller.position_m[2] - self._controller.home[2]

    def _encode_position(self, position_m: Vector) -> tuple[int, int, int]:
        """Return latitude and longitude in 1e-7 degrees, and millimetres above mean sea level."""
        latitude, longitude, altitude = self._frame.to_geodetic(*position_m)
        return round(latitude * 1e7), round(longitude * 1e7), round(altitude * 1e3)

    def _compute_euler_angles(self) -> Vector:
        """Return roll, pitch and yaw in radians. The vehicle tilts into its horizontal thrust."""
        north, east, _ = self._controller.thrust_mps2
        yaw = self._controller.yaw_rad
        forward = north * math.cos(yaw) + east * math.sin(yaw)
        right = east * math.cos(yaw) - north * math.sin(yaw)
        return math.atan2(right, math.hypot(forward, _GRAVITY_MPS2)), -math.atan2(forward, _GRAVITY_MPS2), yaw

    def _send_heartbeat(self) -> None:
        controller = self._controller
        flags = mavlink.MAV_MODE_FLAG_CUSTOM_MODE_ENABLED
        status = mavlink.MAV_STATE_STANDBY if controller.is_armable else mavlink.MAV_STATE_UNINIT
        if controller.is_armed:
            flags |= mavlink.MAV_MODE_FLAG_SAFETY_ARMED
            status = mavlink.MAV_STATE_CRITICAL if controller.is_in_failsafe else mavlink.MAV_STATE_ACTIVE
        mode = Mode.HOLD if controller.is_in_failsafe and controller.mode is Mode.OFFBOARD else controller.mode
        # MAVSDK and pymavlink choose their flight mode tables by this field.
        autopilot = mavlink.MAV_AUTOPILOT_PX4 if controller.for_companion else mavlink.MAV_AUTOPILOT_GENERIC
        self._mav.heartbeat_send(mavlink.MAV_TYPE_QUADROTOR, autopilot, flags, mode, status)

    def _send_version(self) -> None:
        version = int.from_bytes(bytes([*_VERSION, 0]))
        empty_hash = [0] * 8
        self._mav.autopilot_version_send(
            _CAPABILITIES, version, 0, 0, 0, empty_hash, empty_hash, empty_hash, 0, 0, MOCK_UID
        )

    def _send_system_status(self) -> None:
        controller = self._controller
        healthy_sensors = _SENSORS
        if not controller.has_gps:
            healthy_sensors &= ~mavlink.MAV_SYS_STATUS_SENSOR_GPS
        if not (controller.is_armable or controller.is_armed):
            healthy_sensors &= ~mavlink.MAV_SYS_STATUS_PREARM_CHECK
        status = make_battery_status(self._controller.battery)
        voltage_mv = sum(status.voltages[: self._controller.vehicle.airframe.battery_cell_count])
        battery = voltage_mv, status.current_battery, status.battery_remaining
        self._mav.sys_status_send(_SENSORS, _SENSORS, healthy_sensors, 0, *battery, 0, 0, 0, 0, 0, 0)

    def _send_landed_state(self) -> None:
        controller = self._controller
        if controller.height_m <= 0:
            state = mavlink.MAV_LANDED_STATE_ON_GROUND
        elif controller.mode is Mode.TAKEOFF:
            state = mavlink.MAV_LANDED_STATE_TAKEOFF
        elif controller.mode is Mode.LAND:
            state = mavlink.MAV_LANDED_STATE_LANDING
        else:
            state = mavlink.MAV_LANDED_STATE_IN_AIR
        self._mav.extended_sys_state_send(mavlink.MAV_VTOL_STATE_UNDEFINED, state)

    def _send_battery_status(self) -> None:
        self._mav.send(make_battery_status(self._controller.battery))

    def _send_home_position(self) -> None:
        self._mav.home_position_send(*self._encode_position(self._controller.home), 0, 0, 0, [1, 0, 0, 0], 0, 0, 0)

    def _send_origin(self) -> None:
        self._mav.gps_global_origin_send(*self._encode_position(self._controller.home))

    def _send_gps_fix(self) -> None:
        controller = self._controller
        north_mps, east_mps, _ = controller.velocity_mps
        self._mav.gps_raw_int_send(
            1000 * self._time_ms,
            mavlink.GPS_FIX_TYPE_3D_FIX if controller.has_gps else mavlink.GPS_FIX_TYPE_NO_FIX,
            *self._encode_position(controller.position_m),
            eph=_UNKNOWN_UINT16,
            epv=_UNKNOWN_UINT16,
            vel=_to_cmps(math.hypot(north_mps, east_mps)),
            cog=_to_centidegrees(math.atan2(east_mps, north_mps)),
            satellites_visible=_SATELLITE_COUNT if controller.has_gps else 0,
        )

    def _send_altitude(self) -> None:
        altitude_m = self._frame.altitude_m + self._controller.position_m[2]
        relative_m = self._relative_altitude_m
        self._mav.altitude_send(
            1000 * self._time_ms, altitude_m, altitude_m, relative_m, relative_m, math.nan, math.nan
        )

    def _send_hud(self) -> None:
        north_mps, east_mps, up_mps = self._controller.velocity_mps
        heading_deg = _to_centidegrees(self._controller.yaw_rad) // 100
        altitude_m = self._frame.altitude_m + self._controller.position_m[2]
        self._mav.vfr_hud_send(math.nan, math.hypot(north_mps, east_mps), heading_deg, 0, altitude_m, up_mps)

    def _send_attitude(self) -> None:
        self._mav.attitude_send(self._time_ms, *self._compute_euler_angles(), 0, 0, self._controller.yaw_rate_radps)

    def _send_attitude_quaternion(self) -> None:
        half_angles = [angle / 2 for angle in self._compute_euler_angles()]
        cos_roll, cos_pitch, cos_yaw = map(math.cos, half_angles)
        sin_roll, sin_pitch, sin_yaw = map(math.sin, half_angles)
        quaternion = (
            cos_roll * cos_pitch * cos_yaw + sin_roll * sin_pitch * sin_yaw,
            sin_roll * cos_pitch * cos_yaw - cos_roll * sin_pitch * sin_yaw,
            cos_roll * sin_pitch * cos_yaw + sin_roll * cos_pitch * sin_yaw,
            cos_roll * cos_pitch * sin_yaw - sin_roll * sin_pitch * cos_yaw,
        )
        self._mav.attitude_quaternion_send(self._time_ms, *quaternion, 0, 0, self._controller.yaw_rate_radps)

    def _send_local_position(self) -> None:
        north, east, up = self._controller.position_m
        home_north, home_east, home_up = self._controller.home
        north_mps, east_mps, up_mps = self._controller.velocity_mps
        self._mav.local_position_ned_send(
            self._time_ms, north - home_north, east - home_east, home_up - up, north_mps, east_mps, -up_mps
        )

    def _send_global_position(self) -> None:
        controller = self._controller
        north_mps, east_mps, up_mps = controller.velocity_mps
        self._mav.global_position_int_send(
            self._time_ms,
            *self._encode_position(controller.position_m),
            relative_alt=round(self._relative_altitude_m * 1e3),
            vx=_to_cmps(north_mps),
            vy=_to_cmps(east_mps),
            vz=_to_cmps(-up_mps),
            hdg=_to_centidegrees(controller.yaw_rad),
        )


def _to_cmps(speed_mps: float) -> int:
    return min(max(round(speed_mps * 100), -_MAX_INT16), _MAX_INT16)


def _to_centidegrees(angle_rad: float) -> int:
    return round(100 * math.degrees(angle_rad)) % 36000
