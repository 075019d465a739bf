"""GeoJSON features.

Shapely builds the geometries, not GDAL: GDAL's driver drops a malformed hole, part or feature without a
warning, which would lose a no-fly zone, and it downloads a linked `crs`.
"""

import re
from typing import Any

import pyproj
import shapely
from shapely.geometry.base import BaseGeometry

from hil.scenario.maps.contents import MAX_NESTING_DEPTH, MapContents
from hil.scenario.maps.features import add_feature

_AUTHORITY_CODE = re.compile(r".*(EPSG|ESRI|OGC)\W(?:.*[:/#])?(\w+)", re.IGNORECASE)


def read_geojson(document: dict[str, Any], contents: MapContents) -> None:
    """Add a FeatureCollection, a Feature or a bare geometry to `contents`."""
    transformer = _read_crs(document["crs"], contents) if document.get("crs") else None
    features = document.get("features", [document])
    if not isinstance(features, list):
        raise contents.create_error("features", "should be a list")
    contents.count_features(len(features))
    for number, feature in enumerate(features, 1):
        location = f"features[{number}]"
        if not isinstance(feature, dict):
            raise contents.create_error(location, "should be an object")
        try:
            geometry = _build_geometry(feature.get("geometry", feature), contents.vertex_altitudes_m)
        except (ValueError, TypeError, LookupError, AttributeError, shapely.errors.ShapelyError) as error:
            raise contents.create_error(location, f"invalid geometry: {error}. Export it again") from error
        properties = feature.get("properties")
        add_feature(contents, location, geometry, properties if isinstance(properties, dict) else {}, [], transformer)


def _read_crs(crs: Any, contents: MapContents) -> pyproj.Transformer:
    """Resolve the `crs` member of the 2008 specification, which QGIS and ogr2ogr still write."""
    match crs:
        case {"properties": {"code": code}}:
            name = f"EPSG:{code}"
        case {"properties": {"name": str(name)}} | str(name):
            pass
        case _:
            name = ""
    if "CRS84" in name.upper():
        name = "OGC:CRS84"
    if not (authority_code := _AUTHORITY_CODE.fullmatch(name[:200].strip())):
        raise contents.create_error("crs", "should name an EPSG code; links are not followed. Export in EPSG:4326")
    return contents.create_transformer(":".join(authority_code.groups()).upper(), "crs")


def _build_geometry(geometry: Any, altitudes_m: list[float], depth: int = 0) -> BaseGeometry | None:
    if not geometry:
        return None
    if geometry.get("type") == "GeometryCollection" and depth < MAX_NESTING_DEPTH:
        members = [_build_geometry(member, altitudes_m, depth + 1) for member in geometry["geometries"]]
        return shapely.GeometryCollection([member for member in members if member is not None])
    if "geometries" in geometry:
        raise ValueError(f"geometries needs a GeometryCollection at most {MAX_NESTING_DEPTH} levels deep")
    if not (coordinates := _trim_coordinates(geometry.get("coordinates") or [], altitudes_m)):
        return None
    return shapely.geometry.shape({"type": geometry["type"], "coordinates": coordinates})


def _trim_coordinates(coordinates: Any, altitudes_m: list[float], depth: int = 0) -> list[Any]:
    """Drop empty lists and the timestamp that CalTopo appends to a position. Move its altitude to `altitudes_m`."""
    if not isinstance(coordinates, list) or depth > 3:
        raise ValueError("coordinates should be lists of [longitude, latitude] in numbers")
    if len(coordinates) >= 2 and type(coordinates[0]) in (int, float) and type(coordinates[1]) in (int, float):
        altitudes_m += [value for value in coordinates[2:3] if type(value) in (int, float)]
        return coordinates[:2]
    return [trimmed for member in coordinates if (trimmed := _trim_coordinates(member, altitudes_m, depth + 1))]
