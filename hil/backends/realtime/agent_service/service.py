"""`hil agent`: one vehicle's agent as a service."""

import asyncio
import socket
from collections.abc import Callable
from pathlib import Path

from hil.backends.realtime.agent_service.server import serve_ground
from hil.backends.realtime.keys import load_fleet_key
from hil.backends.realtime.preflight.checklist import AgentConfig
from hil.config.fleets import load_fleet
from hil.errors import InputError
from hil.link.address import parse_host_port


def serve_agent(
    fleet: str | Path,
    vehicle: int,
    *,
    listen: str | None = None,
    policy: str | Path | None = None,
    task: str | None = None,
    out: str | Path = "agent-runs",
    ready: Callable[[str], None] = lambda _: None,
) -> None:
    """Run one vehicle's agent, and fly each run that the ground station starts, until interrupted.

    Args:
        fleet: A built-in fleet name or a fleet file.
        vehicle: The vehicle's position in the fleet, counted from 1.
        listen: `HOST:PORT` to listen on. The default is loopback, with the port of the vehicle's `agent`.
        policy: The policy's path on this computer, if it differs from the path on the ground station.
        task: The same for a task file, as `file.py:NAME`.
        out: The directory for agent logs and ULogs.
        ready: Called with `HOST:PORT` once the server listens.
    """
    fleet_file = load_fleet(fleet)
    index = fleet_file.get_vehicle_index(vehicle)
    address = fleet_file.fleet.vehicles[index].agent
    if not address:
        raise InputError(
            f"{fleet_file.path}: vehicles[{vehicle}].agent: is missing. Add the HOST:PORT that the ground connects to"
        )
    host, port = parse_host_port(listen or str(parse_host_port(address, "agent")[1]), "`listen=`")
    try:
        Path(out).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"`out=`: {out} cannot be created: {error.strerror}. Name another directory") from error
    agent_config = AgentConfig(
        fleet_file, index, Path(out).resolve(), load_fleet_key(), str(policy) if policy else None, task
    )
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, UnicodeError) as error:
        raise InputError(f"`listen=`: cannot listen on {host}:{port}: {error}") from error
    with listener:
        ready(f"{host}:{listener.getsockname()[1]}")
        asyncio.run(serve_ground(agent_config, listener))
