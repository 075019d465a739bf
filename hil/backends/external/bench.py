"""The autopilots of a `bench` fleet, for programs to command. They follow the wall clock by themselves."""

import asyncio
import contextlib
import math
import time
from collections.abc import AsyncGenerator, AsyncIterator
from dataclasses import replace
from pathlib import Path

from firmware_bridge import TICK_S
from firmware_bridge.arrays import FloatArray
from firmware_bridge.errors import BridgeError
from firmware_bridge.mavlink.companion import CompanionLink
from firmware_bridge.mavlink.identity import format_firmware_name
from firmware_bridge.realtime.vehicle import HEARTBEAT_TIMEOUT_S, RealtimeVehicle
from firmware_bridge.world_frame import WorldFrame
from hil.backends.external.autopilots import AutopilotReport
from hil.backends.realtime import autopilots
from hil.backends.realtime.ground.local_processes import LocalProcesses
from hil.backends.realtime.location import save_pad_height, save_position_offset
from hil.backends.realtime.messages import Check, make_check
from hil.backends.realtime.preflight import firmware, readiness, terrain
from hil.backends.realtime.preflight.checklist import FED_SENSORS_STEADY_S, WARM_UP_TIMEOUT_S
from hil.config.fleets import FleetFile
from hil.config.run_config import RunConfig
from hil.errors import FleetFailedError, NoGoError
from hil.recording.outcome import Outcome
from hil.scenario.schema import Origin

_POSITION_TIMEOUT_S = 5.0
_LANDING_TIMEOUT_S = 180.0
_LAND_COMMAND_INTERVAL_S = 1.0


