"""The policy for a scenario that names none: the shipped student where it was trained, and the script elsewhere."""

from pathlib import Path

import numpy as np

from hil.config import names
from hil.policy.manifest import read_manifest
from hil.scenario.loading import read_yaml
from hil.scenario.schema import Rectangle, Scenario
from hil.tasks.spec import Briefing

_SIDE_JITTER = 0.2  # Training stretches each side of the area by up to this fraction.
_TOLERANCE = 0.1  # For the speed and the sensor radius, which training does not vary.


def choose_default_policy(briefing: Briefing) -> tuple[str, list[str]]:
    """Returns the policy's name, and a note with the reason if the task has a student that is not used."""
    bundle_directory = names.list_bundles(briefing.task.name).get("student")
    if bundle_directory is None:
        return "scripted", []
    reasons = _list_untrained_conditions(briefing, bundle_directory)
    if not reasons:
        return "student", []
    return "scripted", [f"the default policy is scripted, since student was trained {'; '.join(reasons)}"]


def _list_untrained_conditions(briefing: Briefing, bundle_directory: Path) -> list[str]:
    recipe = read_manifest(bundle_directory).made_by["recipe"]
    trained = Scenario.model_validate(read_yaml(names.list_scenarios()[recipe["scenario"]]))
    assert isinstance(trained.area, Rectangle)
    scenario = briefing.scenario
    vehicle_counts = [trained.vehicles, *recipe["variety"]["vehicles"]]
    sides_m = max(trained.area.north_m, trained.area.east_m) * np.array(recipe["variety"]["area_scales"])
    margins = np.array([1 - _TOLERANCE, 1 + _TOLERANCE])
    ranges = {
        "vehicles": (scenario.vehicles, min(vehicle_counts), max(vehicle_counts)),
        "the area's longer side in metres": (
            2 * briefing.area.half_side_m,
            (1 - _SIDE_JITTER) * sides_m.min(),
            (1 + _SIDE_JITTER) * sides_m.max(),
        ),
        "top_speed_mps": (scenario.top_speed_mps, *trained.top_speed_mps * margins),
        "sensor_radius_m": (scenario.sensor_radius_m, *trained.sensor_radius_m * margins),
    }
    reasons = [
        f"for {name} from {minimum:g} to {maximum:g}, not {value:g}"
        for name, (value, minimum, maximum) in ranges.items()
        if not minimum <= value <= maximum
    ]
    if scenario.ground_station:
        reasons.append("without a ground station")
    return reasons
