"""An agent's session for one run: preflight checks, configuration, flight and restoration."""

import asyncio
import contextlib
import logging
import time
from typing import TYPE_CHECKING

from firmware_bridge import TICK_S
from firmware_bridge.errors import BridgeError, TransferError
from firmware_bridge.mavlink.identity import AutopilotKind, format_firmware_name
from firmware_bridge.realtime.transfers import LogClient
from firmware_bridge.realtime.vehicle import RealtimeVehicle
from firmware_bridge.sitl.parameters import build_startup_parameters
from hil.backends.realtime.agent_log import AgentLogWriter, LogHeader, get_agent_log_path
from hil.backends.realtime.agent_service.ground_state import GroundCommandState
from hil.backends.realtime.agent_service.runtime_tuning import enter_realtime_section
from hil.backends.realtime.journal import Journal
from hil.backends.realtime.keys import derive_key
from hil.backends.realtime.location import save_pad_height, save_position_offset
from hil.backends.realtime.messages import AgentStatus, OpenRequest, SessionStep
from hil.backends.realtime.preflight.checklist import AgentConfig, Checklist
from hil.backends.realtime.preflight.fence import build_fence
from hil.errors import InputError, InvalidRunError

if TYPE_CHECKING:
    from hil.backends.realtime.agent_service.control_loop import ControlLoop

_GROUND_TIMEOUT_S = 30.0
_MAX_START_DELAY_S = 0.5
_FINAL_CHECK_LEAD_S = 0.1

_log = logging.getLogger(__name__)


