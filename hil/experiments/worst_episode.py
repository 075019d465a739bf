"""Evaluating a sweep's episodes, and saving the worst one so that it can be rerun."""

from collections import Counter
from pathlib import Path
from typing import Any

from hil.config.run_config import RunConfig
from hil.experiments.jobs import Episode, EpisodeBatchJob, RunJob
from hil.recording.result import meets_bounds
from hil.scenario.loading import dump_yaml


def evaluate_episodes(run_config: RunConfig, episodes: list[Episode], row: int) -> dict[str, Any]:
    """Count the episodes that passed and those that missed each expectation, and select the worst seed.

    The worst has the lowest score among those that did not pass, or else among all.
    """
    missed_counts: Counter[str] = Counter()
    failed = []
    for episode in episodes:
        missed = [
            name for name, bounds in run_config.scenario.expect.items() if not meets_bounds(name, bounds, episode[name])
        ]
        missed_counts.update(missed)
        if missed or episode["events_without_effect"]:
            failed.append(episode)
    worst = min(failed or episodes, key=lambda episode: episode["score"] or 0)
    passed_count = len(episodes) - len(failed)
    return {
        "passed": passed_count,
        "pass_rate": round(passed_count / len(episodes), 6),
        "missed": dict(missed_counts.most_common()),
        "worst": {"seed": worst["seed"], "score": worst["score"], "scenario": f"row-{row:03}.yaml"},
    }


def save_worst_episode(run_config: RunConfig, worst: dict[str, Any], backend: str, directory: Path) -> RunJob:
    """Write the episode's scenario file, and return a job that records it in a directory of the same name."""
    run_config = run_config.with_seed(worst["seed"])
    path = directory / worst["scenario"]
    path.write_text(dump_yaml(run_config.dump_scenario()), encoding="utf-8")
    return RunJob(run_config, backend, path.with_suffix(""), EpisodeBatchJob.timeout_s)
