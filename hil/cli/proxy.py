"""`hil proxy`."""

import contextlib
import gc
import time
from typing import Annotated

import typer

import hil
from hil.cli import options
from hil.cli.output import Json, handle_errors, print_note, print_record

_REPORT_INTERVAL_S = 5.0


def serve_proxy(
    broker: Annotated[str, typer.Option(help="mqtt:// or mqtts:// URL.")] = "mqtt://127.0.0.1:1883",
    listen: Annotated[str, typer.Option(help="HOST:PORT, or PORT on loopback.")] = "127.0.0.1:1884",
    link: Annotated[str, typer.Option(help="A built-in name or a link profile.")] = "lossy20",
    seed: Annotated[int, typer.Option(help="The seed of the random losses and delays.")] = 0,
    broker_ca: options.BrokerCa = None,
    as_json: Json = False,
) -> None:
    """Shape the traffic between any MQTT clients and a broker, until Ctrl-C."""
    with handle_errors(as_json), hil.Proxy(broker, link, listen=listen, seed=seed, broker_ca=broker_ca) as server:
        gc.freeze()  # A full garbage collection over Numba's objects would stall every message.
        with contextlib.suppress(KeyboardInterrupt):
            print_note(f"Listening on {server.host}:{server.port}, with {server.profile.name} before {server.broker}.")
            if server.profile.depends_on_positions:
                print_note("Clients have no positions, so all are at one point: range and terrain drop nothing.")
            previous_counters = server.counters()
            while True:
                time.sleep(_REPORT_INTERVAL_S)
                if (counters := server.counters()) != previous_counters:
                    print_note(", ".join(f"{name} {count}" for name, count in counters.items() if count))
                    previous_counters = counters
    print_record(server.counters(), as_json)
