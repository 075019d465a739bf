"""Compiled geometric queries on a region. `edges` is [edge, 4], from `hil.scenario.area.get_edges`, in metres."""

import math

from firmware_bridge.arrays import FloatArray
from firmware_bridge.jit import jit_compile


@jit_compile
def contains_point(edges: FloatArray, north: float, east: float) -> bool:
    """Test by the even-odd rule, so a point in a hole is outside."""
    inside = False
    for edge in range(len(edges)):
        north_a = edges[edge, 0]
        east_a = edges[edge, 1]
        north_b = edges[edge, 2]
        east_b = edges[edge, 3]
        if (east_a > east) != (east_b > east):
            inside ^= north < north_a + (east - east_a) * (north_b - north_a) / (east_b - east_a)
    return inside


@jit_compile
def compute_offset_to_edge(edges: FloatArray, edge: int, north: float, east: float) -> tuple[float, float]:
    """Return the vector from the point to the nearest point of the edge with index `edge`."""
    start_north = edges[edge, 0] - north
    start_east = edges[edge, 1] - east
    delta_north = edges[edge, 2] - edges[edge, 0]
    delta_east = edges[edge, 3] - edges[edge, 1]
    fraction = -(start_north * delta_north + start_east * delta_east) / max(delta_north**2 + delta_east**2, 1e-12)
    fraction = min(max(fraction, 0.0), 1.0)
    return start_north + fraction * delta_north, start_east + fraction * delta_east


@jit_compile
def find_nearest_border_point(edges: FloatArray, north: float, east: float) -> tuple[float, float]:
    best_north = 0.0
    best_east = 0.0
    min_distance_m = math.inf
    for edge in range(len(edges)):
        to_north, to_east = compute_offset_to_edge(edges, edge, north, east)
        distance_m = compute_length(to_north, to_east)
        if distance_m < min_distance_m:
            best_north = to_north
            best_east = to_east
            min_distance_m = distance_m
    return north + best_north, east + best_east


@jit_compile
def compute_length(north: float, east: float) -> float:
    """Several times faster than `math.hypot`, whose overflow protection is not needed here."""
    return math.sqrt(north * north + east * east)


@jit_compile
def crosses_edge(edges: FloatArray, north: float, east: float, to_north: float, to_east: float) -> bool:
    """Whether the segment from (north, east) to (to_north, to_east) intersects an edge."""
    delta_north = to_north - north
    delta_east = to_east - east
    for edge in range(len(edges)):
        a_north = edges[edge, 0] - north
        a_east = edges[edge, 1] - east
        b_north = edges[edge, 2] - north
        b_east = edges[edge, 3] - east
        if (delta_north * a_east > delta_east * a_north) != (delta_north * b_east > delta_east * b_north):
            start_side = a_north * b_east - a_east * b_north
            end_side = (a_north - delta_north) * (b_east - delta_east) - (a_east - delta_east) * (b_north - delta_north)
            if (start_side > 0) != (end_side > 0):
                return True
    return False
