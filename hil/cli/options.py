"""Options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

import typer

from hil.errors import InputError

ScenarioName = Annotated[str, typer.Argument(metavar="SCENARIO", help="A built-in name or a YAML file.")]
RecipeName = Annotated[str, typer.Argument(metavar="RECIPE", help="A built-in name or a YAML file.")]
Backend = Annotated[
    str | None,
    typer.Option(
        help="fast, builtin, sitl, or with --fleet bench or field. Default: sitl if PX4 is found, else builtin."
    ),
]
Policy = Annotated[str | None, typer.Option(help="A built-in name, a bundle directory or file.py:Class.")]
Agent = Annotated[
    str | None, typer.Option(metavar="COMMAND", help="Your own program, started for each vehicle in place of a policy.")
]
Vehicles = Annotated[int | None, typer.Option(help="Number of vehicles, from 1 to 64.")]
Out = Annotated[Path | None, typer.Option(help="A new or empty directory. Default: one under runs/.")]
BrokerCa = Annotated[Path | None, typer.Option(help="PEM certificate of the authority of an mqtts:// broker.")]
AreaFile = Annotated[
    Path | None, typer.Option("--area", help="GeoJSON, KML, KMZ, GPX, GeoPackage, a zipped shapefile or a .plan.")
]
Terrain = Annotated[
    str | None, typer.Option(metavar="FILE", help="A GeoTIFF or an SRTM .hgt tile, or `level` for a level site.")
]
Jobs = Annotated[int | None, typer.Option(help="Number of worker processes. Default: one for each core.")]
Ray = Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run on this Ray cluster.")]
Shadow = Annotated[bool, typer.Option("--shadow", help="field: pilots fly, and the policy is only recorded.")]
PolicyArguments = Annotated[
    list[str] | None,
    typer.Option("--policy-argument", metavar="NAME=VALUE", help="For the policy's constructor. The value is YAML."),
]
TaskFile = Annotated[str | None, typer.Option(metavar="FILE.py:NAME", help="The task's file on this computer.")]


def parse_policy_arguments(assignments: list[str] | None) -> dict[str, Any] | None:
    """Convert the `--policy-argument` options to a mapping, or to None if there is none."""
    from hil.scenario.loading import parse_yaml

    arguments = {}
    for assignment in assignments or ():
        name, _, value = (part.strip() for part in assignment.partition("="))
        if not name.isidentifier() or not value or name in arguments:
            raise InputError(f"--policy-argument: {assignment} should be NAME=VALUE, once for each name")
        arguments[name] = parse_yaml(value.encode(), f"--policy-argument {name}")
    return arguments or None
