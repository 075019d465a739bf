"""`hil preflight`, `agent`, `stop`, `restore` and `merge`."""

import contextlib
import logging
from pathlib import Path
from typing import Annotated, Any

import typer

import hil
from hil.cli import options
from hil.cli.output import VERDICT_STYLES, Json, handle_errors, out, print_json, print_note, print_table
from hil.cli.run import print_result_and_exit
from hil.recording.result import EXIT_STATUS

FleetName = Annotated[str, typer.Argument(metavar="FLEET", help="A built-in name or a fleet file.")]
OptionalVehicle = Annotated[
    int | None, typer.Option(help="The vehicle's position in the fleet file, from 1. Default: all.")
]


def run_preflight(
    fleet: FleetName,
    scenario: Annotated[
        str | None, typer.Option(help="Also check position, bundle and inference for this scenario.")
    ] = None,
    backend: Annotated[str, typer.Option(help="bench or field, whose rules apply.")] = "bench",
    policy: options.Policy = None,
    policy_arguments: options.PolicyArguments = None,
    area: options.AreaFile = None,
    terrain: options.Terrain = None,
    shadow: options.Shadow = False,
    show_all_checks: Annotated[bool, typer.Option("--all", help="Show every check with its measured value.")] = False,
    as_json: Json = False,
) -> None:
    """Report go or no-go for each vehicle. Arms nothing, and changes no parameter."""
    with handle_errors(as_json):
        report = hil.preflight(
            fleet,
            scenario,
            backend=backend,
            policy=policy,
            policy_arguments=options.parse_policy_arguments(policy_arguments),
            area=area,
            terrain=terrain,
            shadow=shadow,
        )
    if as_json:
        print_json(report.model_dump())
    else:
        for vehicle in report.vehicles:
            style = VERDICT_STYLES[{"go": "pass", "no-go": "fail"}.get(vehicle.verdict, "invalid")]
            out.print(
                f"{vehicle.verdict.upper():<10} vehicle {vehicle.vehicle}, system {vehicle.system_id}, {vehicle.url}",
                style=style,
                soft_wrap=True,
            )
            for check in vehicle.checks:
                if show_all_checks or check.result != "go":
                    out.print(f"  {check.result:<8} {check.name}: {check.detail}", soft_wrap=True)
    raise typer.Exit(0 if report.verdict == "go" else EXIT_STATUS["invalid"])


def serve_agent(
    fleet: FleetName,
    vehicle: Annotated[int, typer.Option(help="The vehicle's position in the fleet file, from 1.")],
    listen: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="Default: the fleet's port, on loopback.")
    ] = None,
    policy: Annotated[
        str | None, typer.Option(help="The policy's local path, if it differs from the ground station's.")
    ] = None,
    task: options.TaskFile = None,
    out: Annotated[Path, typer.Option(help="The directory for each run's recording.")] = Path("agent-runs"),
) -> None:
    """Run one vehicle's agent, on its companion computer. It waits for `hil run` or `hil preflight`."""
    logging.basicConfig(format="%(message)s")
    logging.getLogger("hil.backends.realtime").setLevel(logging.INFO)

    def print_address(address: str) -> None:
        print_note(f"Vehicle {vehicle} waits for the ground on {address}. Ctrl-C stops.")

    with handle_errors(False), contextlib.suppress(KeyboardInterrupt):
        hil.serve_agent(fleet, vehicle, listen=listen, policy=policy, task=task, out=out, ready=print_address)


def stop_vehicles(
    fleet: FleetName,
    action: Annotated[str, typer.Option(help="hold, return or land.")] = "hold",
    vehicle: OptionalVehicle = None,
    as_json: Json = False,
) -> None:
    """Hold, return or land now. Without --vehicle, a vehicle whose path is blocked holds. Needs no broker or run."""
    with handle_errors(as_json):
        report = hil.stop(fleet, action, vehicle)
    _print_responses_and_exit(report, as_json)


def restore_parameters(fleet: FleetName, vehicle: OptionalVehicle = None, as_json: Json = False) -> None:
    """Restore the parameters and the fence that a run changed and could not restore."""
    with handle_errors(as_json):
        report = hil.restore(fleet, vehicle)
    _print_responses_and_exit(report, as_json)


def merge_recordings(
    directory: Annotated[Path, typer.Argument(metavar="DIR", help="The directory of a bench or field run.")],
    copies: Annotated[
        list[Path] | None,
        typer.Argument(help="Copies of the agents' --out directories. Default: fetch from the agents."),
    ] = None,
    task: options.TaskFile = None,
    as_json: Json = False,
) -> None:
    """Fetch the recordings that a run lacks, merge them and score it."""
    with handle_errors(as_json):
        result = hil.merge(directory, copies or (), task=task)
    print_result_and_exit(result, as_json)


def _print_responses_and_exit(report: dict[str, Any], as_json: bool) -> None:
    if as_json:
        print_json(report)
    else:
        print_table(
            (f"vehicle {row['vehicle']}", "done" if row["confirmed"] else "FAILED", row["answer"])
            for row in report["vehicles"]
        )
    raise typer.Exit(0 if report["confirmed"] else EXIT_STATUS["invalid"])
