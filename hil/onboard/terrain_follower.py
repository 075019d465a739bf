"""Makes flight over terrain equivalent to flight over level ground, for the controller and the safety filter.

They work in the surface frame, in which up is measured from the `FlightSurface`. This module converts states into
that frame, and setpoints back. It limits the horizontal speed so that the slope ahead is within the vertical rates.
"""

import math

import numpy as np

from firmware_bridge.arrays import FloatArray
from firmware_bridge.jit import jit_compile
from hil.geometry import compute_length
from hil.onboard.flight_surface import MAX_HEIGHT_M, SLOPE_RATE_FRACTION, FlightSurface, build_flight_surface
from hil.scenario.terrain import HeightGrid
from hil.scenario.terrain_lookup import interpolate_height
from hil.tasks.spec import Briefing

_RATE_WINDOW_S = 0.6  # Twice the vertical response's lag, so that the mean rate over it leads by that lag.
_SEGMENT_COUNT = 6
_MIN_SEGMENT_M = 0.5
_MIN_RATE_FRACTION = 0.3  # Leaves some horizontal speed during a climb or descent at the full rate.
_HEIGHT_CORRECTION_MPS = 0.5  # A larger correction takes its rate from the slope's.


class TerrainFollower:
    """Arrays have one row for each agent. Over level ground, each method returns its input."""

    def __init__(self, briefing: Briefing) -> None:
        self.surface = build_flight_surface(briefing)
        self._terrain = briefing.terrain
        self._braking = briefing.scenario.braking

    def get_surface_heights(self, positions: FloatArray) -> FloatArray:
        """Return the surface's up coordinate in metres, [row], at `positions`, [row, 2 or more]."""
        if self._terrain.is_level:
            return np.zeros(len(positions))
        return self.surface.grid.interpolate_heights(positions)

    def to_surface_frame(self, states: FloatArray, tracks: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Convert `states`, [row, 6], and the proximity `tracks` relative to them, [row, track, 6]."""
        if self._terrain.is_level:
            return states, tracks
        return _to_surface_frame(self.surface.grid, states, tracks)

    def to_world_setpoints(self, surface_states: FloatArray, setpoints: FloatArray) -> FloatArray:
        """Return the velocity setpoints in the world frame, [row, 3].

        Args:
            surface_states: The states from `to_surface_frame`, [row, 6].
            setpoints: Velocities in the surface frame, [row, 3]. They are limited in place, so that the safety
                filter's slew limit starts from the speed that was commanded.
        """
        if self._terrain.is_level:
            return setpoints
        surface = self.surface
        return _to_world_setpoints(
            surface.grid,
            surface_states,
            setpoints,
            surface.climb_mps,
            surface.descent_mps,
            MAX_HEIGHT_M - surface.max_offset_m,
            *self._braking,
        )


@jit_compile
def compute_slope_costs(
    surface: FlightSurface, north: float, east: float, end_north: float, end_east: float, speed_mps: float
) -> tuple[float, float]:
    """Return the seconds that slopes add to a straight leg at `speed_mps`, and the metres that the leg climbs."""
    delay_s = 0.0
    climb_m = 0.0
    leg_m = compute_length(end_north - north, end_east - east)
    if not (surface.max_slope and math.isfinite(leg_m)):
        return delay_s, climb_m
    step_count = math.ceil(leg_m / surface.grid.spacing_m)
    height_m = interpolate_height(surface.grid, north, east)
    for step in range(1, step_count + 1):
        sample_north = north + (end_north - north) * step / step_count
        sample_east = east + (end_east - east) * step / step_count
        rise_m = interpolate_height(surface.grid, sample_north, sample_east) - height_m
        height_m += rise_m
        vertical_s = max(rise_m / surface.climb_mps, -rise_m / surface.descent_mps) / SLOPE_RATE_FRACTION
        delay_s += max(vertical_s - leg_m / step_count / speed_mps, 0.0)
        climb_m += max(rise_m, 0.0)
    return delay_s, climb_m


@jit_compile
def _sample_surface(
    grid: HeightGrid, north: float, east: float, north_mps: float, east_mps: float
) -> tuple[float, float]:
    """Return the surface's height below a vehicle, and the rate at which the vehicle's motion changes it."""
    height_m = interpolate_height(grid, north, east)
    ahead_m = interpolate_height(grid, north + north_mps * _RATE_WINDOW_S, east + east_mps * _RATE_WINDOW_S)
    return height_m, (ahead_m - height_m) / _RATE_WINDOW_S


@jit_compile
def _to_surface_frame(grid: HeightGrid, states: FloatArray, tracks: FloatArray) -> tuple[FloatArray, FloatArray]:
    states = states.copy()
    tracks = tracks.copy()
    for row in range(len(states)):
        north = states[row, 0]
        east = states[row, 1]
        height_m, rate_mps = _sample_surface(grid, north, east, states[row, 3], states[row, 4])
        states[row, 2] -= height_m
        states[row, 5] -= rate_mps
        for index in range(tracks.shape[1]):
            if math.isnan(tracks[row, index, 0]):
                continue
            other_height_m, other_rate_mps = _sample_surface(
                grid,
                north + tracks[row, index, 0],
                east + tracks[row, index, 1],
                states[row, 3] + tracks[row, index, 3],
                states[row, 4] + tracks[row, index, 4],
            )
            tracks[row, index, 2] -= other_height_m - height_m
            tracks[row, index, 5] -= other_rate_mps - rate_mps
    return states, tracks


@jit_compile
def _compute_slope_rate(max_rate_mps: float, correction_mps: float) -> float:
    """The vertical speed that a slope may use, while the vehicle changes its height at `correction_mps`."""
    remaining_mps = SLOPE_RATE_FRACTION * max_rate_mps - max(correction_mps - _HEIGHT_CORRECTION_MPS, 0.0)
    return max(remaining_mps, _MIN_RATE_FRACTION * max_rate_mps)


@jit_compile
def _to_world_setpoints(
    grid: HeightGrid,
    states: FloatArray,
    setpoints: FloatArray,
    climb_mps: float,
    descent_mps: float,
    max_height_m: float,
    deceleration_mps2: float,
    reaction_s: float,
) -> FloatArray:
    world_setpoints = setpoints.copy()
    for row in range(len(states)):
        north = states[row, 0]
        east = states[row, 1]
        if not math.isfinite(north + east + states[row, 2] + states[row, 3] + states[row, 4]):
            continue  # The safety filter stops this vehicle.
        up_mps = min(setpoints[row, 2], max_height_m - states[row, 2])
        height_m, rate_mps = _sample_surface(grid, north, east, states[row, 3], states[row, 4])
        world_setpoints[row, 2] = min(max(up_mps + rate_mps, -descent_mps), climb_mps)

        speed_mps = compute_length(setpoints[row, 0], setpoints[row, 1])
        if speed_mps == 0:
            continue
        uphill_mps = _compute_slope_rate(climb_mps, up_mps)
        downhill_mps = _compute_slope_rate(descent_mps, -up_mps)
        reaction_m = speed_mps * reaction_s
        segment_m = max((reaction_m + speed_mps**2 / (2 * deceleration_mps2)) / _SEGMENT_COUNT, _MIN_SEGMENT_M)
        squared_limit = speed_mps**2
        for segment in range(_SEGMENT_COUNT):
            north += setpoints[row, 0] * segment_m / speed_mps
            east += setpoints[row, 1] * segment_m / speed_mps
            rise_m = interpolate_height(grid, north, east) - height_m
            height_m += rise_m
            segment_mps = (uphill_mps if rise_m > 0 else downhill_mps) * segment_m / max(abs(rise_m), 1e-9)
            braking_m = max(segment * segment_m - reaction_m, 0.0)
            squared_limit = min(squared_limit, segment_mps**2 + 2 * deceleration_mps2 * braking_m)
        for axis in range(2):
            setpoints[row, axis] *= math.sqrt(squared_limit) / speed_mps
            world_setpoints[row, axis] = setpoints[row, axis]
    return world_setpoints
