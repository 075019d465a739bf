"""`hil check`."""

from typing import Annotated

import typer

import hil
from hil.cli import options
from hil.cli.output import Json, handle_errors, print_json, print_note


def check_file(
    file: Annotated[str, typer.Argument(help="A built-in name or a path.")],
    area: options.AreaFile = None,
    terrain: options.Terrain = None,
    as_json: Json = False,
) -> None:
    """Validate a scenario, suite, link profile, airframe, fleet, map or policy bundle, and print it resolved."""
    with handle_errors(as_json):
        from hil.config.check import AIRFRAME_FIGURES
        from hil.scenario.loading import dump_yaml

        resolved = hil.check(file, area, terrain)
    for line in resolved.get("notes", ()):
        print_note(line)
    if as_json:
        print_json(resolved)
        return
    # The output must stay a valid file, so derived values become comments.
    resolved.pop("notes", None)
    kind = resolved.pop("kind")
    derived_keys = [key for key in ("area_m2", "cases", *AIRFRAME_FIGURES) if key in resolved]
    comments = "".join(f"# {key}: {resolved.pop(key)}\n" for key in derived_keys)
    print(dump_yaml(resolved) + comments, end="")
    print_note(f"{file} is a valid {kind}.")
