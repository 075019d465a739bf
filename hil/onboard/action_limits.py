"""Limits that precede the safety filter for velocity actions and 3D actions.

The filter applies its horizontal bounds one after another, which suffices for the few vehicles of one layer. A policy
that gathers many at one height, or presses them against the fence, needs a velocity that meets all bounds at once.
The filter also separates vehicles only once they are at one height. So two may close their vertical gap only while
they can still stop horizontally.

A state is position (m) and velocity (m/s), each north, east and up from the ground. A track is another vehicle's
state relative to ours, or NaN.
"""

import math

import numpy as np

from firmware_bridge.arrays import FloatArray, IntArray
from firmware_bridge.flight_limits import Braking
from firmware_bridge.jit import jit_compile
from hil.geometry import compute_length, compute_offset_to_edge, contains_point
from hil.onboard.altitude_layers import DESCENT_MPS, MAX_ACTION_HEIGHT_M, MIN_ACTION_HEIGHT_M
from hil.onboard.landing import HANDOVER_HEIGHT_M
from hil.onboard.safety_filter import (
    FENCE_CLEARANCE_M,
    SEPARATION_M,
    Intervention,
    clip_norm,
    compute_stoppable_speed,
    is_at_same_height,
)

_MAX_PROJECTION_PASSES = 30
_TOLERANCE_MPS = 0.01
_MIN_REPORTED_CHANGE_MPS = 0.5
# A velocity action can reverse at top speed near the fence, which the approach to a goal never does.
_VELOCITY_BRAKING_FRACTION = 0.7

_VERTICAL_GAP_M = 4.8  # Just under the gap between layers, so that it does not disturb vehicles that keep theirs.
_HORIZONTAL_GAP_M = 5.0  # Under SEPARATION_M, so that vehicles that the filter holds apart can change height.
_MIN_STACKED_GAP_M = 2.5  # Vehicles with less difference in height are separated horizontally instead.
_CLOSING_TIME_S = 2.0  # Each of two vehicles closes half the spare gap in 1 s.
_FOLLOW_FRACTION = 0.5  # Of the speed at which the other vehicle moves away, since it may stop at any time.


@jit_compile
def limit_horizontal_velocities(
    states: FloatArray,
    tracks: FloatArray,
    fence: FloatArray,
    is_velocity_action: bool,
    top_speed_mps: float,
    braking: Braking,
    velocities: FloatArray,
    interventions: IntArray,
) -> None:
    """Move each velocity into the intersection of its bounds for separation, the fence and the top speed.

    Args:
        states: The estimates, [row, 6].
        tracks: [row, track, 6], the most threatening first.
        fence: The airspace's edges, [edge, 4].
        is_velocity_action: Whether to brake earlier for the fence.
        top_speed_mps: The limit of the horizontal speed.
        braking: The vehicle's braking.
        velocities: The desired velocities in m/s, [row, 3]. The first two columns are limited in place.
        interventions: `Intervention` bits, [row]. Updated in place.
    """
    fence_fraction = _VELOCITY_BRAKING_FRACTION if is_velocity_action else 1.0
    bounds = np.empty((tracks.shape[1] + len(fence), 3))
    for row in range(len(states)):
        state = states[row]
        track_count = 0
        for track in tracks[row, ::-1]:
            if is_at_same_height(track):
                distance_m = compute_length(track[0], track[1])
                _set_bound(bounds[track_count], track[0], track[1], (distance_m - SEPARATION_M) / 2, braking)
                track_count += 1
        bound_count = track_count
        if contains_point(fence, state[0], state[1]):
            for edge in range(len(fence)):
                to_north, to_east = compute_offset_to_edge(fence, edge, state[0], state[1])
                spare_m = fence_fraction * (compute_length(to_north, to_east) - FENCE_CLEARANCE_M)
                _set_bound(bounds[bound_count], to_north, to_east, spare_m, braking)
                bound_count += bounds[bound_count, 2] < top_speed_mps
        interventions[row] |= _project_velocity(velocities[row], bounds[:bound_count], track_count, top_speed_mps)


