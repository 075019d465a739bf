"""Simulated boards: an autopilot on the wall clock, behind an emulated cable that ends in a pseudo-terminal."""

import asyncio
import contextlib
import math
import os
import select
import socket
import threading
import time
import tty
from collections import defaultdict
from pathlib import Path

import numpy as np
from helpers import find_free_port, wait_until
from pymavlink.dialects.v20 import common as mavlink

from firmware_bridge.dynamics import response
from firmware_bridge.faults import NO_FAULTS
from firmware_bridge.mavlink.modes import Mode
from firmware_bridge.mock_autopilot import MockAutopilot
from firmware_bridge.process_group import ProcessGroup
from firmware_bridge.realtime.priority import set_realtime_priority
from firmware_bridge.sitl.install import find_px4
from firmware_bridge.sitl.process import _claim_instance, _get_runtime_files
from firmware_bridge.world_frame import WorldFrame
from hil.scenario.schema import Origin

FRAME = WorldFrame(**Origin().model_dump())
PILOT_ID = 255
_SENSORS = ("HIL_SENSOR", "HIL_GPS")


@contextlib.contextmanager
def open_terminal():
    """Yield the master descriptor of a pseudo-terminal, and the path of its device."""
    master_fd, slave_fd = os.openpty()
    tty.setraw(slave_fd)
    os.set_blocking(master_fd, False)
    try:
        yield master_fd, os.ttyname(slave_fd)
    finally:
        os.close(master_fd)
        os.close(slave_fd)


