"""The ground station's side of a run: preflight, a synchronized start, and supervision of the flight."""

import asyncio
import contextlib
import logging
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from firmware_bridge import TICK_S
from firmware_bridge.arrays import FloatArray
from hil.backends.base import Backend, RunOptions
from hil.backends.lockstep.network import Network
from hil.backends.lockstep.precompile import compile_evaluator
from hil.backends.realtime import autopilots
from hil.backends.realtime.agent_log import AGENT_LOGS_DIRECTORY, gather_ulogs
from hil.backends.realtime.ground.commands import stop_with_clearance
from hil.backends.realtime.ground.local_processes import LocalProcesses
from hil.backends.realtime.ground.merge import AgentLogMerger
from hil.backends.realtime.ground.preflight_report import FLEET_FILE, PREFLIGHT_FILE
from hil.backends.realtime.ground.station import GroundStation
from hil.backends.realtime.ground.traffic import ProxyTraffic
from hil.backends.realtime.messages import SessionStep
from hil.config.fleets import FleetFile
from hil.config.run_config import RunConfig
from hil.errors import FleetFailedError, InvalidRunError, NoGoError, format_error
from hil.event_loop import run_coroutine
from hil.recording.outcome import Outcome, Progress
from hil.recording.recorder import Recorder
from hil.recording.result import LOG_DIRECTORY
from hil.scenario.loading import dump_yaml
from hil.scenario.timeline import Timeline

_START_LEAD_S = 1.5
_POLL_PERIOD_S = 0.05
_MERGE_PERIOD_S = 0.5
_RECALL_TIMEOUT_S = 5.0
_CLEANUP_TIMEOUT_S = 60.0

_log = logging.getLogger(__name__)


def run_episode(
    backend: Backend, run_config: RunConfig, options: RunOptions, recorder: Recorder, directory: Path
) -> Outcome:
    """The `EpisodeRunner` of `bench` and `field`. Ctrl-C is raised after `options.on_interrupt` has the outcome."""
    (directory / LOG_DIRECTORY).mkdir()
    return run_coroutine(_run_fleet(run_config, options, recorder, directory))


async def _run_fleet(run_config: RunConfig, options: RunOptions, recorder: Recorder, directory: Path) -> Outcome:
    assert options.fleet_operation and options.on_interrupt
    operation = options.fleet_operation
    fleet = operation.source.fleet
    log_directory = (directory / LOG_DIRECTORY).resolve()
    (directory / FLEET_FILE).write_text(dump_yaml(fleet.model_dump(exclude_none=True)), encoding="utf-8")
    async with contextlib.AsyncExitStack() as stack:
        local = LocalProcesses(operation.source, stack, log_directory)
        network = None
        station = GroundStation(operation, run_config, local, directory / AGENT_LOGS_DIRECTORY)
        if not fleet.has_radios:
            network = await stack.enter_async_context(
                Network.open(run_config.scenario, options.broker, local.children, log_directory)
            )
            network.shaper.token_format = run_config.policy.terms.token
        await stack.enter_async_context(station.connect_agents(network.mqtt if network else None))
        report = await station.run_preflight()
        (directory / PREFLIGHT_FILE).write_text(report.model_dump_json(indent=2) + "\n", encoding="utf-8")
        if report.verdict != "go":
            raise NoGoError("\n".join(report.list_findings("no-go")))
        await asyncio.to_thread(compile_evaluator, run_config)
        await station.advance_to_step(SessionStep.CONFIGURE)
        if station.errors:
            raise NoGoError("\n".join(station.errors))

        proxy = ProxyTraffic(network, Timeline(run_config.scenario)) if network else None
        merger = AgentLogMerger(
            run_config, station.agent_logs_directory, station.run_id, operation.shadow, recorder, proxy
        )
        supervisor = _FlightSupervisor(
            station, merger, proxy, options.progress, operation.source, Timeline(run_config.scenario)
        )
        stack.callback(gather_ulogs, directory, station.run_id)
        try:
            await supervisor.supervise_flight()
        except asyncio.CancelledError, KeyboardInterrupt:
            outcome = replace(merger.build_outcome(), error="Interrupted: the run did not finish")
            options.on_interrupt(outcome)
            for line in (*merger.notes, *outcome.unobserved):
                _log.warning("%s", line)
            collision_count = outcome.measures["collisions"]
            if collision_count:
                _log.warning("Collisions observed: %d", collision_count)
            raise
    outcome = merger.build_outcome()
    outcome.notes.extend(report.list_findings("warning"))
    errors = list(dict.fromkeys([*supervisor.errors, *station.errors, *merger.errors]))
    if errors:
        return replace(outcome, error=format_error(FleetFailedError("\n".join([*errors, *merger.notes]))))
    return outcome


