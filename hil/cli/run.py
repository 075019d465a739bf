"""`hil run`."""

from typing import TYPE_CHECKING, Annotated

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

if TYPE_CHECKING:
    from hil.recording.outcome import RunStatus
    from hil.recording.result import Result


def run_scenario(
    scenario: options.ScenarioName,
    backend: options.Backend = None,
    policy: options.Policy = None,
    policy_arguments: options.PolicyArguments = None,
    agent: options.Agent = None,
    link: Annotated[str | None, typer.Option(help="A built-in name or a link profile.")] = None,
    vehicles: options.Vehicles = None,
    seed: Annotated[int | None, typer.Option(help="The seed of the world, the noise and the losses.")] = None,
    area: options.AreaFile = None,
    terrain: options.Terrain = None,
    broker: Annotated[
        str | None, typer.Option(help="mqtt:// or mqtts:// URL. Default: a broker that the run starts.")
    ] = None,
    broker_ca: options.BrokerCa = None,
    speed: Annotated[
        float | None, typer.Option(help="Speed as a multiple of real time. Default: as fast as possible.")
    ] = None,
    out: options.Out = None,
    live: Annotated[
        bool, typer.Option("--live", help="View and control the run in a browser, in real time by default.")
    ] = False,
    live_port: Annotated[
        int, typer.Option(help="The live view's port. Default: any free one.", show_default=False)
    ] = 0,
    qgc: Annotated[
        str | None,
        typer.Option(metavar="HOST:PORT", help="Send telemetry to QGroundControl, for example to 127.0.0.1:14550."),
    ] = None,
    ulog: Annotated[bool, typer.Option("--ulog", help="Keep PX4's own logs in the run directory.")] = False,
    fleet: Annotated[str | None, typer.Option(help="bench and field: a built-in name or a fleet file.")] = None,
    props_off: Annotated[bool, typer.Option("--props-off", help="bench: I confirm that no propeller is on.")] = False,
    real_flight: Annotated[bool, typer.Option("--real-flight", help="field: arm real aircraft.")] = False,
    upload_fence: Annotated[
        bool, typer.Option("--upload-fence", help="field: replace the fence for this flight.")
    ] = False,
    set_parameters: Annotated[
        bool, typer.Option("--set-parameters", help="Set unsafe failsafe parameters for this flight.")
    ] = False,
    shadow: options.Shadow = False,
    as_json: Json = False,
) -> None:
    """Run one scenario."""
    with handle_errors(as_json), ProgressDisplay("starting (the first run also compiles)") as display:
        from hil.backends.base import choose_backend, get_backend

        if backend is None and fleet is None:
            is_px4_found = get_backend(choose_backend(None)).launches_px4
            print_note(
                "Backend: sitl, since PX4 was found."
                if is_px4_found
                else "Backend: builtin, a mock autopilot, since PX4 was not found."
            )
        result = hil.run(
            scenario,
            backend=backend,
            policy=policy,
            policy_arguments=options.parse_policy_arguments(policy_arguments),
            agent=agent,
            link=link,
            vehicles=vehicles,
            seed=seed,
            area=area,
            terrain=terrain,
            broker=broker,
            broker_ca=broker_ca,
            speed=speed,
            out=out,
            live=live and (lambda address: print_note(f"Live view: {address}")),
            live_port=live_port,
            qgc=qgc,
            ulog=ulog,
            fleet=fleet,
            consent=hil.Consent(props_off, real_flight, upload_fence, set_parameters, display.ask_confirmation),
            shadow=shadow,
            progress=lambda status: display.update_progress(_format_status(status), status.task_fraction, status.phase),
        )
    print_result_and_exit(result, as_json)


def print_result_and_exit(result: Result, as_json: bool) -> None:
    from hil.recording.result import EXIT_STATUS

    for line in result.notes:
        print_note(line)
    if result.error:
        print_note(f"error: {result.error}")
    _print_summary(result, as_json)
    if as_json:
        print_json(result.model_dump())
    raise typer.Exit(EXIT_STATUS[result.verdict])


def _format_status(status: RunStatus) -> str:
    score, sent, dropped = (status.measures[name][0] for name in ("score", "tokens_sent", "tokens_dropped"))
    return (
        f"{status.phase:<8} {status.sim_seconds:4.0f} s  score {score:.2f}  {sent:.0f} tokens sent, {dropped:.0f} drops"
    )


def _print_summary(result: Result, as_json: bool) -> None:
    console = err if as_json else out
    link = result.link
    console.print(
        f"{result.verdict.upper()}  {format_value(result.name)}, seed {result.seed}",
        style=VERDICT_STYLES[result.verdict],
    )
    if not result.error:
        controller = f"policy {result.policy}"
        if result.agent:
            controller = f"agent {result.agent}, in {'lockstep' if result.agent_lockstep else 'real time'}"
        rows = [
            ("score", f"{result.score:.2f}"),
            ("flew", f"{result.vehicles} x {result.firmware} ({result.backend}), {controller}"),
            ("time", f"{result.sim_seconds:.0f} simulated s in {result.wall_seconds:.1f} s ({result.speed:.1f}x)"),
            (
                "link",
                f"{link.name}: {link.sent} sent, {link.delivered} delivered, {link.dropped} dropped, "
                f"{link.bytes_on_air} B on air",
            ),
        ]
        if link.assumed:
            rows.append(("assumed", ", ".join(link.assumed)))
        if result.phases_not_flown:
            rows.append(("not flown", ", ".join(result.phases_not_flown)))
        rows += [("by hand", change) for change in result.steered]
        rows += [("held" if expectation.held else "MISSED", str(expectation)) for expectation in result.expectations]
        print_table(rows, console=console)
    elif result.missed:
        print_table([("MISSED", missed) for missed in result.missed], console=console)
    console.print(f"Run directory: {result.folder}", soft_wrap=True)
