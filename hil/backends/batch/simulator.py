"""Steps many episodes of one scenario at once. Each starts with every vehicle hovering over its home position."""

from dataclasses import replace

import numpy as np

from firmware_bridge import TICK_S
from firmware_bridge.arrays import FloatArray, IntArray, RecordArray
from firmware_bridge.dynamics.battery import SECONDS_PER_HOUR
from hil.backends.batch.autopilots import BatchAutopilot
from hil.backends.batch.transport import SimulatedTransport
from hil.backends.monitor import EpisodeMonitor
from hil.backends.phases import Phase, compute_timeout_ticks
from hil.backends.snapshot import TickSnapshot
from hil.backends.station_receiver import StationReceiver
from hil.errors import AutopilotRefusedError
from hil.link.authenticated_codec import AuthenticatedCodec
from hil.link.channel.factory import create_channel
from hil.link.channel.model import TICK
from hil.link.channel.records import DELIVERY
from hil.onboard.agent_core import AgentCore
from hil.onboard.altitude_layers import CLIMB_MPS, LAYER_COUNT
from hil.policy.interface import Policy
from hil.recording.recorder import Recorder
from hil.scenario.timeline import Timeline, to_ticks
from hil.tasks.spec import Briefing

_NO_DELIVERIES = np.empty(0, DELIVERY)
_TAKE_OFF_OVERHEAD_S = 5.0


