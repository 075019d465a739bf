"""One contract for the mock autopilot and for PX4, as a user's program sees them through its companion link."""

import asyncio
import contextlib
import math
import socket
from collections import defaultdict

import numpy as np
import psutil
import pytest
from helpers import FLIGHT_BACKENDS
from mavsdk.asyncio import ComponentType, Configuration, Mavsdk
from mavsdk.asyncio.plugins.action import ActionAsync
from mavsdk.asyncio.plugins.telemetry import FlightMode, LandedState, TelemetryAsync
from pymavlink import mavutil
from pymavlink.dialects.v20 import common as mavlink

from firmware_bridge.mavlink.companion import CompanionLink
from firmware_bridge.mavlink.frames import FrameSplitter
from firmware_bridge.mavlink.modes import Mode
from firmware_bridge.sitl.install import find_px4
from firmware_bridge.vehicle_group import CompanionVehicleGroup
from firmware_bridge.world_frame import WorldFrame

ZURICH = WorldFrame(47.4, 8.5, 488)
SYSTEM_ID = 3
PAD = (40, -20)
POSITION_AND_YAW = 0b1001_1111_1000
VELOCITY_ONLY = 0b1101_1100_0111
VELOCITY_AND_ALTITUDE = 0b1101_1110_0011
NAN = math.nan


class Program:
    """A pymavlink client that also steps the clock."""

    def __init__(self, group, udp_socket):
        self.group = group
        self.link = group.links[0]
        self.mav = mavlink.MAVLink(self, 255, 190)
        self.received = defaultdict(list)
        self.socket = udp_socket
        self.autopilot_address = None

    def write(self, data):
        self.socket.sendto(data, self.autopilot_address)

    def get_latest(self, name):
        return self.received[name][-1]

    async def step(self):
        await self.group.step()
        with contextlib.suppress(BlockingIOError):
            while True:
                datagram, self.autopilot_address = self.socket.recvfrom(2048)
                (message,) = self.mav.parse_buffer(datagram)
                self.received[message.get_type()].append(message)

    async def run_for(self, duration_s, send_setpoint=lambda: None):
        for _ in range(round(10 * duration_s)):
            send_setpoint()
            await self.step()

    async def run_until(self, condition, timeout_s=30):
        for _ in range(10 * timeout_s):
            if condition():
                return
            await self.step()
        pytest.fail(f"timed out in {self.link.state}: {self.link.errors}")

    async def wait_for_message(self, name):
        self.received[name].clear()
        await self.run_until(lambda: self.received[name], 3)
        return self.received[name][0]

    async def send_command(self, command, *parameters):
        """Returns the MAV_RESULT."""
        self.mav.command_long_send(SYSTEM_ID, 1, command, 0, *parameters, *[NAN] * (7 - len(parameters)))
        ack = await self.wait_for_message("COMMAND_ACK")
        assert (ack.command, ack.target_system, ack.target_component) == (command, 255, 190)
        return ack.result

    async def take_off(self, height_m):
        assert await self.send_command(mavlink.MAV_CMD_COMPONENT_ARM_DISARM, 1) == mavlink.MAV_RESULT_ACCEPTED
        await self.send_command(mavlink.MAV_CMD_NAV_TAKEOFF, *[NAN] * 6, ZURICH.altitude_m + height_m)
        await self.run_for(2)
        await self.run_until(lambda: self.link.state.mode is Mode.HOLD)

    def send_local_setpoint(self, frame, type_mask, position=(0, 0, 0), velocity=(0, 0, 0), yaw=0):
        self.mav.set_position_target_local_ned_send(
            0, SYSTEM_ID, 1, frame, type_mask, *position, *velocity, 0, 0, 0, yaw, 0
        )


@pytest.fixture(params=FLIGHT_BACKENDS)
def px4(request):
    return find_px4() if request.param == "sitl" else None


@contextlib.asynccontextmanager
async def launch_program(px4, log_directory):
    async with CompanionVehicleGroup.launch_vehicles(px4, ZURICH, {SYSTEM_ID: PAD}, 0, log_directory) as group:
        with socket.socket(type=socket.SOCK_DGRAM | socket.SOCK_NONBLOCK) as udp_socket:
            udp_socket.bind(("127.0.0.1", group.links[0].port))
            program = Program(group, udp_socket)
            await program.run_until(lambda: program.link.state.armable)
            await program.run_for(2)
            yield program


