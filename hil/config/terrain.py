"""Resolves a scenario's `terrain` key, and checks that its vehicles can fly over that terrain."""

from pathlib import Path

import numpy as np

from hil.errors import InputError
from hil.onboard.altitude_layers import CEILING_M, MIN_CLEARANCE_M
from hil.onboard.flight_surface import MAX_HEIGHT_M, build_flight_surface, compute_top_layer_m
from hil.scenario.area import Area
from hil.scenario.schema import Bounds, Origin, Scenario
from hil.scenario.terrain import get_site_region
from hil.scenario.terrain_schema import LEVEL, StoredTerrain, TerrainFile, encode_elevations
from hil.scenario.validation import validate_fields
from hil.tasks.spec import Briefing


def resolve_terrain(scenario: Scenario, base_directory: Path, error_context: str) -> tuple[Scenario, list[str]]:
    """Replace an elevation file with its grid, and set the origin's altitude to the ground's at the area's centre.

    Args:
        scenario: A scenario whose `area` is a shape.
        base_directory: The directory that the file's path starts from.
        error_context: The prefix of error messages.

    Returns:
        The scenario, and notes for the user.
    """
    terrain = scenario.terrain
    if isinstance(terrain, str):
        if terrain.strip().lower() == LEVEL:
            return scenario.model_copy(update={"terrain": LEVEL}), []
        terrain = TerrainFile(file=terrain)
    if not isinstance(terrain, TerrainFile):
        return scenario, []
    from hil.scenario.terrain_file import read_elevations

    path = base_directory / terrain.file
    area = Area.from_scenario(scenario)
    try:
        grid, notes = read_elevations(path, terrain.height_unit, scenario.origin, get_site_region(scenario, area))
    except InputError as error:
        raise InputError(f"{error_context}: {error}") from error
    row, column = np.rint((area.centre - (grid.south_m, grid.west_m)) / grid.spacing_m).astype(int)
    origin_fields = scenario.origin.model_dump() | {"altitude_m": round(float(grid.heights_m[row, column]), 2)}
    stored_terrain = StoredTerrain(
        source=path.name,
        latitude_deg=scenario.origin.latitude_deg,
        longitude_deg=scenario.origin.longitude_deg,
        south_m=grid.south_m,
        west_m=grid.west_m,
        spacing_m=grid.spacing_m,
        row_count=grid.heights_m.shape[0],
        column_count=grid.heights_m.shape[1],
        elevations=encode_elevations(grid.heights_m),
    )
    origin = validate_fields(Origin, origin_fields, f"{error_context}: {path}: the ground at the area's centre")
    return scenario.model_copy(update={"terrain": stored_terrain, "origin": origin}), notes


def build_clearance_expectations(scenario: Scenario) -> dict[str, Bounds]:
    """Return the default bounds on height. Over assumed level ground, a policy's layers cannot miss any."""
    expectations = {}
    if scenario.terrain is not None or scenario.agent is not None:
        expectations["ground_collisions"] = Bounds(max=0)
    if scenario.terrain is not None:
        expectations["min_ground_clearance_m"] = Bounds(min=MIN_CLEARANCE_M)
        expectations["max_height_agl_m"] = Bounds(max=CEILING_M)
    return expectations


def check_relief(briefing: Briefing, error_context: str) -> None:
    """Refuse a cliff that the highest layer cannot cross below the ceiling."""
    surface = build_flight_surface(briefing)
    top_layer_m = compute_top_layer_m(briefing.scenario.vehicles)
    if top_layer_m + surface.max_offset_m > MAX_HEIGHT_M:
        north_m, east_m = surface.max_offset_position_m
        raise InputError(
            f"{error_context}: the ground near north_m {north_m:.0f}, east_m {east_m:.0f} is too steep to follow, and "
            f"the {top_layer_m:g} m layer would be {top_layer_m + surface.max_offset_m:.0f} m above it. The limit is "
            f"{MAX_HEIGHT_M:g} m. Exclude that point with the fence or a no-fly zone, or use fewer vehicles"
        )
