"""The ground station's connections to the agents of one run: it allows each step, and tracks their status."""

import asyncio
import contextlib
import itertools
import math
import secrets
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from pathlib import Path

from firmware_bridge import TICK_S
from hil.backends.realtime.ground.agent_client import ANSWER_TIMEOUT_S, AgentClient, AgentUnreachableError
from hil.backends.realtime.ground.local_processes import LocalProcesses
from hil.backends.realtime.ground.preflight_report import PreflightReport, VehicleReport
from hil.backends.realtime.keys import load_fleet_key
from hil.backends.realtime.messages import AgentStatus, Check, OpenRequest, SessionStep, SyncRequest, make_check
from hil.backends.realtime.operation import FleetOperation
from hil.backends.realtime.preflight.computer import compute_fingerprint
from hil.config.run_config import RunConfig
from hil.link.address import parse_host_port
from hil.link.transports.mqtt import MqttSettings

_LOCAL_START_TIMEOUT_S = 120.0
_SILENCE_TIMEOUT_S = 20.0
_MAX_CLOCK_ERROR_S = 0.04
_MIN_PAD_SPACING_M = 5.0
_SYNCS_PER_FETCH = 5


@dataclass
class AgentHandle:
    """The ground station's state for one agent."""

    vehicle: int
    client: AgentClient
    is_local: bool
    status: AgentStatus = field(default_factory=AgentStatus)
    last_received_at: float = field(default_factory=time.monotonic)
    error: str = ""
    """An error that the ground station detected."""
    start_at_s: float | None = None
    has_ended: bool = False
    """Whether its session has ended and its files are fetched, or it has timed out."""


