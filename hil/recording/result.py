"""The schema of `result.json`, the file names in a run directory, and the evaluation of expectations."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, JsonValue

from hil.scenario.schema import Bounds
from hil.scenario.strict import DecisionPeriod

RESULT_FILE = "result.json"
SCENARIO_FILE = "scenario.yaml"
RECORDING_FILE = "flight.mcap"
LOG_DIRECTORY = "logs"
SUITE_FILE = "suite.json"
SWEEP_FILE = "sweep.json"
EVALUATION_FILE = "evaluation.json"
ULOG_DIRECTORY = "ulog"
EXIT_STATUS = {"pass": 0, "fail": 1, "invalid": 3}

# Separation is undefined for a single vehicle. Any other measure without a value fails its expectation.
_HOLDS_WHEN_ABSENT = {"min_separation_m", "min_ground_clearance_m"}


class Expectation(BaseModel):
    measure: str
    min: float | None
    max: float | None
    value: float | None
    held: bool

    def __str__(self) -> str:
        limits = ", ".join(
            f"{label} {limit:g}" for label, limit in (("min", self.min), ("max", self.max)) if limit is not None
        )
        return f"{self.measure} = {'none' if self.value is None else format(self.value, 'g')} ({limits})"


class LinkResult(BaseModel):
    name: str
    sent: int | None
    delivered: int | None
    dropped: int | None
    bytes_on_air: int | None
    dropped_by_cause: dict[str, int]
    rejected: int
    """Messages that reached an agent but were not a new, valid token of this run."""
    assumed: dict[str, str]


class ParameterReport(BaseModel):
    """Each of the scenario's `px4_parameters` is in one field. Text values are reasons."""

    applied: dict[str, int | float] = {}
    skipped: dict[str, str] = {}
    unknown: dict[str, str] = {}
    overridden: dict[str, str] = {}
    not_modelled: list[str] = []


class Result(BaseModel):
    format_version: Literal[1] = 1
    verdict: Literal["pass", "fail", "invalid"]
    error: str | None
    name: str
    task: str
    backend: str
    firmware: str | None
    firmware_git_hash: str | None = None
    parameters: dict[str, dict[str, int | float]] = {}
    """The autopilot parameters that were set for this run, by vehicle number and then by name."""
    px4_parameters: ParameterReport | None = None
    response: str = "default"
    """The source of the vehicles' response and braking: default, derived, or sitl or ulog with the firmware."""
    broker: str | None
    policy: str
    policy_arguments: dict[str, JsonValue] = {}
    """`agent` where the user's own program flew."""
    agent: str | None = None
    """That program's command."""
    agent_lockstep: bool | None = None
    """Whether it ran in lockstep, and not in real time."""
    decision_s: DecisionPeriod
    token_bits: list[int]
    length_field: int | None = None
    destination_field: int | None = None
    action: Literal["goal", "goal_3d", "velocity", "velocity_3d"] = "goal"
    vehicles: int
    seed: int
    score: float | None
    min_separation_m: float | None
    sim_seconds: float | None
    wall_seconds: float | None
    speed: float | None
    clock_skew_s: float | None
    link: LinkResult
    measures: dict[str, float | None]
    expectations: list[Expectation]
    events_without_effect: list[str]
    phases_not_flown: list[str] = []
    """Flight phases that the backend skipped, which the expectations therefore do not cover."""
    steered: list[str] = []
    """Operator overrides from the live view. With any, the scenario alone does not reproduce the run."""
    versions: dict[str, str]
    sha256: dict[str, str]
    notes: list[str] = []
    """Content of the user's files that was ignored."""
    folder: str

    @property
    def missed(self) -> list[str]:
        return [str(expectation) for expectation in self.expectations if not expectation.held]

    def write(self, directory: Path) -> None:
        """Write `result.json` atomically. On a full disk, overwrite the previous file within its allocated blocks."""
        path = directory / RESULT_FILE
        temporary_path = directory / f"{RESULT_FILE}.part"
        content = (self.model_dump_json(indent=2) + "\n").encode()
        try:
            temporary_path.write_bytes(content)
            temporary_path.replace(path)
        except OSError:
            temporary_path.unlink(missing_ok=True)
            if not path.exists() or len(content) > 512 * path.stat().st_blocks:
                raise
            with path.open("r+b") as file:
                file.write(content)
                file.truncate()


def serialize_metrics(measures: Mapping[str, float]) -> dict[str, float | None]:
    """Round each value to 6 decimals, and replace NaN with None for JSON."""
    return {name: None if math.isnan(value) else round(value, 6) for name, value in measures.items()}


def meets_bounds(name: str, bounds: Bounds, value: float | None) -> bool:
    """Return whether `value` of the measure `name` is within `bounds`. None means that it is undefined."""
    return name in _HOLDS_WHEN_ABSENT if value is None else bounds.contains_value(value)


def evaluate_expectations(expect: Mapping[str, Bounds], measures: Mapping[str, float | None]) -> list[Expectation]:
    """Check each entry of a scenario's `expect` against the measure of the same name."""
    return [
        Expectation(
            measure=name, **bounds.model_dump(), value=measures[name], held=meets_bounds(name, bounds, measures[name])
        )
        for name, bounds in expect.items()
    ]
