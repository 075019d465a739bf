"""Ways to observe a run beyond its recording: the live view, a ground control station, and PX4's own logs."""

import contextlib
import socket
import sys
from collections.abc import Callable, Iterator
from operator import attrgetter
from typing import TYPE_CHECKING

from hil.backends.base import Backend, list_backend_names
from hil.config.run_config import RunConfig
from hil.errors import InputError
from hil.link.address import parse_host_port
from hil.scenario.strict import check_range

if TYPE_CHECKING:
    from hil.report.live.view import LiveView

type Live = bool | Callable[[str], None]
"""A function is given the page's address, which is otherwise printed."""


def check_monitoring(
    backend: Backend, live: Live = False, live_port: int = 0, qgc: str | None = None, ulog: bool = False
) -> None:
    """Raises InputError for an argument of `hil.run` or `hil.suite` that `backend` does not support."""
    for parameter, value, is_supported in (
        ("live", live, attrgetter("supports_live_view")),
        ("qgc", qgc, attrgetter("supports_operator")),
        ("ulog", ulog, attrgetter("supports_ulog")),
    ):
        if value and not is_supported(backend):
            names = " or ".join(list_backend_names(is_supported))
            raise InputError(f"`{parameter}=`: does not work on {backend.name}. Leave it out, or fly on {names}")
    check_range("`live_port=`", live_port, 0, 65_535)
    if live_port and not live:
        raise InputError("`live_port=`: needs `live=`. Add it")


@contextlib.contextmanager
def open_live_view(run_config: RunConfig, backend: Backend, live: Live, port: int) -> Iterator[LiveView]:
    from hil.report.live.server import serve_live_view
    from hil.report.live.view import LiveView

    view = LiveView(run_config, backend.name)
    if not backend.supports_operator:
        view.overrides.disabled_reason = f"{backend.name} can be watched, but not steered"
    elif run_config.has_agent:
        view.overrides.disabled_reason = "an agent program can be watched, but not steered"
    with serve_live_view(view, port) as address:
        if callable(live):
            live(address)
        else:
            print(f"Live view: {address}", file=sys.stderr, flush=True)
        yield view


def resolve_station_address(text: str) -> tuple[str, int]:
    """The IPv4 address and port for `HOST:PORT`."""
    host, port = parse_host_port(text, "`qgc=`")
    check_range("`qgc=`: its port", port, 1, 65_535)
    try:
        return socket.gethostbyname(host), port
    except (OSError, UnicodeError) as error:
        raise InputError(f"`qgc=`: {host} has no IPv4 address. Give one, as in 127.0.0.1:14550") from error