class BenchAutopilots:
    supports_lockstep = False

    def __init__(self, run_config: RunConfig, fleet_file: FleetFile, local: LocalProcesses) -> None:
        self.urls: list[str] = []
        self.origins: list[Origin] = []
        self.reports: list[AutopilotReport] = []
        self._run_config = run_config
        self._fleet_file = fleet_file
        self._local = local
        self._links: list[CompanionLink] = []
        self._firmware_names: dict[int, str] = {}
        self._position_times_s: list[float] = []

    @classmethod
    @contextlib.asynccontextmanager
    async def open(
        cls, run_config: RunConfig, fleet_file: FleetFile, log_directory: Path
    ) -> AsyncIterator[BenchAutopilots]:
        """Check every autopilot, and only then give each a port for its program. Raises NoGoError."""
        vehicle_configs = fleet_file.fleet.vehicles
        async with contextlib.AsyncExitStack() as stack:
            bench = cls(run_config, fleet_file, LocalProcesses(fleet_file, stack, log_directory))
            for vehicle_config in vehicle_configs:
                stack.enter_context(autopilots.claim_vehicle(fleet_file, vehicle_config))
            bench._local.start_physics(run_config)
            results = await asyncio.gather(*map(bench._check_vehicle, range(len(vehicle_configs))))
            if errors := [
                f"vehicle {index + 1}: {error}" for index, error in enumerate(results) if isinstance(error, str)
            ]:
                raise NoGoError("\n".join(errors))
            for vehicle_config, frame in zip(vehicle_configs, results, strict=True):
                assert isinstance(frame, WorldFrame)
                port = stack.enter_context(autopilots.join_port(fleet_file, vehicle_config))
                link = stack.enter_context(
                    contextlib.closing(CompanionLink(port.fileno(), vehicle_config.system_id, frame))
                )
                bench._add_link(link, frame)
            stack.push_async_callback(bench._land_vehicles)
            while not all(math.isfinite(link.state.stamp_s) for link in bench._links):
                await asyncio.sleep(TICK_S)
                bench._update_reports()
            yield bench

    async def step(self, task_tick: int, wind_mps: FloatArray) -> None:
        """The physics processes derive the wind and the faults from the task's start time."""
        if task_tick == 0:
            self._local.signals.announce_task_start(time.monotonic() - TICK_S)
        self._update_reports()

    async def align_streams(self) -> None:
        pass

    def add_firmware(self, outcome: Outcome) -> Outcome:
        names = dict.fromkeys(name for _, name in sorted(self._firmware_names.items()))
        return replace(outcome, firmware=", ".join(names), firmware_git_hash=self._links[0].firmware_git_hash)

    def _add_link(self, link: CompanionLink, frame: WorldFrame) -> None:
        latitude_deg, longitude_deg, altitude_m = frame.to_geodetic(0, 0, 0)
        self.origins.append(Origin(latitude_deg=latitude_deg, longitude_deg=longitude_deg, altitude_m=altitude_m))
        self.urls.append(link.url)
        self.reports.append(AutopilotReport.from_link(link, list(link.state.estimate)))
        self._links.append(link)
        self._position_times_s.append(time.monotonic())

    def _update_reports(self) -> None:
        now_s = time.monotonic()
        for index, link in enumerate(self._links):
            if math.isfinite(link.state.stamp_s) and link.state.stamp_s != self.reports[index].state.stamp_s:
                self._position_times_s[index] = now_s
            elif now_s - self._position_times_s[index] > _POSITION_TIMEOUT_S:
                cause = self._local.get_physics_error(index) or f"it sent no position for {_POSITION_TIMEOUT_S:g} s"
                raise FleetFailedError(f"vehicle {index + 1}: {cause}")
            self.reports[index] = AutopilotReport.from_link(link, list(link.state.estimate))

    async def _check_vehicle(self, index: int) -> WorldFrame | str:
        """Return the frame in which the vehicle stands on its pad, or why no program may command it."""
        vehicle_config = self._fleet_file.fleet.vehicles[index]
        if error := await self._local.connect_vehicle(index):
            return error
        timeout_s = WARM_UP_TIMEOUT_S if vehicle_config.has_our_physics else HEARTBEAT_TIMEOUT_S
        origin = self._run_config.scenario.origin
        north, east = self._run_config.briefing.area.compute_home_positions(self._run_config.scenario.vehicles)[
            index
        ].tolist()
        try:
            async with (
                autopilots.attach_vehicle(self._fleet_file, vehicle_config, origin, timeout_s) as vehicle,
                contextlib.aclosing(self._iterate_checks(index, vehicle, (north, east))) as checks,
            ):
                async for check in checks:
                    if check.result == "no-go":
                        return f"{check.name}: {check.detail}"
                self._firmware_names[index] = format_firmware_name(vehicle.kind, vehicle.firmware)
                position = vehicle.telemetry.position
                if self._fleet_file.fleet.shared_world:
                    north, east, _ = position
                briefing = self._run_config.briefing
                ground_m = briefing.terrain.get_ground_height(north, east)
                vehicle.shift_frame(north - position[0], east - position[1], ground_m - position[2])
                save_pad_height(self._fleet_file, vehicle_config, briefing, (north, east))
                save_position_offset(self._fleet_file, vehicle_config, vehicle)
                return vehicle.frame
        except BridgeError as error:
            return f"link: {error}"

    async def _iterate_checks(
        self, index: int, vehicle: RealtimeVehicle, pad: tuple[float, float]
    ) -> AsyncGenerator[Check]:
        """Each check assumes that the earlier ones passed."""
        vehicle_config = self._fleet_file.fleet.vehicles[index]
        name = self._fleet_file.get_link_name(vehicle_config)
        yield make_check("identity", await vehicle.read_identity(), f"{name} did not send AUTOPILOT_VERSION")
        yield firmware.check_firmware(vehicle, name)
        yield await firmware.check_sensors(vehicle, vehicle_config, name, "bench")
        yield make_check("disarmed", not vehicle.telemetry.armed, "armed", "Land it: `hil stop FLEET --action land`")
        steady_s = FED_SENSORS_STEADY_S if vehicle_config.feed_sensors else 0
        yield await readiness.check_health(vehicle, WARM_UP_TIMEOUT_S, True, steady_s)
        is_movable = not self._fleet_file.fleet.shared_world
        yield readiness.check_position(vehicle, self._run_config.briefing, pad, is_movable, is_real=False)
        if not vehicle_config.has_our_physics:
            yield terrain.check_own_simulator(terrain.compute_clearances(self._run_config.briefing, index, pad))

    async def _land_vehicles(self) -> None:
        """Leave no board armed. A simulated vehicle ends with the run."""
        links = [
            link
            for link, vehicle_config in zip(self._links, self._fleet_file.fleet.vehicles, strict=True)
            if not vehicle_config.simulated
        ]
        deadline_s = time.monotonic() + _LANDING_TIMEOUT_S
        while (links := [link for link in links if link.state.armed]) and time.monotonic() < deadline_s:
            stamps_s = [link.state.stamp_s for link in links]
            for link in links:
                link.land()
            await asyncio.sleep(_LAND_COMMAND_INTERVAL_S)
            # An autopilot that has fallen silent cannot confirm its landing.
            links = [link for link, stamp_s in zip(links, stamps_s, strict=True) if link.state.stamp_s != stamp_s]
