"""An agent without its I/O: observation, policy, inbox, controller, safety filter, return and landing.

`fast` runs one `AgentCore` over thousands of agents, and the other backends one for each vehicle.
"""

from typing import TYPE_CHECKING, Any

import numpy as np

from firmware_bridge import TICK_S
from firmware_bridge.arrays import BoolArray, Float32Array, FloatArray, IntArray
from hil.errors import InputError
from hil.onboard.action_types import ACTION_COLUMNS, count_extra_observations
from hil.onboard.actions import ActionFollower
from hil.onboard.altitude_layers import compute_layer_altitudes
from hil.onboard.battery import BatteryReserve
from hil.onboard.controller import MAX_GOAL_M, GoalController
from hil.onboard.inbox import Inbox
from hil.onboard.inbox_view import call_speak
from hil.onboard.landing import ARRIVAL_RADIUS_M, AT_REST_MPS, LandingPlanner
from hil.onboard.safety_filter import SafetyFilter
from hil.onboard.terrain_follower import TerrainFollower
from hil.scenario.events import Wind
from hil.scenario.timeline import FaultState, to_ticks
from hil.tasks.evaluator import PROXIMITY_TRACKS
from hil.tasks.spec import Briefing, Common

if TYPE_CHECKING:
    from hil.policy.interface import Policy

_BATTERY_CHECK_TICKS = 10
_DESCENT_TARGET_M = -1.0  # Below the ground, which a target of 0 would only approach.


def is_out_of_task(lost_control: BoolArray, low_battery_return: BoolArray, fault_state: FaultState) -> BoolArray:
    """Whether each vehicle has stopped working on the task. It then neither senses, scores nor transmits."""
    return lost_control | low_battery_return | fault_state.hung


