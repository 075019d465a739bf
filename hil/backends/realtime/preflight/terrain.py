"""Checks that the ground is known, and that the layers and the autopilot's own Return are clear of it."""

import math
from typing import NamedTuple

import numpy as np

from hil.backends.realtime.messages import Check, make_check
from hil.onboard.altitude_layers import (
    CEILING_M,
    LAYER_GAP_M,
    MAX_ACTION_HEIGHT_M,
    MIN_ACTION_HEIGHT_M,
    MIN_CLEARANCE_M,
    compute_layer_altitudes,
)
from hil.onboard.flight_surface import build_flight_surface
from hil.scenario.terrain_schema import GeneratedTerrain, StoredTerrain
from hil.tasks.spec import Briefing

NO_CLIMB_RADIUS_M = 10.0
"""Within RTL_MIN_DIST of home, which is at most this, PX4 may not climb to RTL_RETURN_ALT."""
_MAX_START_COUNT = 10_000


class Clearances(NamedTuple):
    """Heights above the ground in metres, over the whole airspace, for one vehicle."""

    min_layer_m: float
    max_layer_m: float
    min_return_m: float
    max_return_m: float
    layer_deviation_m: float
    """The greatest vertical distance between a Return and the vehicle's layer."""
    rise_m: float
    """The greatest height of the flight surface above the take-off position."""
    drop_m: float
    """The greatest depth of the flight surface below it."""

    def find_return_error(self, vehicle_count: int) -> str | None:
        """Return why the autopilot's Return is unsafe, or None."""
        if self.min_return_m <= 0:
            return "would hit the ground"
        if self.min_return_m < MIN_CLEARANCE_M:
            return f"would come within {self.min_return_m:.1f} m of the ground"
        if self.max_return_m > CEILING_M:
            return f"would be {self.max_return_m:.0f} m above the ground"
        if vehicle_count > 1 and self.layer_deviation_m > LAYER_GAP_M / 2:
            return f"would leave its layer by {self.layer_deviation_m:.0f} m, and could meet another vehicle"
        return None


def compute_clearances(briefing: Briefing, vehicle_index: int, home_m: tuple[float, float]) -> Clearances:
    """Sample the layer, and PX4's straight and level Return from each point of it to `home_m` (north and east).

    A Return is flown at RTL_RETURN_ALT above home, which is the vehicle's layer, or at its present altitude if that is
    higher. `vehicle_index` counts from 0.
    """
    layer_m = float(compute_layer_altitudes(np.array(vehicle_index)))
    terrain = briefing.terrain
    if terrain.is_level:
        return Clearances(layer_m, layer_m, layer_m, layer_m, 0.0, 0.0, 0.0)
    surface = build_flight_surface(briefing)
    grid = surface.grid
    is_flown = grid.select_nodes(briefing.area.airspace)
    stride = math.ceil(math.sqrt(is_flown.sum() / _MAX_START_COUNT))
    nodes = np.stack(np.broadcast_arrays(*grid.compute_node_positions()), -1)
    starts = nodes[::stride, ::stride][is_flown[::stride, ::stride]]
    sampling_error_m = surface.max_slope * grid.spacing_m * (stride - 1)

    home_ground_m = terrain.get_ground_height(*home_m)
    offsets_m = np.array(home_m) - starts
    distances_m = np.linalg.norm(offsets_m, axis=1)
    start_height_m = MIN_ACTION_HEIGHT_M if briefing.controls_height else layer_m
    min_return_up_m = np.where(distances_m > NO_CLIMB_RADIUS_M, home_ground_m + layer_m, -np.inf)
    return_up_m = np.maximum(grid.interpolate_heights(starts) + start_height_m, min_return_up_m)
    min_return_m = math.inf
    max_return_m = 0.0
    deviation_m = 0.0
    for fraction in np.linspace(0, 1, math.ceil(2 * distances_m.max() / grid.spacing_m) + 1):
        points = starts + fraction * offsets_m
        heights_m = return_up_m - terrain.get_ground_heights(points)
        min_return_m = min(min_return_m, heights_m.min())
        max_return_m = max(max_return_m, heights_m.max())
        deviation_m = max(deviation_m, np.abs(return_up_m - grid.interpolate_heights(points) - layer_m).max())
    if briefing.controls_height:
        max_return_m = MAX_ACTION_HEIGHT_M + float(np.ptp(terrain.grid.heights_m[is_flown]))
    return Clearances(
        min_layer_m=layer_m + float((grid.heights_m - terrain.grid.heights_m)[is_flown].min()),
        max_layer_m=layer_m + surface.max_offset_m,
        min_return_m=min_return_m - sampling_error_m,
        max_return_m=max_return_m + sampling_error_m,
        layer_deviation_m=deviation_m,
        rise_m=max(float(grid.heights_m[is_flown].max()) - home_ground_m, 0.0),
        drop_m=max(home_ground_m - float(grid.heights_m[is_flown].min()), 0.0),
    )


def check_terrain(briefing: Briefing, clearances: Clearances, is_simulated: bool) -> Check:
    """The check of `field`. An unsafe Return is a warning here, and a no-go in `failsafes` if one selects it."""
    terrain = briefing.scenario.terrain
    fix = "Give `terrain` an elevation file, or write `terrain: level` if the site is level"
    if terrain is None:
        return make_check("terrain", False, "the scenario does not describe the ground", fix)
    if isinstance(terrain, GeneratedTerrain) and not is_simulated:
        return make_check(
            "terrain", False, "the scenario's terrain is generated, and this vehicle is not simulated", fix
        )
    source = "generated" if isinstance(terrain, GeneratedTerrain) else "stated to be level"
    if isinstance(terrain, StoredTerrain):
        source = terrain.source
    detail = f"{source}: its layer is {clearances.min_layer_m:.0f} to {clearances.max_layer_m:.0f} m above the ground"
    if error := clearances.find_return_error(briefing.scenario.vehicles):
        detail += f". A straight Return {error}: use neither the pilot's Return switch nor `hil stop --action return`"
        return Check(name="terrain", result="warning", detail=detail)
    return make_check("terrain", True, f"{detail}, and its Return at least {clearances.min_return_m:.0f} m")


def check_own_simulator(clearances: Clearances) -> Check:
    """The check of `bench` for an autopilot that simulates its own physics, in which the ground is level."""
    return make_check(
        "terrain",
        clearances.drop_m <= max(clearances.min_layer_m - MIN_CLEARANCE_M, 0),
        f"the ground falls {clearances.drop_m:.0f} m below its pad, and the ground of its own simulator is level",
        "Set feed_sensors in the fleet file, or use `terrain: level`",
    )
