"""One contract for the mock autopilot and for PX4."""

import asyncio
import contextlib
import math
import socket

import numpy as np
import pytest
from helpers import FLIGHT_BACKENDS, needs_px4

from firmware_bridge.errors import SilentEndpointError
from firmware_bridge.mavlink.lockstep_vehicle import LockstepVehicle
from firmware_bridge.mavlink.modes import Mode
from firmware_bridge.mock_autopilot import MockAutopilot
from firmware_bridge.parameters.text import parse_parameters
from firmware_bridge.sitl.install import find_px4
from firmware_bridge.vehicle_group import NO_WIND, LockstepVehicleGroup
from firmware_bridge.world_frame import WorldFrame

ZURICH = WorldFrame(47.4, 8.5, 488)


@pytest.fixture(params=FLIGHT_BACKENDS)
def launch_group(request, tmp_path):
    px4 = find_px4() if request.param == "sitl" else None
    return lambda *starts, frame=ZURICH: LockstepVehicleGroup.launch_vehicles(
        px4, frame, dict(enumerate(starts or [(0, 0)], 1)), 0, tmp_path
    )


async def run_ticks(group, duration_s, command=lambda vehicle: None, until=None, wind=NO_WIND):
    """Step until `until` holds for every vehicle, or for `duration_s`. Returns the elapsed simulated seconds."""
    for tick in range(round(duration_s * 10)):
        await group.refresh_telemetry()
        if until and all(until(vehicle.telemetry) for vehicle in group.vehicles):
            return tick / 10
        for vehicle in group.vehicles:
            command(vehicle)
        await group.step(wind)
    assert until is None, [
        (vehicle.telemetry, vehicle.rejection_reason, vehicle.status_texts) for vehicle in group.vehicles
    ]
    return duration_s


def command_hover(vehicle):
    vehicle.set_velocity(0, 0, 0)


async def arm_vehicles(group):
    await run_ticks(group, 30, command_hover, until=lambda telemetry: telemetry.armable)
    for vehicle in group.vehicles:
        vehicle.set_mode(Mode.OFFBOARD)
    await run_ticks(
        group, 3, command_hover, until=lambda telemetry: telemetry.mode is Mode.OFFBOARD and telemetry.armable
    )
    await run_ticks(group, 0.5, command_hover)
    for vehicle in group.vehicles:
        vehicle.arm()
    await run_ticks(group, 3, command_hover, until=lambda telemetry: telemetry.armed)


async def take_off(group, height_m=6):
    await arm_vehicles(group)
    await run_ticks(
        group,
        20,
        lambda vehicle: vehicle.set_velocity(0, 0, 2),
        until=lambda telemetry: telemetry.position[2] > height_m,
    )


def make_position_controller(point):
    return lambda vehicle: vehicle.set_velocity(
        *np.clip(0.7 * np.subtract(point, vehicle.telemetry.position), -3, 3).tolist()
    )


@pytest.mark.parametrize("frame", [ZURICH, WorldFrame(-43.5, 172.6, 20)], ids=["zurich", "christchurch"])
async def test_vehicles_30_m_apart_reach_one_world_point(launch_group, frame):
    async with launch_group((0, 0), (0, 30), frame=frame) as group:
        await take_off(group)
        await run_ticks(group, 25, make_position_controller((40, 12, 15)), wind=np.array([3.0, -2.0, 0.0]))
        assert np.linalg.norm(group.truth[:, :3] - (40, 12, 15), axis=1).max() < 1


async def test_velocity_setpoint_is_tracked(launch_group):
    async with launch_group() as group:
        await take_off(group)
        await run_ticks(group, 5, lambda vehicle: vehicle.set_velocity(3, -2, 1))
        await group.refresh_telemetry()
        assert group.truth[0, 3:] == pytest.approx([3, -2, 1], abs=0.2)
        assert group.vehicles[0].telemetry.velocity == pytest.approx(group.truth[0, 3:], abs=0.2)
        assert group.vehicles[0].telemetry.stamp_s == pytest.approx(group.ticks / 10, abs=0.02)


async def test_offboard_does_not_arm_without_setpoints(launch_group):
    async with launch_group() as group:
        vehicle = group.vehicles[0]
        await run_ticks(group, 30, until=lambda telemetry: telemetry.armable)
        vehicle.set_mode(Mode.OFFBOARD)
        await run_ticks(group, 1)
        vehicle.arm()
        await run_ticks(group, 1)
        assert not vehicle.telemetry.armed
        assert vehicle.rejection_reason == "MAV_CMD_COMPONENT_ARM_DISARM: MAV_RESULT_TEMPORARILY_REJECTED"


async def test_an_idle_vehicle_disarms_after_ten_seconds(launch_group):
    async with launch_group() as group:
        await arm_vehicles(group)
        assert 9 < await run_ticks(group, 15, command_hover, until=lambda telemetry: not telemetry.armed) < 12


