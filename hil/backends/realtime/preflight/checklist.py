"""Runs one vehicle's preflight checks in order, and keeps their results. No check changes a parameter."""

import asyncio
import contextlib
import math
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from firmware_bridge import TICK_S
from firmware_bridge.arrays import FloatArray
from firmware_bridge.errors import BridgeError
from firmware_bridge.mavlink.identity import AutopilotKind, parse_version
from firmware_bridge.realtime.link_measurement import measure_link
from firmware_bridge.realtime.priority import use_realtime_priority
from firmware_bridge.realtime.transfers import ParameterClient, read_rally_points
from firmware_bridge.realtime.urls import Url
from firmware_bridge.realtime.vehicle import HEARTBEAT_TIMEOUT_S, RealtimeVehicle
from hil.backends.realtime import autopilots
from hil.backends.realtime.agent_service.buffered_transport import BufferedTransport, create_transport
from hil.backends.realtime.keys import derive_key
from hil.backends.realtime.messages import Check, OpenRequest, make_check
from hil.backends.realtime.preflight import (
    computer,
    failsafes,
    fence,
    firmware,
    limits,
    link,
    readiness,
    safety_pilot,
    terrain,
)
from hil.config.fleets import FleetFile
from hil.config.run_config import RunConfig, load_run_config
from hil.errors import InputError
from hil.scenario.fleet import RADIO_SCHEMES, Fleet
from hil.scenario.loading import dump_yaml

_HEALTH_TIMEOUT_S = 8.0
WARM_UP_TIMEOUT_S = 120.0
_RADIO_TIMEOUT_S = 5.0
FED_SENSORS_STEADY_S = 20.0  # Soon after its sensors start, PX4 can report ready and then unready.


@dataclass(frozen=True)
class AgentConfig:
    """The start-up configuration of an agent process. `vehicle` counts from 0."""

    fleet_file: FleetFile
    vehicle: int
    output_directory: Path
    key: str
    policy: str | None = None
    """The policy's path on this computer, if it differs from the path on the ground station."""
    task: str | None = None
    """The same for a task file, as `file.py:NAME`."""


