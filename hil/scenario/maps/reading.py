"""Reads a map file of any supported format into scenario keys."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hil.errors import InputError
from hil.scenario.loading import read_bytes, read_json_object
from hil.scenario.maps.archives import SHAPEFILE_MAGIC, read_archive
from hil.scenario.maps.contents import MAX_MAP_BYTES, MapContents
from hil.scenario.maps.geojson import read_geojson
from hil.scenario.maps.geopackage import SQLITE_MAGIC, read_geopackage
from hil.scenario.maps.projection import build_scenario_keys
from hil.scenario.maps.qgc_plan import PlanReader
from hil.scenario.maps.xml_formats import read_xml
from hil.scenario.schema import Origin, Ring

FORMAT_HINT = "Give a GeoJSON, KML, KMZ, GPX or GeoPackage file, a zipped shapefile or a QGroundControl .plan"
_MAX_LEVEL_RELIEF_M = 5.0
_BOM_AND_WHITESPACE = b"\xef\xbb\xbf\xff\xfe\0 \t\r\n"


def read_map(
    path: Path, origin: Origin | None = None, fence_m: Sequence[Ring] = (), is_level: bool = False
) -> tuple[dict[str, Any], list[str]]:
    """Read a map file, whose format is identified by its content.

    Args:
        path: The map file.
        origin: The origin of the returned coordinates. None selects the centre of the area.
        fence_m: The scenario's own fence as rings of (north, east), which is intersected with the map's.
        is_level: Whether the ground will be taken as level. Altitudes that contradict this then get a note.

    Returns:
        The keys `origin`, `area`, `fence_m`, `no_fly_m`, `no_fly_circles_m` and `sites_m`, and the notes for the user.
    """
    contents = MapContents(path)
    content = read_bytes(path, MAX_MAP_BYTES)
    if content.startswith(b"PK"):
        read_archive(content, contents)
    elif content.startswith(SQLITE_MAGIC):
        read_geopackage(content, contents)
    elif content.startswith(SHAPEFILE_MAGIC):
        raise InputError(f"{path}: is one file of a shapefile. Give a ZIP archive of the .shp, .shx, .dbf and .prj")
    elif content.lstrip(_BOM_AND_WHITESPACE).startswith(b"<"):
        read_xml(content, contents)
    else:
        document = read_json_object(path, MAX_MAP_BYTES, FORMAT_HINT)
        if {"fileType", "mission", "geoFence"} & set(document):
            PlanReader(contents).read_plan(document)
        else:
            read_geojson(document, contents)

    keys = build_scenario_keys(contents, origin, fence_m)
    # Editors write 0 for an unknown altitude, and Shapely gives NaN.
    altitudes_m = [altitude for altitude in contents.vertex_altitudes_m if abs(altitude) > 0]
    if is_level and altitudes_m and max(altitudes_m) - min(altitudes_m) > _MAX_LEVEL_RELIEF_M:
        contents.notes.append(
            f"its altitudes range from {min(altitudes_m):.0f} m to {max(altitudes_m):.0f} m, but the ground is "
            "taken as level, so the verdict does not cover ground clearance. Set terrain to an elevation file"
        )
    notes = [*contents.notes, *(f"not used: {item}" for item in contents.unused)]
    return keys, [f"{path.name}: {note}" for note in notes]
