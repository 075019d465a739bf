"""`hil link path`: reads a terrain profile from a table, and computes the losses over it."""

import math
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from firmware_bridge.arrays import BoolArray, FloatArray
from hil.errors import InputError
from hil.link.channel.path_loss import compute_diffraction_loss_db, compute_free_space_loss_db, compute_wavelength_m
from hil.scenario.loading import read_text
from hil.scenario.table import Table, parse_table

MAX_PROFILE_BYTES = 10_000_000
_EXPECTED_FORMAT = "a table with the columns distance_m, ground_m and optionally cover_m"
_RANGES_M = {"distance": (0, 3_000_000), "ground": (-500, 9000), "cover": (0, 1000)}
_METRE_WORDS = {"m", "metres", "meters"}


class TerrainProfile(NamedTuple):
    """Each array is in metres, with the shape [point]."""

    distances_m: FloatArray
    """Increasing, from 0."""
    ground_m: FloatArray
    cover_m: FloatArray
    """The height of trees or buildings above the ground."""


def read_terrain_profile(path: Path) -> TerrainProfile:
    lines = read_text(path, MAX_PROFILE_BYTES, _EXPECTED_FORMAT).splitlines()
    table = parse_table(path, lines, _EXPECTED_FORMAT, "")
    distance_column, distances_m = _read_column(table, "distance")
    _, ground_m = _read_column(table, "ground")
    has_cover = any("cover" in words for words in table.column_words)
    cover_m = _read_column(table, "cover")[1] if has_cover else np.zeros(len(ground_m))
    if len(distances_m) < 2:
        raise InputError(f"{path}: needs a row for each end of the path, and has {len(distances_m)}")
    is_unordered = np.diff(distances_m, prepend=-math.inf) <= 0
    _reject_rows(table, distance_column, is_unordered, "should be greater than in the previous row")
    return TerrainProfile(distances_m - distances_m[0], ground_m, cover_m)


def _read_column(table: Table, quantity: str) -> tuple[int, FloatArray]:
    """Return the index and the values of the one column that is named `quantity` and a unit of metres."""
    columns = [index for index, words in enumerate(table.column_words) if quantity in words and words & _METRE_WORDS]
    if quantity == "ground":
        columns = [index for index in columns if "cover" not in table.column_words[index]]
    if len(columns) != 1:
        raise InputError(
            f"{table.path}: should have one column {quantity}_m, in metres, and has {len(columns)}. "
            f"Its columns are: {', '.join(table.header)[:200]}"
        )
    column = columns[0]
    values_m = table.parse_numbers(column, "m")
    minimum_m, maximum_m = _RANGES_M[quantity]
    _reject_rows(table, column, np.isnan(values_m), "has no value. Give one, or remove the row")
    is_outside = (values_m < minimum_m) | (values_m > maximum_m)
    _reject_rows(table, column, is_outside, f"should be from {minimum_m:,} to {maximum_m:,}")
    return column, values_m


def _reject_rows(table: Table, column: int, is_invalid: BoolArray, message: str) -> None:
    if is_invalid.any():
        raise table.create_error(int(is_invalid.argmax()), column, message)


def compute_profile_losses(
    profile: TerrainProfile, frequency_mhz: float, tx_height_m: float, rx_height_m: float
) -> dict[str, Any]:
    """Return the result of `hil.link_path`. The antennas' heights are above the ground, not above its cover."""
    heights_m = profile.ground_m + profile.cover_m
    heights_m[0] = profile.ground_m[0] + tx_height_m
    heights_m[-1] = profile.ground_m[-1] + rx_height_m
    wavelength_m = compute_wavelength_m(frequency_mhz)
    length_m = float(profile.distances_m[-1])
    free_space_db = compute_free_space_loss_db(math.hypot(length_m, heights_m[-1] - heights_m[0]), wavelength_m)
    diffraction_db = compute_diffraction_loss_db(profile.distances_m, heights_m, wavelength_m)
    return {
        "distance_m": round(length_m, 2),
        "points": len(heights_m),
        "free_space_loss_db": round(free_space_db, 2),
        "diffraction_loss_db": round(diffraction_db, 2),
        "total_loss_db": round(free_space_db + diffraction_db, 2),
    }
