"""Turns each goal into a desired velocity along the planned route. It trusts no goal."""

import math

import numpy as np

from firmware_bridge.arrays import FloatArray, IntArray
from firmware_bridge.flight_limits import Braking
from firmware_bridge.jit import jit_compile
from hil.geometry import compute_length, contains_point, find_nearest_border_point
from hil.onboard.altitude_layers import CEILING_M, CLIMB_MPS, DESCENT_MPS
from hil.onboard.path_planner import build_roadmap, find_next_waypoint
from hil.onboard.safety_filter import Intervention, compute_stoppable_speed
from hil.scenario.area import Area, get_edges

MAX_GOAL_M = 1e9
"""A goal beyond this counts as not finite."""
_CORNER_OVERRUN_M = 6.0  # A corner is taken at the speed that would stop this far past it.
_GOAL_TOLERANCE_M = 0.01


class GoalController:
    """Arrays have one row for each agent."""

    def __init__(self, area: Area, row_count: int, top_speed_mps: float, braking: Braking) -> None:
        self.roadmap = build_roadmap(area)
        self._top_speed_mps = top_speed_mps
        self._braking = braking
        self._reachable = get_edges(area.reachable)
        self._fence = get_edges(area.airspace)
        self._route_goals = np.full((row_count, 4), np.nan)
        self._corner_to_goal_m = np.zeros((row_count, len(self.roadmap.corners)))
        self._velocities = np.zeros((row_count, 3))
        self._interventions = np.zeros(row_count, np.int64)

    def compute_velocities(
        self, states: FloatArray, goals: FloatArray, heights_m: FloatArray
    ) -> tuple[FloatArray, IntArray]:
        """
        Args:
            states: Estimated position (m) and velocity (m/s), north, east and up, [row, 6].
            goals: North and east in metres, [row, 2].
            heights_m: The height to hold, [row].

        Returns:
            The desired velocities in m/s, [row, 3], and `Intervention` bits for each goal that was replaced, [row].
            The next call overwrites both.
        """
        _compute_velocities(
            states,
            goals,
            heights_m,
            self._reachable,
            self._fence,
            *self.roadmap,
            self._route_goals,
            self._corner_to_goal_m,
            self._top_speed_mps,
            self._braking,
            self._velocities,
            self._interventions,
        )
        return self._velocities, self._interventions


@jit_compile
def _compute_velocities(
    states: FloatArray,
    goals: FloatArray,
    heights_m: FloatArray,
    reachable: FloatArray,
    fence: FloatArray,
    walls: FloatArray,
    corners: FloatArray,
    corner_distances_m: FloatArray,
    route_goals: FloatArray,
    corner_to_goal_m: FloatArray,
    top_speed_mps: float,
    braking: Braking,
    velocities: FloatArray,
    interventions: IntArray,
) -> None:
    for row in range(len(states)):
        north = states[row, 0]
        east = states[row, 1]
        interventions[row] = 0
        if not math.isfinite(north + east + states[row, 2]):
            continue  # The safety filter stops this vehicle.
        goal_north = goals[row, 0]
        goal_east = goals[row, 1]
        is_finite = abs(goal_north) + abs(goal_east) < MAX_GOAL_M
        if not is_finite:
            interventions[row] = Intervention.NOT_FINITE.value
        is_inside = contains_point(fence, north, east)
        if not (is_finite and is_inside):  # Outside the fence, the next step leads back by the shortest line.
            goal_north = north
            goal_east = east
        if not contains_point(reachable, goal_north, goal_east):
            border_north, border_east = find_nearest_border_point(reachable, goal_north, goal_east)
            if compute_length(border_north - goal_north, border_east - goal_east) > _GOAL_TOLERANCE_M:
                interventions[row] |= Intervention.FENCE.value
            goal_north = border_north
            goal_east = border_east

        remaining_m = 0.0
        if len(corners) and is_inside:
            route_goals[row, 0] = goal_north
            route_goals[row, 1] = goal_east
            goal_north, goal_east, remaining_m = find_next_waypoint(
                walls, corners, corner_distances_m, north, east, route_goals[row], corner_to_goal_m[row]
            )
        distance_m = max(compute_length(goal_north - north, goal_east - east), 1e-9)
        stopping_distance_m = distance_m + min(remaining_m, _CORNER_OVERRUN_M)
        speed_mps = min(top_speed_mps, compute_stoppable_speed(stopping_distance_m, braking))
        velocities[row, 0] = (goal_north - north) * speed_mps / distance_m
        velocities[row, 1] = (goal_east - east) * speed_mps / distance_m
        velocities[row, 2] = min(max(min(heights_m[row], CEILING_M) - states[row, 2], -DESCENT_MPS), CLIMB_MPS)
