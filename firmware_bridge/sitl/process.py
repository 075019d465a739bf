"""Starts one stock PX4 process, isolated from any other."""

import contextlib
import os
import random
import socket
import subprocess
import tty
from collections.abc import Mapping
from pathlib import Path

from firmware_bridge.errors import Px4DiedError, Px4MissingError
from firmware_bridge.process_group import ProcessGroup, read_log_tail
from firmware_bridge.sitl.install import VERSION_REQUIREMENT, Px4Install, check_version
from firmware_bridge.sitl.parameters import build_startup_parameters, encode_parameters
from firmware_bridge.vehicle_model import DEFAULT_VEHICLE, VehicleModel

_SIMULATOR_PORT = 4560
_INSTANCES = range(1000, 9000)  # Well above the instance numbers that users start manually.

# PX4 reads PX4_PARAM_*, PX4_SIM_SPEED_FACTOR, `replay` and other variables that change a flight and leave no record.
# So it inherits only the dynamic linker's search path.
_INHERITED_VARIABLES = ("LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH")

_LOG_CLOSE_S = 1.0

# PX4 ignores a PX4_PARAM_ variable that equals the factory default, and its simulator script then changes
# that default. So the parameters are set after that script. They are imported from a file, so that no name or value
# passes through the shell, and one command sets them all.
_SIMULATOR_SCRIPT = """\
ver all > version.txt
. ${R}etc/init.d-posix/px4-rc.simulator
param import startup.bson
"""

# Replaces the stock UDP links, which are costly and would take commands on every network interface.
_MAVLINK_SCRIPT = """\
mavlink start -d {device} -b 921600 -r 80000 -m custom -Z
{streams}
param show -a > parameters.txt
touch booted
"""
_STREAMS_HZ = {"HEARTBEAT": 5, "GLOBAL_POSITION_INT": 0.1, "AUTOPILOT_VERSION": 0.01}
_STATION_STREAMS_HZ = {"ATTITUDE": 5, "VFR_HUD": 2, "SYS_STATUS": 1, "GPS_RAW_INT": 1, "EXTENDED_SYS_STATE": 1}


class Px4Process:
    """`listener` accepts PX4's simulator connection, and `endpoint` is its MAVLink pseudo-terminal."""

    def __init__(
        self,
        install: Px4Install,
        process_group: ProcessGroup,
        system_id: int,
        log: Path,
        ulog_directory: Path | None = None,
        for_station: bool = False,
        vehicle: VehicleModel = DEFAULT_VEHICLE,
    ) -> None:
        """
        Args:
            install: The PX4 installation.
            process_group: The group that owns the process and its working directory.
            system_id: The MAVLink system id.
            log: Receives PX4's console output. Its parameters after the boot go beside it, with the suffix `.params`.
            ulog_directory: Receives its ULog files. None records none.
            for_station: Also stream the messages that a ground station displays.
            vehicle: The type of vehicle that PX4 is configured for.
        """
        self.system_id = system_id
        self.vehicle = vehicle
        self.listener, self._instance = _claim_instance()
        self.endpoint, self._terminal = os.openpty()
        tty.setraw(self._terminal)
        self._log = log
        self._directory = process_group.scratch_directory / f"px4-{system_id}"
        self._directory.mkdir()
        (self._directory / "parameters.txt").symlink_to(log.resolve().with_suffix(".params"))
        self._ulog_directory = ulog_directory and ulog_directory / f"px4-{system_id}"
        if self._ulog_directory:  # Written directly to the run directory, so that they survive a killed run.
            self._ulog_directory.mkdir(parents=True)
            (self._directory / "log").symlink_to(self._ulog_directory)
        self._write_scripts(
            build_startup_parameters(system_id, bool(self._ulog_directory), vehicle),
            _STREAMS_HZ | (_STATION_STREAMS_HZ if for_station else {}),
        )
        environment = _build_environment(install, self._directory, system_id)
        command = [
            str(argument)
            for argument in (install.binary, "-d", "-i", self._instance, "-w", self._directory, install.etc)
        ]
        try:
            self._process = process_group.spawn_process(
                command, log, environment=environment, inherit_environment=False
            )
        except OSError as error:
            raise Px4MissingError(f"PX4 at {install.binary} cannot be run: {error.strerror}") from error
        # Where PX4 may not take real-time priority, this keeps its threads from interrupting each other.
        with contextlib.suppress(OSError, AttributeError):
            os.sched_setscheduler(self._process.pid, os.SCHED_BATCH, os.sched_param(0))

    @property
    def booted(self) -> bool:
        return (self._directory / "booted").exists()

    def check_alive(self) -> None:
        if (status := self._process.poll()) is not None:
            advice = "" if self.booted else f". It did not finish starting, and {VERSION_REQUIREMENT}"
            raise Px4DiedError(f"PX4 {self.system_id} died with status {status}: {read_log_tail(self._log)}{advice}")

    def check_version(self) -> None:
        """Raises Px4MissingError for a release that is too old. Call it once PX4 has connected to `listener`."""
        with contextlib.suppress(FileNotFoundError):
            check_version((self._directory / "version.txt").read_text(errors="replace"))

    def close(self) -> None:
        if self._ulog_directory:
            self._process.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(_LOG_CLOSE_S)
        self._process.kill()
        self._process.wait()
        for runtime_file in _get_runtime_files(self._instance):
            runtime_file.unlink(missing_ok=True)
        self.listener.close()
        os.close(self.endpoint)
        os.close(self._terminal)

    def _write_scripts(self, parameters: Mapping[str, float], streams_hz: Mapping[str, float]) -> None:
        device = os.ttyname(self._terminal)
        streams = "\n".join(f"mavlink stream -d {device} -s {name} -r {rate}" for name, rate in streams_hz.items())
        (self._directory / "px4-rc.mavlink").write_text(_MAVLINK_SCRIPT.format(device=device, streams=streams))
        (self._directory / "startup.bson").write_bytes(encode_parameters(parameters))
        (self._directory / "px4-rc.simulator").write_text(_SIMULATOR_SCRIPT)


def _build_environment(install: Px4Install, working_directory: Path, system_id: int) -> dict[str, str]:
    # PX4 finds its startup scripts on PATH. Ours precede the stock ones, and both precede any on the user's PATH.
    script_directories = working_directory, install.etc / "init.d-posix", install.binary.parent
    return {
        **{name: os.environ[name] for name in _INHERITED_VARIABLES if name in os.environ},
        "PATH": os.pathsep.join([*map(str, script_directories), *os.get_exec_path()]),
        "HOME": str(working_directory),
        "PX4_PARAM_MAV_SYS_ID": str(system_id),  # The simulator module starts before our script sets it.
        "PX4_SIM_MODEL": "none_iris",
        "PX4_SIM_HOST_ADDR": "127.0.0.1",
    }


def _get_runtime_files(instance: int) -> tuple[Path, Path]:
    return Path(f"/tmp/px4_lock-{instance}"), Path(f"/tmp/px4-sock-{instance}")


def _claim_instance() -> tuple[socket.socket, int]:
    """Bind a free instance's simulator port, which reserves the instance against other runs."""
    for instance in random.SystemRandom().sample(_INSTANCES, 200):
        if not any(file.exists() for file in _get_runtime_files(instance)):
            with contextlib.suppress(OSError):
                return socket.create_server(("127.0.0.1", _SIMULATOR_PORT + instance)), instance
    raise Px4MissingError("no PX4 instance number is free. Remove stale /tmp/px4_lock-* and /tmp/px4-sock-* files")