class BatchSimulator:
    """One world for each seed. The rows of `core` and `autopilots` are the agents, world by world.

    A tick of the task is `update_observations`, `exchange_messages` and `step_dynamics`, or `step` for all three.
    """

    def __init__(
        self,
        briefing: Briefing,
        policy: Policy,
        seeds: IntArray,
        token_bytes: int | None = None,
        recorder: Recorder | None = None,
    ) -> None:
        """
        Args:
            briefing: The task and its scenario.
            policy: Decides for all agents of all worlds at once.
            seeds: One for each world.
            token_bytes: The size at which a token is billed, where training sends more than the token itself.
            recorder: Records the first world, if given.
        """
        briefing = policy.terms.adapt_briefing(briefing)
        scenario = briefing.scenario
        self._terrain = briefing.terrain
        self._shape = (len(seeds), scenario.vehicles)
        self._vehicle_indices = np.tile(np.arange(scenario.vehicles), len(seeds))
        self._score_is_a_mean = briefing.task.score_is_a_mean
        self.tick = 0
        self.timeline = Timeline(scenario)
        self._conditions = self.timeline.get_conditions(-1)
        self._fault_state = self._conditions.fault_state[self._vehicle_indices]

        self.core = AgentCore(briefing, policy, self._vehicle_indices)
        self.autopilots = BatchAutopilot(
            briefing.vehicle, briefing.terrain, self.core.home_positions, self.core.compute_hover_heights()
        )
        self.channel = create_channel(scenario, seeds, terrain=briefing.terrain)
        self.monitor = EpisodeMonitor(briefing, seeds, self.channel, recorder)
        self.evaluator = self.monitor.evaluator
        terms = policy.terms
        codec = AuthenticatedCodec(terms.token, scenario.token_mac_bytes)
        billed_bytes = (token_bytes or terms.token.size) + scenario.token_mac_bytes
        self.transport = SimulatedTransport(
            self.channel, self.core.inbox, codec, billed_bytes, to_ticks(terms.decision_s)
        )
        self.transport.on_station_tokens = StationReceiver(briefing, terms, self.monitor.receive_reports).receive_tokens

        self._battery = self.monitor.batteries.battery
        climb_mps = min(CLIMB_MPS, briefing.vehicle.limits.climb_mps)
        take_off_s = self.core.altitudes.max() / climb_mps + _TAKE_OFF_OVERHEAD_S  # It is charged, but not flown.
        self._battery.used_wh += self._battery.airframe.hover_power_w * take_off_s / SECONDS_PER_HOUR
        min_endurance_s = min(scenario.endurance_s, self.core.battery_reserve.min_endurance_s - take_off_s)
        reserve_s = self.core.battery_reserve.compute_max_reserve_s(self.core.altitudes).max()
        self.flies_landing = (
            any(event.vehicle for event in scenario.events)
            or bool(min_endurance_s <= scenario.duration_s + 2 * reserve_s)
            or scenario.vehicles > LAYER_COUNT
            or scenario.has_overpowering_wind
            or briefing.controls_height
        )
        """Whether the return and landing can change a verdict."""
        self._is_landing = np.zeros(len(seeds), bool)
        self._has_landed = np.zeros(len(seeds), bool)
        self._final_intervention_counts = np.zeros(len(seeds))
        self._timeout_tick = self.timeline.ticks
        self._timeout_tick += sum(compute_timeout_ticks(briefing, phase) for phase in (Phase.RETURN, Phase.LAND))

    @property
    def truth(self) -> FloatArray:
        """A copy of the true positions (m) and velocities (m/s), [world, vehicle, 6]."""
        return self.autopilots.states[:, :6].copy().reshape(*self._shape, 6)

    def step(self) -> RecordArray:
        """Run one tick of the task. Returns the deliveries that ended in it."""
        self.update_observations()
        self.exchange_messages()
        self.step_dynamics()
        return self._deliveries

    def update_observations(self) -> None:
        """Score the tick and update the agents' observations. The policy has not been called yet."""
        core = self.core
        self._begin_tick()
        readings = self.monitor.score_tick(
            self._truth, core.lost_control.reshape(self._shape), core.low_battery_return.reshape(self._shape)
        )
        readings = readings.reshape(len(self._vehicle_indices), *readings.shape[2:])
        core.update_observations(self.tick, self._estimates, readings, self._tracks, self._fault_state.empty_at_s)

    def exchange_messages(self) -> None:
        """Call the policy's `speak` if a decision is due, and deliver the tokens that are due."""
        core = self.core
        babble_noise = None
        if self._conditions.fault_state.babbling.any():
            babble_noise = self.evaluator.draw_babble_noise(self.tick, core.tokens.shape[1]).reshape(core.tokens.shape)
        core.compute_messages(self._fault_state, babble_noise)
        if self._conditions.broker_is_down:
            self._deliveries = self.channel.drop_in_flight(self.tick * TICK)
        else:
            self.channel.set_profile(self._conditions.link)
            self._deliveries = self.transport.exchange_messages(self.tick, core.sending, core.tokens, self._truth)

    def step_dynamics(self) -> None:
        """Call the policy's `act` if a decision is due, and move the vehicles."""
        if self.core.is_deciding:
            self.core.compute_goals()
        self._end_tick(Phase.TASK)

    def run_episodes(self) -> dict[str, FloatArray]:
        """Run the rest of the task, and the return and landing if `flies_landing`. Returns `compute_metrics`."""
        while self.tick < self.timeline.ticks:
            self.step()
        self.monitor.end_task(self.channel.drop_in_flight(self.tick * TICK), 0)
        if self.flies_landing:
            self.core.start_return()
            self._deliveries = _NO_DELIVERIES
            while not self._has_landed.all():
                self._step_landing()
        return self.compute_metrics()

    def compute_accrued_metric(self, values: FloatArray) -> FloatArray:
        """The part of a task's final measure that each world has reached, given the measure's present `values`."""
        if self._score_is_a_mean:
            return values * min(self.tick / self.timeline.ticks, 1)
        return values.copy()

    def compute_metrics(self) -> dict[str, FloatArray]:
        """Every measure so far, each [world]."""
        return {
            **self.monitor.compute_metrics(),
            "guard_interventions": self._count_interventions(),
            "non_finite_actions": self.core.non_finite_counts.reshape(self._shape).sum(1, float),
        }

    def _step_landing(self) -> None:
        """Run one tick after the task. A world lands once all of its vehicles have returned."""
        if self.tick >= self._timeout_tick:
            raise AutopilotRefusedError(f"a vehicle had not returned and landed after {self.tick * TICK_S:.0f} s")
        core = self.core
        self._begin_tick()
        core.check_battery(self.tick, self._estimates, self._fault_state.empty_at_s)
        self._end_tick(Phase.LAND if self._is_landing[0] else Phase.RETURN)
        # A world's measures must not depend on how long the others of its batch fly.
        self._final_intervention_counts = self._count_interventions()
        self._has_landed |= self._is_landing & (self._terrain.get_heights_above_ground(self._truth) <= 0).all(1)
        if not self._is_landing.all():
            is_waiting = core.is_waiting_at_home(self._estimates) | self._fault_state.overpowered
            self._is_landing |= is_waiting.reshape(self._shape).all(1)
            core.start_landing(np.repeat(self._is_landing, self._shape[1]))

    def _begin_tick(self) -> None:
        conditions = self.timeline.get_conditions(self.tick)
        if conditions is not self._conditions:
            self._conditions = conditions
            self._fault_state = conditions.fault_state[self._vehicle_indices]
        row_count = len(self._vehicle_indices)
        self._truth = self.truth
        # The fault model is skipped where it can have no effect.
        self._estimates = self.autopilots.estimate_states() if self.flies_landing else self._truth.reshape(row_count, 6)
        tracks = self.monitor.begin_tick(self.tick, self._truth)
        self._tracks = tracks.reshape(row_count, *tracks.shape[2:])
        if self._battery.airframe.has_battery:
            motor_failed = self._fault_state.motor_failed | self._battery.is_empty
            self._fault_state = replace(self._fault_state, motor_failed=motor_failed)
            self.core.update_power_status(self._battery.remaining_wh, conditions.wind, self._fault_state.rotor_failed)

    def _end_tick(self, phase: Phase) -> None:
        core = self.core
        fault_state = self._fault_state
        setpoints = core.compute_setpoints(self._estimates, self._tracks)
        followed_setpoints = setpoints
        if self.flies_landing:
            core.record_failsafes(self.autopilots.update_faults(fault_state))
            followed_setpoints = self.autopilots.override_setpoints(
                setpoints, fault_state, core.lost_control, core.landing
            )
        winds = self.monitor.batteries.winds
        self.autopilots.step(followed_setpoints, winds.repeat(self._shape[1], 0), fault_state)

        records_decision = self.monitor.recorder and phase is Phase.TASK and core.is_deciding
        snapshot = TickSnapshot(
            tick=self.tick,
            task_tick=self.tick,
            phase=phase,
            truth=self._truth,
            estimates=self._estimates.reshape(self._truth.shape),
            setpoints=setpoints.reshape(*self._shape, 3),
            interventions=core.safety_filter.active_interventions.reshape(self._shape),
            lost_control=core.lost_control.reshape(self._shape),
            low_battery_return=core.low_battery_return.reshape(self._shape),
            deliveries=self._deliveries,
            broker_is_down=self._conditions.broker_is_down,
            decisions=[core.get_decision_record()] if records_decision else (),
        )
        self.monitor.end_tick(snapshot)
        self.tick += 1

    def _count_interventions(self) -> FloatArray:
        counts = self.core.safety_filter.intervention_counts.reshape(self._shape).sum(1, float)
        return np.where(self._has_landed, self._final_intervention_counts, counts)
