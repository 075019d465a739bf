"""A scenario with its names and files resolved, and checked against its task, link and policy."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from hil.config import agents, compatibility, names
from hil.config.airframes import list_wind_notes, resolve_airframe
from hil.config.default_policy import choose_default_policy
from hil.config.links import load_link
from hil.config.overrides import SHAPE_KEYS, Overrides, ScenarioFields
from hil.config.policies import AGENT_SOURCE, PolicySource, find_policy
from hil.config.px4_parameters import ParameterSelection, load_px4_parameters
from hil.config.responses import build_vehicle_model, resolve_response
from hil.config.tasks import find_task, get_installed_task
from hil.config.terrain import build_clearance_expectations, check_relief, resolve_terrain
from hil.errors import InputError
from hil.policy.reporting import check_report_field
from hil.scenario.area import Area
from hil.scenario.events import FAILSAFE_FAULTS
from hil.scenario.schema import Bounds, Scenario
from hil.scenario.terrain import build_terrain
from hil.scenario.terrain_schema import LEVEL
from hil.scenario.validation import validate_fields
from hil.tasks.spec import Briefing, Task

_MIN_SEPARATION_M = 2.0
_MIN_SCORE = 1e-6  # The smallest score above 0, since measures are rounded to six decimals.


@dataclass(frozen=True)
class RunConfig:
    """Everything that a backend needs to run one scenario.

    Attributes:
        briefing: The task, the resolved scenario, its area and its rules.
        policy: The policy's location and message format.
        notes: Remarks for the user, such as settings that have no effect.
        parameters: The scenario's `px4_parameters`, with those that were left out.
    """

    briefing: Briefing
    policy: PolicySource
    notes: list[str] = field(default_factory=list)
    parameters: ParameterSelection = field(default_factory=ParameterSelection)

    @property
    def scenario(self) -> Scenario:
        return self.briefing.scenario

    @property
    def has_agent(self) -> bool:
        """Whether the user's own program flies. `policy` then only names that fact, and creates no policy."""
        return self.scenario.agent is not None

    @property
    def has_station(self) -> bool:
        return self.scenario.ground_station is not None

    def dump_scenario(self) -> dict[str, Any]:
        """Return the fields of a self-contained scenario file that reproduces this run."""
        return self.scenario.model_dump(mode="json", exclude_none=True)

    def with_seed(self, seed: int) -> RunConfig:
        return replace(self, briefing=replace(self.briefing, scenario=self.scenario.model_copy(update={"seed": seed})))


def load_run_config(
    scenario: str | Path, *overrides: Overrides | Mapping[str, Any], check_events: bool = True
) -> RunConfig:
    """Resolve and validate a scenario and its policy.

    Args:
        scenario: A built-in name or the path of a YAML file.
        overrides: Replacement values by dotted key. A plain mapping holds the caller's own parameters, in which None
            means not given.
        check_events: Whether to refuse an event that has no effect. False for a run that has already finished.

    Raises:
        InputError: The scenario is invalid, or its task, link and policy are incompatible.
    """
    fields = _read_fields(scenario, overrides)
    briefing, notes, parameters = _resolve_briefing(fields, check_events)
    if briefing.scenario.agent:
        policy = AGENT_SOURCE
    else:
        policy_name = briefing.scenario.policy
        if policy_name is None:
            policy_name, policy_notes = choose_default_policy(briefing)
            notes += policy_notes
        policy = find_policy(policy_name, briefing, *fields.get_key_origin("policy"))
        check_report_field(briefing.scenario, policy.terms, policy.name, fields.path)
        compatibility.check_token_size(briefing.scenario, policy, fields.path)
        briefing = replace(briefing, scenario=briefing.scenario.model_copy(update={"policy": policy.name}))
        briefing = policy.terms.adapt_briefing(briefing)
    return RunConfig(briefing, policy, notes + compatibility.list_unused_settings(briefing), parameters)


def load_briefing(
    scenario: str | Path, *overrides: Overrides | Mapping[str, Any], check_events: bool = True
) -> Briefing:
    """Resolve and validate a scenario without loading a policy, so its task needs none.

    The arguments are those of `load_run_config`. The scenario's `policy` key is neither resolved nor checked, and
    the caller must check that the links can carry its tokens.

    Raises:
        InputError: The scenario is invalid.
    """
    briefing, _, _ = _resolve_briefing(_read_fields(scenario, overrides), check_events)
    return briefing


def build_briefing(
    scenario: Scenario, source: object = "scenario", area_source: object = "scenario", task: Task | None = None
) -> Briefing:
    """Look up the task, validate its rules and build the area, for a scenario whose files are already resolved.

    Args:
        scenario: A scenario whose `area` is a shape, not a path.
        source: The prefix of errors about the task and its rules.
        area_source: The prefix of errors about the area.
        task: The scenario's task, if it is loaded. Otherwise it must be built in or installed: no file is executed.
    """
    task = task or get_installed_task(scenario.task, f"{source}: task")
    rules = validate_fields(task.rules, scenario.rules, f"{source}: rules")
    compatibility.check_shapes(scenario, area_source)
    area = Area.from_scenario(scenario)
    compatibility.check_area(area, scenario, area_source)
    terrain = build_terrain(scenario, area, source)
    scenario = scenario.model_copy(update={"task": task.reference, "rules": rules.model_dump(mode="json")})
    vehicle = build_vehicle_model(scenario)
    return Briefing(task, scenario, area, rules, terrain=terrain, vehicle=vehicle)


def _read_fields(scenario: str | Path, overrides: tuple[Overrides | Mapping[str, Any], ...]) -> ScenarioFields:
    return ScenarioFields(names.resolve_path(scenario, names.list_scenarios(), Path(), "scenario"), overrides)