class AgentSession:
    def __init__(self, agent_config: AgentConfig, request: OpenRequest) -> None:
        self.request = request
        self.ground_state = GroundCommandState()
        self._agent_config = agent_config
        self._checklist = Checklist(agent_config, request)
        self._status = AgentStatus()
        self._control_loop: ControlLoop | None = None
        self._created_at = time.monotonic()
        self._cannot_restore = False
        self._notes: list[str] = []
        self._applied_parameters: dict[str, float] = {}
        self.task = asyncio.create_task(self._run_session())

    @property
    def status(self) -> AgentStatus:
        status = self._status
        control_loop = self._control_loop
        status.checks = [] if status.started else self._checklist.checks
        if control_loop and status.started:
            status.peer_state = control_loop.peer_state
            status.is_settled = control_loop.is_settled
            status.error = status.error or control_loop.error
        return status

    async def _run_session(self) -> None:
        try:
            async with contextlib.AsyncExitStack() as stack:
                await self._run_steps(stack)
        except Exception as error:
            is_expected = isinstance(error, BridgeError | InputError | InvalidRunError | OSError)
            _log.error("Run %s: %s", self.request.run_id, error, exc_info=not is_expected)
            self._status.error = str(error) if is_expected else f"its agent failed: {error!r}"
        finally:
            self._status.completed_step = SessionStep.CLEANUP

    async def _run_steps(self, stack: contextlib.AsyncExitStack) -> None:
        checklist = self._checklist
        status = self._status
        await checklist.run_quick_checks(stack)
        if not await self._wait_for_permission(SessionStep.EXTENDED_CHECKS):
            return
        stack.callback(asyncio.create_task(self._watch_stop_flag()).cancel)
        await checklist.run_extended_checks()
        vehicle = checklist.vehicle
        status.firmware = format_firmware_name(vehicle.kind, vehicle.firmware)
        status.position_m = checklist.position_m
        if not await self._wait_for_permission(SessionStep.CONFIGURE):
            return
        control_loop = await asyncio.to_thread(self._create_control_loop)
        self._control_loop = control_loop
        journal = Journal(vehicle, checklist.name, is_persistent=not checklist.vehicle_config.simulated)
        log_client = LogClient(vehicle.connection)
        try:
            await self._configure_autopilot(vehicle, journal, log_client)
            with enter_realtime_section():
                if await self._wait_for_permission(SessionStep.FLY):
                    await self._run_flight(control_loop, vehicle, journal, log_client)
        finally:
            await self._restore_autopilot(vehicle, journal)

    async def _watch_stop_flag(self) -> None:
        while not self._checklist.stop_flag.exists():
            await asyncio.sleep(TICK_S)
        reason = "`hil stop` was run"
        self._checklist.vehicle.release_control(reason)
        if not self._status.started:
            self._status.error = reason
            self.ground_state.recall = True

    async def _wait_for_permission(self, step: SessionStep) -> bool:
        self._status.completed_step = SessionStep(step - 1)
        ground_state = self.ground_state
        self._status.check_duration_s = time.monotonic() - self._created_at
        if any(check.result == "no-go" for check in self._checklist.checks):
            return False
        while ground_state.allowed_step < step and ground_state.silence_s < _GROUND_TIMEOUT_S:
            await self._checklist.vehicle.retry_until(
                self._checklist.vehicle.poll_telemetry, lambda: ground_state.allowed_step >= step, 0.1
            )
        return step <= ground_state.allowed_step < SessionStep.CLEANUP and not ground_state.recall

    def _create_control_loop(self) -> ControlLoop:
        from hil.backends.realtime.agent_service.control_loop import ControlLoop, Mission

        checklist = self._checklist
        assert checklist.run_config and checklist.buffered_transport
        mission = Mission(
            self.request,
            checklist.fleet,
            checklist.run_config,
            derive_key(self._agent_config.key, f"tokens {self.request.run_id}"),
        )
        return ControlLoop(mission, checklist.vehicle, checklist.buffered_transport, self.ground_state)

    async def _configure_autopilot(self, vehicle: RealtimeVehicle, journal: Journal, log_client: LogClient) -> None:
        if self._checklist.vehicle_config.simulated == "sitl":
            assert self._checklist.run_config
            self._applied_parameters |= build_startup_parameters(
                self._checklist.vehicle_config.system_id, vehicle=self._checklist.run_config.briefing.vehicle
            )
        if self.request.shadow:
            vehicle.release_control("it is flown in shadow mode")
        elif vehicle.kind is not AutopilotKind.MOCK:
            await journal.set_parameters(self._checklist.changes)
            self._applied_parameters |= self._checklist.changes
            if self.request.backend == "field" and self._checklist.run_config:
                await journal.set_fence(build_fence(self._checklist.run_config.briefing.area, vehicle.frame))
                vehicle.may_arm_real_sensors = True
        if self._should_fetch_ulog:
            await log_client.record_existing_logs()

    async def _run_flight(
        self, control_loop: ControlLoop, vehicle: RealtimeVehicle, journal: Journal, log_client: LogClient
    ) -> None:
        request = self.request
        start_at_s = self.ground_state.start_at_s
        if start_at_s is None:
            raise InvalidRunError("the start command has no start time")
        delay_s = time.monotonic() - start_at_s
        if delay_s > _MAX_START_DELAY_S:
            raise InvalidRunError(
                f"the start command arrived {delay_s:.1f} s after the start time; the limit is {_MAX_START_DELAY_S} s"
            )
        await vehicle.retry_until(
            vehicle.poll_telemetry, lambda: time.monotonic() > start_at_s - _FINAL_CHECK_LEAD_S, _GROUND_TIMEOUT_S
        )
        if vehicle.telemetry.armed and not request.shadow:
            raise InvalidRunError("someone else armed it")
        core = control_loop.agent.core
        self._checklist.align_home_position(core.home_positions[0])
        core.landing.points[:] = core.home_positions  # The planner copied the nominal positions.
        save_position_offset(self._agent_config.fleet_file, self._checklist.vehicle_config, vehicle)
        assert self._checklist.run_config
        briefing = self._checklist.run_config.briefing
        north, east = core.home_positions[0].tolist()
        save_pad_height(self._agent_config.fleet_file, self._checklist.vehicle_config, briefing, (north, east))
        with contextlib.closing(
            AgentLogWriter(get_agent_log_path(self._agent_config.output_directory, request.run_id, request.vehicle))
        ) as log_writer:
            header_fields = {
                "firmware": self._status.firmware,
                "firmware_git_hash": vehicle.firmware_git_hash,
                "parameters": self._applied_parameters,
                "state": vehicle.state,
            }
            log_writer.write_line(
                LogHeader.model_validate(
                    {**request.model_dump(include={"run_id", "vehicle", "shadow"}), **header_fields}
                )
            )
            self._status.started = True
            footer_error = "its agent was stopped"
            try:
                await control_loop.run_flight(start_at_s, log_writer)
                if control_loop.phase_machine.refused_to_arm:
                    control_loop.phase_machine.error = (
                        f"it did not arm. The autopilot said: {await vehicle.read_arming_errors()}"
                    )
                footer_error = control_loop.error or log_writer.error
                self._status.error = footer_error
                await self._restore_autopilot(vehicle, journal)
                await self._fetch_ulog(control_loop, vehicle, log_client)
            finally:
                if vehicle.telemetry.armed and not request.shadow:
                    self._notes.append(f"was left armed, in {vehicle.telemetry.mode.name.lower()} mode")
                log_writer.write_line(control_loop.build_footer(footer_error, self._notes))

    @property
    def _should_fetch_ulog(self) -> bool:
        checklist = self._checklist
        return bool(
            checklist.fleet.ulog_limit_s and checklist.vehicle.is_px4 and not checklist.vehicle_config.simulated
        )

    async def _restore_autopilot(self, vehicle: RealtimeVehicle, journal: Journal) -> None:
        if self._checklist.vehicle_config.simulated:
            journal.discard_originals()
        try:
            if not (self.request.shadow or self._cannot_restore):
                await journal.restore_originals(even_in_flight=self.request.backend == "bench")
        except TransferError as error:
            self._cannot_restore = True
            note = f"{', '.join(journal.pending)} not restored: {error}. Run `hil restore` later"
            self._notes.append(note)
            _log.warning("%s", note)

    async def _fetch_ulog(self, control_loop: ControlLoop, vehicle: RealtimeVehicle, log_client: LogClient) -> None:
        if not (self._should_fetch_ulog and control_loop.phase_machine.was_armed):
            return
        try:
            if vehicle.telemetry.armed:
                raise TransferError("it is still armed")
            path = get_agent_log_path(
                self._agent_config.output_directory, self.request.run_id, self.request.vehicle, ".ulg"
            )
            await log_client.download_newest(path, self._checklist.fleet.ulog_limit_s)
        except TransferError as error:
            self._notes.append(f"no ULog: {error}")
