"""Aligns the agent logs of a fleet by tick, and passes a `TickSnapshot` of each tick to the `EpisodeMonitor`."""

import math
from collections import Counter, deque
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from firmware_bridge import TICK_S
from firmware_bridge.arrays import BoolArray, FloatArray
from hil.backends.monitor import EpisodeMonitor
from hil.backends.phases import Phase
from hil.backends.realtime.agent_log import AgentLogReader, TickRecord, get_agent_log_path
from hil.backends.realtime.ground.traffic import ProxyTraffic, RadioTraffic
from hil.backends.realtime.schedule import Schedule
from hil.backends.snapshot import TickSnapshot
from hil.backends.station_receiver import StationReceiver
from hil.config.run_config import RunConfig
from hil.recording.outcome import Outcome, RunStatus
from hil.recording.recorder import Recorder
from hil.scenario.terrain import Terrain

_RECORDS_PER_READ = 50
_LANDED_HEIGHT_M = 1.0
_STALE_SPACING_M = 1e6
_SUMMED_MEASURES = ("guard_interventions", "non_finite_actions", "beacon_bytes_on_air", "damaged_frames")
_ESTIMATES_NOTE = "positions are the autopilots' own estimates, since nothing on hardware knows the truth"
_SHADOW_NOTE = "shadow mode: the policy commanded nothing, and the score is for where the pilots flew"


