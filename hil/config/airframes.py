"""Loading an airframe by name or path, and applying it to a scenario."""

from pathlib import Path

from hil.config import names
from hil.scenario.airframe import Airframe
from hil.scenario.loading import read_yaml
from hil.scenario.schema import MAX_ENDURANCE_S, Scenario
from hil.scenario.validation import validate_fields


def load_airframe(
    airframe: str | Path | Airframe, base_directory: Path = Path(), error_context: str = "airframe"
) -> Airframe:
    """Load and validate an airframe.

    Args:
        airframe: A built-in name, the path of a YAML file, or an airframe, which is returned unchanged.
        base_directory: The directory that a relative path starts from.
        error_context: The prefix of the error for an airframe that is not found.
    """
    if isinstance(airframe, Airframe):
        return airframe
    path = names.resolve_path(airframe, names.list_airframes(), base_directory, error_context)
    return validate_fields(Airframe, {"name": path.stem, **read_yaml(path)}, path)


def resolve_airframe(scenario: Scenario, base_directory: Path, error_context: str) -> Scenario:
    """Replace the scenario's airframe name or path with its keys. Its battery replaces the default `endurance_s`."""
    if scenario.airframe is None:
        return scenario
    endurance_s = scenario.endurance_s if "endurance_s" in scenario.model_fields_set else float(MAX_ENDURANCE_S)
    airframe = load_airframe(scenario.airframe, base_directory, error_context)
    return scenario.model_copy(update={"airframe": airframe, "endurance_s": endurance_s})


def list_wind_notes(scenario: Scenario) -> list[str]:
    """Return a note if a steady wind of the scenario or of its events overpowers the vehicles."""
    if not scenario.has_overpowering_wind:
        return []
    return [
        f"a wind of {scenario.max_wind_mps:g} m/s overpowers these vehicles, whose highest airspeed is "
        f"{scenario.build_multirotor().max_airspeed_mps:.1f} m/s. While it lasts they cannot return, and they land "
        "where they are"
    ]
