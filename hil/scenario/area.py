"""The ground that a scenario covers, and the airspace over it. Points are (north, east) in metres."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import shapely
from numpy.typing import NDArray
from shapely.geometry.base import BaseGeometry

from firmware_bridge.arrays import FloatArray
from hil.scenario.schema import Rectangle, Scenario

MIN_AREA_M2 = 1000
FENCE_MARGIN_M = 25.0
FENCE_CLEARANCE_M = 5.0
PAD_SPACING_M = 8.0
CIRCLE_VERTEX_COUNT = 32
_MAX_UNSIMPLIFIED_VERTICES = 100
_SIMPLIFY_TOLERANCE_M = 0.5


class ExclusionZones(NamedTuple):
    """The no-fly zones as the scenario gives them: not merged, simplified or clipped to the fence."""

    polygons: list[shapely.Polygon]
    circles: FloatArray
    """[circle, 3]: north_m, east_m and radius_m."""

    def to_polygons(self) -> list[shapely.Polygon]:
        """Return every zone as a polygon. A circle becomes its circumscribed polygon, so that it never shrinks."""
        scale = 1 / np.cos(np.pi / CIRCLE_VERTEX_COUNT)
        return [*self.polygons, *(inscribe_polygon(circle[:2], circle[2] * scale) for circle in self.circles)]


@dataclass(frozen=True)
class Area:
    """A scenario's geometry, and the conversion between metres and the map units that policies use."""

    ground: BaseGeometry
    """The region that the task covers: inside the fence and outside the no-fly zones."""
    airspace: BaseGeometry
    """The region in which vehicles may fly."""
    sites: FloatArray
    """[site, 2]: north_m and east_m."""
    fence: BaseGeometry
    """The inclusion fence, before the exclusion zones are subtracted and without simplification."""
    exclusion_zones: ExclusionZones

    @classmethod
    def from_scenario(cls, scenario: Scenario) -> Area:
        """Build the geometry of a resolved scenario, whose `area` is a shape and not a path."""
        shape = scenario.area
        assert not isinstance(shape, str)
        ground: BaseGeometry
        if isinstance(shape, Rectangle):
            ground = shapely.box(0, 0, shape.north_m, shape.east_m)
        else:
            ground = shapely.union_all([shapely.Polygon(rings[0], rings[1:]) for rings in shape.polygons_m])
        fence = shapely.union_all([shapely.Polygon(ring) for ring in scenario.fence_m])
        exclusion_zones = ExclusionZones(
            polygons=[shapely.Polygon(ring) for ring in scenario.no_fly_m],
            circles=np.array(scenario.no_fly_circles_m, float).reshape(-1, 3),
        )
        no_fly = shapely.union_all(exclusion_zones.to_polygons())
        if fence.is_empty:
            fence = ground.convex_hull.simplify(1).buffer(FENCE_MARGIN_M, join_style="mitre", mitre_limit=2)
        airspace = fence.difference(no_fly)
        if shapely.get_num_coordinates(airspace) > _MAX_UNSIMPLIFIED_VERTICES:
            # Shrink first, so that the simplified airspace lies inside the original.
            airspace = airspace.buffer(-_SIMPLIFY_TOLERANCE_M, join_style="mitre").simplify(_SIMPLIFY_TOLERANCE_M)
        ground = _keep_polygons(ground.intersection(fence).difference(no_fly))
        sites = np.array(scenario.sites_m, float).reshape(-1, 2)
        return cls(ground, _keep_polygons(airspace), sites, fence, exclusion_zones)

    @property
    def area_m2(self) -> float:
        return float(self.ground.area)

    @cached_property
    def reachable(self) -> BaseGeometry:
        """The valid goals: of the connected parts of the airspace less its clearance, the one with the most ground."""
        parts = [shapely.Polygon(), *shapely.get_parts(self.airspace.buffer(-FENCE_CLEARANCE_M, join_style="mitre"))]
        largest: BaseGeometry = max(parts, key=lambda part: part.intersection(self.ground).area)
        shapely.prepare(largest)
        return largest

    @cached_property
    def reachable_interior(self) -> BaseGeometry:
        """`reachable` shrunk by 1 m, so that rounding never moves one of its points outside `reachable`."""
        return self.reachable.buffer(-1, join_style="mitre")

    @cached_property
    def map_reach(self) -> float:
        """The largest useful goal coordinate, in map units: the ground plus the default fence margin."""
        return 1 + FENCE_MARGIN_M / self.half_side_m

    def clamp_to_reachable(self, points: FloatArray) -> FloatArray:
        """Return a copy of `points` ([..., 2], metres) with each moved to the nearest one in `reachable_interior`."""
        points = points.copy()
        outside = ~shapely.intersects_xy(self.reachable_interior, points[..., 0], points[..., 1])
        points[outside] = shapely.get_coordinates(
            shapely.shortest_line(self.reachable_interior, shapely.points(points[outside]))
        )[::2]
        return points

    @cached_property
    def centre(self) -> FloatArray:
        """[2]: the centre of the ground's bounding box, in metres."""
        min_north, min_east, max_north, max_east = self.ground.bounds
        return np.array([(min_north + max_north) / 2, (min_east + max_east) / 2])

    @cached_property
    def half_side_m(self) -> float:
        """Metres in one map unit. The ground lies within -1 to 1 map units of `centre`."""
        return float(np.max(self.centre - self.ground.bounds[:2]))

    def to_map(self, metres: FloatArray) -> FloatArray:
        """Convert points [..., 2] from metres to map units."""
        return np.asarray((metres - self.centre) / self.half_side_m)

    def from_map(self, units: NDArray[np.floating]) -> FloatArray:
        """Convert points [..., 2] from map units to metres."""
        return np.asarray(units.astype(float) * self.half_side_m + self.centre)

    def compute_home_positions(self, vehicles: int) -> FloatArray:
        """Return the take-off positions [vehicle, 2] in metres, from west to east.

        They are the reachable grid points nearest the middle of the southern edge. If too few fit, the result has
        fewer than `vehicles` rows.
        """
        home = self.clamp_to_reachable(np.array([[self.ground.bounds[0], self.centre[1]]]))[0]
        steps = np.arange(-vehicles, vehicles + 1) * PAD_SPACING_M
        grid = home + np.stack(np.meshgrid(steps, steps, indexing="ij"), -1).reshape(-1, 2)
        grid = grid[shapely.intersects_xy(self.reachable, *grid.T)]
        nearest = grid[np.argsort(np.hypot(*(grid - home).T), kind="stable")[:vehicles]]
        return np.asarray(nearest[np.lexsort(nearest.T)])

    def compute_coverage_path(self, spacing_m: float) -> FloatArray:
        """Return waypoints [point, 2] in metres, at most `spacing_m` apart, in a boustrophedon over the ground."""
        bounds = np.reshape(self.ground.bounds, (2, 2))
        extent = bounds[1] - bounds[0]
        # Lanes run along the longer side, for fewer turns.
        lanes_run_north = bool(extent[1] <= extent[0])
        counts = np.ceil(extent / spacing_m - 1e-9).astype(int)
        steps_per_lane = counts[0 if lanes_run_north else 1]
        lane, step = np.divmod(np.arange(counts.prod()), steps_per_lane)
        step = np.where(lane % 2, steps_per_lane - 1 - step, step)
        cell_indices = np.stack((step, lane) if lanes_run_north else (lane, step), -1)
        points = bounds[0] + extent / counts * (cell_indices + 0.5)
        shapely.prepare(self.ground)
        is_near = shapely.dwithin(self.ground, shapely.points(points), 0.4 * spacing_m)
        route = points[is_near] if is_near.any() else shapely.get_coordinates(self.ground.representative_point())
        part_indices = shapely.STRtree(shapely.get_parts(self.ground)).nearest(shapely.points(route))
        return self.clamp_to_reachable(route[np.argsort(part_indices, kind="stable")])

    def scatter(self, draws: FloatArray) -> FloatArray:
        """Sample points uniformly over the ground.

        Args:
            draws: [..., 3] uniform draws from [0, 1). The first selects a triangle of the ground, and the others a
                point in it.

        Returns:
            [..., 2]: north and east, in metres.
        """
        triangles = shapely.get_parts(shapely.constrained_delaunay_triangles(self.ground))
        rings = shapely.get_coordinates(triangles).reshape(-1, 4, 2)
        cumulative_areas = np.cumsum(shapely.area(triangles))
        vertices = rings[np.searchsorted(cumulative_areas, draws[..., 0] * cumulative_areas[-1])]
        radial_fraction = np.sqrt(draws[..., 1:2])
        edge_fraction = draws[..., 2:3]
        edge_point = (1 - edge_fraction) * vertices[..., 1, :] + edge_fraction * vertices[..., 2, :]
        return np.asarray((1 - radial_fraction) * vertices[..., 0, :] + radial_fraction * edge_point)


