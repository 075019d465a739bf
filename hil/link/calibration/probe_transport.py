"""Transports for probes: UDP between two hosts, or a pair of radios with the framing of tokens."""

import contextlib
import select
import socket
from typing import Any, Protocol

from firmware_bridge.errors import PortError
from firmware_bridge.realtime.ports import open_port
from firmware_bridge.realtime.urls import Url
from hil.errors import InputError
from hil.link.address import parse_host_port
from hil.link.transports.framing import MAX_PAYLOAD_BYTES, Framer
from hil.scenario.fleet import RADIO_SCHEMES


class ProbeTransport(Protocol):
    name: str

    def send(self, payload: bytes) -> None:
        """A listener sends to the last source address. A send error drops the payload, as on a radio."""

    def receive(self, timeout_s: float) -> list[bytes]: ...

    def close(self) -> None: ...


def open_transport(endpoint: str, option: str, listening: bool) -> ProbeTransport:
    """Open `endpoint`, which is HOST:PORT or a radio's URL. Errors name the command-line `option`."""
    try:
        if "://" in endpoint:
            return _RadioTransport(Url.parse(endpoint, RADIO_SCHEMES))
        return _UdpTransport(*parse_host_port(endpoint, option), listening)
    except (OSError, ValueError, PortError) as error:
        raise InputError(f"{option}: {endpoint}: {error}") from error


class _UdpTransport:
    def __init__(self, host: str, port: int, listening: bool) -> None:
        family, socket_type, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_DGRAM)[0]
        self._socket = socket.socket(family, socket_type)
        if listening:
            self._socket.bind(address)
            port = self._socket.getsockname()[1]
        else:
            self._socket.connect(address)
        self._peer: Any = address
        self.name = f"{host}:{port}"
        self.close = self._socket.close

    def send(self, payload: bytes) -> None:
        with contextlib.suppress(OSError):
            self._socket.sendto(payload, self._peer)

    def receive(self, timeout_s: float) -> list[bytes]:
        with contextlib.suppress(OSError):
            if select.select([self._socket], [], [], timeout_s)[0]:
                data, self._peer = self._socket.recvfrom(MAX_PAYLOAD_BYTES)
                return [data]
        return []


class _RadioTransport:
    def __init__(self, url: Url) -> None:
        self._port = open_port(url)
        self._framer = Framer(b"probe")
        self.name = str(url)
        self.close = self._port.close

    def send(self, payload: bytes) -> None:
        self._port.write(self._framer.encode_frame(payload))

    def receive(self, timeout_s: float) -> list[bytes]:
        return self._framer.feed_bytes(self._port.read()) if select.select([self._port], [], [], timeout_s)[0] else []
