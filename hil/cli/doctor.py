"""`hil doctor`."""

from typing import Any

import typer

import hil
from hil.cli.output import Json, handle_errors, out, print_json, print_note, print_table
from hil.recording.result import EXIT_STATUS


def check_installation(as_json: Json = False) -> None:
    """Report what is installed, and boot PX4. Exits 3 if HIL_PX4 or PATH names a PX4 that does not boot."""
    with handle_errors(as_json):
        report = hil.doctor()
    if as_json:
        print_json(report)
    else:
        _print_report(report)
    if error := report["parts"]["px4"]["error"]:
        print_note(f"error: {error}")
        raise typer.Exit(EXIT_STATUS["invalid"])


def _print_report(report: dict[str, Any]) -> None:
    parts = report["parts"]
    out.print(f"{report['machine']}. `hil run` will use {report['default_backend']}.\n")
    print_table((name, "found" if part["found"] else "missing", part["detail"]) for name, part in parts.items())
    for name, part in parts.items():
        if not part["found"] or part.get("error"):
            out.print(f"\nGetting {name}", style="bold")
            out.print(part["install"], soft_wrap=True)
    out.print("\nPlatforms", style="bold")
    print_table(report["platforms"].items())
