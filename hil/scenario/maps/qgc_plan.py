"""QGroundControl plans: scan patterns are the area, exclusions are no-fly zones, and rally points are sites."""

from typing import Any

import shapely

from hil.scenario.maps.contents import MapContents, Role, Shape

DEFAULT_SCAN_DISTANCE_M = 25
_MIN_POINT_COUNTS = {shapely.Point: 1, shapely.LineString: 2, shapely.Polygon: 3}


class PlanReader:
    def __init__(self, contents: MapContents) -> None:
        self._contents = contents

    def read_plan(self, document: dict[str, Any]) -> None:
        """Add the shapes of a parsed `.plan` file to the contents."""
        mission = self._get_member(document, "mission", dict)
        for location, item in self._list_objects(mission, "mission", "items"):
            self._read_mission_item(item, location)
        self._read_geofence(self._get_member(document, "geoFence", dict))
        rally_points = self._get_member(self._get_member(document, "rallyPoints", dict), "points", list)
        self._contents.count_features(len(rally_points))
        for number, point in enumerate(rally_points, 1):
            self._add_shape(f"rallyPoints.points[{number}]", Role.SITE, shapely.Point, [point])
        if home := self._get_member(mission, "plannedHomePosition", list):
            if len(home) > 2 and _is_number(home[2]):
                self._contents.altitude_m = home[2]
            self._contents.unused.append(
                "mission.plannedHomePosition: its latitude and longitude (take-off is from the southern edge)"
            )

    def _read_mission_item(self, item: dict[str, Any], location: str) -> None:
        match item.get("complexItemType"):
            case "survey":
                self._add_shape(f"{location}.polygon", Role.AREA, shapely.Polygon, item.get("polygon"))
            case "CorridorScan":
                width_m = self._get_distance(item, "CorridorWidth", location)
                polyline = item.get("polyline")
                self._add_shape(f"{location}.polyline", Role.AREA, shapely.LineString, polyline, width_m / 2)
            case "StructureScan":
                # The polygon outlines the structure, which QGroundControl flies around and never through.
                camera = {"DistanceToSurface": DEFAULT_SCAN_DISTANCE_M} | self._get_member(item, "CameraCalc", dict)
                distance_m = self._get_distance(camera, "DistanceToSurface", f"{location}.CameraCalc")
                self._add_shape(f"{location}.polygon", Role.AREA, shapely.Polygon, item.get("polygon"), distance_m)
                self._add_shape(f"{location}.polygon", Role.NO_FLY, shapely.Polygon, item.get("polygon"))
                self._contents.notes.append(
                    f"{location}: the structure is a no-fly zone, and the area is the {distance_m:g} m around it"
                )
            case item_type:
                self._contents.unused.append(f"{location}: {item_type or f'command {item.get("command")}'}")

    def _read_geofence(self, geofence: dict[str, Any]) -> None:
        if geofence.get("polygon"):  # Version 1 has a single inclusion polygon.
            self._add_shape("geoFence.polygon", Role.FENCE, shapely.Polygon, geofence["polygon"])
        for key in ("polygons", "circles"):
            for location, zone in self._list_objects(geofence, "geoFence", key):
                if zone.get("inclusion") not in (True, False, None):
                    raise self._contents.create_error(f"{location}.inclusion", "should be true or false")
                role = Role.FENCE if zone.get("inclusion") else Role.NO_FLY
                if "circle" in zone:
                    circle = self._get_member(zone, "circle", dict)
                    radius_m = self._get_distance(circle, "radius", location)
                    self._add_shape(location, role, shapely.Point, [circle.get("center")], radius_m)
                else:
                    self._add_shape(location, role, shapely.Polygon, zone.get("polygon"))
        if geofence.get("breachReturn"):
            self._contents.unused.append("geoFence.breachReturn")

    def _add_shape(self, location: str, role: Role, geometry_type: Any, points: Any, buffer_m: float = 0) -> None:
        if points == []:
            self._contents.unused.append(f"{location}: no geometry")
            return
        min_count = _MIN_POINT_COUNTS[geometry_type]
        if not (isinstance(points, list) and len(points) >= min_count and all(map(_is_position, points))):
            message = f"should have {min_count} or more points, each [latitude, longitude] in numbers"
            raise self._contents.create_error(location, message)
        geometry = geometry_type([(point[1], point[0]) for point in points])
        self._contents.add_shape(Shape(location, role, geometry, buffer_m), "latitude, longitude")

    def _get_member(self, parent: dict[str, Any], key: str, expected_type: type) -> Any:
        value = parent.get(key) or expected_type()
        if not isinstance(value, expected_type):
            type_name = "a list" if expected_type is list else "an object"
            raise self._contents.create_error(key, f"should be {type_name}. Save the plan again")
        return value

    def _get_distance(self, parent: dict[str, Any], key: str, location: str) -> float:
        if not _is_number(parent.get(key)) or parent[key] <= 0:
            raise self._contents.create_error(f"{location}.{key}", "should be a positive number of metres")
        return float(parent[key])

    def _list_objects(self, parent: dict[str, Any], prefix: str, key: str) -> list[tuple[str, dict[str, Any]]]:
        entries = self._get_member(parent, key, list)
        self._contents.count_features(len(entries))
        if not all(isinstance(entry, dict) for entry in entries):
            raise self._contents.create_error(f"{prefix}.{key}", "should be a list of objects. Save the plan again")
        return [(f"{prefix}.{key}[{number}]", entry) for number, entry in enumerate(entries, 1)]


def _is_number(value: Any) -> bool:
    return type(value) in (int, float)


def _is_position(point: Any) -> bool:
    return isinstance(point, list) and len(point) >= 2 and all(map(_is_number, point[:2]))
