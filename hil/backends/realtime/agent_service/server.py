"""The agent's server: it accepts requests from the ground station, and runs one session at a time."""

import asyncio
import contextlib
import logging
import socket
import time

from pydantic import ValidationError

from firmware_bridge.errors import BridgeError
from hil.backends.realtime import autopilot_commands
from hil.backends.realtime.agent_log import get_agent_log_path
from hil.backends.realtime.agent_service.session import AgentSession
from hil.backends.realtime.messages import (
    REQUEST_ADAPTER,
    AgentStatus,
    FetchRequest,
    OpenRequest,
    Request,
    SessionStep,
    SyncRequest,
)
from hil.backends.realtime.preflight.checklist import AgentConfig
from hil.backends.realtime.tls import MessageStream, create_tls_context
from hil.errors import InputError

_HANDSHAKE_TIMEOUT_S = 5.0
_IDLE_TIMEOUT_S = 60.0
_CHUNK_BYTES = 65536

_log = logging.getLogger(__name__)


async def serve_ground(agent_config: AgentConfig, listener: socket.socket) -> None:
    """Serve on `listener` until cancelled. A vehicle in flight is then braked, and left to its failsafe."""
    handler = _AgentRequestHandler(agent_config)
    context = create_tls_context(agent_config.key, server_side=True)
    server = await asyncio.start_server(
        handler.handle_connection, sock=listener, ssl=context, ssl_handshake_timeout=_HANDSHAKE_TIMEOUT_S
    )
    with contextlib.closing(server):
        try:
            await asyncio.Event().wait()
        finally:
            if handler.session:
                handler.session.task.cancel()
                await asyncio.wait([handler.session.task])


class _AgentRequestHandler:
    def __init__(self, agent_config: AgentConfig) -> None:
        self.session: AgentSession | None = None
        self._agent_config = agent_config

    async def handle_connection(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with (
            contextlib.closing(MessageStream(reader, writer)) as stream,
            contextlib.suppress(OSError, EOFError, asyncio.CancelledError),
        ):
            while True:
                message = await asyncio.wait_for(stream.receive(), _IDLE_TIMEOUT_S)
                try:
                    status = await self._handle_request(REQUEST_ADAPTER.validate_json(message))
                except ValidationError:
                    status = AgentStatus(error="its agent cannot parse the request. Install the same swarm-hil version")
                except (BridgeError, InputError, OSError) as error:
                    status = AgentStatus(error=str(error))
                status.clock_s = time.monotonic()
                await stream.send(status.model_dump_json(exclude_defaults=True).encode())

    async def _handle_request(self, request: Request) -> AgentStatus:
        agent_config = self._agent_config
        vehicle_config = self._agent_config.fleet_file.fleet.vehicles[self._agent_config.vehicle]
        if isinstance(request, OpenRequest):
            return self._open_session(request)
        if isinstance(request, SyncRequest):
            if not self.session or self.session.request.run_id != request.run_id:
                return AgentStatus(completed_step=SessionStep.CLEANUP, error="its agent was restarted")
            self.session.ground_state.apply_sync(request)
            return self.session.status
        if isinstance(request, FetchRequest):
            return AgentStatus(data=await asyncio.to_thread(self._read_chunk, request))
        return await autopilot_commands.execute_request(agent_config.fleet_file, vehicle_config, request)

    def _open_session(self, request: OpenRequest) -> AgentStatus:
        if request.vehicle != self._agent_config.vehicle:
            return AgentStatus(
                error=(
                    f"the agent at that address flies vehicle {self._agent_config.vehicle + 1}. Correct the fleet file"
                )
            )
        if not self.session or self.session.request.run_id != request.run_id:
            if self.session and not self.session.task.done():
                return AgentStatus(error="its agent is busy with another run. Wait for that to end")
            _log.info("Run %s begins.", request.run_id)
            self.session = AgentSession(self._agent_config, request)
        return self.session.status

    def _read_chunk(self, request: FetchRequest) -> bytes:
        path = get_agent_log_path(
            self._agent_config.output_directory, request.run_id, self._agent_config.vehicle, request.suffix
        )
        with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
            file.seek(request.offset)
            return file.read(_CHUNK_BYTES)
        return b""
