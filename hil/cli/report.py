"""`hil report` and `hil export`."""

from pathlib import Path
from typing import Annotated

import typer

import hil
from hil.cli.output import Json, ProgressDisplay, handle_errors, print_json, print_line, print_note

DirectoryArgument = Annotated[Path, typer.Argument(metavar="DIR", help="The directory of a run, a suite or a sweep.")]


def write_report(
    directory: DirectoryArgument,
    runs: Annotated[int, typer.Option(help="Number of a suite's runs that get a page, failures first.")] = 50,
    as_json: Json = False,
) -> None:
    """Write report.html, one page that needs no network."""
    with handle_errors(as_json), ProgressDisplay("reading") as display:
        path = hil.write_report(directory, runs=runs, progress=display.update_count)
    if as_json:
        print_json({"report": str(path)})
    else:
        print_line(path)


def export_tables(
    directory: DirectoryArgument,
    out: Annotated[Path | None, typer.Option(help="A new or empty directory. Default: DIR/export.")] = None,
    as_json: Json = False,
) -> None:
    """Write CSV tables, GeoJSON tracks, and the fence as a QGroundControl plan."""
    with handle_errors(as_json):
        from hil.report.export.altitudes import list_export_notes

        files = [str(path) for path in hil.export(directory, out)]
        for note in list_export_notes(directory):
            print_note(note)
    if as_json:
        print_json({"files": files})
    else:
        for file in files:
            print_line(file)
