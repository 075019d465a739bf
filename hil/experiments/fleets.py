"""Runs and preflights on a fleet, with their arguments checked."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hil.backends.base import get_backend, list_backend_names
from hil.backends.realtime.consent import Consent, require_consent
from hil.backends.realtime.operation import FleetOperation
from hil.config.fleets import adapt_to_fleet, load_fleet
from hil.config.overrides import Overrides
from hil.config.run_config import RunConfig, load_run_config
from hil.errors import InputError
from hil.event_loop import run_coroutine

if TYPE_CHECKING:
    from hil.backends.realtime.ground.preflight_report import PreflightReport


def preflight(
    fleet: str | Path,
    scenario: str | Path | None = None,
    *,
    backend: str = "bench",
    policy: str | Path | None = None,
    policy_arguments: Mapping[str, Any] | None = None,
    area: str | Path | None = None,
    terrain: str | Path | None = None,
    shadow: bool = False,
) -> PreflightReport:
    """Check each vehicle of a fleet. It arms nothing, and changes no parameter.

    Args:
        fleet: A built-in name or a fleet file.
        scenario: Also check that the fleet can fly this scenario.
        backend: `bench` or `field`, whose rules apply.
        policy: Replaces the scenario's policy.
        policy_arguments: Keyword arguments for a policy class. They replace the scenario's of the same names.
        area: A map file that replaces the scenario's area.
        terrain: An elevation file, or `level`. Replaces the scenario's.
        shadow: Check for a flight in which pilots fly and the policy only runs.

    Returns:
        Go or no-go, with every check of every vehicle.

    Raises:
        InputError: An argument or a file is invalid.
    """
    source = load_fleet(fleet)
    operation = FleetOperation(source, _validate_fleet_backend(backend), shadow)
    overrides = {"policy": policy, "policy_arguments": policy_arguments, "area": area, "terrain": terrain}
    run_config = None
    if scenario is not None:
        run_config = _load_fleet_run_config(scenario, operation, overrides)
        if run_config.has_agent:
            raise InputError(f"{scenario}: agent: is checked only by its run. Leave out `scenario=`, or add `policy=`")
    elif parameter := next((name for name, value in overrides.items() if value), None):
        raise InputError(f"`{parameter}=`: goes with `scenario=`. Add one")
    from hil.backends.realtime.ground import station

    return run_coroutine(station.run_preflight(operation, run_config, Path("runs")))


def resolve_fleet_run(
    scenario: str | Path,
    fleet: str | Path,
    backend: str | None,
    arguments: Mapping[str, Any],
    consent: Consent,
    shadow: bool,
) -> tuple[RunConfig, FleetOperation]:
    """Check the `arguments` of `hil.run` against the fleet, and obtain consent. No port is opened yet."""
    source = load_fleet(fleet)
    operation = FleetOperation(source, _validate_fleet_backend(backend), shadow, consent.set_parameters)
    vehicle_count = len(source.fleet.vehicles)
    if arguments["speed"] is not None:
        raise InputError(f"`speed=`: {operation.backend} runs on the wall clock. Leave it out")
    if arguments["vehicles"] not in (None, vehicle_count):
        raise InputError(f"`vehicles=`: {source.path} has {vehicle_count}. Leave it out")
    for parameter in ("link", "broker"):
        if source.fleet.has_radios and arguments[parameter]:
            raise InputError(f"`{parameter}=`: tokens cross the radios of {source.path}. Leave it out")
    overrides = {
        key: arguments[key] for key in ("policy", "policy_arguments", "agent", "link", "seed", "area", "terrain")
    }
    run_config = _load_fleet_run_config(scenario, operation, overrides)
    require_consent(consent, source, operation.backend, shadow)
    return run_config, operation


def _validate_fleet_backend(name: str | None) -> Any:
    names = list_backend_names(lambda backend: backend.needs_fleet)
    if name not in names:
        actual = f", not {name}" if name else ""
        raise InputError(f"`backend=`: a fleet flies on {' or '.join(names)}{actual}. Name one")
    return name


def _load_fleet_run_config(scenario: str | Path, operation: FleetOperation, overrides: Mapping[str, Any]) -> RunConfig:
    source = operation.source
    fleet_size = Overrides({"vehicles": len(source.fleet.vehicles)}, error_context=f"the vehicles of {source.path}")
    run_config = load_run_config(scenario, fleet_size, overrides)
    real_count = sum(not vehicle_config.simulated for vehicle_config in source.fleet.vehicles)
    commands_aircraft = get_backend(operation.backend).flies_real_aircraft and not operation.shadow
    if run_config.briefing.controls_height and commands_aircraft and real_count > 1:
        raise InputError(
            f"{scenario}: policy: {run_config.policy.terms.action} actions leave the altitude layers, which alone keep "
            f"{real_count} real aircraft apart when position reports are lost. Fly one aircraft with simulated "
            "teammates, or use `shadow=True`"
        )
    return adapt_to_fleet(run_config, source, operation.backend, scenario)