class AgentCore:
    """Arrays have one row for each agent. A state is position (m) and velocity (m/s), each north, east and up.

    Each tick of the task is `update_observations`, `compute_messages`, storing what arrived in `inbox`,
    `compute_goals` if `is_deciding`, and `compute_setpoints`. After `start_return` it is `check_battery` and
    `compute_setpoints`.
    """

    def __init__(self, briefing: Briefing, policy: Policy, vehicle_indices: IntArray) -> None:
        """
        Args:
            briefing: The task and scenario. The seed and the events are removed here.
            policy: Its `begin` is called here.
            vehicle_indices: The vehicle of each row, from 0.
        """
        terms = policy.terms
        briefing = terms.adapt_briefing(briefing).for_agents()
        row_count = len(vehicle_indices)
        field_count = len(terms.token.bits)
        vehicle_count = briefing.scenario.vehicles
        self._briefing = briefing
        self._vehicle_indices = vehicle_indices
        self._decision_ticks = to_ticks(terms.decision_s)

        self.policy = policy
        policy.begin(vehicle_indices)
        self._knowledge = briefing.knowledge(vehicle_indices)
        self.inbox = Inbox(
            vehicle_indices,
            vehicle_count,
            field_count,
            terms.decision_s,
            terms.max_age_s,
            terms.token.destination_field,
        )
        self.home_positions = briefing.area.compute_home_positions(vehicle_count)[vehicle_indices]
        self.altitudes = compute_layer_altitudes(vehicle_indices)
        self._terrain_follower = TerrainFollower(briefing)
        self.safety_filter = SafetyFilter(briefing, row_count)
        top_speed_mps = self.safety_filter.top_speed_mps
        self._controller = GoalController(briefing.area, row_count, top_speed_mps, self.safety_filter.braking)
        self.battery_reserve = BatteryReserve(briefing, self._controller.roadmap, self.home_positions, top_speed_mps)
        self._action_follower = None
        if terms.action != "goal":
            self._action_follower = ActionFollower(
                terms.action, briefing, self.altitudes, top_speed_mps, terms.decision_s
            )
        self.landing = LandingPlanner(briefing.area, briefing.terrain, self.home_positions)

        self.decision_index = 0
        self.is_deciding = False
        observation_size = briefing.task.observation_size + count_extra_observations(terms.action)
        self.observations = np.zeros((row_count, observation_size), np.float32)
        self._observed_positions = self.home_positions
        self.inbox_view = self.inbox.get_view(0)
        self._speak_record: dict[str, Any] = {}
        self.sending = np.zeros(row_count, bool)
        self.tokens = np.zeros((row_count, field_count), np.float32)
        self.actions = np.zeros((row_count, len(ACTION_COLUMNS[terms.action])), np.float32)
        """The policy's last actions."""
        self.goals = self.home_positions.copy()
        """Where they lead, north and east in metres."""
        self.non_finite_counts = np.zeros(row_count, np.int64)
        """Actions, and tokens to be sent, that the policy gave with NaN or infinity in them."""

        self.muted = np.zeros(row_count, bool)
        """Set by the operator in the live view: never transmit."""
        self.forced_to_send = np.zeros(row_count, bool)
        """Set by the operator in the live view: transmit at every decision."""
        self.lost_control = np.zeros(row_count, bool)
        """Latched: the autopilot no longer follows this agent's setpoints."""
        self.low_battery_return = np.zeros(row_count, bool)
        """Latched: the vehicle returns and lands, whatever the policy asks."""
        self._is_returning = np.zeros(row_count, bool)
        self._is_landing = np.zeros(row_count, bool)
        self._any_row_returns = False

    def update_observations(
        self, tick: int, states: FloatArray, readings: FloatArray, tracks: FloatArray, empty_at_s: FloatArray
    ) -> None:
        """
        Args:
            tick: Ticks since the task began.
            states: The autopilots' estimates, [row, 6].
            readings: The task's sensor readings, [row, ...].
            tracks: The proximity sensor's tracks, [row, track, 6].
            empty_at_s: When each battery will be empty, in the task's time, [row].
        """
        self._knowledge.remember(tick, states, readings, tracks[:, :PROXIMITY_TRACKS])
        self.decision_index, ticks_since_decision = divmod(tick, self._decision_ticks)
        self.is_deciding = ticks_since_decision == 0
        if self.is_deciding:
            self._build_observations(tick, states, tracks)
        self.check_battery(tick, states, empty_at_s)

    def update_power_status(self, remaining_wh: FloatArray, wind: Wind, rotor_failed: BoolArray) -> None:
        """Give `check_battery` the readings of an airframe that has a battery. A failed rotor forces a return too.

        Args:
            remaining_wh: The energy in each battery, [row].
            wind: The wind in force, as an autopilot would estimate it.
            rotor_failed: Which vehicles fly on without one rotor, [row].
        """
        self.battery_reserve.update_readings(remaining_wh, wind)
        self.low_battery_return |= rotor_failed

    def check_battery(self, tick: int, states: FloatArray, empty_at_s: FloatArray) -> None:
        """Turn home at the battery reserve. The arguments are those of `update_observations`."""
        if tick % _BATTERY_CHECK_TICKS:
            return
        remaining_s = empty_at_s - tick * TICK_S
        states = self._briefing.terrain.to_ground_frame(states)
        self.low_battery_return |= self.battery_reserve.is_reached(states, remaining_s)
        if self.low_battery_return.any():
            self._any_row_returns = True
            is_critical = self.battery_reserve.is_critical(states, remaining_s)
            self.landing.descend_immediately(states, is_critical)

    def record_failsafes(self, has_failed: BoolArray | bool) -> None:
        """Latch `lost_control` for these rows, unless the agent has itself handed over to the autopilot's landing."""
        self.lost_control |= has_failed & ~self.landing.is_handed_over

    def compute_messages(self, fault_state: FaultState, babble_noise: FloatArray | None = None) -> None:
        """Set `sending` and `tokens`. An agent that is out of the task is silent, so that teammates take its work.

        Args:
            fault_state: With one entry for each row.
            babble_noise: Uniform noise, [row, field], from which a babbling agent makes its tokens.

        Raises:
            InputError: The policy's token does not fit its format or the fleet. A non-finite one is withheld.
        """
        token_format = self.policy.terms.token
        if self.is_deciding:
            sending, tokens = self._call_speak()
            self.tokens = token_format.clear_unsent_fields(tokens)
            if self.forced_to_send.any():
                sending = sending | (self.forced_to_send & token_format.can_encode(self.tokens))
            is_finite = np.isfinite(self.tokens).all(-1)
            self.non_finite_counts += sending & ~is_finite
            is_silent = self.muted | is_out_of_task(self.lost_control, self.low_battery_return, fault_state)
            self.sending = sending & is_finite & ~is_silent
            if not token_format.can_encode(self.tokens[self.sending]).all():
                raise InputError(f"policy: a token does not fit its fields of {token_format.bits} bits")
            if token_format.destination_field is not None:
                self._validate_destinations(self.tokens[:, token_format.destination_field])
        else:
            self.sending = np.zeros(len(self.sending), bool)
        if babble_noise is not None:
            is_babbling = fault_state.babbling & ~self.lost_control & ~fault_state.hung
            self.sending = self.sending | is_babbling
            self.tokens = self.tokens.copy()
            self.tokens[is_babbling] = token_format.from_uniform(babble_noise[is_babbling])

    def compute_goals(self) -> None:
        self.inbox_view = self.inbox.get_view(self.decision_index)
        self.actions = self.policy.act(self.observations, self.inbox_view)
        if self._action_follower:
            self.goals = self._action_follower.set_actions(self.actions, self._observed_positions)
        else:
            self.goals = self._briefing.area.from_map(self.actions)
        self.non_finite_counts += ~(np.abs(self.goals[:, 0]) + np.abs(self.goals[:, 1]) < MAX_GOAL_M)

    def start_return(self) -> None:
        """From now on every vehicle flies to its landing point, in its own layer."""
        self._is_returning[:] = True
        self._any_row_returns = True

    def start_landing(self, rows: BoolArray | bool = True) -> None:
        """From now on these rows descend, and all others return."""
        self.start_return()
        self._is_landing |= rows

    def compute_setpoints(self, states: FloatArray, tracks: FloatArray) -> FloatArray:
        """The velocity setpoints in m/s, [row, 3], for `states` and `tracks` as in `update_observations`."""
        surface_states, tracks = self._terrain_follower.to_surface_frame(states, tracks)
        goals = self.goals
        heights_m = self.altitudes
        if self._action_follower:
            goals, heights_m = self._action_follower.compute_targets(
                surface_states, goals, self._is_returning, self.low_battery_return
            )
        if self._any_row_returns:
            must_land = self._is_landing | self.low_battery_return
            is_returning = self._is_returning | must_land
            period_s = self.safety_filter.period_s
            ground_states = self._briefing.terrain.to_ground_frame(states)
            self.landing.update_plan(ground_states, tracks, is_returning, must_land, self.lost_control, period_s)
            goals = np.where(is_returning[:, None], self.landing.points, goals)
            descent_targets_m = _DESCENT_TARGET_M + (surface_states[:, 2] - ground_states[:, 2])
            heights_m = np.where(self.landing.is_descending | self._is_landing, descent_targets_m, heights_m)
        velocities, interventions = self._controller.compute_velocities(surface_states, goals, heights_m)
        if self._action_follower:
            self._action_follower.adjust_velocities(surface_states, tracks, velocities, interventions)
        setpoints = self.safety_filter.compute_setpoints(surface_states, velocities, interventions, tracks)
        return self._terrain_follower.to_world_setpoints(surface_states, setpoints)

    def compute_hover_heights(self) -> FloatArray:
        """The up coordinate in metres of each vehicle's layer over its home position, [row]."""
        return self.altitudes + self._terrain_follower.get_surface_heights(self.home_positions)

    def has_reached_layer(self, states: FloatArray) -> BoolArray:
        """Whether each vehicle has finished its climb, wherever it is."""
        return (states[:, 2] > self.altitudes - ARRIVAL_RADIUS_M) | self.lost_control

    def is_waiting_at_home(self, states: FloatArray) -> BoolArray:
        """Whether each vehicle has finished its take-off or its return, or has nothing left to wait for."""
        landing = self.landing
        offsets_m = states[:, :3] - np.column_stack((self.home_positions, self.compute_hover_heights()))
        has_climbed = np.linalg.norm(offsets_m, axis=1) < ARRIVAL_RADIUS_M
        has_climbed &= np.linalg.norm(states[:, 3:], axis=1) < AT_REST_MPS
        has_arrived = np.where(self._is_returning, landing.has_arrived, has_climbed)
        return has_arrived | self.lost_control | landing.is_descending | landing.is_handed_over

    def compile_landing(self, states: FloatArray, tracks: FloatArray) -> None:
        """Compile the battery and landing kernels, which a flight first calls in mid-air. Discard this object after."""
        self.check_battery(0, states, np.zeros(len(states)))
        self.compute_setpoints(states, tracks)

    def get_decision_record(self) -> dict[str, Any]:
        """The inputs and outputs of the last decision, under the recording's keys."""
        inbox_view = self.inbox_view
        return {
            "attention": getattr(self.policy, "attention", np.zeros_like(inbox_view.ages_s)),
            "speaking_weight": getattr(self.policy, "speaking_weight", self.sending.astype(np.float32)),
            "round": np.full(len(self.goals), self.decision_index),
            "observation": self.observations,
            "sent": self.sending,
            "token": self.tokens,
            "heard": inbox_view.tokens,
            "mask": inbox_view.mask,
            "stamps": np.where(inbox_view.mask, self.inbox.rounds, -1),
            "action": self.actions,
            **({"goal": self._briefing.area.to_map(self.goals)} if self._action_follower else {}),
            **self._speak_record,
        }

    def _call_speak(self) -> tuple[BoolArray, Float32Array]:
        if not self.policy.terms.speak_sees_inbox:
            return self.policy.speak(self.observations)
        inbox_view = self.inbox.get_view(self.decision_index)
        stamps = np.where(inbox_view.mask, self.inbox.rounds, -1)
        self._speak_record = {"speak_stamps": stamps, "speak_heard": inbox_view.tokens}
        return call_speak(self.policy, self.observations, inbox_view)

    def _validate_destinations(self, destinations: Float32Array) -> None:
        """Refuse an unknown vehicle number in `destinations`, [row], and withhold a token to its own sender."""
        vehicle_count = self._briefing.scenario.vehicles
        max_destination = destinations[self.sending].max(initial=0)
        if max_destination > vehicle_count:
            raise InputError(
                f"policy: a token is addressed to vehicle {max_destination:.0f}. "
                f"Its destination_field should be from 1 to {vehicle_count}, or 0 for a broadcast"
            )
        self.sending &= destinations != self._vehicle_indices + 1

    def _build_observations(self, tick: int, states: FloatArray, tracks: FloatArray) -> None:
        scenario = self._briefing.scenario
        area = self._briefing.area
        goals = np.where(np.abs(self.goals) < MAX_GOAL_M, self.goals, states[:, :2])
        # A new array, since a policy may keep the last one.
        observations = np.empty((len(states), self._briefing.task.observation_size), np.float32)
        observations[:, Common.NORTH : Common.EAST + 1] = area.to_map(states[:, :2])
        observations[:, Common.VELOCITY_NORTH : Common.VELOCITY_EAST + 1] = states[:, 3:5] / scenario.top_speed_mps
        observations[:, Common.MAP_UNIT_HM] = area.half_side_m / 100
        observations[:, Common.TIME_LEFT] = 1 - tick / to_ticks(scenario.duration_s)
        observations[:, Common.GOAL_NORTH : Common.GOAL_EAST + 1] = area.to_map(goals)
        self._knowledge.observe(tick, states, goals, observations)
        if self._briefing.controls_height:
            surface_states, _ = self._terrain_follower.to_surface_frame(states, tracks)
            observations = np.column_stack((observations, surface_states[:, [2, 5]]))
        self.observations = observations.astype(np.float32, copy=False)
        if self._action_follower:
            self._observed_positions = states[:, :2].copy()
