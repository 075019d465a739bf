"""Loads `suite.json` or `sweep.json` into one common summary format."""

from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import Any, Literal

from pydantic import BaseModel

from hil.errors import InputError
from hil.recording.result import RESULT_FILE, SUITE_FILE, SWEEP_FILE, Expectation, Result
from hil.report.runs import read_json

Verdict = Literal["pass", "fail", "invalid"]


class RunSummary(BaseModel):
    """One recorded run."""

    seed: int
    verdict: Verdict
    score: float | None
    error: str | None
    missed: list[str]
    folder: str


class _ScoredCombination(BaseModel):
    policy: str
    link: str
    score: float | None
    score_ci95: tuple[float, float] | None
    means: dict[str, float | None]


class _SuiteGroup(_ScoredCombination):
    scenario: str
    verdict: Verdict
    runs: list[RunSummary]
    mean_expectations: list[Expectation] = []


class BaselineComparison(BaseModel):
    group: str
    pairs: int
    enough_pairs: bool
    score_change: float | None
    dropped: bool


class _Suite(BaseModel):
    format_version: Literal[1]
    name: str
    backend: str
    verdict: Verdict
    groups: list[_SuiteGroup]
    baseline: list[BaselineComparison]
    notes: list[str]


class WorstEpisode(BaseModel):
    seed: int
    score: float | None
    scenario: str
    """The scenario file that reproduces the episode."""


class _SweepRow(_ScoredCombination):
    set: dict[str, Any]
    episodes: int
    passed: int
    missed: dict[str, int] = {}
    episodes_with_an_idle_event: int
    assumed: dict[str, str]
    worst: WorstEpisode


class _Sweep(BaseModel):
    format_version: Literal[1]
    scenario: str
    backend: str
    rows: list[_SweepRow]
    notes: list[str]


@dataclass(frozen=True)
class SummaryRow:
    """The results of one combination of scenario, policy and link."""

    scenario: str
    policy: str
    link: str
    score: float | None
    interval: tuple[float, float] | None
    means: dict[str, float | None]
    episodes: int
    passed: int
    verdict: str
    runs: list[RunSummary]
    """Each run's `folder` is relative to the experiment directory, or empty if the run directory is missing."""
    worst: WorstEpisode | None = None
    missed_counts: dict[str, int] = field(default_factory=dict)
    """Sweeps only: for each measure, the number of episodes that missed its expectation."""
    mean_expectations: list[Expectation] = field(default_factory=list)

    @property
    def bytes_on_air(self) -> float | None:
        return self.means.get("bytes_on_air")

    @property
    def loss(self) -> float | None:
        delivered, dropped = (self.means.get(name) or 0 for name in ("tokens_delivered", "tokens_dropped"))
        return dropped / (delivered + dropped) if delivered + dropped else None


@dataclass(frozen=True)
class ExperimentSummary:
    kind: str
    name: str
    backend: str
    verdict: str | None
    rows: list[SummaryRow]
    notes: list[str]
    baseline: list[BaselineComparison] = field(default_factory=list)


def open_experiment(directory: Path) -> ExperimentSummary | None:
    """Load the summary of the suite or sweep in `directory`. Returns None if it is the directory of a single run."""
    if (directory / SUITE_FILE).is_file():
        suite = read_json(_Suite, directory / SUITE_FILE)
        rows = [_build_suite_row(directory, group) for group in suite.groups]
        return ExperimentSummary("suite", suite.name, suite.backend, suite.verdict, rows, suite.notes, suite.baseline)
    if (directory / SWEEP_FILE).is_file():
        sweep = read_json(_Sweep, directory / SWEEP_FILE)
        rows = [_build_sweep_row(directory, sweep.scenario, row) for row in sweep.rows]
        return ExperimentSummary("sweep", sweep.scenario, sweep.backend, None, rows, _collect_sweep_notes(sweep))
    if not (directory / RESULT_FILE).is_file():
        raise InputError(
            f"{directory}: has no {RESULT_FILE}, {SUITE_FILE} or {SWEEP_FILE}. "
            "Name the directory of a run, or of a suite or a sweep that has finished"
        )
    return None


def _collect_sweep_notes(sweep: _Sweep) -> list[str]:
    warnings = []
    ineffective_count = sum(row.episodes_with_an_idle_event for row in sweep.rows)
    if ineffective_count:
        warnings.append(f"In {ineffective_count:,} episodes an event had no effect. They do not count as passed.")
    assumptions = (f"Assumed, {key}: {reason}" for row in sweep.rows for key, reason in row.assumed.items())
    return [*warnings, *sweep.notes, *dict.fromkeys(assumptions)]


def _resolve_run_directory(directory: Path, parts: tuple[str, ...]) -> str:
    """Return the relative path `parts` if it is a run directory inside `directory`, and "" otherwise.

    Stored paths are not used as they are, because `directory` may have moved since its summary was written.
    """
    run = directory.joinpath(*parts)
    try:
        is_inside = (run / RESULT_FILE).is_file() and directory.resolve() in run.resolve().parents
    except OSError, ValueError:
        return ""
    return run.resolve().relative_to(directory.resolve()).as_posix() if is_inside else ""


def _build_suite_row(directory: Path, group: _SuiteGroup) -> SummaryRow:
    runs = [
        run.model_copy(update={"folder": _resolve_run_directory(directory, PurePath(run.folder).parts[-2:])})
        for run in group.runs
    ]
    passed = sum(run.verdict == "pass" for run in runs)
    return SummaryRow(
        group.scenario,
        *_get_row_fields(group),
        len(runs),
        passed,
        group.verdict,
        runs,
        mean_expectations=group.mean_expectations,
    )


def _build_sweep_row(directory: Path, scenario: str, row: _SweepRow) -> SummaryRow:
    runs = []
    run_directory = _resolve_run_directory(directory, (PurePath(row.worst.scenario).stem,))
    if run_directory:
        result = read_json(Result, directory / run_directory / RESULT_FILE)
        runs = [RunSummary.model_validate(result.model_dump() | {"missed": result.missed, "folder": run_directory})]
    name = ", ".join(f"{key} = {value}" for key, value in row.set.items()) or scenario
    if row.passed == row.episodes:
        verdict = "pass"
    elif 2 * row.passed >= row.episodes:
        verdict = "mixed"
    else:
        verdict = "fail"
    return SummaryRow(name, *_get_row_fields(row), row.episodes, row.passed, verdict, runs, row.worst, row.missed)


def _get_row_fields(
    row: _ScoredCombination,
) -> tuple[str, str, float | None, tuple[float, float] | None, dict[str, float | None]]:
    return row.policy, row.link, row.score, row.score_ci95, row.means
