"""Builders of map files for tests."""

import json
import zipfile
from pathlib import Path

from pyproj import Geod

EARTH = Geod(ellps="WGS84")


def make_square(side_m, centre=(8.5, 47.4), shift_m=0):
    """Return a closed ring of [longitude, latitude], `shift_m` east of `centre`."""
    centre = EARTH.fwd(*centre, 90, shift_m)[:2]
    return [list(EARTH.fwd(*centre, bearing, side_m / 2**0.5)[:2]) for bearing in (45, 135, 225, 315, 45)]


def make_feature(geometry_type, coordinates, /, **properties):
    geometry = {"type": geometry_type, "coordinates": coordinates}
    return {"type": "Feature", "properties": properties, "geometry": geometry}


def write_geojson(*features, name="map.geojson", **members):
    document = {"type": "FeatureCollection", "features": features, **members}
    Path(name).write_text(json.dumps(document, ensure_ascii=False, indent=1))
    return name


def write_zip(name, members):
    with zipfile.ZipFile(name, "w", zipfile.ZIP_DEFLATED) as archive:
        for member_name, content in members.items():
            archive.writestr(member_name, content)
    return name