class AgentLogMerger:
    """Call `merge_available_ticks` while the logs grow, and `finish_merge` once at the end.

    Args:
        run_config: The run that the agents flew.
        agent_logs_directory: Contains `run_id`/vehicle-N.jsonl for each vehicle.
        run_id: The id that each log's header must have.
        shadow: Whether pilots flew the vehicles, in shadow mode.
        recorder: Receives the merged recording.
        proxy: The source of token outcomes. With None, they are matched from the logs, as real radios need.
    """

    def __init__(
        self,
        run_config: RunConfig,
        agent_logs_directory: Path,
        run_id: str,
        shadow: bool,
        recorder: Recorder,
        proxy: ProxyTraffic | None,
    ) -> None:
        briefing = run_config.briefing
        vehicle_count = briefing.scenario.vehicles
        self.schedule = Schedule.from_briefing(briefing, shadow)
        self._shadow = shadow
        self._proxy = proxy
        self._traffic = proxy or RadioTraffic(vehicle_count, self.schedule.task_start, run_config.policy.terms.token)
        self._monitor = EpisodeMonitor(briefing, np.array([briefing.scenario.seed]), self._traffic.statistics, recorder)
        self._station = StationReceiver(briefing, run_config.policy.terms, self._monitor.receive_reports)
        self._readers = [
            AgentLogReader(get_agent_log_path(agent_logs_directory, run_id, vehicle), run_id, vehicle)
            for vehicle in range(vehicle_count)
        ]
        self._record_queues: list[deque[TickRecord]] = [deque() for _ in range(vehicle_count)]

        # Each vehicle's last logged values, which stay in force while it has no record or no fresh position.
        self._states = np.zeros((1, vehicle_count, 6))
        self._states[0, :, :2] = briefing.area.compute_home_positions(vehicle_count)
        self._terrain = briefing.terrain
        self._states[..., 2] = self._terrain.get_ground_heights(self._states)
        self._lost_control = np.zeros((1, vehicle_count), bool)
        self._low_battery_return = np.zeros((1, vehicle_count), bool)
        self._is_armed = np.zeros(vehicle_count, bool)
        self._stamps_s = np.zeros(vehicle_count)

        self._start_stamps_s = np.full(vehicle_count, np.nan)
        """Each autopilot's own time at tick 0."""
        self._clock_skew_s = 0.0
        self._unobserved_tick_counts = np.zeros(vehicle_count, np.int64)
        self._release_notes: list[str] = []

    @property
    def status(self) -> RunStatus:
        status = self._monitor.get_status()
        separation_m = _hide_stale_separation(status.measures["min_separation_m"][0])
        return replace(status, measures=status.measures | {"min_separation_m": np.array([separation_m])})

    @property
    def notes(self) -> list[str]:
        """The notes on this particular flight: shadow mode, releases of control, and the agents' own."""
        notes = [_SHADOW_NOTE] if self._shadow else []
        notes += self._release_notes
        for vehicle_id, reader in enumerate(self._readers, 1):
            if reader.footer:
                notes += [f"vehicle {vehicle_id}: {note}" for note in reader.footer.notes]
        return notes

    @property
    def errors(self) -> list[str]:
        """The reasons why the merged flight is invalid. Complete only after `finish_merge`."""
        errors = []
        for vehicle_id, reader in enumerate(self._readers, 1):
            if not reader.footer:
                defect = "stops before the flight's end" if reader.header else "is missing"
                errors.append(f"vehicle {vehicle_id}: its recording {defect}. See `hil merge` and `hil restore`")
            elif reader.footer.error:
                errors.append(f"vehicle {vehicle_id}: {reader.footer.error}")
        if not (errors or self._is_task_scored):
            errors.append("the fleet was recalled before the task's end")
        return errors

    def merge_available_ticks(self, wait_for_all: bool = True) -> None:
        """Merge the unread ticks. With `wait_for_all`, stop at one for which an unfinished log has no record yet."""
        while True:
            is_complete = True
            for reader, queue in zip(self._readers, self._record_queues, strict=True):
                if not queue:
                    queue.extend(reader.read_tick_records(_RECORDS_PER_READ))
                if not (queue or reader.footer):
                    is_complete = False
            if not any(self._record_queues) or (wait_for_all and not is_complete):
                return
            self._merge_tick([queue.popleft() if queue else None for queue in self._record_queues])

    def finish_merge(self) -> None:
        """Merge all remaining records, although some logs may be truncated or missing."""
        self.merge_available_ticks(wait_for_all=False)
        if (self._lost_control | self._low_battery_return).all():
            # The agents end early once no vehicle can fly the task, so its remaining ticks are scored without them.
            while not self._is_task_scored:
                self._monitor.score_tick(self._states, self._lost_control, self._low_battery_return)
        self._monitor.end_task(self._traffic.take_outcomes(math.inf, ()), self.schedule.task_start)

    def build_outcome(self) -> Outcome:
        """Return the monitor's outcome, with the fields that only the logs' headers and footers have."""
        headers = [reader.header for reader in self._readers if reader.header]
        footers = [reader.footer for reader in self._readers if reader.footer]
        counts = sum((Counter(footer.counts) for footer in footers), Counter[str]())
        agent_measures: dict[str, float] = {name: counts[name] for name in _SUMMED_MEASURES}
        agent_measures["lateness_p99_ms"] = max((footer.lateness_p99_ms for footer in footers), default=math.nan)
        git_hashes = dict.fromkeys(header.firmware_git_hash for header in headers if header.firmware_git_hash)
        outcome = self._monitor.build_outcome(agent_measures)
        outcome.measures["bytes_on_air"] += counts["relayed_bytes_on_air"]
        separation_m = _hide_stale_separation(outcome.measures["min_separation_m"])
        return replace(
            outcome,
            firmware=", ".join(dict.fromkeys(header.firmware for header in headers)),
            firmware_git_hash=", ".join(git_hashes) or None,
            parameters={str(header.vehicle + 1): header.parameters for header in headers if header.parameters},
            broker=self._proxy.broker_name if self._proxy else None,
            measures=outcome.measures | {"min_separation_m": separation_m},
            rejected=counts["rejected"],
            notes=[_ESTIMATES_NOTE, *self.notes, *outcome.notes],
            unobserved=self._list_unobserved_intervals(),
            wall_seconds=outcome.sim_seconds,
            clock_skew_s=self._clock_skew_s,
        )

    @property
    def _is_task_scored(self) -> bool:
        return self._monitor.scored_tick_count >= self._monitor.timeline.ticks

    def _list_unobserved_intervals(self) -> list[str]:
        descriptions = []
        for vehicle, reader in enumerate(self._readers):
            duration_s = self._unobserved_tick_counts[vehicle] * TICK_S
            if duration_s:
                descriptions.append(f"vehicle {vehicle + 1}: its position is unknown for {duration_s:.1f} s")
            if not reader.footer or (self._is_armed[vehicle] and not self._shadow):
                descriptions.append(f"vehicle {vehicle + 1}: its recording ends before it disarmed")
        return descriptions

    def _merge_tick(self, records: Sequence[TickRecord | None]) -> None:
        """`records` has each vehicle's record of the next tick, or None where its log has ended."""
        for vehicle, record in enumerate(records):
            if record:
                self._apply_tick_record(vehicle, record)
        is_stale = np.array([not (record and record.state) for record in records])
        self._states[0, is_stale, 3:] = 0
        elapsed_s = (self._stamps_s - self._start_stamps_s)[~is_stale]
        if len(elapsed_s):
            self._clock_skew_s = max(self._clock_skew_s, float(np.ptp(elapsed_s)))

        monitor = self._monitor
        snapshot = self._build_snapshot(records)
        monitor.begin_tick(
            snapshot.task_tick, _separate_vehicles(snapshot.truth, self._terrain, is_stale & self._is_armed)
        )
        is_next_task_tick = snapshot.task_tick == monitor.scored_tick_count and not self._is_task_scored
        if snapshot.phase is Phase.TASK and is_next_task_tick:
            # A vehicle without a fresh position scores nothing in this tick.
            monitor.score_tick(snapshot.truth, snapshot.lost_control | is_stale, snapshot.low_battery_return)
            if self._proxy:
                self._station.receive_payloads(self._proxy.take_station_messages(snapshot.task_tick))
        monitor.end_tick(snapshot)

    def _apply_tick_record(self, vehicle: int, record: TickRecord) -> None:
        time_s = record.tick * TICK_S
        self._lost_control[0, vehicle] = record.lost_control
        self._low_battery_return[0, vehicle] = record.low_battery_return
        if record.release_reason:
            self._release_notes.append(
                f"vehicle {vehicle + 1}: the agent released control at {time_s:.1f} s: {record.release_reason}"
            )
        if record.state:
            self._states[0, vehicle] = record.state
            self._stamps_s[vehicle] = record.stamp_s
            if math.isnan(self._start_stamps_s[vehicle]):
                self._start_stamps_s[vehicle] = record.stamp_s - time_s
        if record.armed is None:
            self._is_armed[vehicle] = (
                self._terrain.get_heights_above_ground(self._states[0, vehicle]) > _LANDED_HEIGHT_M
            )
        else:
            self._is_armed[vehicle] = record.armed
        if not record.state and (self._is_armed[vehicle] or self._shadow):
            self._unobserved_tick_counts[vehicle] += 1

    def _build_snapshot(self, records: Sequence[TickRecord | None]) -> TickSnapshot:
        tick = self._monitor.tick_count
        task_tick = tick - self.schedule.task_start
        states = self._states.copy()
        return TickSnapshot(
            tick=tick,
            task_tick=task_tick,
            phase=min((record.phase for record in records if record), key=list(Phase).index),
            truth=states,
            estimates=states,
            stamps_s=self._stamps_s.copy(),
            setpoints=np.array([[record.setpoint if record else (0.0, 0.0, 0.0) for record in records]]),
            interventions=np.array([[record.interventions if record else 0 for record in records]]),
            lost_control=self._lost_control.copy(),
            low_battery_return=self._low_battery_return.copy(),
            deliveries=self._traffic.take_outcomes(task_tick, records),
            broker_is_down=self._proxy is not None and task_tick in self._proxy.broker_down_ticks,
            decisions=_unpack_decisions(records),
        )


