"""`hil sweep`."""

from typing import Annotated, Any

import typer

import hil
from hil.cli import options
from hil.cli.output import Json, ProgressDisplay, handle_errors, print_json, print_line, print_note, print_table
from hil.errors import InputError

NameList = Annotated[
    list[str] | None, typer.Option(help="Names or paths, separated by commas. Default: the scenario's.")
]


def run_sweep(
    scenario: options.ScenarioName,
    policy: NameList = None,
    agent: Annotated[
        list[str] | None,
        typer.Option(metavar="COMMAND", help="Your own program, compared like a policy. Can be repeated."),
    ] = None,
    link: NameList = None,
    vary: Annotated[list[str] | None, typer.Option("--set", metavar="KEY=a,b", help="Vary any scenario key.")] = None,
    messages: Annotated[
        list[str] | None, typer.Option(metavar="a,b", help="On fast: any of intact, shuffled and random.")
    ] = None,
    seeds: Annotated[int, typer.Option(help="Episodes for each combination.")] = 200,
    seed: Annotated[int, typer.Option(help="The first seed.")] = 0,
    backend: Annotated[str, typer.Option(help="fast, builtin or sitl.")] = "fast",
    vehicles: options.Vehicles = None,
    area: options.AreaFile = None,
    terrain: options.Terrain = None,
    jobs: options.Jobs = None,
    ray: options.Ray = None,
    out: options.Out = None,
    record: Annotated[bool, typer.Option("--record", help="Rerun each row's worst seed, and record it.")] = False,
    as_json: Json = False,
) -> None:
    """Compare policies across links and scenario keys, on paired seeds."""
    with handle_errors(as_json), ProgressDisplay("starting") as display:
        summary = hil.sweep(
            scenario,
            policies=_split_names(policy),
            agents=agent or [],
            links=_split_names(link),
            vary=_parse_assignments(vary or []),
            messages=_split_names(messages),
            seeds=seeds,
            seed=seed,
            backend=backend,
            vehicles=vehicles,
            area=area,
            terrain=terrain,
            jobs=jobs,
            ray=ray,
            out=out,
            record=record,
            progress=display.update_count,
        )
    for line in summary["notes"]:
        print_note(line)
    if episode_count := sum(row["episodes_with_an_idle_event"] for row in summary["rows"]):
        print_note(
            f"In {episode_count} episodes an event had no observed effect. "
            "They do not count as passed; see episodes.csv."
        )
    if as_json:
        print_json(summary)
    else:
        print_sweep(summary)


def _split_names(arguments: list[str] | None) -> list[str]:
    return [name.strip() for names in arguments or () for name in names.split(",") if name.strip()]


def _parse_assignments(assignments: list[str]) -> dict[str, list[Any]]:
    from hil.scenario.loading import parse_yaml

    values_by_key: dict[str, list[Any]] = {}
    for assignment in assignments:
        key, _, values = (part.strip() for part in assignment.partition("="))
        if not key or not values or key in values_by_key:
            raise InputError(f"--set: {assignment} should be KEY=a,b, once for each key")
        values_by_key[key] = parse_yaml(f"[{values}]".encode(), f"--set {key}")
    return values_by_key


def _format_missed(row: dict[str, Any]) -> str | None:
    counts = row["missed"] | {"event without effect": row["episodes_with_an_idle_event"]}
    return ", ".join(f"{name} {count}" for name, count in counts.items() if count) or None


def print_sweep(summary: dict[str, Any]) -> None:
    def format_interval(entry: dict[str, Any], sign: str = "") -> str:
        low, high = entry["score_ci95"]
        return f"{entry['score']:{sign}.3f} ±{max(high - entry['score'], entry['score'] - low):.3f}"

    differences = {
        difference["row"]: f"{format_interval(difference, '+')} on {difference['against'] + 1}"
        for difference in summary["differences"]
    }
    rows = [
        (
            index + 1,
            row["policy"],
            row["link"],
            *row["set"].values(),
            format_interval(row),
            differences.get(index),
            row["bytes_on_air"],
            row["collisions"],
            f"{row['passed']}/{row['episodes']} ({row['pass_rate']:.0%})",
            _format_missed(row),
        )
        for index, row in enumerate(summary["rows"])
    ]
    print_table(
        rows,
        (
            "",
            "policy",
            "link",
            *summary["rows"][0]["set"],
            "score",
            "paired gain",
            "bytes",
            "collisions",
            "pass rate",
            "missed (episodes)",
        ),
    )
    print_line(
        f"Means of {summary['rows'][0]['episodes']} episodes on {summary['backend']}, with 95% intervals. "
        f"Directory: {summary['folder']}"
    )
