"""The ground link: length-prefixed messages over TLS 1.3, authenticated by a pre-shared key (PSK)."""

import asyncio
import ssl
from typing import Self

from hil.backends.realtime.keys import derive_key

MAX_MESSAGE_BYTES = 20_000_000
_LENGTH_BYTES = 4
_PSK_IDENTITY = "swarm-hil"


class WrongKeyError(ConnectionError):
    """The peer accepted the TCP connection, and the TLS handshake failed."""


def create_tls_context(fleet_key: str, *, server_side: bool) -> ssl.SSLContext:
    """Create a context that authenticates the peer by the fleet key alone.

    The client requires a certificate and trusts no authority, so a server cannot bypass the PSK by presenting one.
    """
    psk = derive_key(fleet_key, "ground link")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER if server_side else ssl.PROTOCOL_TLS_CLIENT)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    if server_side:
        context.num_tickets = 0
        context.set_psk_server_callback(lambda _identity: psk)
    else:
        context.check_hostname = False
        context.set_psk_client_callback(lambda _hint: (_PSK_IDENTITY, psk))
    return context


class MessageStream:
    """Frames messages on a TLS connection. Its methods raise OSError or EOFError once the connection has failed."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader = reader
        self._writer = writer

    @classmethod
    async def connect(cls, host: str, port: int, fleet_key: str) -> Self:
        """Connect to the agent at `host` and `port`. Raises WrongKeyError if the handshake fails."""
        reader, writer = await asyncio.open_connection(host, port)
        try:
            await writer.start_tls(create_tls_context(fleet_key, server_side=False))
        except (ssl.SSLError, ConnectionResetError) as error:  # An asyncio server closes without sending its alert.
            raise WrongKeyError from error
        return cls(reader, writer)

    async def send(self, message: bytes) -> None:
        self._writer.write(len(message).to_bytes(_LENGTH_BYTES) + message)
        await self._writer.drain()

    async def receive(self) -> bytes:
        size = int.from_bytes(await self._reader.readexactly(_LENGTH_BYTES))
        if size > MAX_MESSAGE_BYTES:
            raise ConnectionError(f"the message has {size:,} bytes; the limit is {MAX_MESSAGE_BYTES:,}")
        return await self._reader.readexactly(size)

    def close(self) -> None:
        """Close at once: a TLS shutdown would wait for a peer that may be unreachable."""
        self._writer.transport.abort()
