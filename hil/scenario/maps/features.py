"""Assigns a role to a GIS feature from its properties."""

import math
import re
from collections.abc import Mapping
from typing import Any

import pyproj
import shapely
from shapely.geometry.base import BaseGeometry

from hil.scenario.maps.contents import MapContents, Role, Shape

MARKING_HINT = (
    'Give it the name or property value "no-fly" if it is a no-fly zone, or "search area" if it is to be searched'
)
_MAX_LABEL_LENGTH = 2000

# A phrase marks a zone at the start or end of a label. A single word does so only if it is the whole label.
_PHRASE = (
    r"(?:no ?fly|no ?flight|no ?drones?|do not fly|nfzs?|keep ?out|no ?go"
    r"|(?:exclusion|prohibited|restricted) ?(?:zone|area|airspace)s?)"
)
_WORD = r"(?:exclusions?|excluded?|obstacles?|prohibited|forbidden|restricted)"
_SUFFIX = r"(?: ?(?:zone|area|airspace|polygon)s?)?(?: \d+| [a-z])?"
_NO_FLY = re.compile(rf"(?:is )?(?:{_PHRASE}{_SUFFIX}(?: .*)?|.* {_PHRASE}{_SUFFIX}|{_WORD}{_SUFFIX})")
_NEGATION = re.compile(r"\b(?:no|not|non|none|free|clear|nearby|former|lifted|expired|inactive|false)\b")
_RELATION = re.compile(
    r"\b(?:without|with|and|or|of|to|from|by|in|near|beside|around|outside|except|excluding|avoids?|contains?"
    r"|includes?|has|see|check)\b"
)
_MENTION = re.compile(rf"\b(?:{_PHRASE}|{_WORD})(?:zone|area)?s?\b")
_FENCE = re.compile(rf"(?:(?:geo ?)?fences?|inclusion(?: fence)?){_SUFFIX}")
_AREA = re.compile(rf"search{_SUFFIX}|.* search area|search area .*")
_LABEL_KEYS = ("name", "title", "kind", "role", "description")
_FENCE_KEYS = (*_LABEL_KEYS, "type", "class", "zone", "category", "layer")


def normalize_label(value: object) -> str:
    """Return lower-case words and numbers with single spaces: `NoFly_Zone2` becomes `no fly zone 2`."""
    text = re.sub(r"<[^<>]*>|(?<=[a-z])(?=[A-Z])", " ", str(value)[:_MAX_LABEL_LENGTH])
    return " ".join(re.findall(r"[^\W\d_]+|\d+", text.casefold()))


def classify_feature(properties: Mapping[str, Any], layer_names: list[str]) -> Role:
    """Return the role that a feature's properties state.

    Args:
        properties: The feature's attributes. A true value makes its key a label, as in `no_fly: true`.
        layer_names: The layer or the KML folders that contain the feature.
    """
    labels = [("layer", normalize_label(name)) for name in layer_names]
    items = list(properties.items())
    for key, value in items:
        if isinstance(value, dict):
            items.extend(value.items())
        elif isinstance(value, list):
            items.extend((key, element) for element in value)
        elif str(value).strip().lower() in ("true", "yes", "y", "1", "1.0"):
            labels.append(("kind", normalize_label(key)))
        elif isinstance(value, str):
            labels.append((key.strip().lower(), normalize_label(value)))
    mentions = [label for _, label in labels if _MENTION.search(label)]
    if mentions and any(_is_no_fly_label(key, label) for key, label in labels):
        return Role.NO_FLY
    if any(key in _FENCE_KEYS and _FENCE.fullmatch(label) for key, label in labels):
        return Role.FENCE
    if any(key in _LABEL_KEYS and _AREA.fullmatch(label) and label not in mentions for key, label in labels):
        return Role.AREA
    return Role.AMBIGUOUS if mentions else Role.UNMARKED


