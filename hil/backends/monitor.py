"""Scoring, fault verification and recording, written once for every backend."""

from collections.abc import Mapping
from typing import Protocol, cast

import numpy as np

from firmware_bridge import TICK_S
from firmware_bridge.arrays import BoolArray, FloatArray, IntArray, RecordArray
from hil.backends.battery_monitor import BatteryMonitor
from hil.backends.clearance_monitor import ClearanceMonitor
from hil.backends.fault_verifier import FaultInjectionVerifier
from hil.backends.phases import Phase
from hil.backends.snapshot import TickSnapshot
from hil.link.channel.model import TICK, Channel
from hil.link.channel.records import NEVER
from hil.link.relay.channel import RelayChannel
from hil.onboard.agent_core import is_out_of_task
from hil.recording.outcome import Outcome, RunStatus
from hil.recording.recorder import FLUSH_TICKS, Recorder
from hil.scenario.timeline import Timeline
from hil.tasks.evaluator import Evaluator
from hil.tasks.spec import Briefing, ReportedWorld


class LinkStatistics(Protocol):
    """The totals of whatever carries the tokens: the channel model, or real radios."""

    @property
    def airtime_s(self) -> FloatArray | None:
        """Time on air so far, [world]. None where it is unknown."""

    def compute_metrics(self) -> dict[str, FloatArray]: ...

    def count_drops(self) -> dict[str, int]: ...


