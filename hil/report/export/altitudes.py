"""What an exported altitude is based on."""

from pathlib import Path

from hil.recording.result import RESULT_FILE
from hil.report.runs import open_run
from hil.scenario.schema import Scenario
from hil.scenario.terrain_schema import GeneratedTerrain, StoredTerrain


def has_true_altitudes(scenario: Scenario) -> bool:
    """Whether the ground's elevation is known. A map without an altitude leaves `origin.altitude_m` at 0."""
    if isinstance(scenario.terrain, StoredTerrain | GeneratedTerrain):
        return isinstance(scenario.terrain, StoredTerrain)
    return scenario.terrain is not None and scenario.origin.altitude_m != 0


def describe_altitudes(scenario: Scenario) -> str:
    terrain = scenario.terrain
    origin_altitude_m = scenario.origin.altitude_m
    if isinstance(terrain, StoredTerrain):
        return f"above sea level, over {terrain.source}"
    if has_true_altitudes(scenario):
        return f"above sea level, over level ground at {origin_altitude_m:g} m"
    ground = "generated terrain" if isinstance(terrain, GeneratedTerrain) else "level ground"
    return f"not true altitudes: there is no terrain file, so {ground} at {origin_altitude_m:g} m is assumed"


def list_export_notes(directory: Path) -> list[str]:
    """Return what the user must know about the export of `directory`."""
    if not (directory / RESULT_FILE).is_file():
        return []
    scenario = open_run(directory).scenario
    return [] if has_true_altitudes(scenario) else [f"The exported heights are {describe_altitudes(scenario)}."]
