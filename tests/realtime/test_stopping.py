"""Stopping vehicles that are stacked above each other, and arming only once, against autopilots on the wall clock."""

import asyncio
import contextlib
import json
import math
import signal
import time
from pathlib import Path

import numpy as np
import pytest
from boards import FRAME, repeat_in_thread, start_board
from cli_driver import read_result, start_cli, start_run, wait_while_running, write_files
from helpers import WALL_CLOCK_BACKENDS, find_free_port, is_slow, wait_until
from pymavlink.dialects.v20 import common as mavlink

import hil
from firmware_bridge.mavlink.modes import Mode
from firmware_bridge.realtime import hub
from firmware_bridge.realtime.urls import Url
from firmware_bridge.realtime.vehicle import RealtimeVehicle

VELOCITY_ONLY = 0b1101_1100_0111


def get_position(cable):
    fix = cable.from_autopilot["GLOBAL_POSITION_INT"][-1][1]
    return np.array([*FRAME.to_world(fix.lat / 1e7, fix.lon / 1e7, 0)[:2], fix.relative_alt / 1e3])


def get_mode(cable):
    return cable.modes[-1][1]


@contextlib.contextmanager
def hover_at(firmware, starts, targets):
    """Autopilots that a second client has flown to `targets` and left in Hold. Yields cables and their separations."""
    with contextlib.ExitStack() as stack:
        cables = [
            stack.enter_context(start_board(firmware, index + 1, start, RTL_RETURN_ALT=targets[index][2]))
            for index, start in enumerate(starts)
        ]
        separations_m = []

        def request_positions():
            for cable in cables:
                cable.send_command(mavlink.MAV_CMD_REQUEST_MESSAGE, mavlink.MAVLINK_MSG_ID_GLOBAL_POSITION_INT)
            time.sleep(0.1)
            if all(cable.from_autopilot["GLOBAL_POSITION_INT"] for cable in cables):
                separations_m.append(math.dist(*map(get_position, cables)))

        def fly_to_targets():
            for cable, target in zip(cables, targets, strict=True):
                north, east, up = np.clip(target - get_position(cable), -2.5, 2.5)
                header = 0, cable.system_id, 1, mavlink.MAV_FRAME_LOCAL_NED, VELOCITY_ONLY
                cable.send_as_pilot(
                    mavlink.MAVLink_set_position_target_local_ned_message(*header, 0, 0, 0, north, east, -up, *[0] * 5)
                )
                if not cable.armed:
                    cable.set_mode(Mode.OFFBOARD)
                    cable.send_command(mavlink.MAV_CMD_COMPONENT_ARM_DISARM, 1)
            time.sleep(0.1)
            errors_m = [math.dist(get_position(cable), target) for cable, target in zip(cables, targets, strict=True)]
            return max(errors_m) < 0.4 and all(cable.speed_mps < 0.3 for cable in cables)

        stack.enter_context(repeat_in_thread(request_positions))
        wait_until(lambda: separations_m)
        wait_until(fly_to_targets)
        for cable in cables:
            cable.set_mode(Mode.HOLD)
        wait_until(lambda: all(get_mode(cable) is Mode.HOLD for cable in cables))
        separations_m.clear()
        yield cables, separations_m


def get_answers(report):
    return [row["answer"] for row in report["vehicles"]]


@pytest.mark.parametrize("firmware", WALL_CLOCK_BACKENDS)
def test_stop_lands_only_the_lower_of_two_stacked_vehicles_and_returns_the_upper(firmware):
    with hover_at(firmware, [(0, 0), (0, 8)], [(0, 0, 3), (0, 0, 8)]) as ((lower, upper), separations_m):
        # Vehicle 1 is reached through its agent, and vehicle 2 through `ground_url`, since its agent is not running.
        vehicle_configs = [
            {
                **cable.vehicle_config,
                "radio": f"udp://127.255.255.255:{find_free_port()}",
                "agent": f"127.0.0.1:{find_free_port()}",
            }
            for cable in (lower, upper)
        ]
        vehicle_configs[1]["ground_url"] = upper.url
        write_files(Path(), vehicle_configs)
        with start_cli(Path(), "agent", "fleet.yaml", "--vehicle", 1):
            wait_until(lambda: "waits for the ground" in Path("stderr.log").read_text())
            report = hil.stop("fleet.yaml", "land")
            assert not report["confirmed"]
            assert get_answers(report)[0] == "land"
            assert "its path is not clear of vehicle 1" in get_answers(report)[1]
            assert get_mode(upper) is Mode.HOLD
            wait_until(lambda: not lower.armed)
            assert get_answers(hil.stop("fleet.yaml", "return")) == ["disarmed", "return"]
        wait_until(lambda: get_position(upper)[1] > 7)
    assert min(separations_m) > 4


