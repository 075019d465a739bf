"""The forms of a scenario's `terrain` key."""

import base64
import binascii
import zlib
from typing import Final, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from firmware_bridge.arrays import FloatArray
from hil.scenario.strict import MAX_SEED, Count, Number, Strict

LEVEL: Final = "level"
"""The value of `terrain` that states that the site is level."""
MAX_NODE_COUNT = 1024
"""The maximum number of grid nodes on each axis."""
MIN_ELEVATION_M = -500
MAX_ELEVATION_M = 9000
_DELTA_TYPE = np.dtype("<i4")


class TerrainFile(Strict):
    file: str
    """The path of a GeoTIFF or an SRTM .hgt tile, relative to the scenario file."""
    height_unit: Literal["m", "ft"] | None = None
    """The unit of the file's values. Default: the unit that the file declares."""


class GeneratedTerrain(Strict):
    """A ridge that runs from west to east, with hills from a seed."""

    ridge_height_m: Number = Field(ge=0, le=1000)
    ridge_north_m: Number | None = None
    """The position of the crest. Default: the centre of the area."""
    ridge_width_m: Number = Field(default=400, ge=20, le=40_000)
    """The distance between the ridge's southern and northern foot."""
    roughness_m: Number = Field(default=2, ge=0, le=200)
    """The standard deviation of the hills' height."""
    seed: Count = Field(default=0, ge=0, le=MAX_SEED)
    """Independent of the scenario's seed, so that all episodes of a sweep share one site."""


class StoredTerrain(Strict):
    """The grid that was read from an elevation file. It is part of the resolved scenario, which needs no other file."""

    source: str = Field(max_length=500)
    """The name of the elevation file."""
    latitude_deg: Number
    """With `longitude_deg`, the origin to which `south_m` and `west_m` refer."""
    longitude_deg: Number
    south_m: Number
    west_m: Number
    spacing_m: Number = Field(ge=0.1, le=1000)
    row_count: Count = Field(ge=2, le=MAX_NODE_COUNT)
    column_count: Count = Field(ge=2, le=MAX_NODE_COUNT)
    elevations: str = Field(repr=False)
    """Centimetres above sea level, row by row from the south-west: int32 differences, little-endian, zlib, base64."""

    @model_validator(mode="after")
    def _validate_fields(self) -> Self:
        self.decode_elevations()
        return self

    def decode_elevations(self) -> FloatArray:
        """Return metres above sea level, [row_count, column_count]."""
        byte_count = self.row_count * self.column_count * _DELTA_TYPE.itemsize
        decompressor = zlib.decompressobj()
        try:
            content = decompressor.decompress(base64.b64decode(self.elevations), byte_count + 1)
        except (binascii.Error, zlib.error) as error:
            raise ValueError(f"elevations: is damaged ({error}). Name the elevation file instead") from error
        if len(content) != byte_count or not decompressor.eof:
            raise ValueError(
                "elevations: does not hold row_count x column_count values. Name the elevation file instead"
            )
        elevations_m = np.frombuffer(content, _DELTA_TYPE).cumsum().reshape(self.row_count, self.column_count) / 100
        if elevations_m.min() < MIN_ELEVATION_M or elevations_m.max() > MAX_ELEVATION_M:
            raise ValueError(f"elevations: should be from {MIN_ELEVATION_M} m to {MAX_ELEVATION_M} m")
        return elevations_m


def encode_elevations(elevations_m: FloatArray) -> str:
    """Return `StoredTerrain.elevations` for metres above sea level, [row, column]."""
    deltas_cm = np.diff(np.rint(100 * elevations_m).ravel(), prepend=0).astype(_DELTA_TYPE)
    return base64.b64encode(zlib.compress(deltas_cm.tobytes())).decode()
