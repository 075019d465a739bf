"""The format-independent contents of a map file, in WGS 84 longitude and latitude."""

import re
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path

import numpy as np
import pyproj
import shapely
from shapely.geometry.base import BaseGeometry

from hil.errors import InputError

MAX_MAP_BYTES = 64_000_000
MAX_POINT_COUNT = 200_000
MAX_FEATURE_COUNT = 50_000
MAX_NESTING_DEPTH = 64
# `+nadgrids=@null` names no file, and is part of the usual definition of Web Mercator.
_FILE_REFERENCE = re.compile(r"PARAMETERFILE|PROJ4_GRIDS|(?:init|file|grids|model)\s*=(?!@null\b)", re.IGNORECASE)


class Role(Enum):
    AREA = auto()
    UNMARKED = auto()
    """A polygon with no mark: an area, unless it lies inside another."""
    AMBIGUOUS = auto()
    """A polygon whose properties mention a zone without stating that it is one."""
    FENCE = auto()
    NO_FLY = auto()
    SITE = auto()


@dataclass
class Shape:
    location: str
    """The feature or field that errors and notes name."""
    role: Role
    geometry: BaseGeometry
    buffer_m: float = 0
    """The radius of a circle, half the width of a corridor, or the scan distance around a structure."""


@dataclass
class MapContents:
    path: Path
    shapes: list[Shape] = field(default_factory=list)
    altitude_m: float | None = None
    vertex_altitudes_m: list[float] = field(default_factory=list)
    unused: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    _point_count: int = 0
    _feature_count: int = 0

    def create_error(self, location: str, message: str) -> InputError:
        return InputError(f"{self.path}: {location}: {message}")

    def count_features(self, count: int) -> None:
        """Add `count` to the file's total, and raise InputError above MAX_FEATURE_COUNT."""
        self._feature_count += count
        if self._feature_count > MAX_FEATURE_COUNT:
            raise InputError(f"{self.path}: exceeds the limit of {MAX_FEATURE_COUNT:,} features. Export fewer")

    def add_shape(self, shape: Shape, axis_order: str = "longitude, latitude") -> None:
        """Append `shape` after checking its coordinates. `axis_order` is the file's order, for error messages."""
        coordinates = shapely.get_coordinates(shape.geometry)
        self._point_count += len(coordinates)
        if self._point_count > MAX_POINT_COUNT:
            message = f"takes the file past the limit of {MAX_POINT_COUNT:,} points. Simplify it"
            raise self.create_error(shape.location, message)
        longitude, latitude = np.abs(coordinates).max(0)
        if 90 < latitude <= 180 and longitude <= 90:
            message = f"latitude {latitude:g} is out of range, so the axes are swapped. Write [{axis_order}]"
            raise self.create_error(shape.location, message)
        if not (latitude <= 90 and longitude <= 360):
            message = f"the coordinates are not degrees. Export the file with its CRS, or in WGS 84 as [{axis_order}]"
            raise self.create_error(shape.location, message)
        self.shapes.append(shape)

    def check_crs_definition(self, definition: str, location: str) -> None:
        """Refuse a coordinate reference system that PROJ would open another file to resolve."""
        if _FILE_REFERENCE.search(definition):
            raise self.create_error(location, "the CRS refers to another file. Export the map in EPSG:4326")

    def create_transformer(self, definition: str, location: str) -> pyproj.Transformer:
        """Return the transformer from the CRS `definition` (an authority code or WKT) to longitude and latitude."""
        self.check_crs_definition(definition, location)
        try:
            # A ballpark transformation ignores the datum shift, which can be hundreds of metres.
            return pyproj.Transformer.from_crs(definition, "EPSG:4326", always_xy=True, allow_ballpark=False)
        except pyproj.exceptions.ProjError as error:
            message = f"the CRS {definition[:60]} has no known transformation to WGS 84. Export the map in EPSG:4326"
            raise self.create_error(location, message) from error
