"""The agent executes only requests that a holder of the fleet key sent, once each and in order."""

import asyncio
import contextlib
import socket
import ssl
import subprocess
from types import SimpleNamespace

import pytest
from helpers import needs_openssl

from hil.backends.realtime import autopilot_commands, tls
from hil.backends.realtime.agent_service.server import serve_ground
from hil.backends.realtime.ground.agent_client import AgentClient, AgentUnreachableError
from hil.backends.realtime.messages import AgentStatus, StopRequest
from hil.backends.realtime.preflight.checklist import AgentConfig
from hil.backends.realtime.tls import MessageStream, WrongKeyError
from hil.config.fleets import load_fleet

KEY = "0123456789abcdef"
HOST = "127.0.0.1"
HOLD = StopRequest(action="hold").model_dump_json().encode()
LAND = StopRequest(action="land").model_dump_json().encode()


@pytest.fixture
async def agent(tmp_path, monkeypatch):
    """The real server, with each stop request appended to `actions` instead of sent to an autopilot."""
    actions = []

    async def record_stop(_fleet_file, _vehicle_config, request):
        actions.append(request.action)
        return AgentStatus(answer=request.action)

    monkeypatch.setattr(autopilot_commands, "execute_request", record_stop)
    with socket.create_server((HOST, 0)) as listener:
        task = asyncio.create_task(serve_ground(AgentConfig(load_fleet("wingmen"), 0, tmp_path, KEY), listener))
        yield SimpleNamespace(port=listener.getsockname()[1], actions=actions)
        task.cancel()
        await asyncio.wait([task])


class Relay:
    """A TCP relay that records the client's bytes. After `capture_record`, the test controls what is forwarded."""

    def __init__(self, server_port):
        self.server_port = server_port
        self.client_bytes = b""
        self.captured = None
        self.server_closed = asyncio.Event()

    async def handle_connection(self, client_reader, client_writer):
        server_reader, self.server_writer = await asyncio.open_connection(HOST, self.server_port)

        async def forward_requests():
            while data := await client_reader.read(65536):
                self.client_bytes += data
                if self.captured:
                    self.captured.put_nowait(data)
                else:
                    self.server_writer.write(data)

        task = asyncio.create_task(forward_requests())
        with contextlib.closing(client_writer), contextlib.closing(self.server_writer), contextlib.suppress(OSError):
            while data := await server_reader.read(65536):
                client_writer.write(data)
        task.cancel()
        self.server_closed.set()

    async def capture_record(self, message):
        """Return the bytes that the client transmits for `message`, without forwarding them."""
        self.captured = asyncio.Queue()
        await self.stream.send(message)
        return await self.captured.get()

    async def deliver_and_close(self, data):
        """Send `data` and end-of-file to the server, and wait until it has closed the connection."""
        self.server_writer.write(data)
        self.server_writer.write_eof()
        await asyncio.wait_for(self.server_closed.wait(), 10)


@pytest.fixture
async def relay(agent):
    """A relay whose `stream` has completed one `return` request."""
    relay = Relay(agent.port)
    with contextlib.closing(await asyncio.start_server(relay.handle_connection, HOST, 0)) as server:
        relay.stream = await MessageStream.connect(HOST, server.sockets[0].getsockname()[1], KEY)
        with contextlib.closing(relay.stream):
            await relay.stream.send(StopRequest(action="return").model_dump_json().encode())
            await relay.stream.receive()
            yield relay


async def test_wrong_key_is_rejected_and_right_key_still_works(agent):
    with pytest.raises(AgentUnreachableError, match="Give it the fleet's key"):
        await AgentClient(HOST, agent.port, KEY + "0").send_request(StopRequest(action="land"))
    with contextlib.closing(AgentClient(HOST, agent.port, KEY)) as client:
        await client.send_request(StopRequest(action="hold"))
    assert agent.actions == ["hold"]


async def test_unmodified_requests_are_executed_in_order_and_encrypted(agent, relay):
    await relay.deliver_and_close(await relay.capture_record(HOLD) + await relay.capture_record(LAND))
    assert agent.actions == ["return", "hold", "land"]
    assert b"action" not in relay.client_bytes


async def test_altered_request_is_not_executed(agent, relay):
    record = await relay.capture_record(HOLD)
    # This mask turns "hold" into "land" in plain text, and under a stream cipher without authentication.
    trailer_bytes = 0 if record.endswith(HOLD) else 17  # TLS 1.3's content type and authentication tag.
    mask = (int.from_bytes(HOLD) ^ int.from_bytes(LAND)) << 8 * trailer_bytes
    await relay.deliver_and_close((int.from_bytes(record) ^ mask).to_bytes(len(record)))
    assert agent.actions == ["return"]


async def test_replayed_request_is_executed_once(agent, relay):
    record = await relay.capture_record(HOLD)
    relay.server_writer.write(record)
    await relay.stream.receive()
    await relay.deliver_and_close(record)
    assert agent.actions == ["return", "hold"]


async def test_reordered_requests_are_not_executed(agent, relay):
    first = await relay.capture_record(HOLD)
    second = await relay.capture_record(LAND)
    await relay.deliver_and_close(second + first)
    assert agent.actions == ["return"]


async def test_replayed_connection_is_not_executed(agent, relay):
    reader, writer = await asyncio.open_connection(HOST, agent.port)
    with contextlib.closing(writer), contextlib.suppress(ConnectionError):
        writer.write(relay.client_bytes)
        writer.write_eof()
        await reader.read()
    assert agent.actions == ["return"]


async def test_oversized_request_closes_the_connection(agent, relay, monkeypatch):
    monkeypatch.setattr(tls, "MAX_MESSAGE_BYTES", len(HOLD) - 1)
    await relay.deliver_and_close(await relay.capture_record(HOLD))
    assert agent.actions == ["return"]


@needs_openssl
async def test_server_with_certificate_and_no_key_is_rejected(tmp_path):
    arguments = "req -x509 -newkey ed25519 -nodes -subj /CN=agent -keyout key.pem -out certificate.pem"
    await asyncio.to_thread(
        subprocess.run, ["openssl", *arguments.split()], cwd=tmp_path, check=True, capture_output=True
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "certificate.pem", tmp_path / "key.pem")
    server = await asyncio.start_server(lambda _, writer: writer.close(), HOST, 0, ssl=context)
    with contextlib.closing(server), pytest.raises(WrongKeyError):
        await MessageStream.connect(HOST, server.sockets[0].getsockname()[1], KEY)
