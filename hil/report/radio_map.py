"""JSON data for the map's relief and radio shadow, as polygons, so that a saved map stays a vector image."""

import math
from itertools import pairwise
from typing import Any

import contourpy
import numpy as np
import shapely

from firmware_bridge.arrays import FloatArray
from hil.link.coverage import SiteGrid, compute_coverage, create_site_grid
from hil.onboard.altitude_layers import LOWEST_LAYER_M
from hil.scenario.area import Area
from hil.scenario.link_profile import LinkProfile
from hil.scenario.schema import Scenario
from hil.scenario.terrain import build_terrain

_MAX_BAND_COUNT = 14
_SIMPLIFY_TOLERANCE_CELLS = 0.15


def serialize_site_layers(scenario: Scenario, area: Area) -> dict[str, Any]:
    """Return `relief` and `shadow`, each of which is None where the scenario has nothing to show."""
    layers: dict[str, Any] = {"relief": None, "shadow": None}
    terrain = build_terrain(scenario, area)
    if terrain.is_level and not scenario.ground_station:
        return layers
    grid = create_site_grid(scenario, area, terrain)
    if not terrain.is_level:
        layers["relief"] = _serialize_relief(grid, scenario.origin.altitude_m)
    if isinstance(scenario.link, LinkProfile) and scenario.link.has_link_budget:
        coverage = compute_coverage(scenario.link, scenario, area, terrain, grid, LOWEST_LAYER_M)
        layers["shadow"] = {
            "source": coverage.source_name,
            "height": coverage.height_m,
            "rings": _trace_rings(grid, coverage.margins_db, -math.inf, 0),
        }
    return layers


def choose_contour_levels(altitudes_m: FloatArray) -> FloatArray:
    """Return levels that span `altitudes_m`, at an interval of 1, 2 or 5 times a power of ten, and at least 1 m."""
    min_interval_m = max(np.ptp(altitudes_m) / _MAX_BAND_COUNT, 1)
    power_of_ten = 10 ** math.floor(math.log10(min_interval_m))
    interval_m = next(step * power_of_ten for step in (1, 2, 5, 10) if step * power_of_ten >= min_interval_m)
    return np.asarray(interval_m * np.arange(altitudes_m.min() // interval_m, altitudes_m.max() // interval_m + 2))


def _serialize_relief(grid: SiteGrid, origin_altitude_m: float) -> dict[str, Any]:
    """Each band holds all ground above its level, so that later bands are drawn over earlier ones without gaps."""
    altitudes_m = grid.positions[..., 2] + origin_altitude_m
    levels_m = choose_contour_levels(altitudes_m)
    lower_bounds_m = [-math.inf, *levels_m[1:-1]]
    return {
        "levels": levels_m,
        "bands": [_trace_rings(grid, altitudes_m, lower_m, math.inf) for lower_m in lower_bounds_m],
    }


def _trace_rings(grid: SiteGrid, values: FloatArray, lower: float, upper: float) -> list[FloatArray]:
    """Return the outlines and holes, as north and east, of the region in which `values` are within the bounds."""
    generator = contourpy.contour_generator(grid.north_m, grid.east_m, values.T, fill_type="OuterOffset")
    tolerance_m = _SIMPLIFY_TOLERANCE_CELLS * min(grid.north_m[1] - grid.north_m[0], grid.east_m[1] - grid.east_m[0])
    polygons: Any = generator.filled(lower, upper)
    return [
        shapely.get_coordinates(shapely.LineString(points[start:end]).simplify(tolerance_m)).round(1)
        for points, offsets in zip(*polygons, strict=True)
        for start, end in pairwise(offsets)
    ]
