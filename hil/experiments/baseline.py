"""Testing whether a suite scores significantly below an earlier one, on paired seeds."""

import hashlib
import math
from collections import Counter
from pathlib import Path, PurePath
from typing import Any

import numpy as np
import orjson

from hil.config.run_config import build_briefing
from hil.config.suites import CaseGroup
from hil.errors import InputError
from hil.experiments.statistics import compute_drop_p_value
from hil.recording.result import RESULT_FILE, SCENARIO_FILE, SUITE_FILE, Result
from hil.report.runs import read_json
from hil.scenario.loading import read_bytes, read_yaml
from hil.scenario.redundancy import LINK_METADATA_KEYS
from hil.scenario.schema import Scenario
from hil.scenario.validation import validate_fields

SIGNIFICANCE_LEVEL = 0.05
MIN_SCORE_DROP = 0.02

type ScoresBySeed = dict[int, float]


def hash_scenario(scenario: Scenario, task_version: object) -> dict[str, str]:
    """Return a SHA-256 for each key of a resolved scenario that can change a score.

    Default values are left out, so that a key added to the schema does not invalidate stored hashes.
    """
    excluded: dict[str, Any] = dict.fromkeys(
        ("name", "description", "seed", "policy", "policy_arguments", "agent", "agent_directory", "expect"), True
    )
    excluded |= {"link": LINK_METADATA_KEYS, "events": {"__all__": {"link": LINK_METADATA_KEYS}}}
    # The round trip makes 16 and 16.0 hash alike.
    normalized = Scenario.model_validate(scenario.model_dump(mode="json"))
    content = normalized.model_dump(mode="json", exclude=excluded, exclude_defaults=True)
    content["task"] = PurePath(scenario.task).name  # A task file may be in another checkout.
    content["task version"] = str(task_version)
    return {
        key: hashlib.sha256(orjson.dumps(value, option=orjson.OPT_SORT_KEYS)).hexdigest()
        for key, value in content.items()
    }


def read_baseline(
    directory: Path, groups: list[CaseGroup], seeds: list[int], backend: str
) -> tuple[list[ScoresBySeed], list[str]]:
    """Pair each group with the baseline's. A scenario and link that had one policy pair with any policy.

    Returns:
        For each group the earlier scores by seed, which are empty for a group that the baseline lacks; and notes.

    Raises:
        InputError: A paired group has another scenario content, or too few common seeds to show any drop.
    """
    path = directory / SUITE_FILE
    try:
        document = orjson.loads(read_bytes(path, 200_000_000))
        rows = {(row["scenario"], row["link"], row["policy"]): row for row in document["groups"]}
        if document["backend"] != backend:
            raise InputError(
                f"`baseline=`: {directory} ran on {document['backend']}. Use the same backend, not {backend}"
            )
        policy_counts = Counter(key[:2] for key in rows)
        sole_rows = {key[:2]: row for key, row in rows.items() if policy_counts[key[:2]] == 1}
        paired_rows = [
            rows.get((group.scenario, group.link, group.policy), sole_rows.get((group.scenario, group.link)))
            for group in groups
        ]
        scores = [_get_scores(row) if row else {} for row in paired_rows]
        hashes = [_read_scenario_hashes(directory, row) if row else None for row in paired_rows]
    except (ValueError, KeyError, TypeError, IndexError) as error:
        raise InputError(
            f"`baseline=`: {path} is not the summary of a finished suite. Name a suite's directory"
        ) from error
    if not any(paired_rows):
        raise InputError(f"`baseline=`: {directory} shares no scenario, link and seed with this suite. Name another")

    notes = []
    min_pair_count = math.ceil(-math.log2(_get_group_significance_level(len(groups))))
    for group, row, baseline_scores, baseline_hashes in zip(groups, paired_rows, scores, hashes, strict=True):
        if row is None:
            notes.append(f"{group.name}: not compared, since the baseline does not have it")
            continue
        if baseline_hashes is None:
            notes.append(f"{group.name}: paired by name only, since the baseline has no run directory for it")
        else:
            _check_content(group, baseline_hashes, directory)
        pair_count = len(baseline_scores.keys() & seeds)
        if pair_count < min_pair_count:
            raise InputError(
                f"`baseline=`: {group.name} has {pair_count} seeds in common with {directory}, "
                f"too few to show any drop. Run both suites with {min_pair_count} seeds or more"
            )
    return scores, notes


def _check_content(group: CaseGroup, baseline_hashes: dict[str, str], directory: Path) -> None:
    hashes = hash_scenario(group.run_config.scenario, group.run_config.briefing.task.version)
    if changed_keys := sorted({key for key, _ in hashes.items() ^ baseline_hashes.items()}):
        raise InputError(
            f"`baseline=`: {group.name} differs from the scenario in {directory} in {', '.join(changed_keys)}, "
            "so their scores are not comparable. Run a new baseline, or give the changed scenario a new name"
        )


def _read_scenario_hashes(directory: Path, row: dict[str, Any]) -> dict[str, str] | None:
    """Read the hashes from the summary's row, or else compute them from a run directory. None if neither exists."""
    if "scenario_sha256" in row:
        return dict(row["scenario_sha256"])
    for run in row["runs"]:
        run_directory = directory.joinpath(*PurePath(run["folder"]).parts[-2:])
        path = run_directory / SCENARIO_FILE
        if path.is_file():
            scenario = build_briefing(validate_fields(Scenario, read_yaml(path), path), path, path).scenario
            return hash_scenario(scenario, read_json(Result, run_directory / RESULT_FILE).versions["task"])
    return None


def _get_group_significance_level(group_count: int) -> float:
    return SIGNIFICANCE_LEVEL / (2 * group_count if group_count > 1 else 1)


def compare_with_baseline(rows: list[dict[str, Any]], baseline_scores: list[ScoresBySeed]) -> list[dict[str, Any]]:
    """Test each group for a drop in score, and then all groups together.

    SIGNIFICANCE_LEVEL is split among the tests (Bonferroni): half for the groups, and half for the pooled test.

    Args:
        rows: The `groups` of the suite's summary.
        baseline_scores: For each row, the baseline's scores.
    """
    differences_by_group = {}
    for row, previous_scores in zip(rows, baseline_scores, strict=True):
        name = "/".join(row[key] for key in ("scenario", "policy", "link"))
        differences_by_group[name] = [
            score - previous_scores[seed] for seed, score in _get_scores(row).items() if seed in previous_scores
        ]
    group_level = _get_group_significance_level(len(rows))
    comparisons = [_compare_scores(name, values, group_level) for name, values in differences_by_group.items()]
    if len(rows) > 1:
        pooled_differences = [value for values in differences_by_group.values() for value in values]
        comparisons.append(_compare_scores("all", pooled_differences, SIGNIFICANCE_LEVEL / 2))
    return comparisons


def _compare_scores(name: str, differences: list[float], significance_level: float) -> dict[str, Any]:
    score_change = round(float(np.mean(differences)), 6) if differences else None
    p_value = compute_drop_p_value(differences)
    return {
        "group": name,
        "pairs": len(differences),
        "enough_pairs": 0.5 ** len(differences) <= significance_level,
        "score_change": score_change,
        "p_value": p_value,
        "dropped": p_value <= significance_level and (score_change or 0) <= -MIN_SCORE_DROP,
    }


def _get_scores(row: dict[str, Any]) -> ScoresBySeed:
    return {run["seed"]: float(run["score"]) for run in row["runs"] if run["verdict"] != "invalid"}
