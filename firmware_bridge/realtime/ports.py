"""Serial devices and sockets behind one interface that never blocks."""

import contextlib
import errno
import io
import os
import socket
from typing import Protocol

import serial

from firmware_bridge.errors import PortError
from firmware_bridge.realtime.urls import Url

_READ_BYTES = 65536
_CONNECT_TIMEOUT_S = 3.0
_MAX_PEERS = 128
_ERROR_HINTS = {
    errno.ENOENT: "it does not exist. Check the cable, and look in /dev/serial/by-id",
    errno.EACCES: "no permission. Join the group that owns it, usually dialout, and log in again",
    errno.EBUSY: "another program holds it. Close that, such as QGroundControl or ModemManager",
    errno.EADDRINUSE: "another program listens there. Close it, or use another port",
    errno.ECONNREFUSED: "nothing listens there. Start the other end first",
}
_ERROR_HINTS[errno.EAGAIN] = _ERROR_HINTS[errno.EBUSY]


class Port(Protocol):
    def fileno(self) -> int:
        """Return the file descriptor to wait on. It may change after a `read`."""

    def read(self) -> bytes:
        """Call when readable. Raises OSError once the device or the peer has disconnected."""

    def write(self, data: bytes) -> bool:
        """Return whether `data` was written. It is dropped if the buffer is full, since it would become stale."""

    def close(self) -> None: ...


def adopt_descriptor(descriptor: int) -> Port:
    """Return a port on a duplicate of an open byte stream's file descriptor."""
    return _StreamPort(io.FileIO(os.dup(descriptor), "r+"))


def open_port(url: Url, exclusive: bool = True) -> Port:
    try:
        if url.is_serial:
            flow_control = url.scheme == "serial_flowcontrol"
            return _StreamPort(
                serial.Serial(url.host_or_device, url.port_or_baud, rtscts=flow_control, exclusive=exclusive or None)
            )
        if url.scheme == "tcpout":
            return _StreamPort(socket.create_connection((url.host_or_device, url.port_or_baud), _CONNECT_TIMEOUT_S))
        if url.scheme == "tcpin":
            return _TcpServerPort(url)
        return _BroadcastPort(url) if url.scheme == "udp" else _UdpPort(url)
    except (OSError, ValueError) as error:
        raise PortError(f"{url} cannot be opened: {_ERROR_HINTS.get(getattr(error, 'errno', 0), error)}") from error


class _StreamPort:
    def __init__(self, stream: io.RawIOBase | socket.socket) -> None:
        if isinstance(stream, socket.socket):
            stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        os.set_blocking(stream.fileno(), False)
        self.fileno = stream.fileno
        self.close = stream.close

    def read(self) -> bytes:
        with contextlib.suppress(BlockingIOError):
            data = os.read(self.fileno(), _READ_BYTES)
            if not data:
                raise ConnectionResetError
            return data
        return b""

    def write(self, data: bytes) -> bool:
        with contextlib.suppress(OSError):
            return os.write(self.fileno(), data) == len(data)
        return False


class _TcpServerPort:
    """Accepts one connection."""

    def __init__(self, url: Url) -> None:
        self._listener = socket.create_server((url.host_or_device, url.port_or_baud))
        self._stream: _StreamPort | None = None

    def fileno(self) -> int:
        return (self._stream or self._listener).fileno()

    def read(self) -> bytes:
        if self._stream:
            return self._stream.read()
        self._stream = _StreamPort(self._listener.accept()[0])
        return b""

    def write(self, data: bytes) -> bool:
        return bool(self._stream and self._stream.write(data))

    def close(self) -> None:
        self._listener.close()
        if self._stream:
            self._stream.close()


class _UdpPort:
    """`udpout` sends to one address, and `udpin` to every address that it has received from."""

    def __init__(self, url: Url) -> None:
        address = socket.gethostbyname(url.host_or_device), url.port_or_baud
        self._peers = {address} if url.scheme == "udpout" else set()
        self._socket = socket.socket(type=socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)
        self.fileno = self._socket.fileno
        self.close = self._socket.close
        with contextlib.ExitStack() as cleanup_on_error:
            cleanup_on_error.callback(self.close)
            if self._peers:
                self._socket.connect(address)
            else:
                self._socket.bind(address)
            cleanup_on_error.pop_all()

    def read(self) -> bytes:
        with contextlib.suppress(OSError):  # As on a radio, an unreachable peer is not an error.
            data, peer = self._socket.recvfrom(_READ_BYTES)
            if len(self._peers) < _MAX_PEERS:
                self._peers.add(peer)
            return data
        return b""

    def write(self, data: bytes) -> bool:
        sent = False
        for peer in self._peers:
            with contextlib.suppress(OSError):
                sent |= bool(self._socket.sendto(data, peer))
        return sent


class _BroadcastPort:
    """Like a radio, it receives every datagram on a broadcast address except its own."""

    def __init__(self, url: Url) -> None:
        self._receive_socket = socket.socket(type=socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)
        self._send_socket = socket.socket(type=socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)
        self.fileno = self._receive_socket.fileno
        self._receive_socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._send_socket.setsockopt(socket.SOL_SOCKET, socket.SO_BROADCAST, 1)
        try:
            self._receive_socket.bind((url.host_or_device, url.port_or_baud))
            self._send_socket.connect((url.host_or_device, url.port_or_baud))
        except OSError:
            self.close()
            raise

    def read(self) -> bytes:
        with contextlib.suppress(BlockingIOError):
            data, source = self._receive_socket.recvfrom(_READ_BYTES)
            return b"" if source == self._send_socket.getsockname() else data
        return b""

    def write(self, data: bytes) -> bool:
        with contextlib.suppress(OSError):
            return bool(self._send_socket.send(data))
        return False

    def close(self) -> None:
        self._receive_socket.close()
        self._send_socket.close()