def _is_no_fly_label(key: str, label: str) -> bool:
    other_words = _MENTION.sub("", label)
    if not _NO_FLY.fullmatch(label) or _NEGATION.search(other_words):
        return False
    # The name "No-fly zone near the school" marks its feature. The same description may be about another one.
    return (key in ("name", "title") and bool(_MENTION.match(label))) or not _RELATION.search(other_words)


def add_feature(
    contents: MapContents,
    location: str,
    geometry: BaseGeometry | None,
    properties: Mapping[str, Any],
    layer_names: list[str],
    transformer: pyproj.Transformer | None = None,
    closed_lines_are_polygons: bool = False,
) -> None:
    """Add a feature's shapes to `contents`, and list the parts that have no use.

    Args:
        contents: The map being read.
        location: The feature's position in the file. Its name or title is appended.
        geometry: Any geometry type. None or an empty geometry is listed as unused.
        properties: The feature's attributes.
        layer_names: The layer or the KML folders that contain the feature.
        transformer: Converts the coordinates to longitude and latitude. None if they already are.
        closed_lines_are_polygons: For GPX, which has no polygons. A closed line marked as a zone always is one.
    """
    role = classify_feature(properties, layer_names)
    properties = {key.lower(): value for key, value in properties.items() if value not in (None, "")}
    if isinstance(name := properties.get("name", properties.get("title")), str):
        location += f" ({name[:60]})"
    if geometry is None or geometry.is_empty:
        contents.unused.append(f"{location}: no geometry")
        return
    if transformer is not None:
        geometry = shapely.transform(geometry, transformer.transform, interleaved=False)  # type: ignore[arg-type]

    is_zone = role in (Role.NO_FLY, Role.FENCE)
    polygons = []
    for part in _flatten_geometry(geometry):
        if isinstance(part, shapely.Polygon):
            polygons.append(part)
        elif isinstance(part, shapely.LineString):
            if part.is_closed and len(part.coords) > 3 and (is_zone or closed_lines_are_polygons):
                polygons.append(shapely.Polygon(part.coords))
            elif role is Role.NO_FLY:
                raise contents.create_error(location, "is marked as a no-fly zone but is an open line. Draw a polygon")
            else:
                contents.unused.append(f"{location}: {'an open line' if closed_lines_are_polygons else 'LineString'}")
        elif geometry.geom_type == "GeometryCollection" and geometry.area and not _parse_radius(properties):
            contents.unused.append(f"{location}: the label point of a polygon")
        else:
            _add_point(contents, Shape(location, role, part, _parse_radius(properties)))
    if polygons:
        contents.add_shape(Shape(location, role, shapely.MultiPolygon(polygons)))


def _add_point(contents: MapContents, shape: Shape) -> None:
    if shape.role in (Role.NO_FLY, Role.FENCE):
        if not shape.buffer_m:
            message = "a point that is a zone needs a positive radius_m property. Add it, or draw a polygon"
            raise contents.create_error(shape.location, message)
        contents.add_shape(shape)
    elif shape.role is Role.AMBIGUOUS and shape.buffer_m:
        message = 'has a radius and may be a no-fly zone. Give it the property value "no-fly", or remove the radius'
        raise contents.create_error(shape.location, message)
    else:
        contents.add_shape(Shape(shape.location, Role.SITE, shape.geometry))


def _parse_radius(properties: Mapping[str, Any]) -> float:
    """Return the radius in metres, or 0 if there is no valid one. KML stores numbers as text."""
    try:
        radius_m = float(str(properties.get("radius_m", properties.get("radius"))))
    except ValueError:
        return 0
    return radius_m if 0 < radius_m < math.inf else 0


def _flatten_geometry(geometry: BaseGeometry) -> list[BaseGeometry]:
    if hasattr(geometry, "geoms"):
        return [part for member in geometry.geoms for part in _flatten_geometry(member)]
    return [] if geometry.is_empty else [geometry]