def _separate_vehicles(states: FloatArray, terrain: Terrain, is_stale: BoolArray) -> FloatArray:
    """Move the stale vehicles vertically away from all others, since an old position is no evidence of a collision.

    An airborne one moves up and a landed one down, so that the fence and battery checks are not affected.
    """
    separated = states.copy()
    indices = np.flatnonzero(is_stale)
    directions = np.where(terrain.get_heights_above_ground(states[0, indices]) > _LANDED_HEIGHT_M, 1, -1)
    separated[0, indices, 2] = directions * _STALE_SPACING_M * (indices + 1)
    return separated


def _hide_stale_separation(separation_m: float) -> float:
    """Return NaN for a minimum that only `_separate_vehicles` produced: no two vehicles were observed together."""
    return math.nan if separation_m > _STALE_SPACING_M / 2 else separation_m


def _unpack_decisions(records: Sequence[TickRecord | None]) -> list[dict[str, NDArray[Any]]]:
    """Return each vehicle's decision, or an empty list if none decided. One that did not gets zeros, and stamps -1."""
    decisions = [
        {name: array.to_array() for name, array in record.decision.items()} if record and record.decision else {}
        for record in records
    ]
    template = next(filter(None, decisions), None)
    if template is None:
        return []
    blank = {name: np.full_like(array, -1 if name.endswith("stamps") else 0) for name, array in template.items()}
    return [decision or blank for decision in decisions]
