"""The surface from which altitude layers are measured. This module loads no compiled code.

It is the ground, raised where that is too steep to follow or has a narrow dip. All vehicles follow the same surface,
so two layers are the same distance apart at every point.
"""

import functools
import math
from typing import NamedTuple

import numpy as np
from shapely.geometry.base import BaseGeometry

from firmware_bridge.arrays import FloatArray
from hil.onboard.altitude_layers import CEILING_M, CLIMB_MPS, DESCENT_MPS, compute_max_height_m
from hil.scenario.terrain import HeightGrid, Terrain
from hil.tasks.spec import Briefing

MAX_HEIGHT_M = CEILING_M - 3
"""The greatest commanded height above the ground. The rest is for the tracking error."""
SLOPE_RATE_FRACTION = 0.85
"""The fraction of the climb and descent rates that a slope may use. The rest corrects the height error."""
_MAX_AXIS_SLOPE = 0.8  # Even on the diagonal, vehicles SAME_LAYER_M apart above the surface are then 2.3 m apart.
_DIP_WIDTH_M = 20.0
_MAX_DIP_DEPTH_M = 10.0


class FlightSurface(NamedTuple):
    grid: HeightGrid
    max_offset_m: float
    """Its greatest height above the ground, within the airspace."""
    max_offset_position_m: tuple[float, float]
    max_slope: float
    """Its steepest gradient within the airspace."""
    climb_mps: float
    descent_mps: float

    def compute_max_delay_s(self, distance_m: float, speed_mps: float) -> float:
        """An upper bound on the time that slopes add to a route of `distance_m` at `speed_mps`."""
        slope_rate_mps = SLOPE_RATE_FRACTION * min(self.climb_mps, self.descent_mps)
        return distance_m * max(self.max_slope / slope_rate_mps - 1 / speed_mps, 0)


def compute_top_layer_m(vehicle_count: int) -> float:
    return compute_max_height_m(vehicle_count, controls_height=False)


def build_flight_surface(briefing: Briefing) -> FlightSurface:
    limits = briefing.scenario.flight_limits
    rates_mps = float(min(CLIMB_MPS, limits.climb_mps)), float(min(DESCENT_MPS, limits.descent_mps))
    if briefing.terrain.is_level:
        return FlightSurface(briefing.terrain.grid, 0.0, (0.0, 0.0), 0.0, *rates_mps)
    max_fill_m = min(MAX_HEIGHT_M - compute_top_layer_m(briefing.scenario.vehicles), _MAX_DIP_DEPTH_M)
    return _build_surface(briefing.terrain, briefing.area.airspace, max_fill_m, *rates_mps)


@functools.lru_cache(maxsize=2)
def _build_surface(
    terrain: Terrain, airspace: BaseGeometry, max_fill_m: float, climb_mps: float, descent_mps: float
) -> FlightSurface:
    from scipy import ndimage

    ground = terrain.grid
    max_step_m = _MAX_AXIS_SLOPE * ground.spacing_m
    envelope_m = _compute_upper_envelope(ground.heights_m, max_step_m)
    filled_m = ndimage.grey_closing(envelope_m, 1 + 2 * math.floor(_DIP_WIDTH_M / 2 / ground.spacing_m), mode="nearest")
    fill_limit_m = max_fill_m - _compute_upper_envelope(-ground.heights_m, max_step_m)
    heights_m = np.maximum(envelope_m, np.minimum(filled_m, fill_limit_m))

    is_flown = ground.select_nodes(airspace)
    offsets_m = (heights_m - ground.heights_m) * is_flown
    row, column = divmod(int(offsets_m.argmax()), offsets_m.shape[1])
    position_m = ground.south_m + row * ground.spacing_m, ground.west_m + column * ground.spacing_m
    steps_m = np.hypot(np.diff(heights_m, axis=0)[:, :-1], np.diff(heights_m, axis=1)[:-1])
    max_slope = float(steps_m[is_flown[:-1, :-1]].max()) / ground.spacing_m
    grid = ground._replace(heights_m=np.ascontiguousarray(heights_m))
    return FlightSurface(grid, round(float(offsets_m.max()), 2), position_m, max_slope, climb_mps, descent_mps)


def _compute_upper_envelope(heights_m: FloatArray, max_step_m: float) -> FloatArray:
    """Return the lowest grid that is nowhere below `heights_m`, and whose neighbours differ by at most `max_step_m`."""
    for _ in range(4):  # One pass for each compass direction.
        ramp_m = max_step_m * np.arange(heights_m.shape[1])
        heights_m = np.rot90(np.maximum.accumulate(heights_m + ramp_m, axis=1) - ramp_m)
    return heights_m
