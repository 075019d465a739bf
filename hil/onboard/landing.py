"""Chooses where each vehicle lands, so that no landing puts one vehicle on another.

It uses only the vehicle's own estimate and its proximity tracks. The lower of two vehicles has the right of way.
"""

import math

import numpy as np

from firmware_bridge.arrays import BoolArray, FloatArray
from firmware_bridge.jit import jit_compile
from hil.geometry import compute_length, compute_offset_to_edge, contains_point, crosses_edge
from hil.onboard.altitude_layers import MIN_CLEARANCE_M, SAME_LAYER_M
from hil.scenario.area import PAD_SPACING_M, Area, get_edges
from hil.scenario.terrain import HeightGrid, Terrain
from hil.scenario.terrain_lookup import interpolate_height

CLEARANCE_M = 6.0
"""Horizontal distance from a landing point to any vehicle that is below it or level with it."""
HANDOVER_HEIGHT_M = 2.0
"""Below this height the autopilot's Land mode, which detects touchdown, takes over."""
_NEW_POINT_CLEARANCE_M = 7.0  # More than CLEARANCE_M, so that sensor noise does not reject the new point.
_PATH_CLEARANCE_M = 3.0
_LEVEL_TOLERANCE_M = 1.0
AT_REST_MPS = 0.5
_APPROACH_RADIUS_M = 15.0
_DESCENT_RADIUS_M = 3.0
ARRIVAL_RADIUS_M = 1.0
_APPROACH_TIMEOUT_S = 15.0
_RING_COUNT = 4
_DIRECTION_COUNT = 8
_GROUND_SAMPLE_COUNT = 16


class LandingPlanner:
    """The return and landing of each vehicle. Arrays have one row for each."""

    def __init__(self, area: Area, terrain: Terrain, home_positions: FloatArray) -> None:
        row_count = len(home_positions)
        self.points = home_positions.copy()
        """North and east in metres: the home position, unless another vehicle obstructs it."""
        self.is_descending = np.zeros(row_count, bool)
        self.is_handed_over = np.zeros(row_count, bool)
        """The agent has finished, and the autopilot is to be in Land mode."""
        self.is_recovered = np.zeros(row_count, bool)
        """The agent lost control, so the ground station moves the vehicle to `points` and lands it."""
        self.needs_land_mode = np.zeros(row_count, bool)
        self.has_arrived = np.zeros(row_count, bool)
        """At rest above its point, or close to it for so long that it will get no closer, as with a drifting GPS."""
        self._approach_s = np.zeros(row_count)
        self._ground = terrain.grid
        self._edges = get_edges(area.reachable), get_edges(area.airspace)

    def descend_immediately(self, states: FloatArray, rows: BoolArray) -> None:
        """Make the selected `rows` descend where they are, unless they are descending already."""
        rows = rows & ~self.is_descending & ~self.is_recovered
        self.points[rows] = states[rows, :2]
        self.is_descending |= rows

    def update_plan(
        self,
        states: FloatArray,
        tracks: FloatArray,
        is_returning: BoolArray,
        must_land: BoolArray,
        lost_control: BoolArray,
        period_s: float,
    ) -> None:
        """Advance the plan by one control period.

        Args:
            states: Estimated position (m) and velocity (m/s), with up as the height above the ground, [row, 6].
            tracks: Other vehicles relative to ours, [row, track, 6]; NaN where empty.
            is_returning: Whether the vehicle is to fly to its landing point, [row].
            must_land: Whether it is to descend once it is there, [row].
            lost_control: Whether its agent no longer commands it, [row].
            period_s: Time since the last call.
        """
        self.is_recovered |= lost_control & must_land
        is_obstructed = np.zeros(len(states), bool)
        is_flown = is_returning & ~lost_control & ~self.is_handed_over
        _update_points(
            states, tracks, is_flown, self.is_recovered, *self._edges, self._ground, self.points, is_obstructed
        )

        distance_m = np.hypot(*(states[:, :2] - self.points).T)
        is_low = states[:, 2] < HANDOVER_HEIGHT_M
        self._approach_s = (self._approach_s + period_s) * (is_returning & (distance_m < _APPROACH_RADIUS_M))
        timed_out = self._approach_s > _APPROACH_TIMEOUT_S
        is_at_rest = np.linalg.norm(states[:, 3:], axis=1) < AT_REST_MPS
        self.has_arrived = timed_out | ((distance_m < ARRIVAL_RADIUS_M) & is_at_rest)
        self.is_descending |= must_land & (timed_out | is_low | (distance_m < _DESCENT_RADIUS_M))
        self.is_handed_over |= must_land & is_low & ~lost_control
        self.needs_land_mode = self.is_handed_over | (self.is_recovered & (is_low | ~is_obstructed))


