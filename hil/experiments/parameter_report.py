"""What became of each of a scenario's `px4_parameters` in a run."""

from collections.abc import Mapping

from firmware_bridge.flight_limits import LIMIT_PARAMETER_RANGES, LIMIT_SLIDERS, apply_sliders
from firmware_bridge.sitl.parameters import find_overrides
from hil.backends.base import Backend
from hil.config.px4_parameters import format_names
from hil.config.responses import DERIVED_FROM_PARAMETERS, select_tuning_parameters
from hil.config.run_config import RunConfig
from hil.recording.outcome import Outcome
from hil.recording.result import ParameterReport
from hil.scenario.response import Response

_HARDWARE_REASON = "never written to a board. Its limits bound the plan, and simulated PX4 vehicles get it"


def build_parameter_report(run_config: RunConfig, backend: Backend, outcome: Outcome) -> ParameterReport | None:
    """Return None for a scenario without `px4_parameters`."""
    if run_config.scenario.px4_parameters is None:
        return None
    requested = run_config.scenario.flight_parameters
    report = ParameterReport(skipped=run_config.parameters.skipped, unknown=run_config.parameters.unknown)
    if backend.needs_fleet:
        report.skipped |= dict.fromkeys(requested, _HARDWARE_REASON)
    elif not backend.launches_px4:
        _classify_modelled(report, run_config)
    elif outcome.parameters:
        _classify_read_back(report, run_config, outcome)
    else:
        report.skipped |= dict.fromkeys(requested, "not read back, because the run did not finish")
    return report


def list_report_notes(report: ParameterReport | None, run_config: RunConfig, backend: Backend) -> list[str]:
    """Summarise the parameters that govern flight, but did not in this run."""
    if report is None:
        return []
    if backend.needs_fleet:
        return ["px4_parameters are not written to a board. Load them with QGroundControl"]
    groups: Mapping[str, list[str]] = {
        "overridden": list(report.overridden),
        f"not modelled on {backend.name}, so fly on sitl to test them": report.not_modelled,
        "unknown to this PX4": [name for name in report.unknown if name not in run_config.parameters.unknown],
    }
    return [
        f"not used: {len(names):,} of px4_parameters, as {description}: {format_names(names)}"
        for description, names in groups.items()
        if names
    ]


def _classify_read_back(report: ParameterReport, run_config: RunConfig, outcome: Outcome) -> None:
    requested = run_config.scenario.flight_parameters
    overrides = find_overrides(requested)
    for name, value in requested.items():
        actual_values = {parameters.get(name) for parameters in outcome.parameters.values()}
        if None in actual_values:
            report.unknown[name] = f"{outcome.firmware} does not have it"
        elif actual_values == {value}:
            report.applied[name] = value
        elif name in overrides:
            replacement, reason = overrides[name]
            report.overridden[name] = f"set to {replacement:g}, not {value:g}: {reason}"
        else:
            actual_value = next(actual for actual in actual_values if actual != value)
            report.overridden[name] = f"PX4 changed {value:g} to {actual_value:g}, to agree with another parameter"


def _classify_modelled(report: ParameterReport, run_config: RunConfig) -> None:
    requested = run_config.scenario.flight_parameters
    response = run_config.scenario.response
    is_fitted = isinstance(response, Response) and response.source != "derived"
    tuning_names = select_tuning_parameters(requested) if is_fitted else DERIVED_FROM_PARAMETERS
    modelled_names = {*LIMIT_PARAMETER_RANGES, *LIMIT_SLIDERS, *tuning_names}
    effective = apply_sliders(requested)
    for name, value in requested.items():
        if name not in modelled_names:
            report.not_modelled.append(name)
        elif effective[name] == value:
            report.applied[name] = value
        else:
            report.overridden[name] = f"PX4 changes {value:g} to {effective[name]:g}, to agree with another parameter"
