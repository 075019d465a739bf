"""Follows one partition of the lawn-mower coverage route."""

import numpy as np

from firmware_bridge.arrays import FloatArray, IntArray, RecordArray
from firmware_bridge.jit import jit_compile
from hil.geometry import compute_length, contains_point
from hil.scenario.area import get_edges
from hil.tasks.partitions import CELL_REACH, FLY_THROUGH_S, LANE_SPACING, partition_route
from hil.tasks.spec import Briefing

_PROGRESS = np.dtype([("cell", "i8"), ("direction", "i8"), ("visited_count", "i8")])


class CoverageRoute:
    """Each agent's progress along its team's partition of the route.

    Args:
        briefing: Gives the area, the sensor radius and the fleet size.
        vehicles: The zero-based vehicle index of each row, [agent].
        spacing: The distance between lanes, in sensor radii.
        team_size: The number of consecutive vehicles that sweep one partition together.
    """

    def __init__(
        self, briefing: Briefing, vehicles: IntArray, spacing: float = LANE_SPACING, team_size: int = 1
    ) -> None:
        scenario = briefing.scenario
        area = briefing.area
        sensor_radius_m = scenario.sensor_radius_m
        team_count = scenario.vehicles // team_size
        self._route = area.compute_coverage_path(spacing * sensor_radius_m)
        self._reachable_edges = get_edges(area.reachable)
        self._reach_m = CELL_REACH * sensor_radius_m
        self._top_speed_mps = scenario.top_speed_mps

        team = np.minimum(vehicles // team_size, team_count - 1)
        self._progress = np.zeros(len(vehicles), _PROGRESS)
        first_cells, directions, self._cell_counts = partition_route(len(self._route), team_count)[:, team]
        self._progress["cell"] = first_cells
        self._progress["direction"] = directions

    @property
    def fraction_done(self) -> FloatArray:
        """The visited fraction of the partition, [agent]. Above 1, the agent has continued into a neighbour's."""
        return np.asarray(self._progress["visited_count"] / np.maximum(self._cell_counts, 1))

    def update_progress(self, states: FloatArray) -> None:
        _update_progress(self._progress, self._route, states, self._reach_m)

    def compute_goals(self, states: FloatArray) -> FloatArray:
        """Return goals in metres, [agent, 2]: beyond the next cell if reachable, so that it is crossed at speed."""
        return _compute_goals(
            self._progress, self._route, self._reachable_edges, states, FLY_THROUGH_S * self._top_speed_mps
        )


@jit_compile
def _update_progress(progress: RecordArray, route: FloatArray, states: FloatArray, reach_m: float) -> None:
    for row in range(len(progress)):
        north = route[progress[row]["cell"], 0]
        east = route[progress[row]["cell"], 1]
        if compute_length(north - states[row, 0], east - states[row, 1]) <= reach_m:
            progress[row]["cell"] = (progress[row]["cell"] + progress[row]["direction"]) % len(route)
            progress[row]["visited_count"] += 1


@jit_compile
def _compute_goals(
    progress: RecordArray, route: FloatArray, reachable_edges: FloatArray, states: FloatArray, lookahead_m: float
) -> FloatArray:
    goals = np.empty((len(progress), 2))
    for row in range(len(progress)):
        north = route[progress[row]["cell"], 0]
        east = route[progress[row]["cell"], 1]
        to_north = north - states[row, 0]
        to_east = east - states[row, 1]
        extension = max(0.0, lookahead_m / max(compute_length(to_north, to_east), 1e-6) - 1)
        if contains_point(reachable_edges, north + extension * to_north, east + extension * to_east):
            north += extension * to_north
            east += extension * to_east
        goals[row, 0] = north
        goals[row, 1] = east
    return goals
