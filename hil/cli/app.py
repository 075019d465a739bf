"""The `hil` command."""

import logging
import signal
from typing import Annotated

import typer

from hil.cli import (
    airframe,
    check,
    doctor,
    fleet,
    link,
    listing,
    proxy,
    replay,
    report,
    reproduce,
    run,
    suite,
    sweep,
    templates,
    train,
)
from hil.cli.output import SanitizedLogRecord

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
app.command("run")(run.run_scenario)
app.command("suite")(suite.run_suite)
app.command("sweep")(sweep.run_sweep)
app.command("report")(report.write_report)
app.command("replay")(replay.replay_recording)
app.command("export")(report.export_tables)
app.command("check")(check.check_file)
app.command("list")(listing.list_built_in)
app.command("init")(templates.copy_built_in)
app.command("schema")(templates.print_schema)
app.command("doctor")(doctor.check_installation)
app.command("preflight")(fleet.run_preflight)
app.command("agent")(fleet.serve_agent)
app.command("stop")(fleet.stop_vehicles)
app.command("restore")(fleet.restore_parameters)
app.command("merge")(fleet.merge_recordings)
app.command("proxy")(proxy.serve_proxy)
app.add_typer(link.app, name="link")
app.add_typer(airframe.app, name="airframe")
app.command("train")(train.train_policy)
app.command("distill")(train.distill_policy)
app.command("reproduce")(reproduce.reproduce_experiment)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        from importlib import metadata

        print(metadata.version("swarm-hil"))
        raise typer.Exit


@app.callback()
def _handle_global_options(
    _: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Test a swarm policy on real autopilots, over a modelled or real radio link."""


def main() -> None:
    # A shell starts background jobs with SIGINT ignored, and SIGTERM should run the same cleanup as SIGINT.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    logging.setLogRecordFactory(SanitizedLogRecord)
    app(prog_name="hil")
