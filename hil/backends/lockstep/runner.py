"""The `EpisodeRunner` of `builtin` and `sitl`.

The runner owns the clock, so a slow computer makes a run longer and never changes its result.
"""

import asyncio
import contextlib
import secrets
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from firmware_bridge import TICK_S
from firmware_bridge.arrays import FloatArray, RecordArray
from firmware_bridge.process_group import ProcessGroup
from firmware_bridge.sitl.install import Px4Install, find_px4
from hil.backends.base import Backend, RunOptions
from hil.backends.lockstep.messages import (
    ControlRequest,
    SetupRequest,
    SummaryRequest,
    SynchronizeRequest,
    TickInputs,
    TickReport,
    TransmitRequest,
    VehicleSummary,
)
from hil.backends.lockstep.network import Network
from hil.backends.lockstep.overrides import TransmitOverride
from hil.backends.lockstep.precompile import compile_evaluator
from hil.backends.lockstep.vehicles import VehicleSetup, add_firmware
from hil.backends.lockstep.worker_pool import START_TIMEOUT_S, TICK_TIMEOUT_S, WorkerPool
from hil.backends.monitor import EpisodeMonitor
from hil.backends.phases import Phase, compute_timeout_ticks
from hil.backends.snapshot import TickSnapshot
from hil.backends.station_receiver import StationReceiver
from hil.config.run_config import RunConfig
from hil.errors import AutopilotRefusedError
from hil.event_loop import run_coroutine
from hil.link.authenticated_codec import AuthenticatedCodec
from hil.link.channel.model import TICK
from hil.link.channel.records import DELIVERY
from hil.recording.outcome import Outcome
from hil.recording.recorder import Recorder
from hil.recording.result import LOG_DIRECTORY
from hil.scenario.timeline import to_ticks
from hil.tasks.wind import compute_wind

_LANDED_M = 0.5  # A wreck never disarms, so the run ends when it has fallen this low.
_PROGRESS_TICKS = 10
_NO_DELIVERIES = np.empty(0, DELIVERY)


def run_episode(
    backend: Backend, run_config: RunConfig, options: RunOptions, recorder: Recorder, directory: Path
) -> Outcome:
    px4 = find_px4() if backend.launches_px4 else None
    return run_coroutine(_launch_and_run(px4, run_config, options, recorder, directory.resolve()))


async def _launch_and_run(
    px4: Px4Install | None, run_config: RunConfig, options: RunOptions, recorder: Recorder, directory: Path
) -> Outcome:
    scenario = run_config.scenario
    log_directory = directory / LOG_DIRECTORY
    log_directory.mkdir()
    async with contextlib.AsyncExitStack() as stack:
        processes = stack.enter_context(ProcessGroup())
        worker_pool = WorkerPool(processes, scenario.vehicles, log_directory, "hil.backends.lockstep.worker")
        stack.callback(worker_pool.close)
        network = await stack.enter_async_context(Network.open(scenario, options.broker, processes, log_directory))
        network.shaper.token_format = run_config.policy.terms.token
        runner = LockstepRunner(run_config, options, recorder, worker_pool, network)
        vehicle_setup = VehicleSetup.from_options(run_config, px4, options, directory)
        await runner.start_vehicles(vehicle_setup)
        return add_firmware(await runner.run_phases(), vehicle_setup)


