"""The height of the ground on a regular grid. This module loads no compiled code until a height is looked up."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from firmware_bridge.arrays import BoolArray, FloatArray
from hil.errors import InputError
from hil.scenario.area import Area
from hil.scenario.schema import Scenario
from hil.scenario.terrain_schema import LEVEL, MAX_NODE_COUNT, GeneratedTerrain, StoredTerrain

GRID_MARGIN_M = 100.0
"""A grid extends this far beyond the fence and the ground station."""
MAX_SPACING_M = 10.0
"""The spacing of a grid, unless its source is finer or MAX_NODE_COUNT requires more."""
_WAVE_COUNT = 8
_WAVELENGTH_RANGE_M = (200.0, 600.0)


class HeightGrid(NamedTuple):
    """Compiled functions accept this record as one argument."""

    heights_m: FloatArray
    """Up in the world frame, [row, column]. Rows run north and columns run east."""
    south_m: float
    """The north coordinate of row 0."""
    west_m: float
    """The east coordinate of column 0."""
    spacing_m: float

    @classmethod
    def cover_region(cls, region: BaseGeometry, spacing_m: float) -> HeightGrid:
        """Return a grid of zeros over `region` and GRID_MARGIN_M, with a spacing of at least `spacing_m`."""
        bounds_m = np.reshape(region.bounds, (2, 2))
        south_m, west_m = np.floor(bounds_m[0] - GRID_MARGIN_M).tolist()
        extent_m = bounds_m[1] + GRID_MARGIN_M - (south_m, west_m)
        spacing_m = math.ceil(10 * max(spacing_m, extent_m.max() / (MAX_NODE_COUNT - 2))) / 10
        return cls(np.zeros(np.ceil(extent_m / spacing_m).astype(int) + 1), south_m, west_m, spacing_m)

    def compute_node_positions(self) -> tuple[FloatArray, FloatArray]:
        """Return the nodes' north coordinates, [row, 1], and east coordinates, [1, column], in metres."""
        rows = np.arange(self.heights_m.shape[0], dtype=float)[:, None]
        columns = np.arange(self.heights_m.shape[1], dtype=float)[None]
        return self.south_m + rows * self.spacing_m, self.west_m + columns * self.spacing_m

    def select_nodes(self, region: BaseGeometry) -> BoolArray:
        """Return whether each node is in `region` or within one spacing of it, [row, column]."""
        return shapely.intersects_xy(region.buffer(self.spacing_m), *self.compute_node_positions())

    def interpolate_heights(self, positions: FloatArray) -> FloatArray:
        """Return the heights, [...], at `positions`, [..., 2 or more], which start with north and east in metres."""
        from hil.scenario.terrain_lookup import interpolate_heights

        points = np.ascontiguousarray(positions, float).reshape(-1, positions.shape[-1])
        return interpolate_heights(self, points).reshape(positions.shape[:-1])


@dataclass(frozen=True, eq=False)
class Terrain:
    grid: HeightGrid

    @cached_property
    def is_level(self) -> bool:
        """Whether the ground is at the origin's altitude everywhere."""
        return not self.grid.heights_m.any()

    def get_ground_heights(self, positions: FloatArray) -> FloatArray:
        """Return the ground's up coordinate in metres, [...], at `positions`, [..., 2 or more]."""
        if self.is_level:
            return np.zeros(positions.shape[:-1])
        return self.grid.interpolate_heights(positions)

    def get_ground_height(self, north_m: float, east_m: float) -> float:
        """Return the ground's up coordinate in metres at one point."""
        if self.is_level:
            return 0.0
        from hil.scenario.terrain_lookup import interpolate_height

        return interpolate_height(self.grid, float(north_m), float(east_m))

    def get_heights_above_ground(self, states: FloatArray) -> FloatArray:
        """Return metres, [...], for `states`, [..., 3 or more], which start with north, east and up."""
        return states[..., 2] - self.get_ground_heights(states)

    def to_ground_frame(self, states: FloatArray) -> FloatArray:
        """Return `states`, [..., 6], with up replaced by the height above the ground. It may be the same array."""
        if self.is_level:
            return states
        ground_states = states.copy()
        ground_states[..., 2] -= self.grid.interpolate_heights(states)
        return ground_states


LEVEL_TERRAIN = Terrain(HeightGrid(np.zeros((2, 2)), 0.0, 0.0, 1.0))


def get_site_region(scenario: Scenario, area: Area) -> BaseGeometry:
    """Return the region in which heights must be known: the fence and the ground station."""
    station = scenario.ground_station
    if station is None:
        return area.fence
    return area.fence.union(shapely.Point(station.north_m, station.east_m).buffer(1))


def build_terrain(scenario: Scenario, area: Area, source: object = "scenario") -> Terrain:
    """Build the terrain of a resolved scenario, whose `terrain` names no file. `source` prefixes errors."""
    terrain = scenario.terrain
    if terrain is None or terrain == LEVEL:
        return LEVEL_TERRAIN
    region = get_site_region(scenario, area)
    if isinstance(terrain, GeneratedTerrain):
        return Terrain(_generate_grid(terrain, region, area.centre[0]))
    if not isinstance(terrain, StoredTerrain):
        raise InputError(f"{source}: terrain: should hold the stored grid, not the name of a file")
    origin = scenario.origin
    heights_m = np.round(terrain.decode_elevations() - origin.altitude_m, 2)
    grid = HeightGrid(heights_m, terrain.south_m, terrain.west_m, terrain.spacing_m)
    north_m, east_m = grid.compute_node_positions()
    has_same_origin = (terrain.latitude_deg, terrain.longitude_deg) == (origin.latitude_deg, origin.longitude_deg)
    if not (has_same_origin and shapely.box(grid.south_m, grid.west_m, north_m.max(), east_m.max()).covers(region)):
        raise InputError(
            f"{source}: terrain: the stored grid was read for another origin or a smaller site. "
            f"Set terrain to the elevation file, {terrain.source}"
        )
    return Terrain(grid)


def _generate_grid(terrain: GeneratedTerrain, region: BaseGeometry, centre_north_m: float) -> HeightGrid:
    """Add plane waves to a ridge with a raised-cosine profile."""
    grid = HeightGrid.cover_region(region, min(MAX_SPACING_M, terrain.ridge_width_m / 10))
    north_m, east_m = grid.compute_node_positions()
    crest_north_m = centre_north_m if terrain.ridge_north_m is None else terrain.ridge_north_m
    ridge_phase = np.clip(2 * np.pi * (north_m - crest_north_m) / terrain.ridge_width_m, -np.pi, np.pi)
    heights_m = grid.heights_m + terrain.ridge_height_m * (1 + np.cos(ridge_phase)) / 2
    amplitude_m = terrain.roughness_m * math.sqrt(2 / _WAVE_COUNT)
    # NumPy keeps the raw stream of a bit generator stable across releases, but not the methods of Generator.
    draws = np.random.PCG64(terrain.seed).random_raw((_WAVE_COUNT, 3)) / 2.0**64
    for heading, wavelength_fraction, phase in draws:
        distance_m = north_m * math.cos(2 * math.pi * heading) + east_m * math.sin(2 * math.pi * heading)
        wavelength_m = np.interp(wavelength_fraction, (0, 1), _WAVELENGTH_RANGE_M)
        heights_m += amplitude_m * np.sin(2 * np.pi * (distance_m / wavelength_m + phase))
    return grid._replace(heights_m=heights_m.round(2))