@contextlib.contextmanager
def repeat_in_thread(step):
    stop = threading.Event()

    def run_steps():
        set_realtime_priority(
            threading.get_native_id()
        )  # A real cable and a real board do not compete for this processor.
        while not stop.is_set():
            step()

    thread = threading.Thread(target=run_steps, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def write_bytes(descriptor, data):
    with contextlib.suppress(OSError):
        os.write(descriptor, data)


def create_parser():
    mavlink_parser = mavlink.MAVLink(None, PILOT_ID, 190)
    mavlink_parser.robust_parsing = True
    return mavlink_parser


class Wire:
    """One direction of a serial line. What does not fit its buffer is lost."""

    def __init__(self, descriptor, bytes_per_s):
        self._descriptor = descriptor
        self._bytes_per_s = bytes_per_s
        self._free_at = 0
        self.queue = []

    def enqueue_packet(self, packet):
        now = time.monotonic()
        if (self._free_at - now) * self._bytes_per_s < 4096:
            self._free_at = max(self._free_at, now) + len(packet) / self._bytes_per_s
            self.queue.append((self._free_at, packet))

    def deliver_due_packets(self):
        while self.queue and self.queue[0][0] <= time.monotonic():
            write_bytes(self._descriptor, self.queue.pop(0)[1])


class Cable:
    """Limits the rate of both directions and logs them, even when unplugged. It can also send as the pilot."""

    def __init__(self, board_fd, host, url, system_id, baud, simulator=None):
        self.url = url
        self.system_id = system_id
        self.is_unplugged = False
        self.rewrite = lambda message: False
        self.on_host_message = lambda message: None
        """`rewrite` returns whether it changed an autopilot message. `on_host_message` observes the host's."""
        self.from_autopilot = defaultdict(list)
        self.from_host = defaultdict(list)
        """Lists of (time, message) by message type."""
        self._board = board_fd
        self._host = host
        self._simulator = simulator
        self._uplink = Wire(board_fd, baud / 10)
        self._downlink = Wire(host, baud / 10)
        self._parsers = {
            descriptor: create_parser() for descriptor in (board_fd, host, simulator) if descriptor is not None
        }

    def forward_bytes(self):
        due = [wire.queue[0][0] - time.monotonic() for wire in (self._uplink, self._downlink) if wire.queue]
        for descriptor in select.select(list(self._parsers), [], [], max(min(due, default=0.1), 0))[0]:
            with contextlib.suppress(OSError):
                for message in self._parsers[descriptor].parse_buffer(os.read(descriptor, 65536)) or ():
                    self._forward_message(descriptor, message)
        self._uplink.deliver_due_packets()
        self._downlink.deliver_due_packets()

    def _forward_message(self, descriptor, message):
        name = message.get_type()
        packet = bytes(message.get_msgbuf())
        if name in _SENSORS:  # SITL takes these on its simulator port, where a board takes them on this one.
            write_bytes(self._simulator, packet)
        elif descriptor == self._simulator:
            if name == "HIL_ACTUATOR_CONTROLS":
                write_bytes(self._host, packet)
        else:
            (self.from_host if descriptor == self._host else self.from_autopilot)[name].append(
                (time.monotonic(), message)
            )
            if descriptor == self._host:
                self.on_host_message(message)
            elif self.rewrite(message):
                packet = message.pack(mavlink.MAVLink(None, self.system_id, 1))
            if not self.is_unplugged:
                (self._uplink if descriptor == self._host else self._downlink).enqueue_packet(packet)

    def send_as_pilot(self, message):
        write_bytes(self._board, message.pack(create_parser()))

    def send_command(self, command, *parameters):
        padded = [*parameters, *[0] * 7][:7]
        self.send_as_pilot(mavlink.MAVLink_command_long_message(self.system_id, 1, command, 0, *padded))

    def read_parameter(self, name, value_type=np.int32):
        def request_value():
            self.send_as_pilot(mavlink.MAVLink_param_request_read_message(self.system_id, 1, name.encode(), -1))
            time.sleep(0.1)
            return [
                reply
                for at, reply in self.from_autopilot["PARAM_VALUE"]
                if at > requested_at and reply.param_id == name
            ]

        requested_at = time.monotonic()
        return np.float32(wait_until(request_value, 10)[-1].param_value).view(value_type).item()

    def set_parameter(self, name, value):
        as_float = np.int32(value).view(np.float32).item()
        value_type = mavlink.MAV_PARAM_TYPE_INT32
        self.send_as_pilot(mavlink.MAVLink_param_set_message(self.system_id, 1, name.encode(), as_float, value_type))

    def set_mode(self, mode):
        self.send_command(mavlink.MAV_CMD_DO_SET_MODE, mavlink.MAV_MODE_FLAG_CUSTOM_MODE_ENABLED, *mode.to_command())

    @property
    def vehicle_config(self):
        return {"system_id": self.system_id, "url": self.url}

    @property
    def height_m(self):
        return sum(fix.relative_alt for _, fix in self.from_autopilot["GLOBAL_POSITION_INT"][-1:]) / 1e3

    @property
    def modes(self):
        return [(at, Mode(heartbeat.custom_mode)) for at, heartbeat in self.from_autopilot["HEARTBEAT"]]

    @property
    def armed(self):
        return any(
            heartbeat.base_mode & mavlink.MAV_MODE_FLAG_SAFETY_ARMED
            for _, heartbeat in self.from_autopilot["HEARTBEAT"][-1:]
        )

    @property
    def speed_mps(self):
        return sum(math.hypot(fix.vx, fix.vy) for _, fix in self.from_autopilot["GLOBAL_POSITION_INT"][-1:]) / 100

    def get_commands(self, command):
        return [(at, message) for at, message in self.from_host["COMMAND_LONG"] if message.command == command]


@contextlib.contextmanager
def _start_mock_autopilot(system_id, start):
    response.compile_kernels()
    loop = asyncio.new_event_loop()

    async def create_autopilot():
        return MockAutopilot(system_id, FRAME, start)

    async def step_autopilot():
        nonlocal due_at
        autopilot.step(np.zeros(3), NO_FAULTS)
        due_at += 0.1
        await asyncio.sleep(due_at - time.monotonic())

    autopilot = loop.run_until_complete(create_autopilot())
    due_at = time.monotonic()
    loop.run_until_complete(step_autopilot())
    with (
        contextlib.closing(loop),
        contextlib.closing(autopilot),
        repeat_in_thread(lambda: loop.run_until_complete(step_autopilot())),
    ):
        yield autopilot.endpoint, None


@contextlib.contextmanager
def start_px4(system_id, start=(0, 0), streams="custom", fed=False, udp_port=None, **parameters):
    """Stock PX4 with its own simulator, SIH, unless it is `fed`."""
    install = find_px4()
    (listener, instance) = _claim_instance()
    latitude, longitude, _ = FRAME.to_geodetic(*start, 0)
    with listener, open_terminal() as (board_fd, device), ProcessGroup() as children, contextlib.ExitStack() as stack:
        link = f"-u {find_free_port()}" if udp_port else f"-d {device}"
        options = f"-o {udp_port} -r 4000000" if udp_port else "-b 921600 -r 80000 -Z"
        (children.scratch_directory / "px4-rc.mavlink").write_text(
            f"mavlink start {link} {options} -m {streams}\nmavlink stream {link} -s HEARTBEAT -r 10\ntouch booted\n"
        )
        parameters = {
            "MAV_SYS_ID": system_id,
            "IMU_GYRO_RATEMAX": 200,
            "IMU_INTEG_RATE": 200,
            "SDLOG_MODE": 0,
            "SDLOG_BACKEND": 0,
            **parameters,
        }
        (children.scratch_directory / "px4-rc.simulator").write_text(
            ". ${R}etc/init.d-posix/px4-rc.simulator\nparam set EKF2_MULTI_IMU 0\nparam set SENS_IMU_MODE 1\n"
            + "".join(f"param set {name} {value}\n" for name, value in parameters.items())
        )
        environment = {
            "PATH": f"{children.scratch_directory}:{os.environ['PATH']}",
            "PX4_SIM_MODEL": "none_iris" if fed else "sihsim_quadx",
            "PX4_SIM_HOST_ADDR": "127.0.0.1",
            "PX4_HOME_LAT": f"{latitude:.7f}",
            "PX4_HOME_LON": f"{longitude:.7f}",
        }
        command = [install.binary, "-d", "-i", str(instance), "-w", children.scratch_directory, install.etc]
        process = children.spawn_process(command, Path(f"px4-{instance}.log").resolve(), environment=environment)
        for runtime_file in _get_runtime_files(instance):
            stack.callback(runtime_file.unlink, missing_ok=True)
        stack.callback(process.kill)
        if fed:
            listener.settimeout(60)
            simulator = stack.enter_context(listener.accept()[0])
            simulator.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        else:
            wait_until((children.scratch_directory / "booted").exists)
        yield board_fd, simulator.fileno() if fed else None


@contextlib.contextmanager
def _connect_udp(port):
    with socket.socket(type=socket.SOCK_DGRAM) as link:
        link.connect(("127.0.0.1", port))
        yield link.fileno(), f"udpin://127.0.0.1:{port}"


@contextlib.contextmanager
def start_board(firmware, system_id=1, start=(0, 0), baud=921600, udp_port=None, **settings):
    """Yield the Cable of a `builtin` or `sitl` autopilot. Boards may share a `udp_port` instead of using terminals."""
    autopilot = (
        start_px4(system_id, start, **settings) if firmware == "sitl" else _start_mock_autopilot(system_id, start)
    )
    with autopilot as (descriptor, simulator), _connect_udp(udp_port) if udp_port else open_terminal() as (host, name):
        cable = Cable(descriptor, host, name if udp_port else f"serial://{name}:{baud}", system_id, baud, simulator)
        with repeat_in_thread(cable.forward_bytes):
            yield cable


@contextlib.contextmanager
def start_radios(count, byte_error_rate, seed=0):
    """Yield the URLs of terminals that broadcast to each other with bit errors, and the list of sent chunks."""
    random = np.random.default_rng(seed)
    sent = []
    with contextlib.ExitStack() as stack:
        devices = dict(stack.enter_context(open_terminal()) for _ in range(count))

        def forward_bytes():
            for source in select.select(list(devices), [], [], 0.1)[0]:
                sent.append(os.read(source, 4096))
                data = np.frombuffer(sent[-1], np.uint8)
                for descriptor in set(devices) - {source}:
                    flips = (random.random(len(data)) < byte_error_rate) << random.integers(0, 8, len(data))
                    write_bytes(descriptor, (data ^ flips.astype(np.uint8)).tobytes())

        with repeat_in_thread(forward_bytes):
            yield [f"serial://{device}:57600" for device in devices.values()], sent