class LockstepRunner:
    def __init__(
        self, run_config: RunConfig, options: RunOptions, recorder: Recorder, worker_pool: WorkerPool, network: Network
    ) -> None:
        self._run_config = run_config
        self._options = options
        self._recorder = recorder
        self._worker_pool = worker_pool
        self._network = network
        self._seeds = np.array([run_config.scenario.seed])
        self._monitor = EpisodeMonitor(run_config.briefing, self._seeds, network.channel, recorder)
        self._station = StationReceiver(run_config.briefing, run_config.policy.terms, self._monitor.receive_reports)
        self._timeline = self._monitor.timeline
        self._truth = np.zeros((1, run_config.scenario.vehicles, 6))
        self._reports: list[TickReport] = []
        self._snapshot: TickSnapshot
        self._task_start_tick: int | None = None
        self._start_time = time.monotonic()
        self._clock_skew_s = 0.0
        compile_evaluator(run_config)

    async def start_vehicles(self, vehicle_setup: VehicleSetup) -> None:
        """Boot the autopilots, bring their clocks to one time, and wait for the agents' subscriptions."""
        run_config = self._run_config
        token_key = secrets.token_bytes(32)
        codec = AuthenticatedCodec(run_config.policy.terms.token, run_config.scenario.token_mac_bytes, token_key)
        cpu_cores = iter(self._worker_pool.cpu_cores)

        def make_setup_request(partition: slice) -> SetupRequest:
            vehicle_indices = range(partition.start, partition.stop)
            return SetupRequest(vehicle_setup, vehicle_indices, next(cpu_cores), self._network.mqtt, codec)

        request = SynchronizeRequest(max(await self._worker_pool.request_all(make_setup_request, START_TIMEOUT_S)))
        self._truth = np.array([await self._worker_pool.request_per_vehicle(lambda _: request, START_TIMEOUT_S)])
        await self._network.shaper.wait_until_subscribed()

    async def run_phases(self) -> Outcome:
        monitor = self._monitor
        await self._run_until_finished(Phase.WARM_UP)
        self._start_time = time.monotonic()
        await self._run_until_finished(Phase.TAKE_OFF)
        self._task_start_tick = monitor.tick_count
        for _ in range(self._timeline.ticks):
            await self._run_tick(Phase.TASK)
        monitor.end_task(self._network.shaper.drop_in_flight(self._timeline.ticks * TICK), self._task_start_tick)
        await self._run_until_finished(Phase.RETURN)
        await self._run_until_finished(Phase.LAND)
        wall_seconds = time.monotonic() - self._start_time

        summaries = await self._request_summaries()
        agent_measures = {
            "guard_interventions": sum(summary.intervention_count for summary in summaries),
            "non_finite_actions": sum(summary.non_finite_count for summary in summaries),
        }
        return replace(
            monitor.build_outcome(agent_measures),
            firmware=summaries[0].firmware,
            firmware_git_hash=summaries[0].firmware_git_hash,
            broker=self._network.broker_name,
            rejected=sum(summary.rejected_count for summary in summaries),
            steered=self._options.overrides.log if self._options.overrides else [],
            wall_seconds=wall_seconds,
            clock_skew_s=self._clock_skew_s,
        )

    async def _request_summaries(self) -> list[VehicleSummary]:
        return await self._worker_pool.request_per_vehicle(lambda _: SummaryRequest(), TICK_TIMEOUT_S)

    async def _run_until_finished(self, phase: Phase) -> None:
        timeout_ticks = compute_timeout_ticks(self._run_config.briefing, phase)
        for _ in range(timeout_ticks):
            await self._run_tick(phase)
            has_finished = np.array([report.has_finished_phase for report in self._reports])
            if phase is Phase.LAND:
                has_finished &= self._run_config.briefing.terrain.get_heights_above_ground(self._truth[0]) <= _LANDED_M
            if has_finished.all():
                return
        index = int(has_finished.argmin())
        summary = (await self._request_summaries())[index]
        raise AutopilotRefusedError(
            f"vehicle {index + 1} did not finish {phase} in {timeout_ticks * TICK_S:.0f} simulated seconds. "
            f"Its autopilot said: {summary.autopilot_errors or 'nothing'}"
        )

    async def _run_tick(self, phase: Phase) -> None:
        monitor = self._monitor
        options = self._options
        task_tick = -1 if self._task_start_tick is None else monitor.tick_count - self._task_start_tick
        tracks = monitor.begin_tick(task_tick, self._truth)[0]
        wind_mps = compute_wind(self._seeds, max(task_tick, 0), self._timeline.get_conditions(task_tick).wind)[0]
        if phase is Phase.TASK:
            deliveries = await self._run_task_tick(task_tick, wind_mps, tracks)
        else:
            deliveries = _NO_DELIVERIES
            self._reports = await self._worker_pool.request_per_vehicle(
                lambda rows: ControlRequest(TickInputs(phase, task_tick, wind_mps, tracks[rows])), TICK_TIMEOUT_S
            )
        if phase is not Phase.WARM_UP:
            self._snapshot = self._build_snapshot(phase, task_tick, deliveries)
            monitor.end_tick(self._snapshot)
            if options.speed:
                await asyncio.sleep(self._start_time + monitor.tick_count * TICK_S / options.speed - time.monotonic())
        self._truth = np.array([[report.next_truth for report in self._reports]])
        if options.progress and monitor.tick_count % _PROGRESS_TICKS == 0:
            options.progress(monitor.get_status())

    async def _run_task_tick(self, task_tick: int, wind_mps: FloatArray, tracks: FloatArray) -> RecordArray:
        """Sense, transmit, cross the link, receive and control. Returns the deliveries that ended."""
        network = self._network
        terms = self._run_config.policy.terms
        conditions = self._timeline.get_conditions(task_tick)
        previous = self._snapshot
        readings = self._monitor.score_tick(self._truth, previous.lost_control, previous.low_battery_return)[0]
        babble_noise = None
        if conditions.fault_state.babbling.any():
            babble_noise = self._monitor.evaluator.draw_babble_noise(task_tick, len(terms.token.bits))[0]
        transmit_overrides: tuple[TransmitOverride, ...] = ()
        if overrides := self._options.overrides:
            for event_record in overrides.apply_pending(task_tick):
                self._recorder.record_event(self._monitor.tick_count, event_record)
            conditions = overrides.override_conditions(conditions)
            transmit_overrides = overrides.applied.voices
        await network.apply_conditions(conditions)

        def slice_inputs(rows: slice) -> TickInputs:
            noise = None if babble_noise is None else babble_noise[rows]
            return TickInputs(
                Phase.TASK, task_tick, wind_mps, tracks[rows], readings[rows], noise, transmit_overrides[rows]
            )

        may_transmit = babble_noise is not None or task_tick % to_ticks(terms.decision_s) == 0
        if may_transmit:
            sent_counts = await self._worker_pool.request_all(
                lambda rows: TransmitRequest(slice_inputs(rows)), TICK_TIMEOUT_S
            )
            await network.collect_tokens(sum(sent_counts), task_tick)
        due_counts, deliveries = network.release_tokens(task_tick, self._truth)
        self._station.receive_payloads(network.shaper.pop_station_messages())
        self._reports = await self._worker_pool.request_per_vehicle(
            lambda rows: ControlRequest(None if may_transmit else slice_inputs(rows), due_counts[rows]), TICK_TIMEOUT_S
        )
        return deliveries

    def _build_snapshot(self, phase: Phase, task_tick: int, deliveries: RecordArray) -> TickSnapshot:
        reports = self._reports
        stamps_s = [report.stamp_s for report in reports]
        self._clock_skew_s = max(self._clock_skew_s, max(stamps_s) - min(stamps_s))
        return TickSnapshot(
            tick=self._monitor.tick_count,
            task_tick=task_tick,
            phase=phase,
            truth=self._truth,
            estimates=np.array([[report.estimate for report in reports]]),
            stamps_s=np.array(stamps_s),
            setpoints=np.array([[report.setpoint for report in reports]]),
            interventions=np.array([[report.interventions for report in reports]]),
            lost_control=np.array([[report.lost_control for report in reports]]),
            low_battery_return=np.array([[report.low_battery_return for report in reports]]),
            deliveries=deliveries,
            broker_is_down=not self._network.is_up,
            decisions=[report.decision for report in reports if report.decision],
        )
