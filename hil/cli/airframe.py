"""`hil airframe`."""

from pathlib import Path
from typing import Annotated

import typer

import hil
from hil.cli.output import Json, handle_errors, print_json, print_note

app = typer.Typer(no_args_is_help=True, help="Measure how an aircraft flies.")


@app.command("fit")
def fit_airframe(
    airframe: Annotated[
        str, typer.Argument(metavar="AIRFRAME", help="An airframe or a scenario: a built-in name or a YAML file.")
    ],
    px4_parameters: Annotated[Path | None, typer.Option(help="A parameter file. Default: the scenario's.")] = None,
    ulog: Annotated[Path | None, typer.Option(help="Fit to this log. Default: fly PX4 in simulation.")] = None,
    refit: Annotated[bool, typer.Option("--refit", help="Fly even if the cache has a fit for this PX4.")] = False,
    out: Annotated[Path | None, typer.Option(help="Also write a new file, for a scenario's `response` key.")] = None,
    as_json: Json = False,
) -> None:
    """Fit the velocity response and the braking that `fast`, `builtin` and the safety filter use."""
    with handle_errors(as_json):
        from hil.scenario.loading import dump_yaml

        fit = hil.fit_airframe(airframe, px4_parameters=px4_parameters, ulog=ulog, refit=refit, out=out)
    for note in fit["notes"]:
        print_note(note)
    if as_json:
        print_json(fit)
    else:
        print(dump_yaml({key: value for key, value in fit.items() if key != "notes"}), end="")
