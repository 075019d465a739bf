"""`hil export`."""

from pathlib import Path

from hil.recording.directory import claim_directory
from hil.recording.spreadsheet import write_csv
from hil.report.experiments import open_experiment
from hil.report.export import maps
from hil.report.export.tables import RunTables, iterate_summary_rows
from hil.report.page import to_json
from hil.report.runs import open_run, read_history, wrap_recording_errors


def export(folder: str | Path, out: str | Path | None = None) -> list[Path]:
    """Export a run as CSV, GeoJSON and a QGroundControl plan, or a suite or a sweep as `summary.csv`.

    Args:
        folder: The directory of the run, suite or sweep.
        out: The output directory, which must be new or empty. The default is `export` inside `folder`.

    Returns:
        The paths of the files that were written, sorted.

    Raises:
        InputError: `folder` is not a readable run, suite or sweep, or `out` is not empty or cannot be created.
    """
    directory = Path(folder)
    output_directory = directory / "export" if out is None else Path(out)
    experiment = open_experiment(directory)
    if experiment is not None:
        path = claim_directory(output_directory) / "summary.csv"
        write_csv(path, iterate_summary_rows(experiment))
        return [path]

    run = open_run(directory)
    history = read_history(run)
    tables = RunTables(run)
    documents = {"tracks.geojson": maps.build_tracks_geojson(run, history), "fence.plan": maps.build_fence_plan(run)}
    rows_by_file = {
        "summary.csv": tables.iterate_result_rows(),
        "tracks.csv": tables.iterate_track_rows(),
        "decisions.csv": tables.iterate_decision_rows(),
        "heard.csv": tables.iterate_inbox_rows(),
        "tokens.csv": tables.iterate_delivery_rows(),
        "events.csv": tables.iterate_event_rows(),
        "sites.csv": tables.iterate_site_rows(),
    }
    claim_directory(output_directory)
    with wrap_recording_errors(run.recording):
        for name, rows in rows_by_file.items():
            write_csv(output_directory / name, rows)
    for name, document in documents.items():
        (output_directory / name).write_bytes(to_json(document))
    return sorted(output_directory.iterdir())
