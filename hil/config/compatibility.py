"""Checks that a scenario's parts are consistent with each other and within the limits."""

from collections.abc import Iterable, Set

import shapely

from hil.config.policies import PolicySource
from hil.errors import InputError
from hil.scenario.area import MIN_AREA_M2, Area, find_polygon_error
from hil.scenario.redundancy import find_redundant_events
from hil.scenario.schema import Polygons, Scenario
from hil.scenario.timeline import Timeline
from hil.scenario.validation import suggest_choice
from hil.tasks.registry import STATION_MEASURES, list_measure_names
from hil.tasks.spec import Briefing, Task

MAX_FOOTPRINTS = 250_000
MAX_AIRSPACE_CORNERS = 1000
_MAX_UNREACHABLE_FRACTION = 0.02


def check_shapes(scenario: Scenario, source: object) -> None:
    shapes = {
        "area.polygons_m": scenario.area.polygons_m if isinstance(scenario.area, Polygons) else [],
        "fence_m": [[ring] for ring in scenario.fence_m],
        "no_fly_m": [[ring] for ring in scenario.no_fly_m],
    }
    for key, polygons in shapes.items():
        for index, rings in enumerate(polygons):
            if error := find_polygon_error(rings):
                raise InputError(f"{source}: {key}[{index + 1}]: {error}")


def check_area(area: Area, scenario: Scenario, source: object) -> None:
    error = None
    if area.area_m2 < 0.999 * MIN_AREA_M2:  # Tolerance for the error of the map projection.
        error = f"is {area.area_m2:.0f} m², under the limit of {MIN_AREA_M2:,} m². Enlarge it"
    elif area.ground.envelope.area / scenario.sensor_radius_m**2 > 3 * MAX_FOOTPRINTS:
        error = f"spans over {MAX_FOOTPRINTS:,} footprints. Shrink it, or raise sensor_radius_m"
    elif shapely.get_num_coordinates(area.airspace) > MAX_AIRSPACE_CORNERS:
        error = f"its fence and no-fly zones have over {MAX_AIRSPACE_CORNERS:,} corners. Simplify them"
    elif area.reachable_interior.is_empty:
        error = "its fence and no-fly zones leave no room to fly. Widen the gaps to 15 m or more"
    elif area.ground.difference(area.reachable.buffer(25)).area > _MAX_UNREACHABLE_FRACTION * area.area_m2:
        error = "its fence or no-fly zones cut part of it off from the rest. Join the parts, or fly each alone"
    elif (home_count := len(area.compute_home_positions(scenario.vehicles))) < scenario.vehicles:
        error = f"fits only {home_count} of {scenario.vehicles} take-off positions. Enlarge it, or use fewer vehicles"
    if error:
        raise InputError(f"{source}: area: {error}")


def check_events(scenario: Scenario, overridden_keys: Set[str], source: object) -> tuple[Scenario, list[str]]:
    """Refuse an event that changes nothing, unless an override of the condition that it sets is the cause.

    Such an event is removed instead, so that `--link blackout` is a usable control for a scenario with an outage.

    Returns:
        The scenario without those events, and one note for each.
    """
    redundant_events = find_redundant_events(scenario)
    overridden_conditions = overridden_keys & {"link", "wind", "endurance_s"}
    errors = [
        f"{source}: {redundant.describe_redundancy(scenario.events)}. Remove or change it"
        for redundant in redundant_events
        if overridden_conditions.isdisjoint(redundant.causes)
    ]
    if errors:
        raise InputError("\n".join(errors[:10]))
    removed_indices = {redundant.index for redundant in redundant_events}
    events = [event for index, event in enumerate(scenario.events) if index not in removed_indices]
    notes = [
        f"not used after an override: {redundant.describe_redundancy(scenario.events)}"
        for redundant in redundant_events
    ]
    return scenario.model_copy(update={"events": events}), notes


def check_measures(
    names: Iterable[str], task: Task, source: str, has_agent: bool = False, has_station: bool = False
) -> None:
    measures = list(list_measure_names(task, has_agent, has_station))
    for name in names:
        if name in STATION_MEASURES and name not in measures:
            raise InputError(f"{source}.{name}: needs a ground_station. Add one, or remove this bound")
        if name not in measures:
            raise InputError(f"{source}.{name}: is not a measure of {task.name}. {suggest_choice(name, measures)}")


def check_ground_station(briefing: Briefing, source: object) -> None:
    if briefing.scenario.ground_station and not briefing.task.takes_reports:
        raise InputError(
            f"{source}: ground_station: {briefing.task.name} has no findings to report. Remove the key, or fly rescue "
            "or recon"
        )


def check_token_size(scenario: Scenario, policy: PolicySource, source: object) -> None:
    size_bytes = policy.terms.token.size + scenario.token_mac_bytes
    for link in Timeline(scenario).links:
        if not link.can_carry(size_bytes):
            raise InputError(
                f"{source}: link: {link.name} cannot carry the {size_bytes}-byte tokens of {policy.name}. "
                "Choose another link or policy"
            )


def check_link_vehicles(scenario: Scenario, source: object) -> None:
    for link in Timeline(scenario).links:
        max_vehicle = max((vehicle for group in (*link.blocked, *link.partition) for vehicle in group), default=0)
        if max_vehicle > scenario.vehicles + bool(scenario.ground_station):  # The station is the next number.
            raise InputError(
                f"{source}: link: {link.name} names vehicle {max_vehicle}. Name one from 1 to {scenario.vehicles}"
            )


def list_unused_settings(briefing: Briefing) -> list[str]:
    if len(briefing.area.sites) and not briefing.task.uses_sites:
        return [f"not used: {len(briefing.area.sites)} sites, since {briefing.task.name} has no use for them"]
    return []