def inscribe_polygon(centre_m: FloatArray, radius_m: float) -> shapely.Polygon:
    """Return the regular polygon whose CIRCLE_VERTEX_COUNT vertices lie on the circle."""
    angles = np.linspace(0, 2 * np.pi, CIRCLE_VERTEX_COUNT, endpoint=False)
    return shapely.Polygon(centre_m + radius_m * np.column_stack((np.cos(angles), np.sin(angles))))


def find_polygon_error(rings: list[Any]) -> str | None:
    """Return why `rings` (the exterior, then the holes) are not a valid polygon, or None."""
    if not rings or min(len(np.unique(np.reshape(ring, (-1, 2)), axis=0)) for ring in rings) < 3:
        return "a polygon needs three different corners. Add some"
    reason = shapely.is_valid_reason(shapely.Polygon(rings[0], rings[1:]))
    if reason == "Valid Geometry":
        return None
    message = "the outline crosses itself" if "intersection" in reason else reason.split("[")[0].lower()
    return f"{message}. Redraw it as a simple polygon, with its holes inside"


def _keep_polygons(region: BaseGeometry) -> BaseGeometry:
    """Drop the lines and points that an overlay operation can produce."""
    parts = shapely.get_parts(shapely.get_parts(region))
    return shapely.MultiPolygon([part for part in parts if part.area])


def get_edges(region: BaseGeometry) -> FloatArray:
    """Return the edges of every ring as [edge, 4]: north and east of the start, then of the end."""
    rings = [shapely.get_coordinates(ring) for ring in shapely.get_rings(shapely.get_parts(region))]
    return np.concatenate([np.hstack((ring[:-1], ring[1:])) for ring in rings])
