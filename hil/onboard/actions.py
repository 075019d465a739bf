"""Follows velocity actions and 3D actions. Plain goals go to `GoalController` without this module."""

import numpy as np

from firmware_bridge.arrays import BoolArray, Float32Array, FloatArray, IntArray
from hil.onboard.action_limits import limit_climb_rates, limit_horizontal_velocities
from hil.onboard.action_types import ActionType, is_3d_action, is_velocity_action
from hil.onboard.altitude_layers import MAX_ACTION_HEIGHT_M, MIN_ACTION_HEIGHT_M
from hil.onboard.controller import MAX_GOAL_M
from hil.onboard.safety_filter import Intervention
from hil.scenario.area import get_edges
from hil.tasks.spec import Briefing

_HEIGHT_TIME_CONSTANT_S = 1.0  # `GoalController` climbs at its height error over this time.
_FULL_CORRECTION_MPS = 2.0  # At this speed back to the reachable region, nothing of a velocity action remains.


class ActionFollower:
    """Wraps each call of `GoalController`: `compute_targets` precedes it, and `adjust_velocities` follows it.

    Arrays have one row for each agent. A state is position (m) and velocity (m/s), each north, east and up from
    the ground.

    Args:
        action_type: The type of the policy's actions.
        briefing: Supplies the area and the vehicle's braking.
        layer_heights_m: Each vehicle's altitude layer, [row].
        top_speed_mps: A faster horizontal velocity action is scaled down to this.
        decision_s: The decision period.
    """

    def __init__(
        self,
        action_type: ActionType,
        briefing: Briefing,
        layer_heights_m: FloatArray,
        top_speed_mps: float,
        decision_s: float,
    ) -> None:
        row_count = len(layer_heights_m)
        self._is_velocity = is_velocity_action(action_type)
        self._is_3d = is_3d_action(action_type)
        self._area = briefing.area
        self._fence = get_edges(briefing.area.airspace)
        self._braking = briefing.scenario.braking
        self._layer_heights_m = layer_heights_m
        self._top_speed_mps = top_speed_mps
        self._decision_s = decision_s
        self._is_following = np.zeros(row_count, bool)
        self._is_finite = np.ones(row_count, bool)
        self._velocities = np.zeros((row_count, 2))
        self._vertical_actions = np.zeros(row_count)
        self._return_heights_m = layer_heights_m.copy()
        self._is_height_clipped = np.zeros(row_count, bool)

    def set_actions(self, actions: Float32Array, positions_m: FloatArray) -> FloatArray:
        """Follow `actions`, [row, 2 or 3], which were decided at `positions_m`, [row, 2].

        Returns:
            The goals in metres, [row, 2]: for a velocity, where it leads by the next decision. NaN for an action
            that is not finite.
        """
        self._is_following[:] = True
        self._is_finite = (np.abs(actions) < MAX_GOAL_M).all(1)
        finite_actions = np.where(self._is_finite[:, None], actions, 0).astype(float)
        if self._is_3d:
            self._vertical_actions = finite_actions[:, 2]
        if self._is_velocity:
            speeds_mps = np.linalg.norm(finite_actions[:, :2], axis=1, keepdims=True)
            self._velocities = finite_actions[:, :2] / np.maximum(speeds_mps / self._top_speed_mps, 1)
            goals = positions_m + self._velocities * self._decision_s
        else:
            goals = self._area.from_map(finite_actions[:, :2])
        return np.where(self._is_finite[:, None], goals, np.nan)

    def compute_targets(
        self, states: FloatArray, goals: FloatArray, is_returning: BoolArray, low_battery_return: BoolArray
    ) -> tuple[FloatArray, FloatArray]:
        """
        Args:
            states: The estimates, [row, 6].
            goals: The result of `set_actions`, or the home positions before the first decision.
            is_returning: Whether the vehicle has finished the task, [row].
            low_battery_return: Whether it returns on its battery reserve, which has no margin for a climb, [row].

        Returns:
            The controller's goals in metres, [row, 2], and its heights above ground, [row].
        """
        self._is_following &= ~(is_returning | low_battery_return)
        if self._is_velocity:
            # Given the vehicle's own position, the controller returns only the correction for the fence.
            goals = np.where((self._is_following & self._is_finite)[:, None], states[:, :2], goals)
        if not self._is_3d:
            return goals, self._layer_heights_m

        heights_m = states[:, 2]
        is_updated = np.isfinite(heights_m) & ~low_battery_return
        lowered_layers_m = np.clip(heights_m, MIN_ACTION_HEIGHT_M, self._layer_heights_m)
        self._return_heights_m = np.where(is_updated, lowered_layers_m, self._return_heights_m)
        if self._is_velocity:
            requested_m = heights_m + self._vertical_actions * _HEIGHT_TIME_CONSTANT_S
        else:
            requested_m = np.where(self._is_finite, self._vertical_actions, heights_m)
        self._is_height_clipped = (requested_m < MIN_ACTION_HEIGHT_M) | (requested_m > MAX_ACTION_HEIGHT_M)
        other_heights_m = np.where(low_battery_return, self._return_heights_m, self._layer_heights_m)
        allowed_m = np.clip(requested_m, MIN_ACTION_HEIGHT_M, MAX_ACTION_HEIGHT_M)
        return goals, np.where(self._is_following, allowed_m, other_heights_m)

    def adjust_velocities(
        self, states: FloatArray, tracks: FloatArray, velocities: FloatArray, interventions: IntArray
    ) -> None:
        """Update the controller's `velocities`, [row, 3], and `Intervention` bits, [row], in place.

        `states` is [row, 6], and `tracks` the other vehicles' states relative to it, [row, track, 6].
        """
        if self._is_velocity:
            corrections = velocities[:, :2]
            correction_mps = np.linalg.norm(corrections, axis=1, keepdims=True)
            inward = corrections / np.maximum(correction_mps, 1e-9)
            outward_mps = np.maximum(-(self._velocities * inward).sum(1, keepdims=True), 0)
            weights = np.maximum(1 - correction_mps / _FULL_CORRECTION_MPS, 0) * self._is_following[:, None]
            corrections += weights * (self._velocities + outward_mps * inward)
        limit_horizontal_velocities(
            states,
            tracks,
            self._fence,
            self._is_velocity,
            self._top_speed_mps,
            self._braking,
            velocities,
            interventions,
        )
        if self._is_3d:
            interventions[self._is_following & self._is_height_clipped] |= Intervention.FENCE.value
            limit_climb_rates(states, tracks, self._braking, velocities, interventions)