async def test_telemetry_of_each_tick_arrives_before_step_returns(px4, tmp_path):
    async with launch_program(px4, tmp_path) as program:
        for _ in range(20):
            await program.step()
            stamp_ms = program.get_latest("GLOBAL_POSITION_INT").time_boot_ms
            assert stamp_ms == round(1000 * program.link.state.stamp_s)
            assert stamp_ms == pytest.approx(100 * program.group.ticks, abs=20)
        assert not program.received["COMMAND_ACK"]
        assert not [ping for ping in program.received["PING"] if ping.target_system]
        assert mavutil.mode_string_v10(program.get_latest("HEARTBEAT")) == "LOITER"
        local = program.get_latest("LOCAL_POSITION_NED")
        assert (local.x, local.y, local.z) == pytest.approx((0, 0, 0), abs=0.7)
        home = program.get_latest("HOME_POSITION")
        assert ZURICH.to_world(home.latitude / 1e7, home.longitude / 1e7, home.altitude / 1e3) == pytest.approx(
            (*PAD, 0), abs=0.7
        )
        assert 0 < program.get_latest("BATTERY_STATUS").battery_remaining <= 100
        assert program.get_latest("GPS_RAW_INT").fix_type == mavlink.GPS_FIX_TYPE_3D_FIX


async def test_requests_are_answered_or_refused(px4, tmp_path):
    async with launch_program(px4, tmp_path) as program:
        for command, parameters, expected in [
            (mavlink.MAV_CMD_USER_1, (), mavlink.MAV_RESULT_UNSUPPORTED),
            (mavlink.MAV_CMD_REQUEST_MESSAGE, (mavlink.MAVLINK_MSG_ID_AUTOPILOT_VERSION,), mavlink.MAV_RESULT_ACCEPTED),
            (mavlink.MAV_CMD_REQUEST_MESSAGE, (60000,), mavlink.MAV_RESULT_DENIED),
            (mavlink.MAV_CMD_SET_MESSAGE_INTERVAL, (60000, 1e5), mavlink.MAV_RESULT_FAILED),
            (mavlink.MAV_CMD_DO_SET_MODE, (1, 99, 0), mavlink.MAV_RESULT_TEMPORARILY_REJECTED),
        ]:
            assert await program.send_command(command, *parameters) == expected
        assert "MAV_CMD_DO_SET_MODE: MAV_RESULT_TEMPORARILY_REJECTED" in program.link.errors

        await program.send_command(mavlink.MAV_CMD_SET_MESSAGE_INTERVAL, mavlink.MAVLINK_MSG_ID_ATTITUDE, -1)
        await program.send_command(
            mavlink.MAV_CMD_SET_MESSAGE_INTERVAL, mavlink.MAVLINK_MSG_ID_GLOBAL_POSITION_INT, 1e6
        )
        program.received.clear()
        await program.run_for(5)
        assert not program.received["ATTITUDE"]
        assert 4 <= len(program.received["GLOBAL_POSITION_INT"]) <= 6
        assert program.link.state.stamp_s == pytest.approx(program.group.ticks / 10, abs=0.02)

        program.mav.param_request_read_send(SYSTEM_ID, 1, b"RTL_RETURN_ALT", -1)
        assert (await program.wait_for_message("PARAM_VALUE")).param_value == 30
        program.mav.param_request_read_send(SYSTEM_ID, 1, b"NO_SUCH_NAME", -1)
        assert (await program.wait_for_message("PARAM_ERROR")).error == mavlink.MAV_PARAM_ERROR_DOES_NOT_EXIST


async def test_setpoints_in_local_body_and_global_frames(px4, tmp_path):
    async with launch_program(px4, tmp_path) as program:
        group = program.group
        await program.take_off(5)

        def send_position():
            program.send_local_setpoint(mavlink.MAV_FRAME_LOCAL_NED, POSITION_AND_YAW, (10, 5, -8), yaw=math.pi / 2)

        await program.run_for(1, send_position)
        program.mav.set_mode_send(SYSTEM_ID, mavlink.MAV_MODE_FLAG_CUSTOM_MODE_ENABLED, Mode.OFFBOARD)
        await program.run_for(10, send_position)
        assert group.truth[0, :3] == pytest.approx((50, -15, 8), abs=1)
        assert program.get_latest("ATTITUDE").yaw == pytest.approx(math.pi / 2, abs=0.1)

        def send_forward_velocity():
            program.send_local_setpoint(mavlink.MAV_FRAME_BODY_NED, VELOCITY_ONLY, velocity=(4, 0, 0))

        await program.run_for(0.8, send_forward_velocity)
        assert program.get_latest("ATTITUDE").pitch < -0.1
        await program.run_for(5, send_forward_velocity)
        assert group.truth[0, 3:] == pytest.approx((0, 4, 0), abs=0.5)

        def send_excessive_velocity():
            program.send_local_setpoint(mavlink.MAV_FRAME_LOCAL_NED, VELOCITY_AND_ALTITUDE, (0, 0, -12), (-30, 0, 0))

        await program.run_for(8, send_excessive_velocity)
        assert group.truth[0, 2:4] == pytest.approx((12, -12), abs=1)

        latitude, longitude, _ = ZURICH.to_geodetic(0, 0, 0)
        target = mavlink.MAV_FRAME_GLOBAL_INT, POSITION_AND_YAW, round(latitude * 1e7), round(longitude * 1e7), 498
        await program.run_for(
            16, lambda: program.mav.set_position_target_global_int_send(0, SYSTEM_ID, 1, *target, *[0] * 8)
        )
        assert group.truth[0, :3] == pytest.approx((0, 0, 10), abs=1)

        await program.run_for(2, lambda: program.send_local_setpoint(mavlink.MAV_FRAME_LOCAL_ENU, VELOCITY_ONLY))
        assert "frame 4 unsupported" in "".join(message.text for message in program.received["STATUSTEXT"])
        assert program.link.state.in_failsafe