async def test_vehicle_never_arms_twice(launch_group):
    async with launch_group() as group:
        vehicle = group.vehicles[0]
        await arm_vehicles(group)
        await run_ticks(group, 15, command_hover, until=lambda telemetry: not telemetry.armed and telemetry.armable)
        vehicle.arm()
        await run_ticks(group, 1, command_hover)
        assert not vehicle.telemetry.armed


async def test_disarming_in_the_air_is_refused_and_landing_disarms(launch_group):
    async with launch_group() as group:
        vehicle = group.vehicles[0]
        await take_off(group, 3)
        vehicle.disarm()
        await run_ticks(group, 1, command_hover)
        assert vehicle.telemetry.armed
        assert "REJECTED" in vehicle.rejection_reason
        vehicle.set_mode(Mode.LAND)
        await run_ticks(group, 20, until=lambda telemetry: not telemetry.armed)
        assert group.truth[0, 2] == 0


async def test_offboard_loss_failsafe_is_latched(launch_group):
    async with launch_group() as group:
        await take_off(group)
        await run_ticks(group, 4, lambda vehicle: vehicle.set_velocity(4, 0, 0))
        assert 1 <= await run_ticks(group, 3, until=lambda telemetry: telemetry.mode is Mode.HOLD) < 1.6
        await run_ticks(group, 8, lambda vehicle: vehicle.set_velocity(4, 0, 0))
        assert group.vehicles[0].released
        assert group.vehicles[0].telemetry.mode is Mode.HOLD
        assert np.linalg.norm(group.truth[0, 3:]) < 0.5

        group.vehicles[0].released = False  # The autopilot does not latch its failsafe, so the vehicle must.
        await run_ticks(group, 3, command_hover, until=lambda telemetry: telemetry.mode is Mode.OFFBOARD)


@pytest.mark.parametrize("value", [math.nan, math.inf])
async def test_a_non_finite_setpoint_is_refused(launch_group, value):
    async with launch_group() as group:
        with pytest.raises(ValueError, match="finite"):
            group.vehicles[0].set_velocity(0, value, 0)


async def test_commanding_the_eleventh_of_twelve_moves_only_it(launch_group):
    starts = [(0, 10 * index) for index in range(12)]
    async with launch_group(*starts) as group:
        await take_off(group, 4)
        await run_ticks(group, 5, lambda vehicle: vehicle.set_velocity(3 * (vehicle is group.vehicles[10]), 0, 0))
        distances_m = np.linalg.norm(group.truth[:, :2] - starts, axis=1)
        assert distances_m[10] > 10
        assert np.delete(distances_m, 10).max() < 1


@needs_px4
async def test_px4_applies_startup_parameters_and_opens_no_network_port(tmp_path):
    import psutil

    async with LockstepVehicleGroup.launch_vehicles(find_px4(), ZURICH, {1: (0, 0)}, 0, tmp_path):
        (px4,) = (child for child in psutil.Process().children() if child.name() == "px4")
        assert {connection.laddr.ip for connection in px4.net_connections() if not connection.raddr} == set()
    parameters = parse_parameters((tmp_path / "px4-1.params").read_text())
    assert (parameters["IMU_INTEG_RATE"], parameters["EKF2_MULTI_IMU"]) == (200, 0)


async def test_missing_heartbeat_raises_silent_endpoint_error():
    with contextlib.ExitStack() as stack, pytest.raises(SilentEndpointError, match="no autopilot sent a heartbeat"):
        local_socket, _ = map(stack.enter_context, socket.socketpair())
        async with LockstepVehicle.connect(local_socket.fileno(), ZURICH, timeout_s=0.3):
            pass


async def test_position_timestamps_advance_by_one_tick(launch_group):
    async with launch_group() as group:
        await arm_vehicles(group)
        timestamps_s = []
        await run_ticks(
            group, 15, lambda vehicle: (command_hover(vehicle), timestamps_s.append(vehicle.telemetry.stamp_s))
        )
    assert np.diff(timestamps_s) == pytest.approx(0.1, abs=0.011)


async def test_connections_beyond_the_limit_wait_for_a_free_channel():
    connected = set()
    connection_counts = []

    async def read_north_position(system_id):
        with contextlib.closing(MockAutopilot(system_id, ZURICH, (system_id, 0))) as autopilot:
            async with LockstepVehicle.connect(autopilot.endpoint, ZURICH) as vehicle:
                connected.add(system_id)
                connection_counts.append(len(connected))
                vehicle.request_position()
                await asyncio.gather(vehicle.wait_until_synchronized(), asyncio.sleep(0.3))
                connected.remove(system_id)
                return vehicle.telemetry.position[0]

    assert await asyncio.gather(*map(read_north_position, range(1, 25))) == pytest.approx(range(1, 25), abs=0.1)
    assert max(connection_counts) <= 16