@jit_compile
def _set_bound(bound: FloatArray, north_m: float, east_m: float, spare_m: float, braking: Braking) -> None:
    """Write the unit vector to an obstacle, and the speed along it that stops within `spare_m`, into `bound`, [3]."""
    distance_m = max(compute_length(north_m, east_m), 1e-3)
    bound[0] = north_m / distance_m
    bound[1] = east_m / distance_m
    bound[2] = compute_stoppable_speed(spare_m, braking)


@jit_compile
def _project_velocity(velocity: FloatArray, bounds: FloatArray, track_count: int, top_speed_mps: float) -> int:
    """Project `velocity` in place onto each bound in turn until all hold, and return the `Intervention` bits.

    The first `track_count` bounds are vehicles, which it passes on their right. The others are the fence.
    """
    bits = 0
    north = velocity[0]
    east = velocity[1]
    for pass_index in range(_MAX_PROJECTION_PASSES):
        max_excess_mps = 0.0
        for index in range(len(bounds)):
            unit_north, unit_east, max_closing_mps = bounds[index]
            excess_mps = north * unit_north + east * unit_east - max_closing_mps
            if excess_mps > 0:
                is_vehicle = index < track_count
                sidestep_mps = 0.5 * excess_mps if is_vehicle and pass_index == 0 else 0.0
                north -= excess_mps * unit_north + sidestep_mps * unit_east
                east -= excess_mps * unit_east - sidestep_mps * unit_north
                max_excess_mps = max(max_excess_mps, excess_mps)
                bits |= Intervention.SEPARATION.value if is_vehicle else Intervention.FENCE.value
        north, east = clip_norm(north, east, top_speed_mps)
        if max_excess_mps < _TOLERANCE_MPS:
            break
    velocity[0] = north
    velocity[1] = east
    return bits


@jit_compile
def _needs_vertical_gap(state: FloatArray, track: FloatArray, braking: Braking) -> bool:
    """Whether either vehicle could not stop within its half of the spare horizontal distance."""
    distance_m = compute_length(track[0], track[1])
    if distance_m < _HORIZONTAL_GAP_M:
        return True
    if not abs(track[2]) >= _MIN_STACKED_GAP_M:
        return False
    own_closing_mps = (state[3] * track[0] + state[4] * track[1]) / distance_m
    other_closing_mps = -own_closing_mps - (track[3] * track[0] + track[4] * track[1]) / distance_m
    max_closing_mps = compute_stoppable_speed((distance_m - _HORIZONTAL_GAP_M) / 2, braking)
    return bool(max(own_closing_mps, other_closing_mps) > max_closing_mps)


@jit_compile
def limit_climb_rates(
    states: FloatArray, tracks: FloatArray, braking: Braking, velocities: FloatArray, interventions: IntArray
) -> None:
    """Limit the last column of `velocities` in place. The arguments are those of `limit_horizontal_velocities`."""
    for row in range(len(states)):
        state = states[row]
        max_up_mps = math.inf
        min_up_mps = -math.inf
        for track in tracks[row]:
            if not _needs_vertical_gap(state, track, braking):
                continue
            closing_mps = (abs(track[2]) - _VERTICAL_GAP_M) / _CLOSING_TIME_S
            other_up_mps = state[5] + track[5]
            if track[2] > 0:
                max_up_mps = min(max_up_mps, closing_mps + _FOLLOW_FRACTION * max(other_up_mps, 0))
            else:
                min_up_mps = max(min_up_mps, -closing_mps + _FOLLOW_FRACTION * min(other_up_mps, 0))
        desired_mps = velocities[row, 2]
        if min_up_mps > max_up_mps:
            up_mps = (min_up_mps + max_up_mps) / 2
        else:
            up_mps = min(max(desired_mps, min_up_mps), max_up_mps)
        # Yielding never takes a vehicle through the floor or the ceiling, and never lifts one that is landing.
        up_mps = max(up_mps, min(desired_mps, MIN_ACTION_HEIGHT_M - state[2]), -DESCENT_MPS)
        up_mps = min(up_mps, max(desired_mps, MAX_ACTION_HEIGHT_M - state[2]))
        if state[2] < HANDOVER_HEIGHT_M:
            up_mps = min(up_mps, max(desired_mps, 0))
        if abs(up_mps - desired_mps) > _MIN_REPORTED_CHANGE_MPS:
            interventions[row] |= Intervention.SEPARATION.value
        velocities[row, 2] = up_mps
