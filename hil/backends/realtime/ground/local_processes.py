"""The agent and physics processes that a run starts on this computer."""

import asyncio
import contextlib
import socket
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from firmware_bridge.errors import PortError
from firmware_bridge.process_group import ProcessGroup, read_log_tail
from hil.backends.realtime import autopilots
from hil.backends.realtime.keys import KEY_VARIABLE
from hil.config.fleets import FleetFile
from hil.config.run_config import RunConfig, load_run_config
from hil.cores import SINGLE_THREAD_ENVIRONMENT
from hil.scenario.loading import dump_yaml

_POLL_PERIOD_S = 0.05
_PHYSICS_TIMEOUT_S = 180.0  # Covers a first compilation under load.


@dataclass(frozen=True)
class SignalFiles:
    """The files that pass the scenario, readiness and the task's start time between the ground and physics
    processes.
    """

    directory: Path

    @property
    def scenario(self) -> Path:
        return self.directory / "scenario.yaml"

    def get_ready_path(self, vehicle: int) -> Path:
        return self.directory / f"ready-{vehicle}"

    def announce_task_start(self, at_s: float) -> None:
        (self.directory / "start").symlink_to(repr(at_s))  # Creating a symlink is atomic.

    def read_task_start(self) -> float | None:
        with contextlib.suppress(FileNotFoundError):
            return float(str((self.directory / "start").readlink()))
        return None


class LocalProcesses:
    def __init__(self, fleet_file: FleetFile, stack: contextlib.AsyncExitStack, log_directory: Path | None) -> None:
        self._fleet_file = fleet_file
        # Closed in reverse: agents stop first, while their ports and physics can still accept a last command.
        self._ports = stack.enter_context(contextlib.ExitStack())
        self.children = stack.enter_context(ProcessGroup())
        self._agents = stack.enter_context(ProcessGroup())
        self.log_directory = log_directory or self.children.scratch_directory
        self.signals = SignalFiles(self.children.scratch_directory)
        self._agent_processes: dict[int, subprocess.Popen[bytes]] = {}
        self._physics_processes: dict[int, subprocess.Popen[bytes]] = {}

    def start_physics(self, run_config: RunConfig | None) -> None:
        vehicle_configs = self._fleet_file.fleet.vehicles
        for vehicle, vehicle_config in enumerate(vehicle_configs):
            if vehicle_config.has_our_physics:
                if not self.signals.scenario.exists():
                    physics_config = run_config or load_run_config(
                        "rescue", {"vehicles": len(vehicle_configs), "policy": "scripted"}
                    )
                    self.signals.scenario.write_text(dump_yaml(physics_config.dump_scenario()), encoding="utf-8")
                arguments = vehicle, self.signals.directory, self.log_directory
                self._physics_processes[vehicle] = self.children.spawn_process(
                    self._build_command("physics", *arguments),
                    self._get_log_path("physics", vehicle),
                    environment=SINGLE_THREAD_ENVIRONMENT,
                )

    def start_agent(self, vehicle: int, output_directory: Path, key: str) -> tuple[str, int]:
        """Start the agent process of `vehicle`, and return its host and port."""
        with socket.create_server(("127.0.0.1", 0)) as listener:
            command = self._build_command("agent_service", vehicle, output_directory.resolve(), listener.fileno())
            environment = {**SINGLE_THREAD_ENVIRONMENT, KEY_VARIABLE: key}
            self._agent_processes[vehicle] = self._agents.spawn_process(
                command, self._get_log_path("agent", vehicle), environment=environment, pass_fds=[listener.fileno()]
            )
            return "127.0.0.1", listener.getsockname()[1]

    async def connect_vehicle(self, vehicle: int) -> str:
        """Wait for the vehicle's physics, or hold its shared port open across agents. Return an error, or ""."""
        vehicle_config = self._fleet_file.fleet.vehicles[vehicle]
        if vehicle not in self._physics_processes:
            if sum(other.url == vehicle_config.url for other in self._fleet_file.fleet.vehicles) > 1:
                with contextlib.suppress(PortError):  # Its agent gets the same error, and reports it.
                    self._ports.enter_context(
                        await asyncio.to_thread(autopilots.join_port, self._fleet_file, vehicle_config)
                    )
            return ""
        for _ in range(round(_PHYSICS_TIMEOUT_S / _POLL_PERIOD_S)):
            if self.signals.get_ready_path(vehicle).exists() or self.get_physics_error(vehicle):
                return self.get_physics_error(vehicle)
            await asyncio.sleep(_POLL_PERIOD_S)
        return f"its physics did not start within {_PHYSICS_TIMEOUT_S:g} s"

    def get_physics_error(self, vehicle: int) -> str:
        if vehicle not in self._physics_processes or self._physics_processes[vehicle].poll() is None:
            return ""
        return f"its physics ended: {read_log_tail(self._get_log_path('physics', vehicle), 1)}"

    def is_agent_running(self, vehicle: int) -> bool:
        return self._agent_processes[vehicle].poll() is None

    def read_agent_log_tail(self, vehicle: int) -> str:
        return read_log_tail(self._get_log_path("agent", vehicle), 1)

    def _get_log_path(self, role: str, vehicle: int) -> Path:
        return self.log_directory / f"{role}-{vehicle + 1}.log"

    def _build_command(self, module: str, *arguments: object) -> list[str]:
        # -P keeps the user's working directory from shadowing modules.
        return [
            sys.executable,
            "-P",
            "-m",
            f"hil.backends.realtime.{module}",
            *map(str, (self._fleet_file.path, *arguments)),
        ]