async def test_return_climbs_to_return_altitude_and_allows_arming_again(px4, tmp_path):
    async with launch_program(px4, tmp_path) as program:
        group = program.group
        await program.take_off(5)
        program.mav.param_set_send(SYSTEM_ID, 1, b"RTL_RETURN_ALT", 12, mavlink.MAV_PARAM_TYPE_REAL32)
        latitude, longitude, altitude = ZURICH.to_geodetic(70, -20, 6)
        location = round(latitude * 1e7), round(longitude * 1e7), altitude
        program.mav.command_int_send(SYSTEM_ID, 1, 0, mavlink.MAV_CMD_DO_REPOSITION, 0, 0, -1, 1, 0, NAN, *location)
        await program.run_for(16)
        assert group.truth[0, :3] == pytest.approx((70, -20, 6), abs=1)

        await program.send_command(mavlink.MAV_CMD_NAV_RETURN_TO_LAUNCH)
        await program.run_until(lambda: group.truth[0, 0] < 55)
        assert group.truth[0, 2] == pytest.approx(12, abs=1.2)
        await program.run_until(lambda: not program.link.state.armed, 60)
        assert group.truth[0, :3] == pytest.approx((*PAD, 0), abs=1)
        await program.run_until(lambda: program.link.state.armable, 5)


async def test_forced_disarming_in_the_air_drops_the_vehicle(px4, tmp_path):
    async with launch_program(px4, tmp_path) as program:
        await program.take_off(5)
        disarm = mavlink.MAV_CMD_COMPONENT_ARM_DISARM, 0
        assert await program.send_command(*disarm) == mavlink.MAV_RESULT_TEMPORARILY_REJECTED
        assert await program.send_command(*disarm, 21196) == mavlink.MAV_RESULT_ACCEPTED
        await program.run_for(3)
        assert program.group.truth[0, 2] == pytest.approx(0, abs=0.1)


async def test_take_off_altitude_is_above_mean_sea_level(px4, tmp_path):
    async with launch_program(px4, tmp_path) as program:
        await program.send_command(mavlink.MAV_CMD_COMPONENT_ARM_DISARM, 1)
        await program.send_command(mavlink.MAV_CMD_NAV_TAKEOFF, *[NAN] * 6, 10)
        await program.run_for(8)
        assert program.group.truth[0, 2] < 0.5
        assert "Already higher than takeoff altitude" in program.link.errors


async def wait_for_value(subscription, condition):
    async with contextlib.aclosing(subscription):
        async for value in subscription:
            if condition(value):
                return value
    pytest.fail("the subscription ended")


async def fly_with_mavsdk(group):
    async with Mavsdk(Configuration.create_with_component_type(ComponentType.COMPANION_COMPUTER)) as mavsdk:
        await mavsdk.add_any_connection(group.links[0].url)
        system = await mavsdk.first_autopilot(30)
        action = ActionAsync(system)
        telemetry = TelemetryAsync(system)
        await wait_for_value(telemetry.subscribe_health_all_ok(), bool)
        await wait_for_value(telemetry.subscribe_battery(), lambda battery: 0 < battery.remaining_percent <= 100)
        home = await wait_for_value(telemetry.subscribe_home(), bool)
        await action.set_takeoff_altitude(4)
        assert await action.get_takeoff_altitude() == 4
        await action.arm()
        await action.takeoff()
        await wait_for_value(telemetry.subscribe_landed_state(), lambda state: state == LandedState.IN_AIR)
        await wait_for_value(telemetry.subscribe_flight_mode(), lambda mode: mode == FlightMode.HOLD)
        assert group.truth[0, 2] == pytest.approx(4, abs=1)
        await action.goto_location(home.latitude_deg + 1e-4, home.longitude_deg, home.absolute_altitude_m + 4, 0)
        await wait_for_value(telemetry.subscribe_position_velocity_ned(), lambda state: state.position.north_m > 10)
        await action.hold()
        await action.land()
        await wait_for_value(telemetry.subscribe_in_air(), lambda is_in_air: not is_in_air)
        await wait_for_value(telemetry.subscribe_armed(), lambda is_armed: not is_armed)


