"""Resolves a scenario's `px4_parameters` into those that govern flight and those that are left out."""

import difflib
import math
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from firmware_bridge.flight_limits import LIMIT_PARAMETER_RANGES, apply_sliders
from firmware_bridge.parameters.catalog import find_skip_reason, is_known_parameter, load_flight_parameter_types
from firmware_bridge.parameters.text import NAME_PATTERN, parse_parameters
from hil.errors import InputError
from hil.scenario.loading import read_text
from hil.scenario.strict import check_range

FILE_KEY = "file"
"""In a mapping, the key of a parameter file whose values the other keys replace."""
MAX_FILE_BYTES = 2_000_000
MAX_PARAMETER_COUNT = 10_000
_MAX_MAGNITUDE = 2**31 - 1  # Of PX4's integers. No flight parameter of type float comes near it.
_LISTED_NAME_COUNT = 4
_UNKNOWN_REASON = "not a parameter of PX4 1.15 to 1.18 that this version knows"


@dataclass(frozen=True)
class ParameterSelection:
    """
    Attributes:
        values: The parameters that govern flight and failsafes, each as an int or a float, as in PX4.
        skipped: The reason for each name that is calibration, hardware or otherwise not simulated.
        unknown: The reason for each name in a file that belongs to no known family.
    """

    values: dict[str, float] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)
    unknown: dict[str, str] = field(default_factory=dict)

    def list_notes(self) -> list[str]:
        return [
            f"not used: {len(names):,} of px4_parameters, as {description}: {format_names(names)}"
            for names, description in ((self.skipped, "not simulated"), (self.unknown, "unknown"))
            if names
        ]


def format_names(names: Collection[str]) -> str:
    """Join the first few names, and count the rest."""
    remainder = f" and {len(names) - _LISTED_NAME_COUNT:,} more" if len(names) > _LISTED_NAME_COUNT else ""
    return ", ".join(list(names)[:_LISTED_NAME_COUNT]) + remainder


def load_px4_parameters(
    source: str | Mapping[str, Any], base_directory: Path, error_context: str
) -> ParameterSelection:
    """Read and classify the parameters. An unknown name is an error in a mapping, and is only listed in a file.

    Args:
        source: The path of a parameter file, or values by name.
        base_directory: The directory that a relative path starts from.
        error_context: The prefix of error messages.
    """
    mapping = {FILE_KEY: source} if isinstance(source, str) else dict(source)
    requested = {}
    if FILE_KEY in mapping:
        requested = _read_parameter_file(base_directory / Path(str(mapping.pop(FILE_KEY))).expanduser(), error_context)
    requested |= _validate_mapping(mapping, error_context)
    types = load_flight_parameter_types()
    selection = ParameterSelection()
    for name, value in sorted(requested.items()):
        if name in types:
            check_range(f"{error_context}: {name}", value, -_MAX_MAGNITUDE, _MAX_MAGNITUDE)
            if types[name] is int and not value.is_integer():
                raise InputError(f"{error_context}: {name}: should be an integer (got {value:g})")
            selection.values[name] = types[name](float(f"{value:.7g}") if types[name] is float else value)
        elif reason := find_skip_reason(name):
            selection.skipped[name] = reason
        else:
            selection.unknown[name] = _UNKNOWN_REASON
    _check_limits(selection.values, error_context)
    return selection


def _read_parameter_file(path: Path, error_context: str) -> dict[str, float]:
    try:
        text = read_text(path, MAX_FILE_BYTES, "a PX4 parameter file")
    except (InputError, ValueError) as error:
        raise InputError(f"{error_context}: {error}") from error
    try:
        values = parse_parameters(text)
    except ValueError as error:
        raise InputError(f"{path}: {error}") from error
    if len(values) > MAX_PARAMETER_COUNT:
        raise InputError(f"{path}: has {len(values):,} parameters. The limit is {MAX_PARAMETER_COUNT:,}")
    if not values.keys() & load_flight_parameter_types().keys():
        raise InputError(
            f"{path}: has no PX4 parameter that governs flight, such as MPC_XY_VEL_MAX. "
            "Save a PX4 multicopter's parameters in QGroundControl"
        )
    return values


def _validate_mapping(mapping: Mapping[str, Any], error_context: str) -> dict[str, float]:
    values = {}
    for key, value in mapping.items():
        name = key.upper()
        if not (re.fullmatch(NAME_PATTERN, key) and is_known_parameter(name)):
            matches = difflib.get_close_matches(name[:40], load_flight_parameter_types(), n=1)
            advice = f"Did you mean {matches[0]}?" if matches else "Remove it"
            raise InputError(
                f"{error_context}: {key[:40]!r} is not a parameter of simulated PX4 1.15 to 1.18. {advice}"
            )
        if name in values:
            raise InputError(f"{error_context}: {name} appears twice. Keep one")
        try:
            values[name] = math.nan if isinstance(value, bool) else float(value)  # YAML reads 5e6 as text.
        except TypeError, ValueError, OverflowError:
            values[name] = math.nan
        if not math.isfinite(values[name]):
            raise InputError(f"{error_context}: {name}: should be a number (got {str(value)[:40]!r})")
    return values


def _check_limits(values: Mapping[str, float], error_context: str) -> None:
    for name, value in apply_sliders(values).items():
        if name in LIMIT_PARAMETER_RANGES:
            origin = "" if value == values.get(name) else ", which PX4 derives from MPC_XY_VEL_ALL or MPC_Z_VEL_ALL"
            check_range(f"{error_context}: {name}{origin}", value, *LIMIT_PARAMETER_RANGES[name])