class GroundStation:
    def __init__(
        self, operation: FleetOperation, run_config: RunConfig | None, local: LocalProcesses, agent_logs_directory: Path
    ) -> None:
        self.run_id = secrets.token_hex(6)
        self.allowed_step = SessionStep.QUICK_CHECKS
        self.recall = False
        self.local = local
        self.agent_logs_directory = agent_logs_directory
        self._operation = operation
        self._run_config = run_config
        self._vehicle_configs = operation.source.fleet.vehicles
        key = (
            load_fleet_key()
            if any(vehicle_config.agent for vehicle_config in self._vehicle_configs)
            else secrets.token_hex(32)
        )
        local.start_physics(run_config)
        self.agent_handles = []
        for vehicle, vehicle_config in enumerate(self._vehicle_configs):
            address = (
                parse_host_port(vehicle_config.agent, "agent")
                if vehicle_config.agent
                else local.start_agent(vehicle, agent_logs_directory, key)
            )
            self.agent_handles.append(AgentHandle(vehicle, AgentClient(*address, key), not vehicle_config.agent))

    @property
    def errors(self) -> list[str]:
        errors = ((handle.vehicle, handle.error or handle.status.error) for handle in self.agent_handles)
        return [f"vehicle {vehicle + 1}: {error}" for vehicle, error in errors if error]

    @contextlib.asynccontextmanager
    async def connect_agents(self, proxy: MqttSettings | None = None) -> AsyncIterator[None]:
        tasks = [asyncio.create_task(self._manage_agent(handle, proxy)) for handle in self.agent_handles]
        try:
            yield
        finally:
            self.recall |= self.allowed_step is not SessionStep.CLEANUP
            self.allowed_step = SessionStep.CLEANUP
            await asyncio.wait(tasks, timeout=ANSWER_TIMEOUT_S)  # Lets the agents end their sessions.
            for task, handle in zip(tasks, self.agent_handles, strict=True):
                task.cancel()
                handle.client.close()

    async def advance_to_step(self, step: SessionStep) -> None:
        """Allow `step`, and wait until every agent has completed it or has ended."""
        self.allowed_step = step
        while not all(handle.has_ended or handle.status.completed_step >= step for handle in self.agent_handles):
            await asyncio.sleep(TICK_S / 2)

    async def run_preflight(self) -> PreflightReport:
        await self.advance_to_step(SessionStep.QUICK_CHECKS)
        report = self._build_report()
        if report.list_findings("no-go"):
            return report
        await self.advance_to_step(SessionStep.EXTENDED_CHECKS)
        return self._build_report()

    def schedule_start(self, at_s: float) -> None:
        for handle in self.agent_handles:
            handle.start_at_s = at_s + handle.client.clock[1]
        self.allowed_step = SessionStep.FLY

    def _build_report(self) -> PreflightReport:
        vehicle_reports = [
            VehicleReport(
                vehicle=handle.vehicle + 1,
                system_id=vehicle_config.system_id,
                url=vehicle_config.url or f"simulated: {vehicle_config.simulated}",
                checks=[*handle.status.checks, *self._run_ground_checks(handle)],
                seconds=round(handle.status.check_duration_s, 1),
                finished=self.allowed_step is SessionStep.EXTENDED_CHECKS,
            )
            for handle, vehicle_config in zip(self.agent_handles, self._vehicle_configs, strict=True)
        ]
        return PreflightReport(
            backend=self._operation.backend, shadow=self._operation.shadow, run_id=self.run_id, vehicles=vehicle_reports
        )

    def _run_ground_checks(self, handle: AgentHandle) -> list[Check]:
        error = handle.error or handle.status.error
        if error:
            return [make_check("agent", False, error)]
        round_trip_s, offset_s = handle.client.clock
        detail = f"{offset_s:+.3f} s from the ground's, known to {1e3 * round_trip_s / 2:.1f} ms"
        fix = f"A common start needs {1e3 * _MAX_CLOCK_ERROR_S:.0f} ms. Use a faster network"
        checks = [make_check("clock", round_trip_s / 2 <= _MAX_CLOCK_ERROR_S, detail, fix)]
        other_positions_m = [
            other.status.position_m for other in self.agent_handles if other is not handle and other.status.position_m
        ]
        position_m = handle.status.position_m
        if other_positions_m and position_m:
            gap_m = min(math.dist(position_m, other) for other in other_positions_m)
            fix = f"Set them {_MIN_PAD_SPACING_M:g} m apart or more"
            checks.append(
                make_check("spacing", gap_m >= _MIN_PAD_SPACING_M, f"{gap_m:.1f} m from the nearest teammate", fix)
            )
        return checks

    async def _manage_agent(self, handle: AgentHandle, proxy: MqttSettings | None) -> None:
        try:
            handle.error = await self.local.connect_vehicle(handle.vehicle) if handle.is_local else ""
            if not handle.error:
                timeout_s = _LOCAL_START_TIMEOUT_S if handle.is_local else ANSWER_TIMEOUT_S
                handle.status = await handle.client.send_request(self._build_open_request(handle, proxy), timeout_s)
                handle.last_received_at = time.monotonic()
                if not handle.status.error:
                    await self._synchronize_agent(handle)
        except AgentUnreachableError as error:
            handle.error = (
                f"its agent died or hangs: {self.local.read_agent_log_tail(handle.vehicle)}"
                if handle.is_local
                else str(error)
            )
        except OSError as error:
            handle.error = f"its agent log could not be stored: {error}"
        finally:
            handle.has_ended = True

    async def _synchronize_agent(self, handle: AgentHandle) -> None:
        for sync_index in itertools.count():
            try:
                teammates = [
                    other.status.peer_state
                    for other in self.agent_handles
                    if other is not handle and other.status.peer_state
                ]
                sync = SyncRequest(
                    run_id=self.run_id,
                    allowed_step=self.allowed_step,
                    start_at_s=handle.start_at_s,
                    teammates=teammates,
                    recall=self.recall,
                )
                handle.status = await handle.client.send_request(sync)
                handle.last_received_at = time.monotonic()
                handle.error = handle.error or self.local.get_physics_error(handle.vehicle)
                if not handle.is_local and handle.start_at_s and handle.status.completed_step is SessionStep.CLEANUP:
                    await handle.client.fetch_all(self.agent_logs_directory, self.run_id, handle.vehicle)
                elif not handle.is_local and handle.start_at_s and sync_index % _SYNCS_PER_FETCH == 0:
                    await handle.client.fetch_chunk(self.agent_logs_directory, self.run_id, handle.vehicle, ".jsonl")
                if handle.status.completed_step is SessionStep.CLEANUP:
                    return
            except AgentUnreachableError:
                # A remote agent flies without the ground, and may become reachable again.
                may_be_flying = handle.start_at_s and not handle.is_local
                if not may_be_flying and time.monotonic() - handle.last_received_at > _SILENCE_TIMEOUT_S:
                    raise
                if handle.is_local and not self.local.is_agent_running(handle.vehicle):
                    raise
            await asyncio.sleep(TICK_S)

    def _build_open_request(self, handle: AgentHandle, proxy: MqttSettings | None) -> OpenRequest:
        operation = self._operation
        return OpenRequest(
            run_id=self.run_id,
            vehicle=handle.vehicle,
            fleet=operation.source.fleet.model_dump(),
            backend=operation.backend,
            shadow=operation.shadow,
            may_set_parameters=operation.may_set_parameters,
            scenario=self._run_config.dump_scenario() if self._run_config else None,
            fingerprint=compute_fingerprint(self._run_config),
            proxy=(proxy.port, proxy.topics.run_id, proxy.login.username, proxy.login.password) if proxy else None,
        )


async def run_preflight(
    operation: FleetOperation, run_config: RunConfig | None, output_directory: Path
) -> PreflightReport:
    """Run the checks alone. `output_directory` is only checked for free space; nothing is written there."""
    async with contextlib.AsyncExitStack() as stack:
        station = GroundStation(operation, run_config, LocalProcesses(operation.source, stack, None), output_directory)
        async with station.connect_agents():
            return await station.run_preflight()