@jit_compile
def _update_points(
    states: FloatArray,
    tracks: FloatArray,
    is_flown: BoolArray,
    is_recovered: BoolArray,
    reachable: FloatArray,
    fence: FloatArray,
    ground: HeightGrid,
    points: FloatArray,
    is_obstructed: BoolArray,
) -> None:
    for row in range(len(states)):
        state = states[row]
        point = points[row]
        if is_recovered[row]:
            is_obstructed[row] = _has_vehicle_below(state, tracks[row], state[0], state[1], math.inf)
            if (
                not is_obstructed[row]
                or compute_length(point[0] - state[0], point[1] - state[1]) > 2 * _APPROACH_RADIUS_M
                or not _is_ground_clear(state, ground, point[0], point[1])
            ):
                point[0] = state[0]
                point[1] = state[1]
        elif not (is_flown[row] and compute_length(point[0] - state[0], point[1] - state[1]) < _APPROACH_RADIUS_M):
            continue
        if _has_vehicle_below(state, tracks[row], point[0], point[1], AT_REST_MPS):
            point[0], point[1] = _find_clear_point(state, tracks[row], reachable, fence, ground, point[0], point[1])


@jit_compile
def _has_vehicle_below(state: FloatArray, tracks: FloatArray, north: float, east: float, max_speed_mps: float) -> bool:
    """Whether a vehicle slower than `max_speed_mps`, at our height or lower, is within CLEARANCE_M of a point."""
    for track in tracks:
        if (
            track[2] < _LEVEL_TOLERANCE_M
            and compute_length(state[0] + track[0] - north, state[1] + track[1] - east) < CLEARANCE_M
            and compute_length(state[3] + track[3], state[4] + track[4]) < max_speed_mps
        ):
            return True
    return False


@jit_compile
def _find_clear_point(
    state: FloatArray,
    tracks: FloatArray,
    reachable: FloatArray,
    fence: FloatArray,
    ground: HeightGrid,
    north: float,
    east: float,
) -> tuple[float, float]:
    """The first clear point on rings around (`north`, `east`) that a straight flight reaches, else that centre."""
    path = np.empty((1, 4))
    for ring in range(1, _RING_COUNT + 1):
        for direction in range(_DIRECTION_COUNT):
            angle = 2 * math.pi * direction / _DIRECTION_COUNT
            new_north = north + ring * PAD_SPACING_M * math.cos(angle)
            new_east = east + ring * PAD_SPACING_M * math.sin(angle)
            if not (
                contains_point(reachable, new_north, new_east) and _is_ground_clear(state, ground, new_north, new_east)
            ):
                continue
            if contains_point(fence, state[0], state[1]) and crosses_edge(
                fence, state[0], state[1], new_north, new_east
            ):
                continue
            path[0, :2] = 0.0
            path[0, 2] = new_north - state[0]
            path[0, 3] = new_east - state[1]
            if _is_path_clear(path, tracks):
                return new_north, new_east
    return north, east


@jit_compile
def _is_ground_clear(state: FloatArray, ground: HeightGrid, north: float, east: float) -> bool:
    """Whether level flight to a point keeps MIN_CLEARANCE_M, or the present height if that is less.

    An autopilot that is sent to a point does not follow the ground.
    """
    max_ground_m = interpolate_height(ground, state[0], state[1]) + max(state[2] - MIN_CLEARANCE_M, 0.0)
    for step in range(1, _GROUND_SAMPLE_COUNT + 1):
        fraction = step / _GROUND_SAMPLE_COUNT
        sample_north = state[0] + fraction * (north - state[0])
        if interpolate_height(ground, sample_north, state[1] + fraction * (east - state[1])) > max_ground_m:
            return False
    return True


@jit_compile
def _is_path_clear(path: FloatArray, tracks: FloatArray) -> bool:
    """`path` is one edge that starts at our position, in the relative coordinates of `tracks`."""
    for track in tracks:
        if compute_length(track[0] - path[0, 2], track[1] - path[0, 3]) < _NEW_POINT_CLEARANCE_M:
            return False
        if abs(track[2]) < SAME_LAYER_M:
            to_north, to_east = compute_offset_to_edge(path, 0, track[0], track[1])
            if compute_length(to_north, to_east) < min(_PATH_CLEARANCE_M, 0.99 * compute_length(track[0], track[1])):
                return False
    return True
