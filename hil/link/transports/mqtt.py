"""One agent's MQTT connection, which reconnects automatically."""

import asyncio
import contextlib
import logging
import socket
import ssl
from collections.abc import AsyncIterator
from dataclasses import dataclass

import aiomqtt

from hil.link.address import Login
from hil.link.topics import Topics

_TIMEOUT_S = 5.0
_RETRY_S = 0.05

_log = logging.getLogger(__name__)
_log.addHandler(logging.NullHandler())


@dataclass(frozen=True)
class MqttSettings:
    port: int
    topics: Topics
    login: Login
    host: str = "127.0.0.1"
    tls: ssl.SSLContext | None = None

    def create_client(self, vehicle: int) -> aiomqtt.Client:
        return aiomqtt.Client(
            self.host,
            self.port,
            identifier=self.topics.get_client_id(vehicle),
            username=self.login.username,
            password=self.login.password,
            tls_context=self.tls,
            timeout=_TIMEOUT_S,
            logger=_log,
            socket_options=[(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)],
        )


class MqttTransport:
    def __init__(self, settings: MqttSettings, vehicle: int, fleet_size: int) -> None:
        self.ready = asyncio.Event()
        self._settings = settings
        self._vehicle = vehicle
        self._senders = {settings.topics.get_topic(peer): peer for peer in range(fleet_size) if peer != vehicle}
        self._client: aiomqtt.Client | None = None
        self._disconnected: asyncio.Future[None]
        self._received: asyncio.Queue[tuple[int | None, bytes]] = asyncio.Queue()

    @contextlib.asynccontextmanager
    async def open_connection(self) -> AsyncIterator[MqttTransport]:
        task = asyncio.create_task(self._maintain_connection())
        try:
            yield self
        finally:
            task.cancel()
            await asyncio.wait([task], timeout=0.5)

    async def send(self, data: bytes) -> bool:
        """Publish `data`, and return whether it was sent. Nothing is queued while disconnected: it would be stale."""
        if not self._client:
            return False
        # If the connection drops now, aiomqtt blocks until its timeout, which would stall the control loop.
        publishing = asyncio.create_task(self._client.publish(self._settings.topics.get_topic(self._vehicle), data))
        await asyncio.wait([publishing, self._disconnected], return_when=asyncio.FIRST_COMPLETED)
        return not publishing.cancel() and publishing.exception() is None

    async def receive(self) -> tuple[int | None, bytes]:
        """Return the next message's sender, identified by its topic, and its payload."""
        return await self._received.get()

    async def _maintain_connection(self) -> None:
        # A fleet of one also subscribes, because the runner detects a connection by its subscription.
        topics = self._senders or [self._settings.topics.get_topic(self._vehicle + 1)]
        while True:
            self._disconnected = asyncio.get_running_loop().create_future()
            with contextlib.suppress(aiomqtt.MqttError):
                # A new client each time: a reused one reports being connected too early.
                async with self._settings.create_client(self._vehicle) as client:
                    reason_codes = await client.subscribe([(topic, 0) for topic in topics])
                    if any(
                        getattr(code, "is_failure", False) for code in reason_codes
                    ):  # aiomqtt does not raise for these.
                        raise aiomqtt.MqttError("the broker refused a subscription")
                    self._client = client
                    self.ready.set()
                    async for message in client.messages:
                        self._received.put_nowait((self._senders.get(message.topic.value), message.payload))
            self._client = None
            self._disconnected.set_result(None)
            self.ready.clear()
            await asyncio.sleep(_RETRY_S)
