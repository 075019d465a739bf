"""`hil report`."""

import os
from collections.abc import Callable
from pathlib import Path
from urllib.parse import quote

from hil.errors import InputError
from hil.recording.result import RESULT_FILE
from hil.report.experiments import ExperimentSummary, open_experiment
from hil.report.figures.scores import plot_scores
from hil.report.page import render_page
from hil.report.run_page import render_run_page
from hil.report.runs import open_run
from hil.scenario.strict import check_range

REPORT_FILE = "report.html"
MAX_RUN_PAGES = 100_000


def write_report(
    folder: str | Path, *, runs: int = 50, progress: Callable[[str, int, int], None] | None = None
) -> Path:
    """Write a self-contained `report.html` for a run, a suite or a sweep. An existing report is replaced.

    Args:
        folder: The directory of the run, suite or sweep. The report is written into it.
        runs: For a suite or a sweep, the maximum number of runs that get their own page, from 0 to 100,000.
            Runs that did not pass come first.
        progress: Called after each run's page with a label, the number of pages done and their total.

    Returns:
        The path of `report.html`.

    Raises:
        InputError: The directory is not a readable run, suite or sweep, or the report cannot be written.
    """
    directory = Path(folder)
    check_range("`runs=`", runs, 0, MAX_RUN_PAGES)
    experiment = open_experiment(directory)
    if experiment is None:
        return _write_page(directory, render_run_page(open_run(directory)))

    recorded_runs = [run for row in experiment.rows for run in row.runs if run.folder]
    links = {run.folder: f"{quote(run.folder)}/{RESULT_FILE}" for run in recorded_runs}
    notes = list(experiment.notes)
    selected_runs = sorted(recorded_runs, key=lambda run: run.verdict == "pass")[:runs]
    for done_count, run in enumerate(selected_runs, 1):
        try:
            _write_page(directory / run.folder, render_run_page(open_run(directory / run.folder)))
            links[run.folder] = f"{quote(run.folder)}/{REPORT_FILE}"
        except InputError as error:
            notes.append(f"No page: {error}")
        if progress:
            progress("run pages", done_count, len(selected_runs))
    omitted_count = len(recorded_runs) - len(selected_runs)
    if omitted_count:
        notes.append(f"{omitted_count:,} runs link to their {RESULT_FILE}. Raise --runs to give them pages.")
    return _write_page(directory, _render_experiment_page(experiment, links, notes))


def _render_experiment_page(experiment: ExperimentSummary, links: dict[str, str], notes: list[str]) -> str:
    figures = plot_scores(experiment.rows)
    matrix: dict[tuple[str, str], dict[str, object]] = {}
    for row in experiment.rows:
        matrix.setdefault((row.scenario, row.policy), {})[row.link] = row
    return render_page(
        "experiment.html",
        ("elements.js", "plots.js", "experiment.js"),
        {"figures": figures},
        experiment=experiment,
        matrix=matrix,
        columns=list(dict.fromkeys(row.link for row in experiment.rows)),
        figures=figures,
        links=links,
        notes=notes,
    )


def _write_page(directory: Path, page: str) -> Path:
    """Write `page` as the report in `directory`, and replace any earlier one atomically."""
    path = directory / REPORT_FILE
    temporary_path = directory / f"{REPORT_FILE}.{os.getpid()}.part"
    try:
        with temporary_path.open("x", encoding="utf-8", errors="replace") as file:
            file.write(page)
        return temporary_path.replace(path)
    except OSError as error:
        raise InputError(f"{path}: cannot be written: {error.strerror}. Use a writable copy") from error
    finally:
        if temporary_path.exists():
            temporary_path.unlink()
