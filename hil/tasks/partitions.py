"""Parameters of the lawn-mower coverage route, and its partition among the vehicles. It does not import Numba."""

import numpy as np

from firmware_bridge.arrays import IntArray

LANE_SPACING = 1.7  # In sensor radii: neighbouring lanes overlap a little.
WIDE_LANE_SPACING = 2.4  # Without messages each vehicle covers more ground, and leaving gaps detects more.
SURVEY_LANE_SPACING = 2.1  # Small gaps leave time to confirm detections.
CELL_REACH = 0.65  # In sensor radii: a cell counts as visited within this distance.
FLY_THROUGH_S = 4.0  # A vehicle does not brake for a goal this many seconds ahead.


def partition_route(cell_count: int, team_count: int) -> IntArray:
    """Split a route into one contiguous partition for each team.

    Neighbouring teams sweep towards each other, so one that finishes continues into the other's remaining cells.

    Returns:
        [3, team]: the index of the first cell, the direction (1 or -1), and the number of cells.
    """
    bounds = np.arange(team_count + 1) * cell_count // team_count
    is_reversed = np.arange(team_count) % 2
    first_cells = np.where(is_reversed, np.maximum(bounds[1:] - 1, 0), bounds[:-1])
    return np.stack((first_cells, 1 - 2 * is_reversed, np.diff(bounds)))
