"""Shortest routes around no-fly zones, on a visibility graph of the airspace's corners."""

import math
from typing import NamedTuple

import numpy as np
import shapely

from firmware_bridge.arrays import FloatArray
from firmware_bridge.jit import jit_compile
from hil.geometry import compute_length, contains_point, crosses_edge, find_nearest_border_point
from hil.scenario.area import Area, get_edges

_VISIBILITY_MARGIN_M = 1.5  # A vehicle that cuts a corner by this much still sees its next waypoint.
_CORNER_CLEARANCE_M = 2.0
_WAYPOINT_RADIUS_M = 1.0


class Roadmap(NamedTuple):
    walls: FloatArray
    """The edges that block a line of sight, [edge, 4]."""
    corners: FloatArray
    """North and east in metres, [corner, 2]."""
    distances_m: FloatArray
    """The length of the shortest route, [corner, corner]."""


def build_roadmap(area: Area) -> Roadmap:
    """A convex airspace needs no waypoint, and gives an empty roadmap."""
    if area.reachable.convex_hull.area - area.reachable.area < 1:
        return Roadmap(np.zeros((0, 4)), np.zeros((0, 2)), np.zeros((0, 0)))
    from scipy.sparse.csgraph import shortest_path

    walls = get_edges(area.reachable.buffer(_VISIBILITY_MARGIN_M, join_style="mitre"))
    # The wider turn comes first; the border's own corners keep a narrow corridor open.
    regions = area.reachable.buffer(-_CORNER_CLEARANCE_M, join_style="mitre"), area.reachable
    corners = np.concatenate([_find_reflex_corners(region) for region in regions])
    return Roadmap(walls, corners, shortest_path(_build_visibility_graph(walls, corners)))


def _find_reflex_corners(region: shapely.Geometry) -> FloatArray:
    corners = [np.zeros((0, 2))]
    for ring in shapely.get_rings(shapely.get_parts(shapely.orient_polygons(region))):
        points = shapely.get_coordinates(ring)[:-1]
        incoming = points - np.roll(points, 1, 0)
        outgoing = np.roll(points, -1, 0) - points
        corners.append(points[incoming[:, 0] * outgoing[:, 1] < incoming[:, 1] * outgoing[:, 0]])
    return np.concatenate(corners)


@jit_compile
def _build_visibility_graph(walls: FloatArray, corners: FloatArray) -> FloatArray:
    """The distance between each two corners that see each other, and 0 for no edge."""
    distances_m = np.zeros((len(corners), len(corners)))
    for first in range(len(corners)):
        north = corners[first, 0]
        east = corners[first, 1]
        for second in range(first):
            if not crosses_edge(walls, north, east, corners[second, 0], corners[second, 1]):
                distance_m = compute_length(corners[second, 0] - north, corners[second, 1] - east) + 1e-6
                distances_m[first, second] = distance_m
                distances_m[second, first] = distance_m
    return distances_m


@jit_compile
def find_next_waypoint(
    walls: FloatArray,
    corners: FloatArray,
    distances_m: FloatArray,
    north: float,
    east: float,
    goal: FloatArray,
    corner_to_goal_m: FloatArray,
) -> tuple[float, float, float]:
    """The next waypoint from (`north`, `east`), and the length of the route beyond it.

    Args:
        walls, corners, distances_m: A `Roadmap`.
        north, east: The position in metres.
        goal: Four values: the goal's north and east, then those of the goal that `corner_to_goal_m` is cached for.
        corner_to_goal_m: Cache of each corner's route length to the goal, updated in place.
    """
    if not crosses_edge(walls, north, east, goal[0], goal[1]):
        return goal[0], goal[1], 0.0
    if not contains_point(walls, north, east):  # Pushed close to the fence, from where no corner would be in sight.
        wall_north, wall_east = find_nearest_border_point(walls, north, east)
        scale = 1 + _VISIBILITY_MARGIN_M / max(compute_length(wall_north - north, wall_east - east), 1e-9)
        north += scale * (wall_north - north)
        east += scale * (wall_east - east)
        if not crosses_edge(walls, north, east, goal[0], goal[1]):
            return goal[0], goal[1], 0.0
    if goal[0] != goal[2] or goal[1] != goal[3]:
        goal[2] = goal[0]
        goal[3] = goal[1]
        corner_to_goal_m[:] = math.inf
        for last in range(len(corners)):
            if not crosses_edge(walls, corners[last, 0], corners[last, 1], goal[0], goal[1]):
                leg_m = compute_length(goal[0] - corners[last, 0], goal[1] - corners[last, 1])
                for corner in range(len(corners)):
                    corner_to_goal_m[corner] = min(corner_to_goal_m[corner], distances_m[corner, last] + leg_m)
    best_corner = -1
    min_route_m = math.inf
    for corner in range(len(corners)):
        leg_m = compute_length(corners[corner, 0] - north, corners[corner, 1] - east)
        if (
            leg_m > _WAYPOINT_RADIUS_M
            and leg_m + corner_to_goal_m[corner] < min_route_m
            and not crosses_edge(walls, north, east, corners[corner, 0], corners[corner, 1])
        ):
            best_corner = corner
            min_route_m = leg_m + corner_to_goal_m[corner]
    if best_corner < 0:
        return goal[0], goal[1], 0.0
    return corners[best_corner, 0], corners[best_corner, 1], corner_to_goal_m[best_corner]
