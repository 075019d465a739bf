"""Shares one MAVLink port among this user's processes.

The first process to open a port relays its bytes to and from the others, over a Unix socket that only this user can
access. Agents can thus share a link, simulated sensors can share a board's USB port, and `hil stop` works during a run.
"""

import contextlib
import fcntl
import hashlib
import os
import select
import socket
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from firmware_bridge.errors import PortError
from firmware_bridge.realtime.ports import Port, open_port
from firmware_bridge.realtime.priority import set_realtime_priority
from firmware_bridge.realtime.urls import Url

_PACKET_BYTES = 65536
_REOPEN_S = 0.5


def join_url(url: Url) -> socket.socket:
    """Return a socket that carries the port's bytes. Each write must be whole MAVLink frames."""
    return join_port(get_port_name(url), lambda: open_port(url))


def get_port_name(url: Url) -> str:
    return os.path.realpath(url.host_or_device) if url.is_serial else str(url)


def join_existing(name: str) -> socket.socket:
    """Join a port that another process must already have opened."""

    def raise_not_running() -> Port:
        raise PortError(f"{name} is not running")

    return join_port(name, raise_not_running)


def join_port(name: str, opener: Callable[[], Port]) -> socket.socket:
    """Join the port `name`. If no process serves it, open it, and serve it until its last client disconnects."""
    path = _get_socket_path(name)
    client = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    with _lock_path(path), contextlib.ExitStack() as cleanup_on_error:
        cleanup_on_error.enter_context(client)
        if client.connect_ex(str(path)):
            port = opener()
            path.unlink(missing_ok=True)
            listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
            listener.bind(str(path))
            listener.listen(128)
            client.connect(str(path))
            threading.Thread(
                target=_Hub(port, opener, listener, path).serve_clients, name="hil-hub", daemon=True
            ).start()
        cleanup_on_error.pop_all()
    return client


def acquire_lock(name: str) -> contextlib.AbstractContextManager[None]:
    """Return a blocking lock on `name`, shared among this user's processes."""
    return _lock_path(_get_socket_path(name))


@contextlib.contextmanager
def claim_exclusive(name: str) -> Iterator[None]:
    """Lock `name` or raise PortError, so that two runs that share a port never command one vehicle."""
    with _get_socket_path(name).with_suffix(".claim").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise PortError(f"{name} is in use by another run or preflight. Wait for that to end") from None
        yield


def get_flag_path(name: str) -> Path:
    """Return the path of a flag file through which this user's processes signal each other."""
    return _get_socket_path(name).with_suffix(".flag")


def _get_socket_path(name: str) -> Path:
    """Not under TMPDIR, which differs between a service and a shell."""
    directory = Path(f"/tmp/swarm-hil-{os.getuid()}")
    directory.mkdir(0o700, exist_ok=True)
    status = directory.lstat()
    if status.st_uid != os.getuid() or status.st_mode & 0o077:
        raise PortError(f"{directory} is not private to this user. Remove it")
    return directory / hashlib.sha256(name.encode()).hexdigest()[:24]


@contextlib.contextmanager
def _lock_path(path: Path) -> Iterator[None]:
    with path.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


class _Hub:
    def __init__(self, port: Port, opener: Callable[[], Port], listener: socket.socket, path: Path) -> None:
        self._port: Port | None = port
        self._opener = opener
        self._listener = listener
        self._path = path
        self._clients: list[socket.socket] = []
        self._reopen_at = 0.0

    def serve_clients(self) -> None:
        set_realtime_priority(threading.get_native_id())
        while True:
            sources: list[socket.socket | Port] = [self._listener, *self._clients]
            if self._port:
                sources.append(self._port)
            for source in select.select(sources, [], [], _REOPEN_S)[0]:
                if source is self._listener:
                    self._clients.append(self._listener.accept()[0])
                    self._clients[-1].setblocking(False)
                elif isinstance(source, socket.socket):
                    self._read_client(source)
                else:
                    self._read_port(source)
            if not self._clients and self._close_if_idle():
                return
            if not self._port and time.monotonic() > self._reopen_at:  # The device may have been reconnected.
                self._reopen_at = time.monotonic() + _REOPEN_S
                with contextlib.suppress(PortError):
                    self._port = self._opener()

    def _read_client(self, client: socket.socket) -> None:
        with contextlib.suppress(OSError):
            if data := client.recv(_PACKET_BYTES):
                if self._port:
                    self._port.write(data)
                return
        self._clients.remove(client)
        client.close()

    def _read_port(self, port: Port) -> None:
        try:
            data = port.read()
        except OSError:
            port.close()
            self._port = None
            return
        if not data:
            return
        for client in self._clients:
            with contextlib.suppress(OSError):  # A client that does not read must not block the others.
                client.send(data)

    def _close_if_idle(self) -> bool:
        with _lock_path(self._path):
            if select.select([self._listener], [], [], 0)[0]:
                return False
            self._listener.close()
            self._path.unlink(missing_ok=True)
            if self._port:
                self._port.close()
        return True
