"""`hil replay`."""

from pathlib import Path
from typing import Annotated, Any

import typer

import hil
from hil.cli import options
from hil.cli.output import (
    VERDICT_STYLES,
    Json,
    err,
    format_value,
    handle_errors,
    out,
    print_json,
    print_note,
    print_table,
)

_MAX_LISTED_DIVERGENCES = 12


def replay_recording(
    directory: Annotated[Path, typer.Argument(metavar="DIR", help="The directory of a run.")],
    policy: Annotated[str | None, typer.Option(help="Another policy. Default: the recorded one.")] = None,
    policy_arguments: options.PolicyArguments = None,
    task: options.TaskFile = None,
    as_json: Json = False,
) -> None:
    """Feed a recording to a policy, and show where its actions diverge from the recorded ones."""
    with handle_errors(as_json):
        from hil.recording.result import EXIT_STATUS

        comparison = hil.replay(
            directory, policy, policy_arguments=options.parse_policy_arguments(policy_arguments), task=task
        )
    for line in comparison["notes"]:
        print_note(line)
    _print_summary(comparison, as_json)
    if as_json:
        print_json(comparison)
    raise typer.Exit(EXIT_STATUS[comparison["verdict"]])


def _print_summary(comparison: dict[str, Any], as_json: bool) -> None:
    console = err if as_json else out
    divergences = comparison["partings"]
    if divergences:
        headline = "PARTED"
    elif comparison["tokens_misstamped"]:
        headline = "MISSTAMPED"
    else:
        headline = "SAME"
    line = "{policy} on the recording of {recorded_policy}: {decisions_parted:,} of {decisions:,} decisions differ"
    style = "bold" if divergences and comparison["verdict"] == "pass" else VERDICT_STYLES[comparison["verdict"]]
    console.print(f"{headline}  {line.format(**comparison)}", style=style, soft_wrap=True)
    if comparison["max_action_difference"] is None:
        console.print("At some decision, only one of the two goals is finite.")
    else:
        difference = format_value(comparison["max_action_difference"])
        distance_m = format_value(comparison["max_goal_distance_m"])
        unit = {"goal": "map units", "goal_3d": "map units or metres of height"}.get(comparison["action"], "m/s")
        console.print(f"Largest difference: {difference} {unit}; the goals are at most {distance_m} m apart.")
    if misstamped_count := comparison["tokens_misstamped"]:
        console.print(
            f"{misstamped_count:,} held tokens have a different round than the link delivered.", soft_wrap=True
        )
    if divergences:
        rows = [divergence.values() for divergence in divergences[:_MAX_LISTED_DIVERGENCES]]
        print_table(rows, ("vehicle", "from (s)", "to (s)", "decisions", "goals apart (m)"), console)
    if len(divergences) > _MAX_LISTED_DIVERGENCES:
        console.print(f"and {len(divergences) - _MAX_LISTED_DIVERGENCES:,} more, which --json lists.")
