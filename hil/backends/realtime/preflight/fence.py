"""The geofence that `field` uploads, and whether a straight return stays inside it."""

import math

import numpy as np
import shapely
from pyproj import Geod
from shapely.geometry.base import BaseGeometry

from firmware_bridge.realtime.fence import MAX_FENCE_ITEMS, FenceItem, Zone, encode_zones
from firmware_bridge.world_frame import WorldFrame
from hil.backends.realtime.messages import Check, make_check
from hil.scenario.area import Area, get_edges

_SIMPLIFY_TOLERANCE_M = 0.5
_PX4_EARTH_RADIUS_M = 6_371_000
_WGS84 = Geod(ellps="WGS84")


def build_fence(area: Area, frame: WorldFrame) -> list[FenceItem]:
    """Build the fence items for `area`. They allow no position outside the scenario's fence or inside a no-fly zone.

    Polygons that exceed MAX_FENCE_ITEMS are simplified. The result may still exceed it: see `check_fence`.
    """
    region = area.fence.difference(shapely.union_all(area.exclusion_zones.polygons))
    items = _encode_region(region, area, frame)
    if len(items) > MAX_FENCE_ITEMS:
        # Shrink first, so that simplification never adds airspace.
        region = region.buffer(-2 * _SIMPLIFY_TOLERANCE_M, join_style="mitre").simplify(_SIMPLIFY_TOLERANCE_M)
        items = _encode_region(region, area, frame)
    return items


def check_fence(area: Area, frame: WorldFrame) -> Check:
    item_count = len(build_fence(area, frame))
    return make_check(
        "fence",
        item_count <= MAX_FENCE_ITEMS,
        f"{item_count} items, and PX4 stores {MAX_FENCE_ITEMS}",
        "Each polygon vertex and each circle is one item. Redraw the fence and no-fly zones with fewer",
    )


def can_return_leave_airspace(
    area: Area, home_m: tuple[float, float], rally_points_m: list[tuple[float, float]]
) -> bool:
    """Return whether PX4's straight Return can cross a no-fly zone or the fence, from any point of the airspace.

    Args:
        area: The scenario's area.
        home_m: North and east of the take-off position.
        rally_points_m: North and east of each rally point. PX4 flies to one that is nearer than `home_m`.
    """
    edges = get_edges(shapely.orient_polygons(_select_flown_polygon(area.airspace, area)))
    starts = edges[:, :2]
    directions = edges[:, 2:] - starts
    home_distances_m = np.linalg.norm(starts - home_m, axis=1)
    for destination in (home_m, *rally_points_m):
        offsets = np.asarray(destination) - starts
        is_selectable = (np.linalg.norm(offsets, axis=1) <= home_distances_m).any()
        # A point is visible from the whole polygon only if it is on the interior side of every edge.
        cross_products = directions[:, 0] * offsets[:, 1] - directions[:, 1] * offsets[:, 0]
        if is_selectable and (cross_products < -1e-6).any():
            return True
    return False


def _select_flown_polygon(region: BaseGeometry, area: Area) -> shapely.Polygon:
    """Return the connected component of `region` that the safety filter keeps the vehicles in."""
    polygon: shapely.Polygon = max(shapely.get_parts(region), key=lambda part: part.intersection(area.reachable).area)
    return polygon


def _encode_region(region: BaseGeometry, area: Area, frame: WorldFrame) -> list[FenceItem]:
    polygon = _select_flown_polygon(region, area)
    zones = []
    for index, ring in enumerate((polygon.exterior, *polygon.interiors)):
        vertices = [frame.to_geodetic(north, east, 0)[:2] for north, east in ring.coords[:-1]]
        zones.append(Zone(is_inclusion=index == 0, vertices=vertices))
    for north, east, radius_m in area.exclusion_zones.circles.tolist():
        if polygon.distance(shapely.Point(north, east)) < radius_m:
            centre = frame.to_geodetic(north, east, 0)[:2]
            zones.append(Zone(is_inclusion=False, vertices=[centre], radius_m=_scale_radius(radius_m, centre[0])))
    return encode_zones(zones)


def _scale_radius(radius_m: float, latitude_deg: float) -> float:
    """Compensate for PX4's spherical Earth, which would shrink a circle by up to 0.6% from north to south."""
    sine = math.sin(math.radians(latitude_deg))
    meridian_radius_m: float = _WGS84.a * (1 - _WGS84.es) / (1 - _WGS84.es * sine**2) ** 1.5
    return radius_m * max(1.0, _PX4_EARTH_RADIUS_M / meridian_radius_m)
