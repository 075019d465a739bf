"""One socket of a session: its receive buffer, its write backpressure and its topic aliases."""

import asyncio
import time
from collections.abc import Callable, Iterator
from typing import cast

from hil.link.proxy.packets import Framer, Publish, ReceiveLimits, get_packet_type

WRITE_BUFFER_BYTES = 262_144
END_OF_STREAM = b""


class Endpoint(asyncio.Protocol):
    def __init__(self, on_input: Callable[[], None], on_backpressure_change: Callable[[], None]) -> None:
        self.transport: asyncio.Transport | None = None
        self.framer = Framer()
        self.limits = ReceiveLimits()
        self.received_aliases: dict[int, str] = {}
        self.is_write_paused = False
        self.close_reason: str | None = None
        self.last_write_at = 0.0
        self.held_bytes = 0
        """The size of the packets from this peer that are still on the link."""
        self.barrier_count = 0
        """The number of control packets from this peer, still on the link, that a PUBLISH must not overtake."""
        self._written_aliases: dict[int, str] = {}
        self._is_exhausted = False
        self._on_input = on_input
        self._on_backpressure_change = on_backpressure_change

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self.transport.set_write_buffer_limits(WRITE_BUFFER_BYTES)

    def data_received(self, data: bytes) -> None:
        self.framer.append_data(data)
        self._on_input()

    def connection_lost(self, exc: Exception | None) -> None:
        self.close_reason = str(exc or "it closed the connection")
        self._on_input()

    def pause_writing(self) -> None:
        self.is_write_paused = True
        self._on_backpressure_change()

    def resume_writing(self) -> None:
        self.is_write_paused = False
        self._on_backpressure_change()

    def read_packets(self, is_blocked: Callable[[int], bool]) -> Iterator[bytes]:
        """Yield the buffered packets, and then END_OF_STREAM once if the connection is closed.

        Args:
            is_blocked: Whether a packet of the given type must stay buffered, together with all later ones.
        """
        while self.framer.buffer and not self._is_exhausted:
            if is_blocked(get_packet_type(self.framer.buffer)):
                return
            packet = self.framer.pop_packet()
            if packet is None:
                break
            yield packet
        if self.close_reason is not None and not self._is_exhausted:
            self.discard_input()
            yield END_OF_STREAM

    def discard_input(self) -> None:
        """Make `read_packets` yield nothing more."""
        self._is_exhausted = True

    def write_packet(self, packet: bytes) -> None:
        if self.transport and not self.transport.is_closing():
            self.transport.write(packet)
            self.last_write_at = time.monotonic()

    def write_publish(self, publish: Publish) -> bool:
        """Write `publish`, with its topic name restored if the link dropped or reordered the alias definition.

        Returns:
            False, with nothing written, if the topic name makes the packet exceed the peer's Maximum Packet Size.
        """
        packet = publish.packet
        if publish.topic_alias is not None:
            if not publish.has_topic_name and self._written_aliases.get(publish.topic_alias) != publish.topic:
                packet = publish.encode_with_topic_name()
                if self.limits.max_packet_bytes is not None and len(packet) > self.limits.max_packet_bytes:
                    return False
            self._written_aliases[publish.topic_alias] = publish.topic
        self.write_packet(packet)
        return True

    def set_reading(self, is_enabled: bool) -> None:
        if not self.transport or self.transport.is_closing():
            return
        if is_enabled:
            self.transport.resume_reading()
        else:
            self.transport.pause_reading()

    def close(self) -> None:
        """Flush and close, or abort if the peer does not read."""
        if not self.transport:
            return
        if self.is_write_paused:
            self.transport.abort()
        else:
            self.transport.close()
