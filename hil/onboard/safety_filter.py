"""Limits a desired velocity so that it respects the top speed, the fence and separation.

It uses only the agent's own estimate, the briefing and the proximity sensor.
"""

import math
from enum import IntEnum

import numpy as np

from firmware_bridge import TICK_S
from firmware_bridge.arrays import FloatArray, IntArray
from firmware_bridge.flight_limits import Braking
from firmware_bridge.jit import jit_compile
from hil.geometry import compute_length, compute_offset_to_edge, contains_point
from hil.onboard.altitude_layers import LAYER_COUNT, SAME_LAYER_M
from hil.scenario.area import get_edges
from hil.tasks.evaluator import PROXIMITY_RANGE_M
from hil.tasks.spec import Briefing

SLEW_MPS2 = 4.0
SEPARATION_M = 6.0
_LOOK_AHEAD_S = 2.0  # For a vehicle whose autopilot descends through our layer.
FENCE_CLEARANCE_M = 3.0
_PROJECTION_PASSES = 3


class Intervention(IntEnum):
    """Why a goal or velocity was overruled, as bits."""

    NOT_FINITE = 1
    FENCE = 2
    SEPARATION = 4


class SafetyFilter:
    """Arrays have one row for each agent."""

    def __init__(self, briefing: Briefing, row_count: int) -> None:
        self._fence = get_edges(briefing.area.airspace)
        self.braking = briefing.scenario.braking
        self.top_speed_mps = float(briefing.scenario.top_speed_mps)
        # Two that meet head-on at one height must stop within the sensor's range.
        if briefing.scenario.vehicles > LAYER_COUNT or briefing.controls_height:
            head_on_limit_mps = compute_stoppable_speed((PROXIMITY_RANGE_M - SEPARATION_M) / 2, self.braking)
            self.top_speed_mps = min(self.top_speed_mps, head_on_limit_mps)
        self.period_s = TICK_S
        """The time between calls of `compute_setpoints`."""
        self.setpoints = np.zeros((row_count, 3))
        self.active_interventions = np.zeros(row_count, np.int64)
        """The `Intervention` bits of the last call."""
        self.intervention_counts = np.zeros(row_count, np.int64)
        """How often an intervention began."""

    def compute_setpoints(
        self, states: FloatArray, velocities: FloatArray, goal_interventions: IntArray, tracks: FloatArray
    ) -> FloatArray:
        """
        Args:
            states: Estimated position (m) and velocity (m/s), north, east and up, [row, 6].
            velocities: The desired velocities in m/s, [row, 3].
            goal_interventions: The `Intervention` bits that the controller has already set, [row].
            tracks: Other vehicles' states relative to ours, [row, track, 6]; NaN where empty.

        Returns:
            `setpoints`: velocities in m/s, [row, 3], which change by at most SLEW_MPS2, or twice that horizontally
            during an intervention.
        """
        _compute_setpoints(
            states,
            velocities,
            goal_interventions,
            tracks,
            self._fence,
            self.top_speed_mps,
            self.braking,
            SLEW_MPS2 * self.period_s,
            self.setpoints,
            self.active_interventions,
            self.intervention_counts,
        )
        return self.setpoints


@jit_compile
def compute_stoppable_speed(distance_m: float, braking: Braking) -> float:
    """The speed in m/s from which a vehicle still stops within `distance_m`. Negative for a negative distance."""
    if distance_m <= 0:
        return distance_m / braking.reaction_s
    lag_mps = braking.deceleration_mps2 * braking.reaction_s
    return math.sqrt(lag_mps * lag_mps + 2 * braking.deceleration_mps2 * distance_m) - lag_mps


@jit_compile
def clip_norm(north: float, east: float, max_norm: float) -> tuple[float, float]:
    norm = compute_length(north, east)
    if norm > max_norm:
        return north * max_norm / norm, east * max_norm / norm
    return north, east


@jit_compile
def is_at_same_height(track: FloatArray) -> bool:
    """Whether the vehicle of `track`, [6], is at our height now or soon. False for an empty track."""
    return bool(abs(track[2]) < SAME_LAYER_M or abs(track[2] + _LOOK_AHEAD_S * track[5]) < SAME_LAYER_M)


