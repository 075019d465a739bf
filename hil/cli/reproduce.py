"""`hil reproduce`."""

from pathlib import Path
from typing import Annotated

import typer

import hil
from hil.cli import options
from hil.cli.output import Json, format_value, print_json, print_line, print_table
from hil.cli.train import open_training_context


def reproduce_experiment(
    name: Annotated[str, typer.Argument(help="qtran-matrix, qtran-21, schednet, two-level-attention or fish.")],
    quick: Annotated[bool, typer.Option("--quick", help="One seed and a shorter training.")] = False,
    seeds: Annotated[int | None, typer.Option(help="Number of seeds. Default: 3.")] = None,
    method: Annotated[str | None, typer.Option(metavar="a,b", help="Only these variants.")] = None,
    jobs: options.Jobs = None,
    out: Annotated[Path | None, typer.Option(help="The output directory. Default: runs/reproduce-NAME.")] = None,
    as_json: Json = False,
) -> None:
    """Repeat a published experiment, and print both results side by side. The same command resumes it."""
    with open_training_context(as_json) as display:
        methods = [part.strip() for part in method.split(",")] if method else []
        summary = hil.reproduce(
            name, quick=quick, seeds=seeds, methods=methods, jobs=jobs, out=out, progress=display.update_count
        )
    if as_json:
        print_json(summary)
        return
    print_table(
        (
            (
                row["method"],
                row["metric"],
                row["ours"],
                " to ".join(map(format_value, row["ci95"] or ())),
                row["published"],
                row["seeds"],
            )
            for row in summary["rows"]
        ),
        ("method", "metric", "ours", "95% interval", "published", "seeds"),
    )
    print_line(f"Plots: {summary['report']}")
