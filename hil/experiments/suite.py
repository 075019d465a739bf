"""`hil suite`: many runs, and one verdict."""

import contextlib
import errno
import json
import os
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from hil.backends.base import choose_backend, get_backend
from hil.backends.fault_verifier import NO_TOKEN_NOTE, count_events_without_tokens
from hil.config.suites import CaseGroup, load_suite
from hil.errors import DiskFullError, InputError, InvalidRunError
from hil.experiments import baseline as baselines
from hil.experiments.executor import run_jobs
from hil.experiments.jobs import RunJob
from hil.experiments.junit import write_junit
from hil.experiments.monitoring import check_monitoring
from hil.experiments.resume import (
    archive_path,
    compute_code_digest,
    get_group_directory_name,
    load_reusable_result,
    open_suite_directory,
)
from hil.experiments.statistics import compute_mean_and_interval, compute_means
from hil.recording.result import SUITE_FILE, Expectation, Result, evaluate_expectations, meets_bounds
from hil.tasks.registry import list_measure_names


def suite(
    name: str | Path,
    *,
    backend: str | None = None,
    policy: str | Path | None = None,
    policy_arguments: Mapping[str, Any] | None = None,
    agent: str | None = None,
    jobs: int | None = None,
    ray: str | None = None,
    junit: str | Path | None = None,
    baseline: str | Path | None = None,
    out: str | Path | None = None,
    resume: bool = False,
    ulog: bool = False,
    progress: Callable[[str, int, int], None] | None = None,
) -> dict[str, Any]:
    """Run every combination of a suite's scenarios, policies, links and seeds, and give one verdict.

    Writes a run directory for each case, `suite.json` and `junit.xml`. A run that fails or is invalid raises nothing:
    it decides the verdict.

    Args:
        name: A built-in name or the path of a suite file.
        backend: "fast", "builtin" or "sitl". Default: sitl if PX4 is found, else builtin.
        policy: Overrides the policies of the suite and of its scenarios.
        policy_arguments: Keyword arguments for a policy class. They replace the scenario's of the same names.
        agent: The command of your own program, which flies in place of those policies.
        jobs: The number of worker processes. Default: one for each core.
        ray: The address of a Ray cluster to use instead of local processes.
        junit: The path of a second copy of the JUnit XML.
        baseline: An earlier suite's directory. A significant drop in score from it fails the suite.
        out: A new or empty output directory. Default: a new one under runs/.
        resume: Whether to reuse the finished runs in `out` whose code is unchanged.
        ulog: Keep PX4's own logs in each run directory. `resume` then repeats the runs that have none.
        progress: Called after each run with a description, the number of finished runs and the total.

    Returns:
        The content of `suite.json`: `verdict` ("pass", "fail" or "invalid"), one entry of `groups` for each scenario,
        policy and link, the `baseline` comparisons, `notes`, and the output directory as `folder`.

    Raises:
        InputError: The suite or an argument is invalid, or the baseline is not comparable.
        InvalidRunError: The disk is full, or the Ray cluster is unreachable or failed.
    """
    start_time_s = time.monotonic()
    settings, groups, seeds = load_suite(name, policy, agent, policy_arguments)
    backend = choose_backend(backend)
    check_monitoring(get_backend(backend), ulog=ulog)
    for group in groups:
        get_backend(backend).check_agent(group.run_config.scenario.agent)
    baseline_scores: list[baselines.ScoresBySeed] = []
    notes: list[str] = []
    if baseline:
        baseline_scores, notes = baselines.read_baseline(Path(baseline), groups, seeds, backend)
    if junit and Path(junit).is_dir():
        raise InputError(f"`junit=`: {junit} is a directory. Name a file")
    directory = open_suite_directory(out, resume, settings.name, groups, seeds, backend)
    case_jobs: list[RunJob] = []
    results: dict[int, Result] = {}
    notes += [note for group in groups for note in group.run_config.notes]
    with _report_full_disk(directory):
        for group_index, group in enumerate(groups):
            group_directory = directory / get_group_directory_name(group_index, group)
            code_digest = compute_code_digest(group.run_config, backend) if resume else None
            if group_directory.exists() and code_digest is None:
                notes.append(
                    f"{group.name}: no run was reused, since a change in its policy, agent or task is undetectable"
                )
            for seed in seeds:
                run_directory = group_directory / f"seed-{seed}"
                if result := load_reusable_result(run_directory, code_digest, needs_ulog=ulog):
                    results[len(case_jobs)] = result
                run_config = group.run_config.with_seed(seed)
                case_jobs.append(RunJob(run_config, backend, run_directory, settings.timeout_s, record_ulog=ulog))
        resumed_count = len(results)
        pending = [index for index in range(len(case_jobs)) if index not in results]
        if pending and (directory / SUITE_FILE).exists():
            archive_path(directory / SUITE_FILE, "superseded")
        for position, result in run_jobs([case_jobs[index] for index in pending], jobs, ray):
            if result.error and _is_disk_full(result.error):
                raise InvalidRunError(result.error)
            results[pending[position]] = result
            if progress:
                progress(f"{result.verdict:<7} {result.name}, seed {result.seed}", len(results), len(case_jobs))

    rows = [
        _summarize_group(
            group, [results[group_index * len(seeds) + offset] for offset in range(len(seeds))], settings.min_pass_rate
        )
        for group_index, group in enumerate(groups)
    ]
    comparisons = baselines.compare_with_baseline(rows, baseline_scores) if baseline_scores else []
    if run_count := sum(count_events_without_tokens(result.notes) > 0 for result in results.values()):
        notes.append(f"In {run_count:,} runs an event {NO_TOKEN_NOTE}")
    verdicts = {row["verdict"] for row in rows}
    if any(comparison["dropped"] for comparison in comparisons):
        verdicts.add("fail")
    summary = {
        "format_version": 1,
        "verdict": next(verdict for verdict in ("fail", "invalid", "pass") if verdict in verdicts),
        "name": settings.name,
        "backend": backend,
        "cases": len(case_jobs),
        "resumed": resumed_count,
        "min_pass_rate": settings.min_pass_rate,
        "wall_seconds": round(time.monotonic() - start_time_s, 1),
        "groups": rows,
        "baseline": comparisons,
        "notes": list(dict.fromkeys(notes)),
        "folder": str(directory),
    }
    with _report_full_disk(directory):
        (directory / SUITE_FILE).write_text(json.dumps(summary, indent=2) + "\n", encoding="utf-8")
        write_junit(summary, directory / "junit.xml")
        if junit:
            write_junit(summary, Path(junit))
    return summary