async def test_mavsdk_action_and_telemetry_plugins(px4, tmp_path):
    async with CompanionVehicleGroup.launch_vehicles(px4, ZURICH, {SYSTEM_ID: PAD}, 0, tmp_path) as group:
        async with asyncio.timeout(120), asyncio.TaskGroup() as tasks:
            flight = tasks.create_task(fly_with_mavsdk(group))
            while not flight.done():
                await group.step()
                await asyncio.sleep(0.01)
        assert group.truth[0, :3] == pytest.approx((51, -20, 0), abs=2)


async def test_links_have_distinct_ports_and_bind_only_loopback(tmp_path):
    starts = dict.fromkeys(range(1, 21), (0, 0))
    sockets_before = set(psutil.Process().net_connections())
    async with CompanionVehicleGroup.launch_vehicles(None, ZURICH, starts, 0, tmp_path) as group:
        assert len({link.port for link in group.links}) == 20
        assert {entry.laddr.ip for entry in set(psutil.Process().net_connections()) - sockets_before} == {"127.0.0.1"}
        with socket.socket() as reservation, pytest.raises(OSError, match="in use"):
            reservation.bind(("127.0.0.1", group.links[0].port))


async def test_link_relays_only_its_own_system_and_program():
    """A bench link is shared, starts in the middle of a frame, and can carry simulated sensors."""

    def pack_heartbeat(system_id):
        return mavlink.MAVLink_heartbeat_message(2, 12, 0, 0, 3, 3).pack(mavlink.MAVLink(None, system_id, 1))

    def pack_arm_command(target_system):
        command = mavlink.MAVLink_command_long_message(target_system, 1, 400, 0, 1, *[0] * 6)
        return command.pack(mavlink.MAVLink(None, 255, 190))

    actuators = mavlink.MAVLink_hil_actuator_controls_message(0, [0] * 16, 0, 0).pack(mavlink.MAVLink(None, 3, 1))
    loop = asyncio.get_running_loop()
    with contextlib.ExitStack() as stack:
        board, stream = map(stack.enter_context, socket.socketpair(type=socket.SOCK_STREAM | socket.SOCK_NONBLOCK))
        link = stack.enter_context(contextlib.closing(CompanionLink(stream.fileno(), 3, ZURICH)))
        program = stack.enter_context(socket.socket(type=socket.SOCK_DGRAM | socket.SOCK_NONBLOCK))
        other_client = stack.enter_context(socket.socket(type=socket.SOCK_DGRAM))
        program.bind(("127.0.0.1", link.port))
        board.recv(65536)
        board.send(b"\x01\x02\x03" + pack_heartbeat(4) + actuators + pack_heartbeat(3))
        datagram, link_address = await loop.sock_recvfrom(program, 2048)
        assert datagram == pack_heartbeat(3)

        other_client.sendto(pack_arm_command(0), link_address)
        for datagram in (b"not MAVLink", pack_arm_command(4), pack_arm_command(3)):
            program.sendto(datagram, link_address)
        assert await loop.sock_recv(board, 65536) == pack_arm_command(3)
        assert link.received_count == 1


def test_frame_splitter_skips_bytes_between_frames_for_any_chunking():
    rng = np.random.default_rng(0)
    encoder = mavlink.MAVLink(None, 1, 1)
    for _ in range(50):
        expected = [mavlink.MAVLink_ping_message(int(rng.integers(2**40)), 1, 0, 0).pack(encoder) for _ in range(5)]
        data = b"".join(bytes(rng.integers(0xFD, size=rng.integers(4), dtype=np.uint8)) + frame for frame in expected)
        splitter = FrameSplitter()
        chunks = np.split(np.frombuffer(data, np.uint8), np.sort(rng.integers(len(data), size=6)))
        assert [frame for chunk in chunks for frame in splitter.feed_bytes(chunk.tobytes())] == expected


async def test_mock_survives_arbitrary_command_and_setpoint_values(tmp_path):
    rng = np.random.default_rng(0)
    values = [0, 1, -1, 4, 6, 33, 500, 3e38, -3e38, math.inf, -math.inf, NAN]
    async with launch_program(None, tmp_path) as program:
        await program.take_off(5)
        for _ in range(300):
            command = int(rng.choice([20, 22, 176, 178, 192, 511, 512]))
            program.mav.command_long_send(SYSTEM_ID, 1, command, 0, *rng.choice(values, 7))
            program.mav.set_mode_send(SYSTEM_ID, 1, rng.choice([Mode.OFFBOARD, 0]))
            position, velocity = rng.choice(values, (2, 3))
            program.send_local_setpoint(rng.choice([1, 8]), rng.integers(4096), position, velocity, rng.choice(values))
            await program.step()
            assert np.linalg.norm(program.group.truth[0, 3:]) < 20
