"""`hil reproduce`: trains every variant and seed in a process pool, and reports them beside the published values."""

import contextlib
import json
import math
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from hil.errors import InputError
from hil.experiments.pool import run_locally
from hil.experiments.statistics import compute_mean_and_interval
from hil.report.page import render_page
from hil.scenario.strict import check_range
from hil.scenario.validation import suggest_choice
from hil.sequences import to_list
from hil.training.loop import Progress, read_metrics
from hil.training.recipe import Recipe
from hil.training.reproductions.experiment import Experiment, TrialResults
from hil.training.reproductions.trial import EXPERIMENTS, Trial

MAX_SEEDS = 100


def reproduce(
    name: str,
    *,
    quick: bool = False,
    seeds: int | None = None,
    methods: str | Sequence[str] = (),
    jobs: int | None = None,
    out: str | Path | None = None,
    progress: Progress | None = None,
) -> dict[str, Any]:
    """Reproduce a published result, and write `reproduction.json` and `report.html`.

    Args:
        name: A key of `EXPERIMENTS`, such as `qtran-matrix`.
        quick: Whether to use the experiment's shorter training, and one seed by default.
        seeds: The number of seeds per variant. The default is 3.
        methods: The variants to train. The default is all of them.
        jobs: The number of worker processes.
        out: The output directory. Finished trials in it are reused, and interrupted ones resume.
        progress: Called every second with a label, the steps completed and the total.

    Returns:
        The content of `reproduction.json`, with one row per variant and metric.
    """
    if name not in EXPERIMENTS:
        raise InputError(f"NAME: {name} is unknown. {suggest_choice(name, list(EXPERIMENTS))}")
    experiment = EXPERIMENTS[name]
    if seeds is None:
        seeds = 1 if quick else 3
    check_range("`seeds=`", seeds, 1, MAX_SEEDS)
    check_range("`jobs=`", 1 if jobs is None else jobs, 1, 1024)
    methods = to_list(methods)
    for method in set(methods) - set(experiment.variants):
        raise InputError(f"`methods=`: {name} has no {method}. {suggest_choice(method, list(experiment.variants))}")
    default_name = f"reproduce-{name}-quick" if quick else f"reproduce-{name}"
    directory = Path(out or Path("runs") / default_name).absolute()
    if any(directory.glob("*")) and not (directory / name).is_dir():
        raise InputError(f"`out=`: {directory} holds something else, and is never overwritten. Name a new directory")
    trials = [
        Trial(
            name,
            variant,
            Recipe(**experiment.build_recipe_fields(variant, seed, quick)),
            directory / name / f"{variant}-{seed}",
        )
        for seed in range(seeds)
        for variant in dict.fromkeys(methods or experiment.variants)
    ]
    step_counts = [getattr(trial.recipe, experiment.section).rounds + 1 for trial in trials]

    def report_progress() -> None:
        if progress:
            finished = [trial.result_path.exists() for trial in trials]
            states = zip(trials, step_counts, finished, strict=True)
            done = sum(
                step_count if is_finished else len(read_metrics(trial.directory))
                for trial, step_count, is_finished in states
            )
            progress(f"rounds; {sum(finished)} of {len(trials)} trainings finished", done, sum(step_counts))

    with _call_every_second(report_progress):
        list(run_locally([trial for trial in trials if not trial.load_result()], jobs))
    results: dict[str, list[Any]] = {}
    for trial in trials:
        results.setdefault(trial.variant, []).append(trial.load_result())
    summary = {
        "name": name,
        "quick": quick,
        "rows": _build_rows(experiment, results),
        "report": str(directory / "report.html"),
    }
    figures = experiment.plot(results)
    scripts = "elements.js", "plots.js", "experiment.js"
    context: dict[str, Any] = summary | {"title": experiment.title, "figures": figures}
    page = render_page("reproduction.html", scripts, {"figures": figures}, **context)
    (directory / "report.html").write_text(page, encoding="utf-8")
    (directory / "reproduction.json").write_text(json.dumps(summary, indent=2) + "\n", encoding="utf-8")
    return summary


@contextlib.contextmanager
def _call_every_second(callback: Callable[[], None]) -> Iterator[None]:
    def call_until_stopped() -> None:
        while not stop_event.wait(1):
            callback()

    stop_event = threading.Event()
    thread = threading.Thread(target=call_until_stopped)
    thread.start()
    try:
        yield
    finally:
        stop_event.set()
        thread.join()
    callback()


def _build_rows(experiment: Experiment, results: TrialResults) -> list[dict[str, Any]]:
    values: dict[tuple[str, str], Sequence[float]] = {
        (variant, metric): [result.metrics[metric] for result in seed_results]
        for variant, seed_results in results.items()
        for metric in seed_results[0].metrics
    }
    return [
        {
            "method": method,
            "metric": metric,
            "ours": round(float(np.mean(seed_values)), 6),
            "ci95": compute_mean_and_interval(seed_values, -math.inf, math.inf)[1]
            if np.ptp(seed_values) > 1e-9
            else None,
            "published": experiment.published.get((method, metric)),
            "seeds": len(seed_values),
            "by_seed": [round(value, 6) for value in seed_values],
        }
        for (method, metric), seed_values in {**values, **experiment.compare(results)}.items()
    ]
