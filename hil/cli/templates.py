"""`hil init` and `hil schema`."""

from pathlib import Path
from typing import Annotated

import typer

import hil
from hil.cli.output import Json, handle_errors, print_json, print_record


def copy_built_in(
    name: Annotated[
        str, typer.Argument(help="A built-in scenario, suite, link, airframe or fleet, or TASK-recipe.")
    ] = "rescue",
    out: Annotated[Path | None, typer.Option(help="A new file. Default: NAME.yaml.")] = None,
    as_json: Json = False,
) -> None:
    """Write an editable copy of a built-in file."""
    with handle_errors(as_json):
        path = hil.init(name, out)
    print_record({"file": str(path)}, as_json)


def print_schema(
    kind: Annotated[
        str,
        typer.Argument(
            help="scenario, suite, link, airframe or fleet; for an agent program: briefing, sensors, finding or drop."
        ),
    ] = "scenario",
    as_json: Json = True,
) -> None:
    """Print a JSON Schema for editors."""
    with handle_errors(as_json):
        document = hil.schema(kind)
    print_json(document)
