"""`hil suite`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

import hil
from hil.cli import options
from hil.cli.output import (
    VERDICT_STYLES,
    Json,
    ProgressDisplay,
    err,
    format_value,
    handle_errors,
    out,
    print_json,
    print_note,
    print_table,
)

_MAX_LISTED_RUNS_PER_GROUP = 3


def run_suite(
    name: Annotated[str, typer.Argument(metavar="SUITE", help="A built-in name or a YAML file.")],
    backend: options.Backend = None,
    policy: options.Policy = None,
    policy_arguments: options.PolicyArguments = None,
    agent: options.Agent = None,
    jobs: options.Jobs = None,
    ray: options.Ray = None,
    junit: Annotated[Path | None, typer.Option(help="Also write the JUnit XML here.")] = None,
    baseline: Annotated[
        Path | None, typer.Option(help="An earlier suite's directory. A significant drop fails.")
    ] = None,
    out: options.Out = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Reuse the finished runs in --out whose code is unchanged.")
    ] = False,
    ulog: Annotated[bool, typer.Option("--ulog", help="Keep PX4's own logs in each run directory.")] = False,
    as_json: Json = False,
) -> None:
    """Run many scenarios, and give one verdict."""
    with handle_errors(as_json), ProgressDisplay("starting") as display:
        from hil.recording.result import EXIT_STATUS

        summary = hil.suite(
            name,
            backend=backend,
            policy=policy,
            policy_arguments=options.parse_policy_arguments(policy_arguments),
            agent=agent,
            jobs=jobs,
            ray=ray,
            junit=junit,
            baseline=baseline,
            out=out,
            resume=resume,
            ulog=ulog,
            progress=display.update_count,
        )
    _print_summary(summary, as_json)
    if as_json:
        print_json(summary)
    raise typer.Exit(EXIT_STATUS[summary["verdict"]])


def _format_mean_expectations(group: dict[str, Any]) -> str:
    from hil.recording.result import Expectation

    expectations = map(Expectation.model_validate, group["mean_expectations"])
    return "; ".join(f"{expectation} {'held' if expectation.held else 'MISSED'}" for expectation in expectations)


def _describe_comparison(comparison: dict[str, Any]) -> str:
    if comparison["dropped"]:
        return "DROPPED"
    return "held" if comparison["enough_pairs"] else "too few seeds"


def _print_summary(summary: dict[str, Any], as_json: bool) -> None:
    console = err if as_json else out
    columns = ("verdict", "scenario", "policy", "link", "pass_rate", "score")
    for line in summary["notes"]:
        print_note(line)
    rows: list[Sequence[object]] = [
        [*(group[column] for column in columns), _format_mean_expectations(group)] for group in summary["groups"]
    ]
    print_table(rows, (*columns, "bounded means" if any(row[-1] for row in rows) else ""), console)
    for group in summary["groups"]:
        if group["pass_rate_missed"] or group["verdict"] == "invalid":
            unsuccessful_runs = [run for run in group["runs"] if run["verdict"] != "pass"]
            for run in unsuccessful_runs[:_MAX_LISTED_RUNS_PER_GROUP]:
                console.print(f"{run['folder']}: {run['error'] or '; '.join(run['missed'])}", soft_wrap=True)
    if summary["baseline"]:
        rows = [
            (comparison["group"], comparison["pairs"], comparison["score_change"], _describe_comparison(comparison))
            for comparison in summary["baseline"]
        ]
        print_table(rows, ("against the baseline", "pairs", "score change", ""), console)
    template = "{name}: {cases} runs on {backend} in {wall_seconds:.0f} s. Directory: {folder}"
    line = format_value(template.format(**summary))
    console.print(f"{summary['verdict'].upper()}  {line}", style=VERDICT_STYLES[summary["verdict"]], soft_wrap=True)
