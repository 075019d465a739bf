"""`hil link`."""

import contextlib
from pathlib import Path
from typing import Annotated

import typer

import hil
from hil.cli import options
from hil.cli.output import Json, handle_errors, print_json, print_note, print_record
from hil.errors import InputError

app = typer.Typer(no_args_is_help=True, help="Fit, measure and size radio links.")

LinkName = Annotated[str, typer.Argument(metavar="LINK", help="A built-in name or a link profile.")]
Size = Annotated[int, typer.Option("--bytes", help="Payload of each frame.")]
Rate = Annotated[float, typer.Option("--rate", help="Frames per second from each sender.")]


@app.command("fit")
def fit_profile(
    file: Annotated[
        Path,
        typer.Argument(
            help="A .tlog, a ULog, ping output, iperf3 UDP JSON, a latency table, a Mahimahi trace or a run directory."
        ),
    ],
    column: Annotated[str | None, typer.Option(help="The table's latency column.")] = None,
    round_trip: Annotated[
        bool | None,
        typer.Option("--round-trip/--one-way", help="What the table's latencies measure. Default: from the name."),
    ] = None,
    latency_unit: Annotated[
        str | None, typer.Option(help="s, ms, us or ns. Default: from the column's name, else ms.")
    ] = None,
    time_unit: Annotated[
        str | None, typer.Option(help="s, ms, us or ns. Default: from the time column's name or magnitude, else s.")
    ] = None,
    replay: Annotated[bool, typer.Option("--replay", help="Replay the recording exactly.")] = False,
    out: Annotated[Path | None, typer.Option(help="A new file for the profile. Default: print it.")] = None,
    as_json: Json = False,
) -> None:
    """Fit a link profile to a recording."""
    with handle_errors(as_json):
        from hil.recording.directory import create_new_file
        from hil.scenario.loading import dump_yaml

        profile = hil.fit_link(
            file, column=column, replay=replay, round_trip=round_trip, latency_unit=latency_unit, time_unit=time_unit
        ).model_dump(mode="json", exclude_unset=True)
        if out:
            with create_new_file(out) as output_file:
                output_file.write(dump_yaml(profile))
            print_note(f"{profile['description']} Wrote {out}")
            for key, reason in profile["assumed"].items():
                print_note(f"Assumed, {key}: {reason}.")
    if as_json:
        print_json(profile)
    elif not out:
        print(dump_yaml(profile), end="")


@app.command("airtime")
def print_airtime(link: LinkName, size: Size, as_json: Json = False) -> None:
    """Print the time on air of one frame."""
    with handle_errors(as_json):
        result = hil.link_airtime(link, size)
    print_record(result, as_json)


@app.command("budget")
def print_budget(
    link: LinkName,
    vehicles: Annotated[int, typer.Option(help="Number of vehicles that share the link.")] = 4,
    size: Size = 16,
    rate: Rate = 1.0,
    as_json: Json = False,
) -> None:
    """Print each vehicle's maximum token rate, and the age of tokens on arrival at --rate."""
    with handle_errors(as_json):
        result = hil.link_budget(link, vehicles, size, rate)
    print_record(result, as_json)
    print_note("All vehicles are at one point, so range and terrain drop nothing. hil link coverage maps those.")


@app.command("path")
def print_path_loss(
    profile: Annotated[Path, typer.Argument(help="A table of distance_m, ground_m and optionally cover_m.")],
    frequency_mhz: Annotated[float, typer.Option(help="The carrier frequency.")],
    tx_height_m: Annotated[float, typer.Option(help="The antenna's height above the ground at the first row.")],
    rx_height_m: Annotated[float, typer.Option(help="The antenna's height above the ground at the last row.")],
    as_json: Json = False,
) -> None:
    """Print the free-space and diffraction losses over one terrain profile."""
    with handle_errors(as_json):
        result = hil.link_path(profile, frequency_mhz, tx_height_m, rx_height_m)
    print_record(result, as_json)


@app.command("coverage")
def write_coverage_map(
    scenario: options.ScenarioName,
    link: Annotated[str | None, typer.Option(help="A built-in name or a link profile, with a link budget.")] = None,
    area: options.AreaFile = None,
    terrain: Annotated[Path | None, typer.Option(help="A GeoTIFF or an SRTM .hgt file.")] = None,
    height_m: Annotated[
        float | None, typer.Option(help="The vehicle's height above the ground. Default: the lowest layer's.")
    ] = None,
    out: options.Out = None,
    as_json: Json = False,
) -> None:
    """Map the link margin from the ground station, or without one from the pads."""
    with handle_errors(as_json):
        result = hil.link_coverage(scenario, link=link, area=area, terrain=terrain, height_m=height_m, out=out)
    print_record(result, as_json)


@app.command("probe")
def probe_link(
    peer: Annotated[
        str | None,
        typer.Argument(metavar="PEER", help="HOST:PORT of the listening host, or the URL of the local radio."),
    ] = None,
    listen: Annotated[
        str | None, typer.Option(help="Respond to probes on HOST:PORT, a loopback PORT or a radio's URL.")
    ] = None,
    count: Annotated[int, typer.Option(help="Number of probes to send.")] = 600,
    size: Size = 16,
    rate: Rate = 10.0,
    out: Annotated[Path, typer.Option(help="A new CSV file, for `hil link fit`.")] = Path("probe.csv"),
    as_json: Json = False,
) -> None:
    """Measure one-way latency and loss between two hosts, over UDP or a pair of radios."""
    with handle_errors(as_json):
        if peer and not listen:
            result = hil.link_probe(peer, out, count, rate, size)
        elif listen and not peer:
            from hil.link.calibration.probe import serve_probes
            from hil.link.calibration.probe_transport import open_transport

            result = {"listened": listen}
            with (
                contextlib.closing(open_transport(listen, "--listen", True)) as transport,
                contextlib.suppress(KeyboardInterrupt),
            ):
                print_note(f"Answering probes on {transport.name}. Ctrl-C stops.")
                serve_probes(transport)
        else:
            raise InputError("give --listen HOST:PORT on the remote host, and then that HOST:PORT alone on this one")
    print_record(result, as_json)
