"""The phases and ticks of a flight by agent programs, and its outcome."""

import asyncio
import math
import time
from dataclasses import replace

import numpy as np

from firmware_bridge import TICK_S
from firmware_bridge.arrays import BoolArray, FloatArray
from firmware_bridge.mavlink.modes import Mode
from hil.backends.base import RunOptions
from hil.backends.external import documents
from hil.backends.external.autopilots import Autopilots
from hil.backends.external.claims import ClaimChecker
from hil.backends.external.clock import RealTimeClock
from hil.backends.external.team import Team
from hil.backends.monitor import EpisodeMonitor
from hil.backends.phases import Phase, compute_timeout_ticks
from hil.backends.snapshot import TickSnapshot
from hil.config.run_config import RunConfig
from hil.link.channel.model import TICK
from hil.recording.events import EventRecord
from hil.recording.outcome import Outcome
from hil.recording.recorder import Recorder
from hil.recording.sites import Site
from hil.scenario.agent_protocol import Drop, Finding
from hil.scenario.timeline import Conditions, to_ticks
from hil.tasks.wind import compute_wind

TAKE_OFF_TIMEOUT_S = 60.0
RETURN_PROGRESS_TIMEOUT_S = 10.0
_AIRBORNE_M = 1.0
_MIN_RETURN_PROGRESS_M = 1.0
_PROGRESS_TICKS = 10
_FAULTS_ON_PROGRAMS = ("agent_crash", "agent_hang", "battery_drain")
"""How a program or its autopilot reacts to one of these is under test, so no reaction is required of the testbed."""