def _is_disk_full(message: str) -> bool:
    """Errors arrive from worker processes and Ray nodes as text, without their errno."""
    return any(os.strerror(code) in message for code in (errno.ENOSPC, errno.EDQUOT))


@contextlib.contextmanager
def _report_full_disk(directory: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, InputError, InvalidRunError) as error:
        if not _is_disk_full(str(error)):
            raise
        raise DiskFullError(
            "the disk is full, so the suite stopped. Finished runs are kept. "
            f"Free some space, then repeat the command with `resume=True` `out='{directory}'`"
        ) from error


def _evaluate_means(group: CaseGroup, results: list[Result]) -> list[Expectation]:
    """A measure that a valid run lacks has no mean, since the other runs alone would bias it."""
    measures = [result.measures for result in results if not result.error]
    means = compute_means(measures, group.expect_mean)
    for name, bounds in group.expect_mean.items():
        if not meets_bounds(name, bounds, None) and any(run[name] is None for run in measures):
            means[name] = None
    return evaluate_expectations(group.expect_mean, means)


def _summarize_group(group: CaseGroup, results: list[Result], min_pass_rate: float) -> dict[str, Any]:
    """A group fails only if no outcome of its invalid runs could pass it, so with any its means are not evaluated."""
    passed_count = sum(result.verdict == "pass" for result in results)
    invalid_count = sum(result.verdict == "invalid" for result in results)
    pass_rate_missed = (passed_count + invalid_count) / len(results) < min_pass_rate - 1e-9
    mean_expectations = [] if invalid_count else _evaluate_means(group, results)
    missed_means = [f"mean {expectation}" for expectation in mean_expectations if not expectation.held]
    if pass_rate_missed or missed_means:
        verdict = "fail"
    elif invalid_count:
        verdict = "invalid"
    else:
        verdict = "pass"
    scores = [result.score for result in results if result.score is not None and not result.error]
    runs = [
        {
            **result.model_dump(include={"seed", "verdict", "score", "error", "wall_seconds", "folder"}),
            "missed": result.missed,
        }
        for result in results
    ]
    return {
        "scenario": group.scenario,
        "policy": group.policy,
        "link": group.link,
        "verdict": verdict,
        "pass_rate": round(passed_count / len(results), 6),
        "score": round(sum(scores) / len(scores), 6) if scores else None,
        "score_ci95": compute_mean_and_interval(scores, 0, 1)[1] if scores else None,
        "means": compute_means(
            [result.measures for result in results if not result.error],
            list_measure_names(
                group.run_config.briefing.task, group.run_config.has_agent, group.run_config.has_station
            ),
        ),
        "pass_rate_missed": pass_rate_missed,
        "mean_expectations": [expectation.model_dump() for expectation in mean_expectations],
        "missed_means": missed_means,
        "scenario_sha256": baselines.hash_scenario(group.run_config.scenario, group.run_config.briefing.task.version),
        "runs": runs,
    }