def _resolve_briefing(fields: ScenarioFields, check_events: bool) -> tuple[Briefing, list[str], ParameterSelection]:
    """Return the briefing, notes on what is not used, and the classified `px4_parameters`."""
    scenario = validate_fields(Scenario, fields.values, fields.get_error_context)
    notes: list[str] = []
    area_source = fields.get_error_context("area")
    if isinstance(scenario.area, str):
        area_source = scenario.area
        scenario, notes = _apply_map(scenario, *fields.get_key_origin("area"))
    compatibility.check_shapes(scenario, area_source)
    scenario, terrain_notes = resolve_terrain(scenario, *fields.get_key_origin("terrain"))
    notes += terrain_notes
    scenario = _load_links(scenario, fields)
    scenario = resolve_airframe(scenario, *fields.get_key_origin("airframe"))
    scenario, parameters, parameter_notes = _apply_px4_parameters(scenario, fields)
    scenario, response_notes = resolve_response(scenario, *fields.get_key_origin("response"))
    notes += [*parameter_notes, *response_notes, *list_wind_notes(scenario)]
    if check_events:
        scenario, event_notes = compatibility.check_events(
            scenario, fields.overridden_keys, fields.get_error_context("events")
        )
        notes += event_notes
    scenario = agents.resolve_agent(scenario, fields)
    has_agent = scenario.agent is not None
    expect, expectation_notes = agents.adapt_expectations(_add_default_expectations(scenario), has_agent)
    notes += expectation_notes
    scenario = scenario.model_copy(update={"expect": expect})
    task = find_task(scenario.task, *fields.get_key_origin("task"))
    briefing = build_briefing(scenario, fields.get_error_context("rules"), area_source, task)
    compatibility.check_ground_station(briefing, fields.path)
    has_station = scenario.ground_station is not None
    compatibility.check_measures(scenario.expect, briefing.task, f"{fields.path}: expect", has_agent, has_station)
    if not has_agent:
        check_relief(briefing, fields.get_key_origin("terrain")[1])
    compatibility.check_link_vehicles(scenario, fields.path)
    return briefing, notes, parameters


def _apply_px4_parameters(scenario: Scenario, fields: ScenarioFields) -> tuple[Scenario, ParameterSelection, list[str]]:
    """Keep the parameters that govern flight, and lower the top speed to their limit, so that every plan uses it."""
    if scenario.px4_parameters is None:
        return scenario, ParameterSelection(), []
    parameters = load_px4_parameters(scenario.px4_parameters, *fields.get_key_origin("px4_parameters"))
    scenario = scenario.model_copy(update={"px4_parameters": parameters.values})
    notes = parameters.list_notes()
    speed_limit_mps = scenario.flight_limits.speed_mps
    if speed_limit_mps < scenario.top_speed_mps:
        notes.append(f"top_speed_mps is lowered from {scenario.top_speed_mps:g} to MPC_XY_VEL_MAX, {speed_limit_mps:g}")
        scenario = scenario.model_copy(update={"top_speed_mps": speed_limit_mps})
    return scenario, parameters, notes


def _load_links(scenario: Scenario, fields: ScenarioFields) -> Scenario:
    """Replace each link name or path, in the scenario and in its events, with the profile."""
    events = list(scenario.events)
    for index, event in enumerate(events):
        if event.link is not None:
            error_context = f"{fields.path}: events[{index + 1}].link"
            event_link = load_link(event.link, fields.get_event_directory(index), error_context)
            events[index] = event.model_copy(update={"link": event_link})
    link = load_link(scenario.link, *fields.get_key_origin("link"))
    return scenario.model_copy(update={"link": link, "events": events})


def _apply_map(scenario: Scenario, base_directory: Path, error_context: str) -> tuple[Scenario, list[str]]:
    """Read the map that `scenario.area` names, and add the scenario's own shapes to the map's."""
    from hil.scenario.maps.reading import FORMAT_HINT, read_map

    path = base_directory / str(scenario.area)
    if not path.is_file():
        raise InputError(f"{error_context}: there is no file {path}. {FORMAT_HINT}")
    scenario_shapes = {key: list(getattr(scenario, key)) for key in SHAPE_KEYS}
    # Shapes in metres are relative to the scenario's origin, so the map cannot choose another.
    has_fixed_origin = "origin" in scenario.model_fields_set or any(scenario_shapes.values())
    compatibility.check_shapes(scenario, error_context)
    map_fields, notes = read_map(
        path,
        scenario.origin if has_fixed_origin else None,
        scenario_shapes.pop("fence_m"),
        is_level=scenario.terrain in (None, LEVEL),
    )
    map_fields |= {key: map_fields[key] + shapes for key, shapes in scenario_shapes.items()}
    return validate_fields(Scenario, {**scenario.model_dump(), **map_fields}, path), notes


def _add_default_expectations(scenario: Scenario) -> dict[str, Bounds]:
    """Add safety bounds, so that an unsafe flight fails even if `expect` omits them. A scenario may set others."""
    faulted_vehicles = {event.vehicle for event in scenario.events if event.fault in FAILSAFE_FAULTS}
    defaults = {
        "collisions": Bounds(max=0),
        "fence_breaches": Bounds(max=0),
        "failsafes": Bounds(max=len(faulted_vehicles)),
        "flat_batteries": Bounds(max=0),
        "non_finite_actions": Bounds(max=0),
        "min_separation_m": Bounds(min=_MIN_SEPARATION_M),
        **build_clearance_expectations(scenario),
    }
    expect = dict(scenario.expect)
    for name, default in defaults.items():
        expect[name] = expect[name].fill_open_side(default) if name in expect else default
    expect.setdefault("score", Bounds(min=_MIN_SCORE))
    return expect
