"""Projects a map's shapes to metres, and combines them into scenario keys."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from firmware_bridge.arrays import FloatArray
from firmware_bridge.world_frame import WorldFrame
from hil.errors import InputError
from hil.scenario.area import find_polygon_error, inscribe_polygon
from hil.scenario.maps.contents import MapContents, Role, Shape
from hil.scenario.maps.features import MARKING_HINT
from hil.scenario.schema import MAX_SIDE_M, Origin, Ring

_AREA_ROLES = (Role.AREA, Role.UNMARKED, Role.AMBIGUOUS)
_DECIMALS = 3
_NESTED_FRACTION = 0.6
"""A polygon counts as inside others above this fraction of overlap, so that one drawn across an edge does too."""


def build_scenario_keys(contents: MapContents, origin: Origin | None, fence_m: Sequence[Ring]) -> dict[str, Any]:
    """Return the scenario keys of a map, in metres. `read_map` describes `origin` and `fence_m`."""
    outlines = _select_shapes(contents, *_AREA_ROLES) or _select_shapes(contents, Role.FENCE)
    if not outlines:
        others = "; ".join([*contents.unused, *(shape.location for shape in contents.shapes)][:12]) or "nothing"
        raise InputError(
            f"{contents.path}: holds no area. Draw a polygon, a closed GPX track, a survey or an inclusion fence. "
            f"It has only: {others}"
        )
    origin = origin or _compute_origin(outlines, contents.altitude_m)
    frame = WorldFrame(**origin.model_dump())
    areas: list[tuple[Shape, shapely.Polygon]] = []
    fences: list[tuple[str, BaseGeometry]] = []
    keys: dict[str, Any] = {"origin": origin.model_dump(), "no_fly_m": [], "no_fly_circles_m": [], "sites_m": []}
    for shape in contents.shapes:
        geometry = _project_shape(shape, frame, contents)
        if shape.role is Role.SITE:
            keys["sites_m"].append(shapely.get_coordinates(geometry)[0].round(_DECIMALS).tolist())
        elif shape.role is Role.NO_FLY and isinstance(geometry, shapely.Point):
            keys["no_fly_circles_m"].append([geometry.x, geometry.y, shape.buffer_m])
        elif shape.role is Role.NO_FLY:
            polygons = _build_polygons(shape, geometry, contents)
            keys["no_fly_m"] += [_list_rings(polygon)[0] for polygon in polygons]
            if any(polygon.interiors for polygon in polygons):
                contents.unused.append(f"{shape.location}: its holes")
        elif shape.role is Role.FENCE:
            fences.append((shape.location, shapely.union_all(_build_polygons(shape, geometry, contents))))
        else:
            areas += [(shape, polygon) for polygon in _build_polygons(shape, geometry, contents)]
    _check_unmarked_areas(areas, contents)
    if fence_m:
        fences.append(("the scenario's fence_m", shapely.union_all([shapely.Polygon(ring) for ring in fence_m])))
    fence = _intersect_fences(fences, contents)
    keys["area"] = {"polygons_m": [_list_rings(polygon) for _, polygon in areas] or fence}
    keys["fence_m"] = [rings[0] for rings in fence]
    keys["no_fly_m"] += [hole for rings in fence for hole in rings[1:]]
    return keys


def _intersect_fences(fences: list[tuple[str, BaseGeometry]], contents: MapContents) -> list[Any]:
    """Return the rings of each polygon inside all `fences` (location, geometry): PX4 enforces every one of them."""
    if not fences:
        return []
    polygons = shapely.get_parts(fences[0][1]).tolist()
    for location, fence in fences[1:]:
        intersection = shapely.intersection(shapely.MultiPolygon(polygons), fence, grid_size=10**-_DECIMALS)
        polygons = [part for part in shapely.get_parts(intersection) if part.area]
        if not polygons:
            raise contents.create_error(
                location,
                "does not overlap the other inclusion fences, and a vehicle must be inside all of them. "
                "Draw one fence around the whole area",
            )
    return [_list_rings(polygon) for polygon in polygons]


def _select_shapes(contents: MapContents, *roles: Role) -> list[Shape]:
    return [shape for shape in contents.shapes if shape.role in roles]


def _compute_origin(shapes: list[Shape], altitude_m: float | None) -> Origin:
    """Average the vertices as unit vectors, which is also correct across the antimeridian and at a pole."""
    parts = shapely.get_parts([shape.geometry for shape in shapes])
    outlines = [part.exterior.coords[:-1] if isinstance(part, shapely.Polygon) else part.coords for part in parts]
    longitude, latitude = np.radians(np.concatenate(outlines)).T
    x = np.mean(np.cos(latitude) * np.cos(longitude))
    y = np.mean(np.cos(latitude) * np.sin(longitude))
    return Origin(
        latitude_deg=round(math.degrees(math.atan2(np.sin(latitude).mean(), math.hypot(x, y))), 7),
        longitude_deg=round(math.degrees(math.atan2(y, x)), 7),
        altitude_m=altitude_m if altitude_m is not None and -400 <= altitude_m <= 5000 else 0,
    )


def _project_shape(shape: Shape, frame: WorldFrame, contents: MapContents) -> BaseGeometry:
    def project_points(degrees: FloatArray) -> FloatArray:
        points_m = np.column_stack(frame.to_world(degrees[:, 1], degrees[:, 0], 0)[:2])
        if not np.abs(points_m).max() + shape.buffer_m <= MAX_SIDE_M:
            raise contents.create_error(
                shape.location,
                f"reaches over {MAX_SIDE_M / 1000:g} km from the origin. "
                "Check the order of latitude and longitude, or split the area",
            )
        return points_m

    return shapely.transform(shape.geometry, project_points)


def _build_polygons(shape: Shape, geometry: BaseGeometry, contents: MapContents) -> list[shapely.Polygon]:
    """Return the valid polygons of a shape, given its projected `geometry`."""
    if isinstance(geometry, shapely.Point):
        # Rounding the vertices must not move them outside an inclusion circle.
        geometry = inscribe_polygon(shapely.get_coordinates(geometry)[0], shape.buffer_m - 2 * 10**-_DECIMALS)
    elif shape.buffer_m:
        geometry = geometry.buffer(shape.buffer_m, cap_style="flat", join_style="mitre", mitre_limit=2)
    polygons = shapely.get_parts(shapely.transform(geometry, lambda points: points.round(_DECIMALS))).tolist()
    for polygon in polygons:
        if error := find_polygon_error([shapely.get_coordinates(ring) for ring in shapely.get_rings(polygon)]):
            raise contents.create_error(shape.location, error)
    return list(polygons)


def _check_unmarked_areas(areas: list[tuple[Shape, shapely.Polygon]], contents: MapContents) -> None:
    """Refuse a polygon that would be searched although it may be a zone."""
    polygons = np.array([polygon for _, polygon in areas], object)
    outlines = np.array([shapely.Polygon(polygon.exterior) for polygon in polygons], object)
    outline_areas_m2 = shapely.area(outlines)
    tree = shapely.STRtree(outlines)
    for index, (shape, polygon) in enumerate(areas):
        if shape.role is Role.AREA:
            continue
        neighbours = tree.query(polygon)
        neighbours = neighbours[outline_areas_m2[neighbours] > 1.01 * outline_areas_m2[index]]
        # A polygon that fills another feature's hole is inside that feature. An island of the same feature is not.
        containers = [(polygons if areas[other][0] is shape else outlines)[other] for other in neighbours]
        overlaps = shapely.intersection(polygon, np.array(containers, object))
        if containers and shapely.union_all(overlaps).area > _NESTED_FRACTION * polygon.area:
            container = areas[neighbours[shapely.area(overlaps).argmax()]][0]
            message = f"lies inside the search area {container.location}, and is not marked. {MARKING_HINT}"
            raise contents.create_error(shape.location, message)
    if len({id(shape) for shape, _ in areas}) > 1 and (ambiguous := _select_shapes(contents, Role.AMBIGUOUS)):
        message = f"its properties mention a zone, but do not state that it is one. {MARKING_HINT}"
        raise contents.create_error(ambiguous[0].location, message)


def _list_rings(polygon: shapely.Polygon) -> list[list[list[float]]]:
    """Return the exterior ring and then the holes, each without its repeated last vertex."""
    return [shapely.get_coordinates(ring)[:-1].round(_DECIMALS).tolist() for ring in shapely.get_rings(polygon)]