@jit_compile
def _enforce_separation(north: float, east: float, tracks: FloatArray, braking: Braking) -> tuple[float, float, bool]:
    """Limit the closing speed to each track. Each of two vehicles brakes over half the gap and steps to its right."""
    has_intervened = False
    for pass_index in range(_PROJECTION_PASSES):
        for index in range(len(tracks) - 1, -1, -1):  # The most threatening track comes last, so that it wins.
            track = tracks[index]
            if not is_at_same_height(track):
                continue
            distance_m = max(compute_length(track[0], track[1]), 1e-3)
            unit_north = track[0] / distance_m
            unit_east = track[1] / distance_m
            max_closing_mps = compute_stoppable_speed((distance_m - SEPARATION_M) / 2, braking)
            excess_mps = north * unit_north + east * unit_east - max_closing_mps
            if excess_mps > 0:
                sidestep_mps = 0.5 * excess_mps if pass_index == 0 else 0.0
                north -= excess_mps * unit_north + sidestep_mps * unit_east
                east -= excess_mps * unit_east - sidestep_mps * unit_north
                has_intervened = True
        if not has_intervened:
            break
    return north, east, has_intervened


@jit_compile
def _enforce_fence(
    north: float, east: float, state: FloatArray, fence: FloatArray, top_speed_mps: float, braking: Braking
) -> tuple[float, float, bool]:
    """Limit the speed towards each edge of `fence` that is within the stopping distance."""
    has_intervened = False
    stopping_lead_s = braking.reaction_s + top_speed_mps / (2 * braking.deceleration_mps2)
    horizon_m = FENCE_CLEARANCE_M + top_speed_mps * stopping_lead_s
    for edge in range(len(fence)):
        to_north, to_east = compute_offset_to_edge(fence, edge, state[0], state[1])
        if to_north**2 + to_east**2 < horizon_m**2:
            distance_m = max(compute_length(to_north, to_east), 1e-3)
            closing_mps = (north * to_north + east * to_east) / distance_m
            excess_mps = closing_mps - compute_stoppable_speed(distance_m - FENCE_CLEARANCE_M, braking)
            if excess_mps > 0:
                north -= excess_mps * to_north / distance_m
                east -= excess_mps * to_east / distance_m
                has_intervened = True
    return north, east, has_intervened


@jit_compile
def _is_vertical_path_blocked(up: float, tracks: FloatArray) -> bool:
    for index in range(len(tracks)):
        is_in_column = compute_length(tracks[index, 0], tracks[index, 1]) < SAME_LAYER_M
        if is_in_column and tracks[index, 2] * up > 0 and abs(tracks[index, 2]) < SAME_LAYER_M + 1:
            return True
    return False


@jit_compile
def _compute_setpoints(
    states: FloatArray,
    velocities: FloatArray,
    goal_interventions: IntArray,
    tracks: FloatArray,
    fence: FloatArray,
    top_speed_mps: float,
    braking: Braking,
    max_change_mps: float,
    setpoints: FloatArray,
    active_interventions: IntArray,
    intervention_counts: IntArray,
) -> None:
    for row in range(len(states)):
        state = states[row]
        bits = goal_interventions[row]
        north = 0.0
        east = 0.0
        up = 0.0
        if math.isfinite(state[0] + state[1] + state[2]):
            north, east, is_crowded = _enforce_separation(velocities[row, 0], velocities[row, 1], tracks[row], braking)
            north, east = clip_norm(north, east, top_speed_mps)
            if is_crowded:
                bits |= Intervention.SEPARATION.value
            if contains_point(fence, state[0], state[1]):
                north, east, is_at_fence = _enforce_fence(north, east, state, fence, top_speed_mps, braking)
                if is_at_fence:
                    bits |= Intervention.FENCE.value
            if not _is_vertical_path_blocked(velocities[row, 2], tracks[row]):
                up = velocities[row, 2]
            elif abs(velocities[row, 2]) > 1:
                bits |= Intervention.SEPARATION.value
        else:
            bits |= Intervention.NOT_FINITE.value

        horizontal_change_mps = max_change_mps * (2 if bits else 1)
        north, east = clip_norm(north - setpoints[row, 0], east - setpoints[row, 1], horizontal_change_mps)
        north, east = clip_norm(setpoints[row, 0] + north, setpoints[row, 1] + east, top_speed_mps)
        setpoints[row, 0] = north
        setpoints[row, 1] = east
        setpoints[row, 2] += min(max(up - setpoints[row, 2], -max_change_mps), max_change_mps)
        if bits & ~active_interventions[row]:
            intervention_counts[row] += 1
        active_interventions[row] = bits
