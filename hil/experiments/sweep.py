"""`hil sweep`: policies against links and any scenario key, on paired seeds."""

import itertools
import json
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from hil.backends.base import choose_backend, get_backend
from hil.backends.fault_verifier import NO_TOKEN_NOTE
from hil.config.overrides import Overrides
from hil.config.run_config import RunConfig, load_run_config
from hil.errors import InputError
from hil.experiments.executor import run_jobs
from hil.experiments.jobs import Episode, EpisodeBatchJob
from hil.experiments.statistics import compute_mean_and_interval, compute_means
from hil.experiments.worst_episode import evaluate_episodes, save_worst_episode
from hil.recording.directory import create_output_directory
from hil.recording.result import SWEEP_FILE
from hil.recording.spreadsheet import write_csv
from hil.scenario.strict import MAX_SEED, check_range
from hil.scenario.timeline import Timeline
from hil.scenario.validation import suggest_choice
from hil.sequences import to_list
from hil.tasks.registry import list_measure_names

MAX_EPISODES = 2_000_000
MAX_ROWS = 1000
MESSAGE_MODES = ("intact", "shuffled", "random")
_MAX_BATCH_AGENTS = 1000
_MAX_BATCH_CELLS = 5e6


def sweep(
    scenario: str | Path,
    *,
    policies: str | Path | Sequence[str | Path] = (),
    agents: str | Sequence[str] = (),
    links: str | Path | Sequence[str | Path] = (),
    vary: Mapping[str, Any] | None = None,
    messages: str | Sequence[str] = (),
    seeds: int = 200,
    seed: int = 0,
    backend: str = "fast",
    vehicles: int | None = None,
    area: str | Path | None = None,
    terrain: str | Path | None = None,
    jobs: int | None = None,
    ray: str | None = None,
    out: str | Path | None = None,
    record: bool = False,
    progress: Callable[[str, int, int], None] | None = None,
) -> dict[str, Any]:
    """Run every combination of policies, links and scenario values on the same seeds, and compare their scores.

    Writes `sweep.json`, `episodes.csv`, and for each row a scenario file that repeats its worst episode.
    `policies`, `agents`, `links`, `messages` and each value of `vary` take a sequence or a single item.

    Args:
        scenario: A built-in name or the path of a scenario file.
        policies: Names or paths. The others are compared with the first. Default: the scenario's.
        agents: Commands of your own programs. Each is compared like one more policy, and is its rows' `policy`.
        links: Names or paths of link profiles. Default: the scenario's.
        vary: The values of each scenario key to vary. A dot selects a nested key, as in `wind.speed_mps`.
        messages: Any of "intact", "shuffled" and "random". The last two replace the content of the tokens, and need
            the fast backend and at least 2 seeds.
        seeds: The number of episodes for each combination.
        seed: The first seed.
        backend: "fast", "builtin" or "sitl".
        vehicles: Overrides the scenario's number of vehicles.
        area: A map file that replaces the scenario's area.
        terrain: An elevation file, or `level`. Replaces the scenario's.
        jobs: The number of worker processes. Default: one for each core.
        ray: The address of a Ray cluster to use instead of local processes.
        out: A new or empty output directory. Default: a new one under runs/.
        record: Whether to rerun each row's worst episode into a run directory.
        progress: Called with a stage ("episodes" or "recordings"), the number finished and the total.

    Returns:
        The content of `sweep.json`: one entry of `rows` for each combination, with its mean `score`, `score_ci95` and
        `pass_rate`; the paired `differences` between rows; `notes`; and the output directory as `folder`.

    Raises:
        InputError: A combination or an argument is invalid, or there are too many rows or episodes.
        InvalidRunError: An episode could not be completed, or the Ray cluster is unreachable or failed.
    """
    vary = {key: to_list(values) for key, values in (vary or {}).items()}
    messages = to_list(messages)
    backend = choose_backend(backend)
    for key, parameter in (
        ("policy", "policies"),
        ("agent", "agents"),
        ("link", "links"),
        ("seed", "seed"),
        ("messages", "messages"),
    ):
        if key in vary:
            raise InputError(f"`vary=`: {key} has its own option. Use `{parameter}=`")
    _check_messages(messages, backend, seeds, record)
    if messages:
        vary["messages"] = messages
    controllers = [{"policy": str(policy)} for policy in to_list(policies)]
    controllers += [{"agent": agent} for agent in to_list(agents)]
    axes: list[Sequence[Any]] = [
        controllers or [{}],
        list(map(str, to_list(links))) or [None],
        *vary.values(),
    ]
    row_count = math.prod(map(len, axes))
    check_range("`vary=`, `policies=` and `links=`: their combinations", row_count, 1, MAX_ROWS)
    check_range("`seeds=`", seeds, 1, MAX_EPISODES // row_count)
    check_range("`seed=`", seed, 0, MAX_SEED - seeds)

    run_configs: list[RunConfig] = []
    labels: list[dict[str, Any]] = []
    for controller, link, *values in itertools.product(*axes):
        row_values = dict(zip(vary, values, strict=True))
        scenario_values = {key: value for key, value in row_values.items() if key != "messages"}
        options = {**controller, "link": link, "vehicles": vehicles, "area": area, "terrain": terrain}
        run_config = load_run_config(scenario, options, Overrides(scenario_values, error_context="`vary=` {key}"))
        get_backend(backend).check_agent(run_config.scenario.agent)
        run_configs.append(run_config)
        labels.append(
            {
                "policy": controller.get("policy") or run_config.scenario.agent or run_config.policy.name,
                "link": link or Timeline(run_config.scenario).links[0].name,
                "set": row_values,
            }
        )

    row_jobs = [
        (row, EpisodeBatchJob(run_config, backend, batch, labels[row]["set"].get("messages", "intact")))
        for row, run_config in enumerate(run_configs)
        for batch in _split_seeds(run_config, backend, range(seed, seed + seeds))
    ]
    batch_results = run_jobs([job for _, job in row_jobs], jobs, ray)
    directory = create_output_directory(out, f"{run_configs[0].scenario.name}-sweep")
    episodes: list[list[Episode]] = [[] for _ in run_configs]
    for index, batch_episodes in batch_results:
        row_index, _ = row_jobs[index]
        episodes[row_index] += batch_episodes
        if progress:
            progress("episodes", sum(map(len, episodes)), seeds * row_count)
    for row_episodes in episodes:
        row_episodes.sort(key=lambda episode: episode["seed"] or 0)

    rows = [
        _summarize_row(label, run_config, row_episodes) | evaluate_episodes(run_config, row_episodes, row_ordinal)
        for row_ordinal, (label, run_config, row_episodes) in enumerate(
            zip(labels, run_configs, episodes, strict=True), 1
        )
    ]
    notes = list(dict.fromkeys(note for run_config in run_configs for note in run_config.notes))
    for row_ordinal, summary_row in enumerate(rows, 1):
        if episode_count := summary_row["episodes_with_an_event_without_tokens"]:
            notes.append(f"Row {row_ordinal}: in {episode_count:,} episodes an event {NO_TOKEN_NOTE}")
    summary = {
        "format_version": 1,
        "scenario": run_configs[0].scenario.name,
        "backend": backend,
        "seed": seed,
        "rows": rows,
        "differences": _compute_paired_differences(labels, episodes, row_count // len(axes[0])),
        "notes": notes,
        "folder": str(directory),
    }
    write_csv(directory / "episodes.csv", _iterate_episode_rows(labels, episodes))
    (directory / SWEEP_FILE).write_text(json.dumps(summary, indent=2) + "\n", encoding="utf-8")
    recording_jobs = [
        save_worst_episode(run_config, row["worst"], backend, directory)
        for run_config, row in zip(run_configs, rows, strict=True)
    ]
    if record:
        for completed_count, _ in enumerate(run_jobs(recording_jobs, jobs, ray), 1):
            if progress:
                progress("recordings", completed_count, len(recording_jobs))
    return summary


def _check_messages(messages: Sequence[str], backend: str, seeds: int, record: bool) -> None:
    for mode in messages:
        if mode not in MESSAGE_MODES:
            raise InputError(f"`messages=`: {mode} is unknown. {suggest_choice(mode, list(MESSAGE_MODES))}")
        if mode != "intact" and (not get_backend(backend).is_batched or seeds < 2 or record):
            raise InputError(f"`messages=`: {mode} needs the fast backend and 2 seeds or more, and cannot be recorded")


def _split_seeds(run_config: RunConfig, backend: str, seeds: range) -> list[range]:
    """Split into batches that fit in memory, regardless of the process count. Shuffling needs two seeds in each."""
    if not get_backend(backend).is_batched:
        return [range(seed, seed + 1) for seed in seeds]
    scenario = run_config.scenario
    footprint_count = run_config.briefing.area.ground.envelope.area / scenario.sensor_radius_m**2
    cell_count = footprint_count * max(scenario.vehicles, 4)
    max_batch_size = max(int(min(_MAX_BATCH_AGENTS / scenario.vehicles, _MAX_BATCH_CELLS / cell_count)), 3)
    batch_count = math.ceil(len(seeds) / max_batch_size)
    boundaries = [len(seeds) * index // batch_count for index in range(batch_count + 1)]
    return [seeds[start:stop] for start, stop in itertools.pairwise(boundaries)]


def _get_scores(episodes: list[Episode]) -> list[float]:
    return [episode["score"] or 0.0 for episode in episodes]


def _summarize_row(label: dict[str, Any], run_config: RunConfig, episodes: list[Episode]) -> dict[str, Any]:
    means = compute_means(
        episodes, list_measure_names(run_config.briefing.task, run_config.has_agent, run_config.has_station)
    )
    return {
        **label,
        "episodes": len(episodes),
        "score": means["score"],
        "score_ci95": compute_mean_and_interval(_get_scores(episodes), 0, 1)[1],
        "bytes_on_air": means["bytes_on_air"],
        "collisions": means["collisions"],
        "means": means,
        "episodes_with_an_idle_event": sum(bool(episode["events_without_effect"]) for episode in episodes),
        "episodes_with_an_event_without_tokens": sum(bool(episode["events_without_tokens"]) for episode in episodes),
        "assumed": Timeline(run_config.scenario).assumed,
        "policy_sha256": run_config.policy.sha256,
    }


def _compute_paired_differences(
    labels: list[dict[str, Any]], episodes: list[list[Episode]], rows_per_policy: int
) -> list[dict[str, Any]]:
    """Compare each row with the first policy's under the same conditions, and that policy's rows with row 0."""
    differences = []
    for row in range(1, len(labels)):
        reference_row = row % rows_per_policy if row >= rows_per_policy else 0
        score_differences = np.subtract(_get_scores(episodes[row]), _get_scores(episodes[reference_row])).tolist()
        mean, interval = compute_mean_and_interval(score_differences, -1, 1)
        differences.append({"row": row, "against": reference_row, "score": mean, "score_ci95": interval})
    return differences


def _iterate_episode_rows(labels: list[dict[str, Any]], episodes: list[list[Episode]]) -> Iterator[list[object]]:
    columns = list(dict.fromkeys(name for row_episodes in episodes for name in row_episodes[0]))
    yield ["policy", "link", *labels[0]["set"], *columns]
    for label, row_episodes in zip(labels, episodes, strict=True):
        for episode in row_episodes:
            yield [label["policy"], label["link"], *label["set"].values(), *map(episode.get, columns)]