@pytest.mark.parametrize("firmware", WALL_CLOCK_BACKENDS)
def test_stop_delays_a_return_until_the_lower_vehicle_has_passed_the_pad(firmware):
    with hover_at(firmware, [(0, 0), (0, 6)], [(0, 12, 3), (0, 6, 8)]) as ((lower, upper), separations_m):
        write_files(Path(), [lower.vehicle_config, upper.vehicle_config])
        assert get_answers(hil.stop("fleet.yaml", "return")) == ["return", "return"]
        assert get_position(lower)[1] < 3.5
    assert min(separations_m) > 3


def test_stop_lands_nothing_while_a_position_is_unknown():
    with hover_at("builtin", [(0, 0), (0, 8)], [(0, 0, 2), (0, 8, 2)]) as ((first, _), _):
        write_files(Path(), [first.vehicle_config, {"system_id": 2, "url": "serial:///dev/none:57600"}])
        assert "the position of vehicle 2 is unknown" in get_answers(hil.stop("fleet.yaml", "land"))[0]
        assert get_mode(first) is Mode.HOLD
        assert get_answers(hil.stop("fleet.yaml", "land", vehicle=1)) == ["land"]


@pytest.mark.parametrize("heartbeat_shows_armed", [True, False])
def test_vehicle_is_not_armed_again_after_a_disarm(heartbeat_shows_armed):
    def hide_armed_flag(message):
        if message.get_type() == "HEARTBEAT" and not heartbeat_shows_armed:
            message.base_mode &= ~mavlink.MAV_MODE_FLAG_SAFETY_ARMED
            return True
        return False

    async def arm_after_disarm():
        async with RealtimeVehicle.attach_link(hub.join_url(Url.parse(cable.url)), cable.url, 1, FRAME) as vehicle:
            await vehicle.read_identity()
            assert await vehicle.retry_until(vehicle.arm, lambda: vehicle.accepted, 10)
            await asyncio.sleep(0.3)
            cable.send_command(mavlink.MAV_CMD_COMPONENT_ARM_DISARM, 0)
            await asyncio.sleep(0.3)
            vehicle.arm()
            await asyncio.sleep(0.3)
            return vehicle.telemetry.armable

    with start_board("builtin") as cable:
        cable.rewrite = hide_armed_flag
        assert asyncio.run(arm_after_disarm()), "the autopilot is not in standby, so it was armed again"


@contextlib.contextmanager
def run_stacked(firmware, **scenario):
    """A bench run of two boards, each in a simulated world of its own. Yields once they are stacked in the run's."""
    with start_board(firmware, 1, COM_OBL_RC_ACT=5) as lower, start_board(firmware, 2, COM_OBL_RC_ACT=5) as upper:
        settings = {"policy": "stacked", "duration_s": 60, "expect": {"score": {"min": 0}}, **scenario}
        write_files(Path(), [lower.vehicle_config, upper.vehicle_config], {"ulog_limit_s": 0}, **settings)
        with start_run(Path(), "--set-parameters") as run:
            wait_while_running(run, lambda: lower.speed_mps > 1 and lower.height_m > 14)
            time.sleep(1)
            wait_while_running(run, lambda: max(lower.speed_mps, upper.speed_mps) < 0.2)
            yield run
        assert not (lower.armed or upper.armed)


@pytest.mark.usefixtures("faulty_policy_plugins")
@pytest.mark.parametrize("firmware", WALL_CLOCK_BACKENDS)
def test_collision_after_a_stop_is_recorded_and_scored(firmware):
    with run_stacked(firmware) as run:
        assert "not clear of vehicle 1" in get_answers(hil.stop("fleet.yaml", "land"))[1]
        assert hil.stop("fleet.yaml", "land", vehicle=2)["confirmed"]
        result = read_result(run, exit_code=1)
    assert {expectation["measure"]: expectation["held"] for expectation in result["expectations"]}[
        "collisions"
    ] is False


@is_slow
@pytest.mark.usefixtures("faulty_policy_plugins")
@pytest.mark.parametrize("firmware", WALL_CLOCK_BACKENDS)
def test_ctrl_c_lands_stacked_vehicles_on_their_own_pads(firmware):
    with run_stacked(firmware) as run:
        run.send_signal(signal.SIGINT)
        read_result(run, exit_code=130)
    result = json.loads(Path("run/result.json").read_text())
    assert (result["verdict"], result["expectations"]) == ("invalid", [])
    assert result["min_separation_m"] > 4


@is_slow
@pytest.mark.usefixtures("faulty_policy_plugins")
@pytest.mark.parametrize("firmware", WALL_CLOCK_BACKENDS)
def test_stacked_vehicles_land_apart_after_scripted_agent_crashes(firmware):
    events = [{"at_s": 12, "vehicle": vehicle_id, "fault": "agent_crash"} for vehicle_id in (1, 2)]
    with run_stacked(firmware, events=events) as run:
        assert read_result(run)["min_separation_m"] > 4