class _FlightSupervisor:
    def __init__(
        self,
        station: GroundStation,
        merger: AgentLogMerger,
        proxy: ProxyTraffic | None,
        progress: Progress | None,
        fleet_file: FleetFile,
        timeline: Timeline,
    ) -> None:
        self.errors: list[str] = []
        self._station = station
        self._merger = merger
        self._proxy = proxy
        self._progress = progress
        self._start_at = time.monotonic() + _START_LEAD_S
        self._next_merge_at = self._start_at
        self._landing_deadline = self._start_at + merger.schedule.end * TICK_S
        self._cleanup_timeout_s = (
            _CLEANUP_TIMEOUT_S + fleet_file.fleet.ulog_limit_s + fleet_file.fleet.observation_timeout_s
        )
        self._fleet_file = fleet_file
        self._timeline = timeline
        self._shaping_task: asyncio.Task[None] | None = None
        self._scripted_landing: asyncio.Task[None] | None = None
        self._recalled_at = float("inf")

    async def supervise_flight(self) -> None:
        """Start and monitor the flight. On an error or Ctrl-C, recall the fleet first, and keep the recording."""
        station = self._station
        merger = self._merger
        task_start_at = self._start_at + merger.schedule.task_start * TICK_S
        station.local.signals.announce_task_start(task_start_at)
        if self._proxy:
            self._shaping_task = asyncio.create_task(self._proxy.shape_tokens(task_start_at, self._get_states))
        station.schedule_start(self._start_at)
        try:
            await self._monitor_fleet(is_merging=True)
        except (Exception, asyncio.CancelledError) as error:
            _log.warning("Recalling the vehicles, and recording until they disarm. Ctrl-C again stops waiting.")
            self._recall_fleet()
            await self._monitor_fleet(is_merging=isinstance(error, asyncio.CancelledError))
            if not isinstance(error, InvalidRunError):
                raise
            self.errors.append(str(error))
        except BaseException:
            self._recall_fleet()
            raise
        finally:
            self._finish_recording()

    def _finish_recording(self) -> None:
        for task in (self._shaping_task, self._scripted_landing):
            if task:
                task.cancel()
        if self._proxy:
            self._proxy.close()
        self._merger.finish_merge()

    def _recall_fleet(self) -> None:
        self._station.recall = True
        self._recalled_at = min(self._recalled_at, time.monotonic())

    async def _monitor_fleet(self, is_merging: bool) -> None:
        station = self._station
        while self._should_wait():
            now = time.monotonic()
            if station.errors:
                self._recall_fleet()
            if all(handle.has_ended or handle.status.is_settled for handle in station.agent_handles):
                station.allowed_step = SessionStep.CLEANUP
                self._scripted_landing = self._scripted_landing or asyncio.create_task(self._land_scripted_failures())
            if is_merging and self._shaping_task and self._shaping_task.done():
                self._shaping_task.result()  # Raises its error, such as the loss of the broker.
            if is_merging and now > self._next_merge_at:
                self._next_merge_at = now + _MERGE_PERIOD_S
                self._merger.merge_available_ticks()
                if self._progress:
                    self._progress(self._merger.status)
            await asyncio.sleep(_POLL_PERIOD_S)

    async def _land_scripted_failures(self) -> None:
        """Land the vehicles whose agents the scenario hung or crashed, as an operator would. Only a bench has any."""
        fleet_file = self._fleet_file
        task_tick = int((time.monotonic() - self._start_at) // TICK_S) - self._merger.schedule.task_start
        has_hung = np.zeros(len(fleet_file.fleet.vehicles), bool)
        for tick in range(min(task_tick + 1, self._timeline.ticks)):
            has_hung |= self._timeline.get_conditions(tick).fault_state.hung
        indices = [
            index
            for index, vehicle_config in enumerate(fleet_file.fleet.vehicles)
            if has_hung[index] and not autopilots.get_stop_flag_path(fleet_file, vehicle_config).exists()
        ]
        for action in ("land", "return"):
            if indices:
                statuses = await stop_with_clearance(fleet_file, indices, action)
                indices = [index for index, status in statuses.items() if status.error]

    def _should_wait(self) -> bool:
        """Wait for an unreachable agent until its landing deadline, or for _RECALL_TIMEOUT_S after a recall."""
        now = time.monotonic()
        handles = self._station.agent_handles
        unreachable_deadline = min(self._landing_deadline, self._recalled_at + _RECALL_TIMEOUT_S)
        for handle in handles:
            if now > unreachable_deadline and now - handle.last_received_at > _RECALL_TIMEOUT_S:
                handle.has_ended = True
        has_timed_out = now >= self._landing_deadline + self._cleanup_timeout_s
        return not (has_timed_out or all(handle.has_ended for handle in handles))

    def _get_states(self) -> FloatArray:
        peer_states = (handle.status.peer_state for handle in self._station.agent_handles)
        return np.array([[peer_state.state if peer_state else (0.0,) * 6 for peer_state in peer_states]])