class AgentRunner:
    """Observes the programs' flight, and commands no vehicle. Flags have the shape [vehicle]."""

    def __init__(self, run_config: RunConfig, options: RunOptions, recorder: Recorder, autopilots: Autopilots) -> None:
        scenario = run_config.scenario
        self.team = Team(scenario, self._check_claim)
        self._run_config = run_config
        self._options = options
        self._recorder = recorder
        self._autopilots = autopilots
        self._seeds = np.array([scenario.seed])
        network = self.team.network
        self._monitor = EpisodeMonitor(run_config.briefing, self._seeds, network, recorder, network.channel)
        self._claim_checker = ClaimChecker()
        self._sites: list[Site] | None = None
        self._clock: RealTimeClock | None = None
        self._is_lockstep = False
        self._task_start_tick: int | None = None
        self._wall_seconds = 0.0
        self._lost_s = 0.0
        self._truth = np.array([[report.truth for report in autopilots.reports]])
        self._pads = self._truth[0, :, :2].copy()
        self._is_armed = np.zeros(scenario.vehicles, bool)
        self._has_taken_off = np.zeros(scenario.vehicles, bool)
        self._lost_control = np.zeros(scenario.vehicles, bool)
        self._recorded_crashes: set[int] = set()

    async def run_phases(self) -> None:
        network = self.team.network
        has_begun = await self._run_warm_up()
        self._is_lockstep = self._autopilots.supports_lockstep and all(
            member.has_joined for member in self.team.members
        )
        if self._is_lockstep:
            await self._autopilots.align_streams()
            self._read_reports()
        else:
            self._clock = RealTimeClock(self._options.speed or 1.0)
            network.set_clock(self._clock)
        start_time_s = time.monotonic()
        await self._run_take_off(to_ticks(TAKE_OFF_TIMEOUT_S) if has_begun else 1)
        if self._has_taken_off.all():
            self._task_start_tick = self._monitor.tick_count
            for _ in range(self._monitor.timeline.ticks):
                await self._run_tick(Phase.TASK)
            await self._run_return()
        self._wall_seconds = time.monotonic() - start_time_s
        network.set_clock(None)
        network.drop_in_flight()
        task_start_tick = self._task_start_tick or 0
        self._recorder.record_messages(self._monitor.tick_count, network.pop_published())
        self._monitor.end_task(network.pop_deliveries(task_start_tick * TICK), task_start_tick)

    def build_outcome(self) -> Outcome:
        """Call after the team is closed."""
        team = self.team
        crash_count = sum(member.has_crashed for member in team.members)
        flying_indices = np.flatnonzero(self._get_flying_mask())
        self._monitor.fault_verifier.mark_observed(_FAULTS_ON_PROGRAMS)
        if self._monitor.timeline.airframe.survives_rotor_failure:
            self._monitor.fault_verifier.mark_observed(("motor_failure",))
        outcome = self._monitor.build_outcome(
            {
                "agent_crashes": crash_count,
                "missed_take_offs": int((~self._has_taken_off).sum()),
                "missed_landings": len(flying_indices),
                **self._claim_checker.compute_metrics(),
            }
        )
        notes = [*team.list_notes(), *self._describe_missed_take_offs()]
        phases_not_flown: list[str] = []
        if self._task_start_tick is None:
            phases_not_flown = [Phase.TASK, Phase.RETURN, Phase.LAND]
        elif len(flying_indices):
            phases_not_flown = [Phase.LAND]
            notes.append(f"still flying when the run ended: vehicle {', '.join(map(str, flying_indices + 1))}")
        if self._lost_s >= TICK_S:
            notes.append(f"the simulation stalled for {self._lost_s:.1f} s in total, which is within the limit")
        has_any_joined = any(member.tick_session for member in team.members)
        if has_any_joined and self._autopilots.supports_lockstep and not self._is_lockstep:
            notes.append("ran in real time, since the take-off phase began before every program joined the lockstep")
        # A program's failure can leave an event without effect, and must not turn `fail` into `invalid`.
        has_failed = crash_count > 0 or self._task_start_tick is None
        return replace(
            outcome,
            broker="swarm-hil, one for each vehicle",
            is_lockstep=self._is_lockstep,
            rejected=team.rejected_count,
            without_effect=[] if has_failed else outcome.without_effect,
            phases_not_flown=list(map(str, phases_not_flown)),
            notes=[*notes, *outcome.notes],
            wall_seconds=self._wall_seconds,
        )

    async def _run_warm_up(self) -> bool:
        """Step in real time, unrecorded, while the programs start. Returns False if none began within the timeout."""
        members = self.team.members
        network = self.team.network
        conditions = self._monitor.timeline.get_conditions(-1)
        no_tracks = np.empty((len(members), 0, 6))
        wind_mps = compute_wind(self._seeds, 0, conditions.wind)[0]
        clock = RealTimeClock(1.0)
        if self._options.progress:
            self._options.progress(self._monitor.get_status())
        for _ in range(to_ticks(TAKE_OFF_TIMEOUT_S)):
            if self._is_armed.any() or all(member.has_joined for member in members):
                return True
            for member in members:
                if not member.program.is_running or (
                    network.has_waiting_message(member.index) and not member.has_joined
                ):
                    return True
            # Arming ends the warm-up, so a program must not have to wait for the take-off phase.
            self._send_sensors(-1, Phase.TAKE_OFF, -1, conditions, no_tracks, {})
            await clock.wait_for_next_tick()
            await self._autopilots.step(-1, wind_mps)
            self._read_reports()
        return False

    async def _run_take_off(self, timeout_ticks: int) -> None:
        """The timeout restarts whenever a vehicle takes off, since programs may take off in turn."""
        remaining_ticks = timeout_ticks
        while remaining_ticks and not self._has_taken_off.all():
            airborne_count = self._has_taken_off.sum()
            await self._run_tick(Phase.TAKE_OFF)
            remaining_ticks = timeout_ticks if self._has_taken_off.sum() > airborne_count else remaining_ticks - 1
            for member in self.team.members:
                can_take_off = member.program.is_running or self._is_armed[member.index]
                if not (can_take_off or self._has_taken_off[member.index]):
                    return

    async def _run_return(self) -> None:
        """Observe until every vehicle has landed, or none makes progress towards that."""
        briefing = self._run_config.briefing
        min_distances_m = np.full((2, len(self._pads)), math.inf)
        stalled_ticks = 0
        for _ in range(compute_timeout_ticks(briefing, Phase.RETURN) + compute_timeout_ticks(briefing, Phase.LAND)):
            await self._run_tick(Phase.RETURN)
            is_flying = self._get_flying_mask()
            pad_distances_m = np.linalg.norm(self._truth[0, :, :2] - self._pads, axis=1)
            distances_m = np.array([pad_distances_m, self._truth[0, :, 2]])
            is_closer = distances_m <= min_distances_m - _MIN_RETURN_PROGRESS_M
            min_distances_m[is_closer] = distances_m[is_closer]
            is_returning = [report.state.mode is Mode.RETURN for report in self._autopilots.reports]
            stalled_ticks = 0 if (is_flying & (is_closer.any(0) | is_returning)).any() else stalled_ticks + 1
            # A wreck never disarms.
            has_landed = ~is_flying & (~self._is_armed | self._get_conditions().fault_state.motor_failed)
            if has_landed.all() or stalled_ticks >= to_ticks(RETURN_PROGRESS_TIMEOUT_S):
                return

    async def _run_tick(self, phase: Phase) -> None:
        monitor = self._monitor
        team = self.team
        tick = monitor.tick_count
        task_tick = self._get_task_tick()
        conditions = self._get_conditions()
        tick_start_time_s = time.monotonic()
        team.network.begin_tick(tick * TICK, self._truth, conditions.link)
        team.apply_faults(task_tick, conditions)

        tracks = monitor.begin_tick(task_tick, self._truth)[0]
        is_flying = self._get_flying_mask()
        in_failsafe = np.array([report.state.in_failsafe for report in self._autopilots.reports])
        is_uncontrolled = (is_flying & (in_failsafe | ~self._is_armed)) | conditions.fault_state.motor_failed
        is_uncontrolled |= monitor.batteries.battery.is_empty
        self._lost_control |= is_uncontrolled
        readings = {}
        if phase is Phase.TASK:
            is_absent = is_uncontrolled | ~is_flying
            all_readings = monitor.score_tick(self._truth, is_absent[None], np.zeros_like(is_absent[None]))[0]
            readings = {index: all_readings[index] for index in np.flatnonzero(~is_absent).tolist()}
            self._sites = None
        self._receive_reports(phase)
        self._record_tick(phase, task_tick, conditions)  # First, so that it does not delay the programs' messages.
        self._send_sensors(tick, phase, task_tick, conditions, tracks, readings)
        if self._is_lockstep:
            await team.wait_for_answers(tick)
        team.network.flush_outboxes()

        await self._wait_for_next_tick(tick_start_time_s)
        await self._autopilots.step(task_tick, compute_wind(self._seeds, max(task_tick, 0), conditions.wind)[0])
        self._read_reports()

    async def _wait_for_next_tick(self, tick_start_time_s: float) -> None:
        members = self.team.members
        speed = self._options.speed
        has_programs = any(member.program.is_running for member in members)
        if self._clock and self._autopilots.supports_lockstep and not (has_programs or speed):
            self._clock = None  # Nothing is left that follows the wall clock.
            self.team.network.set_clock(None)
        if self._clock:
            await self._clock.wait_for_next_tick()
            self._clock.check_lost_time()
            self._lost_s = self._clock.lost_s
            return
        if any(member.is_active and not member.has_joined for member in members):
            speed = min(speed or 1.0, 1.0)  # That program needs wall time to reconnect.
        if speed:
            await asyncio.sleep(tick_start_time_s + TICK_S / speed - time.monotonic())

    def _send_sensors(
        self,
        tick: int,
        phase: Phase,
        task_tick: int,
        conditions: Conditions,
        tracks: FloatArray,
        readings: dict[int, FloatArray],
    ) -> None:
        """`readings` has the task's readings of each vehicle that is in the task, by its index."""
        limit_s = conditions.fault_state.empty_at_s - max(task_tick, 0) * TICK_S
        remaining_s = np.minimum(limit_s, self._monitor.batteries.battery.remaining_hover_s).tolist()
        for member, report in zip(self.team.members, self._autopilots.reports, strict=True):
            index = member.index
            # A lockstep program must see the same messages however long its teammates take to start.
            if not member.is_active or (tick < 0 and member.has_joined):
                continue
            task_fields = {}
            if index in readings:
                task_fields = documents.convert_readings(self._run_config.briefing.task.name, index, readings[index])
            payload = documents.encode_sensor_message(
                tick, phase, task_tick, remaining_s[index], report.state, tracks[index], task_fields
            )
            self.team.send_sensors(member, payload)

    def _record_tick(self, phase: Phase, task_tick: int, conditions: Conditions) -> None:
        monitor = self._monitor
        network = self.team.network
        tick = monitor.tick_count
        states = [report.state for report in self._autopilots.reports]
        snapshot = TickSnapshot(
            tick=tick,
            task_tick=task_tick,
            phase=phase,
            truth=self._truth,
            estimates=np.array([[state.estimate for state in states]]),
            stamps_s=np.array([state.stamp_s for state in states]),
            setpoints=np.full((1, len(states), 3), math.nan),
            interventions=np.zeros((1, len(states)), np.int64),
            lost_control=self._lost_control[None],
            low_battery_return=np.zeros((1, len(states)), bool),
            deliveries=network.pop_deliveries((tick - task_tick) * TICK),
            broker_is_down=conditions.broker_is_down,
        )
        monitor.end_tick(snapshot)
        self._recorder.record_messages(tick, network.pop_published())
        for member in self.team.members:
            if member.has_crashed and member.index not in self._recorded_crashes:
                self._recorded_crashes.add(member.index)
                self._recorder.record_event(tick, EventRecord("crash", member.index + 1, True, "its program crashed"))
        if self._options.progress and monitor.tick_count % _PROGRESS_TICKS == 0:
            self._options.progress(monitor.get_status())

    def _read_reports(self) -> None:
        reports = self._autopilots.reports
        self._truth = np.array([[report.truth for report in reports]])
        self._is_armed = np.array([report.state.armed for report in reports])
        self._has_taken_off |= self._is_armed & self._get_flying_mask()

    def _get_flying_mask(self) -> BoolArray:
        return np.asarray(self._run_config.briefing.terrain.get_heights_above_ground(self._truth[0]) > _AIRBORNE_M)

    def _get_task_tick(self) -> int:
        return -1 if self._task_start_tick is None else self._monitor.tick_count - self._task_start_tick

    def _get_conditions(self) -> Conditions:
        return self._monitor.timeline.get_conditions(self._get_task_tick())

    def _receive_reports(self, phase: Phase) -> None:
        """Only a report that reaches the ground station during the task counts."""
        for sender, finding in self.team.pop_reports():
            if phase is Phase.TASK:
                positions = np.array([[finding.north_m, finding.east_m]], float)
                self._monitor.receive_reports(np.zeros(1, np.int64), np.array([sender]), positions)

    def _check_claim(self, index: int, claim: Finding | Drop) -> None:
        if self._sites is None:
            self._sites = self._monitor.evaluator.list_sites(max(self._monitor.scored_tick_count - 1, 0))
        if isinstance(claim, Finding):
            self._claim_checker.check_finding((claim.north_m, claim.east_m), self._sites)
        else:
            self._claim_checker.check_drop(self._truth[0, index, :2].tolist(), self._sites)

    def _describe_missed_take_offs(self) -> list[str]:
        notes = []
        for member, report in zip(self.team.members, self._autopilots.reports, strict=True):
            if not (self._has_taken_off[member.index] or member.has_crashed):
                cause = f"Its autopilot said: {report.errors or 'nothing'}"
                if not report.has_received:
                    cause = "Its program sent nothing over HIL_MAVLINK_URL"
                notes.append(
                    f"vehicle {member.index + 1} had not taken off. {cause}. "
                    f"The program's last output: {member.program.read_log_tail()}"
                )
        return notes
