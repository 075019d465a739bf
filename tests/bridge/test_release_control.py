"""Releasing control, and never arming twice.

PX4 stays in offboard mode when it is disarmed or killed, so the mode alone does not reveal an intervention.
"""

from unittest.mock import create_autospec

import pytest
from pymavlink.dialects.v20 import common as mavlink

from firmware_bridge.mavlink.connection import Connection
from firmware_bridge.mavlink.modes import Mode
from firmware_bridge.mavlink.vehicle import Vehicle
from firmware_bridge.realtime.vehicle import RealtimeVehicle
from firmware_bridge.world_frame import WorldFrame

FRAME = WorldFrame(47.4, 8.5, 488)


@pytest.fixture
def connection():
    mock = create_autospec(Connection, instance=True)
    mock.system_id = 1
    return mock


def inject_message(connection, name, **fields):
    handlers = dict(call.args for call in connection.subscribe_message.call_args_list)
    handlers[name](fields)


def inject_heartbeat(connection, armed, status=mavlink.MAV_STATE_STANDBY):
    flags = mavlink.MAV_MODE_FLAG_HIL_ENABLED | (mavlink.MAV_MODE_FLAG_SAFETY_ARMED if armed else 0)
    inject_message(
        connection, "HEARTBEAT", custom_mode=Mode.OFFBOARD, base_mode=flags, system_status=status, autopilot=12
    )


def count_arm_commands(connection):
    commands = [call.args[1].get("command") for call in connection.send_message.call_args_list]
    return commands.count(mavlink.MAV_CMD_COMPONENT_ARM_DISARM)


@pytest.mark.parametrize(
    ("armed", "status", "expected_reason"),
    [(False, mavlink.MAV_STATE_STANDBY, "disarmed"), (True, mavlink.MAV_STATE_FLIGHT_TERMINATION, "kill switch")],
)
def test_stopped_motors_release_control(connection, armed, status, expected_reason):
    vehicle = RealtimeVehicle(connection, FRAME)
    inject_heartbeat(connection, armed=False)
    vehicle.set_velocity(0, 0, 1)
    inject_heartbeat(connection, armed=False)
    inject_heartbeat(connection, armed=True, status=mavlink.MAV_STATE_ACTIVE)
    assert not vehicle.released
    inject_heartbeat(connection, armed, status)
    connection.send_message.reset_mock()
    vehicle.arm()
    connection.send_message.assert_not_called()
    assert expected_reason in vehicle.release_reason


@pytest.mark.parametrize("is_realtime", [False, True])
@pytest.mark.parametrize(("response", "expected_count"), [("accepted", 1), ("armed heartbeat", 1), ("rejected", 2)])
def test_arming_is_repeated_only_until_it_succeeds(connection, is_realtime, response, expected_count):
    vehicle = RealtimeVehicle(connection, FRAME) if is_realtime else Vehicle(connection, FRAME, timeout_s=1)
    inject_heartbeat(connection, armed=False)
    vehicle.arm()
    if response == "armed heartbeat":
        inject_heartbeat(connection, armed=True)
    else:
        result = mavlink.MAV_RESULT_ACCEPTED if response == "accepted" else mavlink.MAV_RESULT_TEMPORARILY_REJECTED
        inject_message(connection, "COMMAND_ACK", command=mavlink.MAV_CMD_COMPONENT_ARM_DISARM, result=result)
    inject_heartbeat(connection, armed=False)
    vehicle.arm()
    assert count_arm_commands(connection) == expected_count


def test_rejection_of_another_stations_command_is_ignored(connection):
    vehicle = RealtimeVehicle(connection, FRAME)
    command = mavlink.MAV_CMD_DO_SET_MODE
    inject_message(connection, "COMMAND_ACK", command=command, result=mavlink.MAV_RESULT_DENIED, target_system=255)
    assert not vehicle.rejection_reason
    inject_message(connection, "COMMAND_ACK", command=command, result=99, target_system=245)
    assert vehicle.rejection_reason == "MAV_CMD_DO_SET_MODE: result 99"