class EpisodeMonitor:
    """Observes one episode for each seed.

    For each tick, call `begin_tick`, in the task `score_tick`, and then `end_tick`. Call `end_task` once.
    """

    def __init__(
        self,
        briefing: Briefing,
        seeds: IntArray,
        link: LinkStatistics,
        recorder: Recorder | None = None,
        agent_channel: Channel | None = None,
    ) -> None:
        """
        Args:
            briefing: The task and its scenario, with events.
            seeds: One for each world.
            link: The source of the link's measures.
            recorder: Records the first world, if given.
            agent_channel: The channel under `link` in a run of agent programs. Its times count from tick 0, whereas
                those of a `link` that is itself a channel count from the start of the task.
        """
        self.timeline = Timeline(briefing.scenario)
        self.evaluator = Evaluator(briefing, seeds)
        self.batteries = BatteryMonitor(self.timeline, briefing.terrain, seeds)
        self._clearances = ClearanceMonitor(briefing, len(seeds))
        self.fault_verifier = FaultInjectionVerifier(briefing.scenario, seeds)
        self.recorder = recorder
        self.tick_count = 0
        self.scored_tick_count = 0
        self._link = link
        channel = agent_channel or link
        self._relay_channel = channel if isinstance(channel, RelayChannel) else None
        if self._relay_channel:
            self._relay_channel.keeps_hops = recorder is not None
        self._counts_from_task = agent_channel is None
        self._has_station = briefing.scenario.ground_station is not None
        self._vehicle_count = briefing.scenario.vehicles
        self._phase = Phase.WARM_UP
        self._lost_control = np.zeros((len(seeds), briefing.scenario.vehicles), bool)

    def begin_tick(self, task_tick: int, truth: FloatArray) -> FloatArray:
        """Check separation, the fence and the batteries.

        Args:
            task_tick: Negative before the task.
            truth: The true states, [world, vehicle, 6].

        Returns:
            Each vehicle's proximity tracks, [world, vehicle, track, 6]. The next call overwrites them.
        """
        self.batteries.update_batteries(task_tick, truth)
        return self.evaluator.update_proximity(truth)

    def score_tick(self, truth: FloatArray, lost_control: BoolArray, low_battery_return: BoolArray) -> FloatArray:
        """Apply the task's rules to its next tick. The flags are [world, vehicle].

        Returns:
            Each vehicle's task sensor readings, [world, vehicle, ...].
        """
        task_tick = self.scored_tick_count
        self.scored_tick_count += 1
        fault_state = self.timeline.get_conditions(task_tick).fault_state
        is_absent = is_out_of_task(lost_control, low_battery_return, fault_state)
        if self._relay_channel:
            self._relay_channel.set_relays(~(is_absent | fault_state.motor_failed))
        return self.evaluator.read_task_sensors(task_tick, truth, is_absent)

    def receive_reports(self, worlds: IntArray, vehicles: IntArray, positions: FloatArray) -> None:
        """Pass what reached the ground station after `score_tick` to `ReportedWorld.receive_reports`."""
        world = cast(ReportedWorld, self.evaluator.world)
        world.receive_reports(self.scored_tick_count - 1, worlds, vehicles, positions)

    def end_tick(self, snapshot: TickSnapshot) -> None:
        """Measure the ground clearance, look for the effects of the scenario's events, and record the tick."""
        self.tick_count = snapshot.tick + 1
        snapshot.deliveries = self._exclude_station(snapshot.deliveries)
        self._phase = snapshot.phase
        self._lost_control = snapshot.lost_control
        conditions = self.timeline.get_conditions(snapshot.task_tick)
        self._clearances.update_clearances(snapshot.truth, snapshot.lost_control, conditions.fault_state)
        if snapshot.task_tick >= 0:
            self.fault_verifier.observe_tick(snapshot, conditions.wind)
        if self.recorder:
            self._record_tick(self.recorder, snapshot)

    def end_task(self, deliveries: RecordArray, task_start_tick: int) -> None:
        """Record the final sites and airtime, and the `deliveries` that the end of the task cut off."""
        if self.recorder:
            self.recorder.record_link(self.tick_count, self._exclude_station(deliveries), task_start_tick)
            self._record_hops(self.recorder, self.tick_count, task_start_tick, is_final=True)
            self._record_periodic_state(self.recorder, self.tick_count, self.scored_tick_count)

    def compute_metrics(self) -> dict[str, FloatArray]:
        """The measures so far, each [world], without the counts that the agents keep themselves."""
        return {
            **self.evaluator.compute_metrics(),
            **self.batteries.compute_metrics(),
            **self._clearances.compute_metrics(),
            **self._link.compute_metrics(),
            "failsafes": self._lost_control.sum(1, float),
        }

    def get_status(self) -> RunStatus:
        task_fraction = self.scored_tick_count / self.timeline.ticks
        return RunStatus(self._phase, self.tick_count * TICK_S, task_fraction, self.compute_metrics())

    def build_outcome(self, agent_measures: Mapping[str, float]) -> Outcome:
        """The first world's outcome, to which the backend adds its own fields.

        Args:
            agent_measures: Totals that only the agents know, such as `guard_interventions`.
        """
        measures = {name: float(values[0]) for name, values in self.compute_metrics().items()}
        return Outcome(
            measures={**measures, **agent_measures},
            drops=self._link.count_drops(),
            without_effect=self.fault_verifier.list_unobserved_events(0),
            notes=self.fault_verifier.get_notes(0),
            sim_seconds=self.tick_count * TICK_S,
        )

    def _record_tick(self, recorder: Recorder, snapshot: TickSnapshot) -> None:
        tick = snapshot.tick
        stamped_estimates = np.empty((snapshot.truth.shape[1], 7))
        stamped_estimates[:, 0] = tick * TICK_S if snapshot.stamps_s is None else snapshot.stamps_s
        stamped_estimates[:, 1:] = snapshot.estimates[0]
        recorder.record_vehicles(
            tick,
            snapshot.phase,
            snapshot.truth[0],
            stamped_estimates,
            snapshot.setpoints[0],
            snapshot.interventions[0].tolist(),
        )
        rotor_failed = self.timeline.get_conditions(snapshot.task_tick).fault_state.rotor_failed
        recorder.record_dropouts(
            tick, snapshot.lost_control[0].tolist(), snapshot.low_battery_return[0].tolist(), rotor_failed.tolist()
        )
        for violation in self._clearances.take_new_violations():
            recorder.record_event(tick, violation)
            recorder.record_event(tick, violation._replace(begins=False))
        recorder.record_link(tick, snapshot.deliveries, tick - snapshot.task_tick)
        self._record_hops(recorder, tick, tick - snapshot.task_tick)
        if snapshot.decisions:
            recorder.record_decisions(tick, snapshot.decisions)
        if snapshot.phase is Phase.TASK and (snapshot.task_tick + 1) % FLUSH_TICKS == 0:
            self._record_periodic_state(recorder, tick, snapshot.task_tick)

    def _exclude_station(self, deliveries: RecordArray) -> RecordArray:
        return deliveries.compress(deliveries["receiver"] < self._vehicle_count) if self._has_station else deliveries

    def _record_hops(self, recorder: Recorder, tick: int, task_start_tick: int, is_final: bool = False) -> None:
        """On the wall clock the channel is ahead of `tick`, so its later hops are left for a later call."""
        if self._relay_channel:
            start_tick = task_start_tick if self._counts_from_task else 0
            end_time = NEVER if is_final else (tick + 1 - start_tick) * TICK
            recorder.record_hops(tick, self._relay_channel.pop_hops(end_time), start_tick)

    def _record_periodic_state(self, recorder: Recorder, tick: int, task_tick: int) -> None:
        recorder.record_sites(tick, self.evaluator.list_sites(task_tick))
        airtime_s = self._link.airtime_s
        if airtime_s is not None:
            recorder.record_airtime(tick, float(airtime_s[0]))