class Checklist:
    def __init__(self, agent_config: AgentConfig, request: OpenRequest) -> None:
        self.checks: list[Check] = []
        self.fleet = Fleet.model_validate(request.fleet)
        self.vehicle_config = agent_config.fleet_file.fleet.vehicles[agent_config.vehicle]
        self.name = agent_config.fleet_file.get_link_name(self.vehicle_config)
        self.stop_flag = autopilots.get_stop_flag_path(agent_config.fleet_file, self.vehicle_config)
        self.run_config: RunConfig | None = None
        self.buffered_transport: BufferedTransport | None = None
        self.changes: dict[str, float] = {}
        """The parameter changes that the flight needs, and that the operator consented to."""
        self.position_m: tuple[float, float] | None = None
        """North and east of the take-off position."""
        self.vehicle: RealtimeVehicle
        self._agent_config = agent_config
        self._request = request
        self._discovery_task: asyncio.Task[None] | None = None
        self._rally_points_m: list[tuple[float, float]] = []
        self._is_return_unsafe = False
        self._clearances: terrain.Clearances | None = None

    async def run_quick_checks(self, stack: contextlib.AsyncExitStack) -> None:
        """Run the checks that need no compiler. The radio and the autopilot link stay open until `stack` closes."""
        with self._record_errors_as_no_go("bundle"):
            self.run_config = self._load_run_config()
            self.checks.append(computer.check_bundle(self.run_config, self._request.fingerprint))
        self.checks.append(
            computer.check_disk(
                self._agent_config.output_directory, self.run_config.scenario.duration_s if self.run_config else 0
            )
        )
        if self.run_config and not self._request.shadow:
            await self._update_clearances(self.run_config, self._get_pad(self.run_config))
        with self._record_errors_as_no_go("radio"):
            await self._open_radio(stack)
        with self._record_errors_as_no_go("link"), use_realtime_priority():
            await self._inspect_autopilot(stack)
        self._check_terrain()  # Last, since a no-go ends the inspection.

    async def run_extended_checks(self) -> None:
        """Run the checks that wait for the autopilot's estimator, or that need the policy."""
        vehicle = self.vehicle
        request = self._request
        add_check = self.checks.append
        add_check(
            await readiness.check_health(
                vehicle,
                WARM_UP_TIMEOUT_S if self.vehicle_config.has_our_physics else _HEALTH_TIMEOUT_S,
                not request.shadow,
                FED_SENSORS_STEADY_S if self.vehicle_config.feed_sensors else 0,
            )
        )
        if self._has_failed:
            return
        if all(check.name != "telemetry" for check in self.checks):
            with use_realtime_priority():
                add_check(
                    link.check_telemetry(await measure_link(vehicle, self._telemetry_hz), self.name, self._telemetry_hz)
                )
        if self._is_field_px4 and not self.vehicle_config.simulated:
            add_check(await readiness.check_battery(vehicle))
        if self._needs_pilot:
            with self._record_errors_as_no_go("pilot"):
                add_check(await safety_pilot.check_pilot(vehicle))
        if self.run_config and not request.shadow:
            briefing = self.run_config.briefing
            north, east = self._get_pad(self.run_config)
            add_check(
                readiness.check_position(
                    vehicle, briefing, (north, east), self._is_movable, vehicle.kind is AutopilotKind.REAL
                )
            )
            self.position_m = (north, east) if self._is_movable else vehicle.telemetry.position[:2]
            if self._is_field_px4 and not self._has_failed:
                await self._recheck_return()
        if self.buffered_transport:
            add_check(await self._check_radio(self.buffered_transport))
        if self.run_config and not self._has_failed:
            add_check(await asyncio.to_thread(computer.check_inference, self.run_config, request.vehicle))

    def align_home_position(self, pad: FloatArray) -> None:
        """Shift the vehicle's frame so that it stands on `pad`, or move `pad` (north, east in m) to the vehicle.

        Its height then starts at the terrain's, which is more accurate than the GPS altitude.
        """
        if self._discovery_task:
            self._discovery_task.cancel()
        vehicle = self.vehicle
        (north, east, up) = self.vehicle.telemetry.position
        if not self._is_movable:
            pad[:] = north, east
        assert self.run_config
        ground_m = self.run_config.briefing.terrain.get_ground_height(*pad)
        vehicle.shift_frame(pad[0] - north, pad[1] - east, 0 if vehicle.telemetry.armed else ground_m - up)

    @property
    def _telemetry_hz(self) -> int:
        """A simulated vehicle updates once a tick, and a request may just miss an update."""
        return round(0.5 / TICK_S) if self.vehicle_config.simulated else self.fleet.control_hz

    @property
    def _is_field_px4(self) -> bool:
        return self._request.backend == "field" and self.vehicle.kind is not AutopilotKind.MOCK

    @property
    def _needs_pilot(self) -> bool:
        return self._is_field_px4 and not (self.vehicle_config.simulated or self._request.shadow)

    @property
    def _is_movable(self) -> bool:
        return self._request.backend == "bench" and not self.fleet.shared_world

    @property
    def _has_failed(self) -> bool:
        return any(check.result == "no-go" for check in self.checks)

    @contextlib.contextmanager
    def _record_errors_as_no_go(self, name: str) -> Iterator[None]:
        try:
            yield
        except (BridgeError, InputError) as error:
            self.checks.append(make_check(name, False, str(error)))

    def _load_run_config(self) -> RunConfig | None:
        if self._request.scenario is None:
            return None
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory) / "scenario.yaml"
            path.write_text(dump_yaml(self._request.scenario), encoding="utf-8")
            overrides = {
                "task": self._agent_config.task,
                "policy": self._agent_config.policy,
                "policy_arguments": self._request.scenario.get(
                    "policy_arguments"
                ),  # The local path is the same policy.
            }
            return load_run_config(path, overrides)

    async def _open_radio(self, stack: contextlib.AsyncExitStack) -> None:
        request = self._request
        radio = self.vehicle_config.radio or ""
        transport = create_transport(self.vehicle_config, request, len(self.fleet.vehicles))
        if transport:
            buffered_transport = BufferedTransport(
                transport, request, derive_key(self._agent_config.key, f"beacons {request.run_id}")
            )
            self.buffered_transport = await stack.enter_async_context(buffered_transport.open_connection())
            if radio:
                self._discovery_task = asyncio.create_task(buffered_transport.send_discovery_beacons())
                stack.callback(self._discovery_task.cancel)
        if self.run_config and radio.startswith("serial"):
            self.checks.append(computer.check_radio_rate(Url.parse(radio, RADIO_SCHEMES), self.run_config))

    async def _check_radio(self, buffered_transport: BufferedTransport) -> Check:
        peer_count = len(self.fleet.vehicles) - 1 if self.vehicle_config.radio else 0
        name = self.vehicle_config.radio or "the run's proxy"
        await self.vehicle.retry_until(
            self.vehicle.poll_telemetry,
            lambda: buffered_transport.ready.is_set() and len(buffered_transport.discovered_peers) >= peer_count,
            _RADIO_TIMEOUT_S,
        )
        if not buffered_transport.ready.is_set():
            return make_check("radio", False, f"{name} cannot be reached", "Check its address and login")
        discovered_count = len(buffered_transport.discovered_peers)
        detail = f"{name} hears {discovered_count} of {peer_count} teammates" if peer_count else f"{name} is open"
        return make_check(
            "radio", discovered_count >= peer_count, detail, "Check the radios' settings, and that all share one key"
        )

    async def _inspect_autopilot(self, stack: contextlib.AsyncExitStack) -> None:
        agent_config = self._agent_config
        request = self._request
        vehicle_config = self.vehicle_config
        name = self.name
        add_check = self.checks.append
        stack.enter_context(autopilots.claim_vehicle(agent_config.fleet_file, vehicle_config))
        self.stop_flag.unlink(missing_ok=True)
        origin = self.run_config.scenario.origin if self.run_config else None
        timeout_s = (
            WARM_UP_TIMEOUT_S
            if vehicle_config.simulated
            else HEARTBEAT_TIMEOUT_S * (2 if vehicle_config.feed_sensors else 1)
        )
        vehicle = await stack.enter_async_context(
            autopilots.attach_vehicle(agent_config.fleet_file, vehicle_config, origin, timeout_s)
        )
        self.vehicle = vehicle
        self.checks += await link.check_link(vehicle, name, self._telemetry_hz, stack)
        if self._has_failed:
            return
        if not await vehicle.read_identity():
            add_check(make_check("identity", False, f"{name} did not send AUTOPILOT_VERSION"))
            return
        add_check(
            make_check(
                "identity", True, f"system {vehicle_config.system_id} on {name}, serial number {vehicle.unique_id:x}"
            )
        )
        add_check(firmware.check_firmware(vehicle, name))
        add_check(await firmware.check_sensors(vehicle, vehicle_config, name, request.backend))
        if request.shadow or self._has_failed:
            return
        add_check(
            make_check(
                "disarmed",
                not vehicle.telemetry.armed,
                "armed" if vehicle.telemetry.armed else "yes",
                "Land it first: `hil stop FLEET --action land`",
            )
        )
        if request.backend == "field" and self.run_config:
            add_check(fence.check_fence(self.run_config.briefing.area, vehicle.frame))
        if vehicle.kind is AutopilotKind.MOCK:
            return
        if request.backend == "field" and self.run_config:
            rally_points = await read_rally_points(vehicle.connection)
            self._rally_points_m = [vehicle.frame.to_world(*point, 0.0)[:2] for point in rally_points]
            self._is_return_unsafe = self._can_return_leave_airspace(self._get_pad(self.run_config))
        await self._check_failsafes()
        if self.run_config:
            parameters = ParameterClient(vehicle.connection)
            add_check(await limits.check_limits(parameters, self.run_config.scenario, is_required=self._is_field_px4))

    def _get_pad(self, run_config: RunConfig) -> tuple[float, float]:
        home_positions = run_config.briefing.area.compute_home_positions(len(self.fleet.vehicles))
        north, east = home_positions[self._request.vehicle].tolist()
        return north, east

    def _can_return_leave_airspace(self, home_m: tuple[float, float]) -> bool:
        assert self.run_config
        return fence.can_return_leave_airspace(self.run_config.briefing.area, home_m, self._rally_points_m)

    async def _update_clearances(self, run_config: RunConfig, home_m: tuple[float, float]) -> None:
        """Only terrain that is not level needs the compiler."""
        briefing = run_config.briefing
        self._clearances = await asyncio.to_thread(terrain.compute_clearances, briefing, self._request.vehicle, home_m)

    def _check_terrain(self) -> None:
        """Add the `terrain` check, or replace an earlier one."""
        clearances = self._clearances
        if not (self.run_config and clearances):
            return
        briefing = self.run_config.briefing
        if self._request.backend == "field":
            self._replace_check(terrain.check_terrain(briefing, clearances, bool(self.vehicle_config.simulated)))
        elif not (briefing.terrain.is_level or self.vehicle_config.has_our_physics):
            self._replace_check(terrain.check_own_simulator(clearances))

    def _find_return_error(self, run_config: RunConfig) -> str | None:
        assert self._clearances
        if self._rally_points_m:
            return "may lead to a rally point, whose altitude is not checked against the terrain"
        return self._clearances.find_return_error(run_config.scenario.vehicles)

    def _replace_check(self, check: Check) -> None:
        self.checks[:] = [*(earlier for earlier in self.checks if earlier.name != check.name), check]

    async def _check_failsafes(self) -> None:
        """Add the `failsafes` check, or replace an earlier one, and set `changes`."""
        request = self._request
        rise_m = math.ceil(self._clearances.rise_m) if self._clearances else 0
        area = self.run_config.briefing.area if self.run_config else None
        rule_sets = [failsafes.build_rules(request.vehicle, area, rise_m)]
        if self._needs_pilot:
            rule_sets.append(failsafes.PILOT_RULES)
        if self.run_config and self.run_config.briefing.controls_height:
            rule_sets.append(failsafes.build_height_control_rules(rise_m))
        if self._is_field_px4 and self.run_config and not self.run_config.briefing.terrain.is_level:
            rule_sets.append(failsafes.build_terrain_rules(self._find_return_error(self.run_config)))
        if self._is_return_unsafe:
            rule_sets.append(failsafes.NO_RETURN_RULES)
        check, self.changes = await failsafes.check_failsafes(
            ParameterClient(self.vehicle.connection),
            rule_sets,
            parse_version(self.vehicle.firmware),
            request.backend,
            may_set=request.may_set_parameters or bool(self.vehicle_config.simulated),
        )
        self._replace_check(check)

    async def _recheck_return(self) -> None:
        """Repeat the `failsafes` check if Return to the actual take-off position can differ from that to the pad."""
        assert self.run_config
        home_m = self.vehicle.telemetry.position[:2]
        has_become_unsafe = not self._is_return_unsafe and self._can_return_leave_airspace(home_m)
        self._is_return_unsafe |= has_become_unsafe
        if has_become_unsafe or not self.run_config.briefing.terrain.is_level:
            await self._update_clearances(self.run_config, home_m)
            self._check_terrain()
            with self._record_errors_as_no_go("failsafes"):
                await self._check_failsafes()
