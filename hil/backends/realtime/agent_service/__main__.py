"""The entry point of an agent process that a run starts locally.

`python -m hil.backends.realtime.agent_service FLEET VEHICLE_INDEX OUTPUT_DIRECTORY LISTENER_FD`
"""

import asyncio
import contextlib
import signal
import socket
import sys
from pathlib import Path

from hil.backends.realtime.agent_service.server import serve_ground
from hil.backends.realtime.keys import load_fleet_key
from hil.backends.realtime.preflight.checklist import AgentConfig
from hil.config.fleets import load_fleet


async def _serve_until_terminated(fleet: str, vehicle: str, output_directory: str, descriptor: str) -> None:
    agent_config = AgentConfig(load_fleet(fleet), int(vehicle), Path(output_directory), load_fleet_key())
    server_task = asyncio.create_task(serve_ground(agent_config, socket.socket(fileno=int(descriptor))))
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, server_task.cancel)
    with contextlib.suppress(asyncio.CancelledError):
        await server_task


if __name__ == "__main__":
    asyncio.run(_serve_until_terminated(*sys.argv[1:]))
