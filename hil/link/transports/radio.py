"""One agent's real radio: a serial modem, or UDP broadcast."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator

from firmware_bridge.errors import PortError
from firmware_bridge.realtime.ports import Port, open_port
from firmware_bridge.realtime.urls import Url
from hil.link.channel.records import NEVER, SECOND
from hil.link.codec import read_sender
from hil.link.relay.router import Router
from hil.link.transports.framing import Framer

_REOPEN_S = 0.5
_MAX_QUEUED_PAYLOADS = 1024


class RadioTransport:
    """Reopens its port automatically after a disconnection. With a `router`, it also relays its teammates' packets."""

    def __init__(self, url: Url, network: bytes, vehicle: int, fleet_size: int, router: Router | None = None) -> None:
        self.ready = asyncio.Event()
        self.framer = Framer(network)
        self.router = router
        self.last_frame_bytes = 0
        """The length of the frame that `send` last wrote."""
        self.relayed_bytes = 0
        self._relay_timer: asyncio.TimerHandle | None = None
        self._url = url
        self._peers = set(range(fleet_size)) - {vehicle}
        self._port: Port | None = None
        self._reopen_timer: asyncio.TimerHandle | None = None
        self._received: asyncio.Queue[tuple[int | None, bytes]] = asyncio.Queue(_MAX_QUEUED_PAYLOADS)

    @contextlib.asynccontextmanager
    async def open_connection(self) -> AsyncIterator[RadioTransport]:
        self._open_port()
        try:
            yield self
        finally:
            for timer in (self._reopen_timer, self._relay_timer):
                if timer:
                    timer.cancel()
            self._close_port()

    async def send(self, data: bytes, is_flooded: bool = True) -> bool:
        """Return whether `data` was written. Without `is_flooded`, no teammate relays it."""
        self.last_frame_bytes = self._write_frame(self.router.create_packet(data, is_flooded) if self.router else data)
        return self.last_frame_bytes > 0

    async def receive(self) -> tuple[int | None, bytes]:
        """Return the next payload's claimed sender, or None if that is not a peer, and the payload."""
        return await self._received.get()

    def _write_frame(self, packet: bytes) -> int:
        """Return the number of bytes written."""
        frame = self.framer.encode_frame(packet)
        return len(frame) if self._port and self._port.write(frame) else 0

    def _send_rebroadcasts(self, router: Router) -> None:
        now = time.monotonic_ns()
        self.relayed_bytes += sum(map(self._write_frame, router.pop_rebroadcasts(now)))
        if self._relay_timer:
            self._relay_timer.cancel()
        if (due := router.next_rebroadcast) < NEVER:
            delay_s = (due - now) / SECOND
            self._relay_timer = asyncio.get_running_loop().call_later(delay_s, self._send_rebroadcasts, router)

    def _open_port(self) -> None:
        self._port = open_port(self._url)
        asyncio.get_running_loop().add_reader(self._port.fileno(), self._read_port, self._port)
        self.ready.set()

    def _close_port(self) -> None:
        if self._port:
            asyncio.get_running_loop().remove_reader(self._port.fileno())
            self._port.close()
        self._port = None
        self.ready.clear()

    def _reopen_port(self) -> None:
        try:
            self._open_port()
        except PortError:
            self._reopen_timer = asyncio.get_running_loop().call_later(_REOPEN_S, self._reopen_port)

    def _read_port(self, port: Port) -> None:
        try:
            data = port.read()
        except OSError:
            self._close_port()
            self._reopen_timer = asyncio.get_running_loop().call_later(_REOPEN_S, self._reopen_port)
            return
        for packet in self.framer.feed_bytes(data):
            payload = self.router.receive_packet(packet, time.monotonic_ns()) if self.router else packet
            if payload is None:
                continue
            sender = read_sender(payload)
            with contextlib.suppress(asyncio.QueueFull):
                self._received.put_nowait((sender if sender in self._peers else None, payload))
        if self.router:
            self._send_rebroadcasts(self.router)
