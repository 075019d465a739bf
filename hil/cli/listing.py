"""`hil list`."""

import hil
from hil.cli.output import Json, handle_errors, out, print_json, print_table


def list_built_in(as_json: Json = False) -> None:
    """List the built-in backends, tasks, scenarios, suites, links, airframes, fleets, policies and recipes."""
    with handle_errors(as_json):
        entries_by_kind = hil.built_in()
    if as_json:
        print_json(entries_by_kind)
        return
    for kind, entries in entries_by_kind.items():
        out.print(kind.capitalize(), style="bold")
        print_table((f"  {name:<10}", description) for name, description in entries.items())
