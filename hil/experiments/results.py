"""A backend's outcome as a result, with its verdict."""

import hashlib
import platform
from collections.abc import Mapping
from importlib import metadata
from pathlib import Path

from hil.backends.base import get_backend
from hil.config.run_config import RunConfig
from hil.errors import NotObservedError, format_error
from hil.experiments.parameter_report import build_parameter_report, list_report_notes
from hil.policy.manifest import TermsFields
from hil.recording.outcome import Outcome
from hil.recording.result import (
    SCENARIO_FILE,
    Expectation,
    LinkResult,
    Result,
    evaluate_expectations,
    serialize_metrics,
)
from hil.scenario.loading import dump_yaml
from hil.scenario.response import Response
from hil.scenario.schema import Bounds
from hil.scenario.timeline import Timeline

_PACKAGES = ("swarm-hil", "mavsdk", "aiomqtt", "onnxruntime", "numba", "numpy")
UNOBSERVED_NOTE = "no safety expectation is listed as held, because part of the flight was not observed"
_SAFETY_MEASURES = (
    "collisions",
    "fence_breaches",
    "flat_batteries",
    "non_finite_actions",
    "failsafes",
    "min_separation_m",
    "min_ground_clearance_m",
    "max_height_agl_m",
    "ground_collisions",
)


def write_invalid_result(run_config: RunConfig, backend: str, directory: Path, error: Exception) -> Result:
    directory.mkdir(parents=True, exist_ok=True)
    result = make_result(run_config, backend, directory, Outcome(), format_error(error))
    result.write(directory)
    return result


def make_result(run_config: RunConfig, backend: str, directory: Path, outcome: Outcome, error: str | None) -> Result:
    """With an `error`, here or in `outcome`, the verdict is `invalid`."""
    scenario = run_config.scenario
    measures = serialize_metrics(outcome.measures)
    error = outcome.error or error
    expectations = [] if error else evaluate_expectations(scenario.expect, measures)
    parameter_report = build_parameter_report(run_config, get_backend(backend), outcome)
    notes = [*run_config.notes, *list_report_notes(parameter_report, run_config, get_backend(backend)), *outcome.notes]
    if outcome.error or outcome.unobserved:
        expectations = [expectation for expectation in expectations if expectation.measure not in _SAFETY_MEASURES]
        expectations += _find_safety_violations(scenario.expect, measures)
    if outcome.unobserved:
        gaps = "; ".join(outcome.unobserved)
        notes.append(f"{UNOBSERVED_NOTE}: {gaps}")
        if not error and all(expectation.held for expectation in expectations):
            error = format_error(NotObservedError(gaps))
    timeline = Timeline(scenario)
    simulated = outcome.sim_seconds
    wall = outcome.wall_seconds
    times = {"sim_seconds": simulated, "wall_seconds": wall, "clock_skew_s": outcome.clock_skew_s}
    times["speed"] = simulated / wall if simulated and wall else None
    link = LinkResult.model_validate(
        {
            **{name: measures.get(f"tokens_{name}") for name in ("sent", "delivered", "dropped")},
            "name": timeline.links[0].name,
            "bytes_on_air": measures.get("bytes_on_air"),
            "dropped_by_cause": outcome.drops,
            "rejected": outcome.rejected,
            "assumed": timeline.assumed,
        }
    )
    scenario_hash = hashlib.sha256(dump_yaml(run_config.dump_scenario()).encode()).hexdigest()
    return Result.model_validate(
        {
            "verdict": _decide_verdict(error, expectations),
            "error": error,
            **scenario.model_dump(include={"name", "task", "agent", "vehicles", "seed"}),
            "policy": run_config.policy.name,
            "policy_arguments": run_config.policy.arguments,
            "agent_lockstep": outcome.is_lockstep,
            **TermsFields.dump_terms(run_config.policy.terms),
            "backend": backend,
            "firmware": outcome.firmware,
            "firmware_git_hash": outcome.firmware_git_hash,
            "parameters": outcome.parameters,
            "px4_parameters": parameter_report,
            "response": scenario.response.origin if isinstance(scenario.response, Response) else "default",
            "broker": outcome.broker,
            **{name: measures.get(name) for name in ("score", "min_separation_m")},
            **{name: value and round(value, 3) for name, value in times.items()},
            "link": link,
            "measures": measures,
            "expectations": expectations,
            "events_without_effect": outcome.without_effect,
            "phases_not_flown": outcome.phases_not_flown,
            "steered": outcome.steered,
            "versions": {
                "python": platform.python_version(),
                "task": str(run_config.briefing.task.version),
                **{package: metadata.version(package) for package in _PACKAGES},
            },
            "sha256": {SCENARIO_FILE: scenario_hash, **run_config.briefing.task.sha256, **run_config.policy.sha256},
            "notes": notes,
            "folder": str(directory),
        }
    )


def _decide_verdict(error: str | None, expectations: list[Expectation]) -> str:
    if error:
        return "invalid"
    return "pass" if all(expectation.held for expectation in expectations) else "fail"


def _find_safety_violations(expect: Mapping[str, Bounds], measures: Mapping[str, float | None]) -> list[Expectation]:
    """The safety expectations that no later observation could satisfy: counts only rise, and a minimum only falls."""
    violated = {}
    for name in _SAFETY_MEASURES:
        if name not in expect or (value := measures.get(name)) is None:
            continue
        bounds = expect[name]
        if name.startswith("min_"):
            is_violated = bounds.min is not None and value < bounds.min
        else:
            is_violated = bounds.max is not None and value > bounds.max
        if is_violated:
            violated[name] = bounds
    return evaluate_expectations(violated, measures)
