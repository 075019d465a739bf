"""The median link margin between a site's base and a vehicle, on a grid over the site."""

from dataclasses import dataclass

import numpy as np
import shapely

from firmware_bridge.arrays import FloatArray
from hil.link.channel.link_budget import compute_link_losses_db
from hil.scenario.area import Area
from hil.scenario.link_profile import LinkProfile
from hil.scenario.schema import Scenario
from hil.scenario.terrain import Terrain, get_site_region

PAD_ANTENNA_HEIGHT_M = 2.0
_NODES_PER_SIDE = 160
_BORDER_FRACTION = 0.03


@dataclass(frozen=True)
class SiteGrid:
    """Evenly spaced nodes over the fence and the ground station."""

    north_m: FloatArray
    """[row]."""
    east_m: FloatArray
    """[column]."""
    positions: FloatArray
    """North, east and the ground's up coordinate in metres, [row, column, 3]."""


@dataclass(frozen=True)
class Coverage:
    source_name: str
    source: FloatArray
    """The antenna's north, east and up coordinates in metres."""
    height_m: float
    """The receiver's height above the ground."""
    margins_db: FloatArray
    """At the nodes of a `SiteGrid`, [row, column]."""
    diffraction_db: FloatArray


def create_site_grid(scenario: Scenario, area: Area, terrain: Terrain) -> SiteGrid:
    minimum_m, maximum_m = np.reshape(get_site_region(scenario, area).bounds, (2, 2))
    border_m = _BORDER_FRACTION * (maximum_m - minimum_m).max()
    north_m, east_m = np.linspace(minimum_m - border_m, maximum_m + border_m, _NODES_PER_SIDE, axis=1)
    nodes = np.stack(np.meshgrid(north_m, east_m, indexing="ij"), -1)
    return SiteGrid(north_m, east_m, np.dstack((nodes, terrain.get_ground_heights(nodes))))


def compute_coverage(
    link: LinkProfile, scenario: Scenario, area: Area, terrain: Terrain, grid: SiteGrid, height_m: float
) -> Coverage:
    """Compute margins to `height_m` above the ground, from the ground station or else from an antenna at the pads."""
    if station := scenario.ground_station:
        source_name = "ground station"
        source = np.array([station.north_m, station.east_m, station.antenna_height_m], float)
    else:
        source_name = "pads"
        source = np.append(area.compute_home_positions(1)[0], PAD_ANTENNA_HEIGHT_M)
    source[2] += terrain.get_ground_heights(source[None])[0]
    receivers = grid.positions + np.array([0, 0, height_m])
    free_space_db, diffraction_db = compute_link_losses_db(link, terrain, source, receivers)
    return Coverage(
        source_name, source, height_m, link.max_path_loss_db - free_space_db - diffraction_db, diffraction_db
    )


def summarize_coverage(coverage: Coverage, grid: SiteGrid, area: Area) -> dict[str, float]:
    """Return statistics over the nodes that are on the task's ground, or within half a cell's diagonal of it."""
    tolerance_m = np.hypot(grid.north_m[1] - grid.north_m[0], grid.east_m[1] - grid.east_m[0]) / 2
    is_selected = shapely.intersects_xy(area.ground.buffer(tolerance_m), grid.positions[..., 0], grid.positions[..., 1])
    margins_db = coverage.margins_db[is_selected]
    is_in_range = margins_db + coverage.diffraction_db[is_selected] >= 0
    return {
        "covered_share": round(float(np.mean(margins_db >= 0)), 3),
        "terrain_shadow_share": round(float(np.mean(is_in_range & (margins_db < 0))), 3),
        "out_of_range_share": round(float(np.mean(~is_in_range)), 3),
        "min_margin_db": round(float(margins_db.min()), 1),
        "median_margin_db": round(float(np.median(margins_db)), 1),
    }
