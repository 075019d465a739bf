"""The mock's handlers of incoming MAVLink messages. What it does not implement gets the protocol's refusal."""

import math
from typing import Any

from pymavlink.dialects.v20 import common as mavlink

from firmware_bridge import TICK_S
from firmware_bridge.mavlink.modes import Mode
from firmware_bridge.mock_autopilot.flight_controller import FlightController
from firmware_bridge.mock_autopilot.setpoints import (
    UnsupportedSetpointError,
    decode_global_setpoint,
    decode_local_setpoint,
)
from firmware_bridge.mock_autopilot.telemetry import TelemetrySender
from firmware_bridge.world_frame import WorldFrame

_ACCEPTED: int = mavlink.MAV_RESULT_ACCEPTED
_DENIED: int = mavlink.MAV_RESULT_DENIED
_FAILED: int = mavlink.MAV_RESULT_FAILED
_REJECTED: int = mavlink.MAV_RESULT_TEMPORARILY_REJECTED
_UNSUPPORTED: int = mavlink.MAV_RESULT_UNSUPPORTED
_FORCE_DISARM_CODE = 21196
_UNSET_COORDINATE = 2**31 - 1
_MAX_PARAMETER_VALUE = 1000.0


class Receiver:
    def __init__(self, mav: Any, controller: FlightController, telemetry: TelemetrySender, frame: WorldFrame) -> None:
        """
        Args:
            mav: The pymavlink encoder.
            controller: Receives the commands and setpoints.
            telemetry: Receives the message requests.
            frame: The world frame.
        """
        self._mav = mav
        self._controller = controller
        self._telemetry = telemetry
        self._frame = frame
        self._last_warning = ""

    def handle_message(self, message: Any) -> None:
        is_for_system = getattr(message, "target_system", 0) in (0, self._mav.srcSystem)
        if not is_for_system or getattr(message, "target_component", 0) not in (0, self._mav.srcComponent):
            return
        source = message.get_srcSystem(), message.get_srcComponent()
        match message.get_type():
            case "PING" if not message.target_system:
                self._mav.ping_send(message.time_usec, message.seq, *source)
            case "COMMAND_LONG" | "COMMAND_INT":
                self._mav.command_ack_send(message.command, self._execute_command(message), 0, 0, *source)
            case "SET_POSITION_TARGET_LOCAL_NED" | "SET_POSITION_TARGET_GLOBAL_INT" | "SET_ATTITUDE_TARGET":
                self._handle_setpoint(message)
            case "SET_MODE":
                result = self._switch_mode(
                    message.base_mode, message.custom_mode >> 16 & 0xFF, message.custom_mode >> 24
                )
                self._mav.command_ack_send(mavlink.MAV_CMD_DO_SET_MODE, result, 0, 0, *source)
            case "TIMESYNC" if message.tc1 == 0:
                self._mav.timesync_send(round(self._controller.tick * TICK_S * 1e9), message.ts1)
            case "PARAM_REQUEST_LIST":
                for name in self._controller.parameters:
                    self._send_parameter(name)
            case "PARAM_REQUEST_READ" | "PARAM_SET":
                self._handle_parameter(message)
            case "MISSION_REQUEST_LIST":
                self._mav.mission_count_send(*source, 0, message.mission_type)
            case "MISSION_CLEAR_ALL":
                self._mav.mission_ack_send(*source, mavlink.MAV_MISSION_ACCEPTED, message.mission_type)
            case "MISSION_COUNT":
                self._mav.mission_ack_send(*source, mavlink.MAV_MISSION_UNSUPPORTED, message.mission_type)

    def _handle_setpoint(self, message: Any) -> None:
        """A setpoint has no acknowledgement, so a refusal is a status text, which is sent once."""
        try:
            if message.get_type() == "SET_POSITION_TARGET_LOCAL_NED":
                setpoint = decode_local_setpoint(message, self._controller)
            elif message.get_type() == "SET_POSITION_TARGET_GLOBAL_INT":
                setpoint = decode_global_setpoint(message, self._controller, self._frame)
            else:
                raise UnsupportedSetpointError("Attitude setpoints need PX4: use the sitl backend")
        except UnsupportedSetpointError as error:
            if str(error) != self._last_warning:
                self._last_warning = str(error)
                self._telemetry.send_warning(self._last_warning)
        else:
            self._controller.set_setpoint(setpoint)

    def _execute_command(self, message: Any) -> int:
        """Returns the MAV_RESULT."""
        controller = self._controller
        match message.command:
            case mavlink.MAV_CMD_REQUEST_MESSAGE:
                return _ACCEPTED if self._telemetry.try_send_message(message.param1) else _DENIED
            case mavlink.MAV_CMD_SET_MESSAGE_INTERVAL:
                return _ACCEPTED if self._telemetry.try_set_interval(message.param1, message.param2 / 1e6) else _FAILED
            case mavlink.MAV_CMD_COMPONENT_ARM_DISARM if message.param1 == 1:
                return _ACCEPTED if controller.try_arm() else _REJECTED
            case mavlink.MAV_CMD_COMPONENT_ARM_DISARM if message.param1 == 0:
                return _ACCEPTED if controller.try_disarm(force=message.param2 == _FORCE_DISARM_CODE) else _REJECTED
            case mavlink.MAV_CMD_DO_SET_MODE:
                return self._switch_mode(message.param1, message.param2, message.param3)
            case mavlink.MAV_CMD_NAV_TAKEOFF:
                self._start_take_off(message)
            case mavlink.MAV_CMD_NAV_LAND:
                controller.try_switch_mode(Mode.LAND)
            case mavlink.MAV_CMD_NAV_RETURN_TO_LAUNCH:
                controller.try_switch_mode(Mode.RETURN)
            case mavlink.MAV_CMD_DO_REPOSITION:
                return self._reposition_vehicle(message)
            case mavlink.MAV_CMD_DO_CHANGE_SPEED:
                controller.cruise_speed_mps = message.param2 if 0 < message.param2 < math.inf else None
            case _:
                return _UNSUPPORTED
        return _ACCEPTED

    def _switch_mode(self, *values: float) -> int:
        """`values` are the base mode, the main mode and the sub-mode. Returns the MAV_RESULT."""
        base_mode, main_mode, sub_mode = (int(value) if math.isfinite(value) else 0 for value in values)
        is_custom = base_mode & mavlink.MAV_MODE_FLAG_CUSTOM_MODE_ENABLED
        mode = Mode.from_command(main_mode, sub_mode) if is_custom else Mode.OTHER
        return _ACCEPTED if self._controller.try_switch_mode(mode) else _REJECTED

    def _start_take_off(self, command: Any) -> None:
        """The climb is vertical. As in PX4, the altitude is above mean sea level in every frame."""
        self._controller.try_switch_mode(Mode.TAKEOFF)
        up_m = _read_location(command)[2] - self._frame.altitude_m
        if math.isfinite(up_m):
            self._controller.set_target((math.nan, math.nan, up_m))
            if up_m < self._controller.position_m[2]:
                self._telemetry.send_warning("Already higher than takeoff altitude")

    def _reposition_vehicle(self, command: Any) -> int:
        """Returns the MAV_RESULT. As in PX4, the altitude is above mean sea level, and the yaw is in radians."""
        controller = self._controller
        may_change_mode = command.param2 % 2 >= mavlink.MAV_DO_REPOSITION_FLAGS_CHANGE_MODE
        if not (may_change_mode or controller.mode is Mode.HOLD):
            return _DENIED
        controller.try_switch_mode(Mode.HOLD)
        if controller.is_armed:
            target_m = self._frame.to_world(*_read_location(command))
            north, east, up = (
                target if math.isfinite(target) else current
                for target, current in zip(target_m, controller.position_m, strict=True)
            )
            controller.set_target((north, east, up), command.param4)
            if 0 < command.param1 < math.inf:
                controller.cruise_speed_mps = command.param1
        return _ACCEPTED

    def _handle_parameter(self, message: Any) -> None:
        parameters = self._controller.parameters
        name = message.param_id
        index = getattr(message, "param_index", -1)
        if 0 <= index < len(parameters):
            name = list(parameters)[index]
        error = None
        if name not in parameters:
            error = mavlink.MAV_PARAM_ERROR_DOES_NOT_EXIST
        elif message.get_type() == "PARAM_SET":
            if message.param_type == mavlink.MAV_PARAM_TYPE_REAL32 and 0 <= message.param_value <= _MAX_PARAMETER_VALUE:
                parameters[name] = message.param_value
            else:
                error = mavlink.MAV_PARAM_ERROR_VALUE_OUT_OF_RANGE
        if error is None:
            self._send_parameter(name)
        else:
            source = message.get_srcSystem(), message.get_srcComponent()
            self._mav.param_error_send(*source, name.encode("ascii", "replace"), index, error)

    def _send_parameter(self, name: str) -> None:
        parameters = self._controller.parameters
        self._mav.param_value_send(
            name.encode(),
            parameters[name],
            mavlink.MAV_PARAM_TYPE_REAL32,
            len(parameters),
            list(parameters).index(name),
        )


def _read_location(command: Any) -> tuple[float, float, float]:
    """Return a command's latitude and longitude in degrees, and its altitude in metres. NaN means not given."""
    if command.get_type() == "COMMAND_LONG":
        return command.param5, command.param6, command.param7
    if command.x == command.y == _UNSET_COORDINATE:
        return math.nan, math.nan, command.z
    return command.x / 1e7, command.y / 1e7, command.z
