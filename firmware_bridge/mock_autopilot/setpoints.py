"""Converts MAVLink position targets to the mock's setpoints. It accepts the frames and type masks that PX4 does."""

import math
from typing import Any

from pymavlink.dialects.v20 import common as mavlink

from firmware_bridge.mock_autopilot.flight_controller import NAN_VECTOR, FlightController, Setpoint, Vector
from firmware_bridge.world_frame import WorldFrame

_IGNORE_POSITION = 0b111  # One bit for each axis, from X_IGNORE.
_IGNORE_VELOCITY = 0b111 * mavlink.POSITION_TARGET_TYPEMASK_VX_IGNORE


class UnsupportedSetpointError(ValueError):
    """The message fits a STATUSTEXT."""


def decode_local_setpoint(message: Any, controller: FlightController) -> Setpoint:
    """Decode SET_POSITION_TARGET_LOCAL_NED. As in PX4, the body frame has velocities only."""
    velocity_mps = _decode_velocity(message)
    position_m = NAN_VECTOR
    if message.coordinate_frame == mavlink.MAV_FRAME_BODY_NED:
        forward, right, up = NAN_VECTOR if message.type_mask & _IGNORE_VELOCITY else velocity_mps
        cos_yaw = math.cos(controller.yaw_rad)
        sin_yaw = math.sin(controller.yaw_rad)
        velocity_mps = forward * cos_yaw - right * sin_yaw, forward * sin_yaw + right * cos_yaw, up
    elif message.coordinate_frame != mavlink.MAV_FRAME_LOCAL_NED:
        raise UnsupportedSetpointError(f"Local setpoint frame {message.coordinate_frame} unsupported")
    elif message.type_mask & _IGNORE_POSITION != _IGNORE_POSITION:
        home_north, home_east, home_up = controller.home
        position_m = _apply_mask(
            (home_north + message.x, home_east + message.y, home_up - message.z), message.type_mask
        )
    return _build_setpoint(message, position_m, velocity_mps)


def decode_global_setpoint(message: Any, controller: FlightController, frame: WorldFrame) -> Setpoint:
    """Decode SET_POSITION_TARGET_GLOBAL_INT. As in PX4, a position needs all three axes."""
    position_m = NAN_VECTOR
    if not message.type_mask & _IGNORE_POSITION:
        north, east, up = frame.to_world(message.lat_int / 1e7, message.lon_int / 1e7, message.alt)
        if message.coordinate_frame == mavlink.MAV_FRAME_GLOBAL_RELATIVE_ALT_INT:
            up = controller.home[2] + message.alt
        elif message.coordinate_frame != mavlink.MAV_FRAME_GLOBAL_INT:
            raise UnsupportedSetpointError(f"Global setpoint frame {message.coordinate_frame} unsupported")
        position_m = north, east, up
    return _build_setpoint(message, position_m, _decode_velocity(message))


def _decode_velocity(message: Any) -> Vector:
    return _apply_mask((message.vx, message.vy, -message.vz), message.type_mask >> 3)


def _apply_mask(vector: Vector, ignore_bits: int) -> Vector:
    north, east, up = vector
    return (
        math.nan if ignore_bits & 0b001 else north,
        math.nan if ignore_bits & 0b010 else east,
        math.nan if ignore_bits & 0b100 else up,
    )


def _build_setpoint(message: Any, position_m: Vector, velocity_mps: Vector) -> Setpoint:
    """An acceleration is feedforward to PX4, and is ignored here. So it cannot be an axis's only setpoint."""
    if not math.isfinite(sum(velocity_mps)):
        axes = zip(position_m, velocity_mps, strict=True)
        if not all(math.isfinite(coordinate) or math.isfinite(speed) for coordinate, speed in axes):
            raise UnsupportedSetpointError("Setpoint needs position or velocity on each axis")
        north, east, up = (speed if math.isfinite(speed) else 0.0 for speed in velocity_mps)
        velocity_mps = north, east, up
    return Setpoint(
        position_m,
        velocity_mps,
        math.nan if message.type_mask & mavlink.POSITION_TARGET_TYPEMASK_YAW_IGNORE else message.yaw,
        math.nan if message.type_mask & mavlink.POSITION_TARGET_TYPEMASK_YAW_RATE_IGNORE else message.yaw_rate,
    )
