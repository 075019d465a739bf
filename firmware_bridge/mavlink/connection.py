"""MAVLink messages to and from one autopilot, through MAVSDK."""

import asyncio
import contextlib
import functools
import logging
import os
import threading
from collections.abc import AsyncIterator, Callable
from typing import Any, Self

import mavsdk
import orjson
from mavsdk.plugins.mavlink_direct import MavlinkDirect, MavlinkMessage

from firmware_bridge.errors import SilentEndpointError

Fields = dict[str, Any]

AUTOPILOT_COMPONENT = 1
GROUND_STATION = 245, 190  # MAVSDK's default system and component id for a ground station.
MAX_CONNECTIONS = 16
"""In one process. MAVSDK 4.1 hands out 32 MAVLink channels but has memory for 16, and writes past its end."""
_POLL_S = 0.005
_free_channels = threading.Semaphore(MAX_CONNECTIONS)

_log = logging.getLogger(__name__)


def _forward_log(level: object, message: str, file: str | None, line: int) -> bool:
    _log.debug("MAVSDK: %s", message)
    return True


mavsdk.log_subscribe(_forward_log)


class Connection:
    """Sends without blocking, and calls handlers on the event loop in the order of arrival.

    MAVSDK's asyncio wrappers cost a thread hop for each send and queue without bound, so this uses
    the plugin beneath them.
    """

    @classmethod
    @contextlib.asynccontextmanager
    async def open(cls, stream: int, always_send_heartbeats: bool = False) -> AsyncIterator[Self]:
        """Open a connection. Waits while `MAX_CONNECTIONS` are open.

        Args:
            stream: The file descriptor of a MAVLink byte stream.
            always_send_heartbeats: Send them before any is received, as a board's USB port and `udpout` need.
        """
        while not _free_channels.acquire(blocking=False):
            await asyncio.sleep(_POLL_S)
        try:
            with contextlib.closing(cls(stream, always_send_heartbeats)) as connection:
                yield connection
        finally:
            _free_channels.release()

    def __init__(self, stream: int, always_send_heartbeats: bool) -> None:
        self._stream = stream
        self._write_lock = threading.Lock()  # A terminal rejects concurrent writes.
        self._loop = asyncio.get_running_loop()
        self._sdk = mavsdk.Mavsdk(mavsdk.Configuration.create_manual(*GROUND_STATION, always_send_heartbeats))
        self._direct: Any = None
        self.system: Any = None
        """For MAVSDK's plugins."""
        self.system_id = 0
        self.bytes_received = 0
        os.set_blocking(stream, False)
        self._sdk.add_any_connection("raw://")
        self._sdk.subscribe_raw_bytes_to_be_sent(self._write_bytes)
        self._loop.add_reader(stream, self._read_stream)

    async def discover_autopilot(self, timeout_s: float, system_id: int | None = None) -> None:
        """Wait for a heartbeat from `system_id`, or from any autopilot if that is None."""
        deadline = self._loop.time() + timeout_s
        while True:
            systems = [system for found_id, system in self.get_autopilots().items() if system_id in (None, found_id)]
            if systems:
                break
            if self._loop.time() > deadline:
                raise SilentEndpointError(f"no autopilot sent a heartbeat within {timeout_s:g} s")
            await asyncio.sleep(_POLL_S)
        self.system = systems[0]
        self.system_id = self.system.get_system_id()
        self._direct = MavlinkDirect(self.system)

    def get_autopilots(self) -> dict[int, Any]:
        """Return the autopilots discovered on this link, by system id."""
        return {system.get_system_id(): system for system in self._sdk.get_systems() if system.has_autopilot()}

    def subscribe_message(self, name: str, handler: Callable[[Fields], None]) -> Callable[[], None]:
        """Call `handler` with the fields of each message `name`. Returns a function that unsubscribes."""
        return self._add_subscription(name, handler, lambda message: orjson.loads(message.fields_json))

    def subscribe_all(self, handler: Callable[[str], None]) -> Callable[[], None]:
        """Call `handler` with the name of every message. Returns a function that unsubscribes."""
        return self._add_subscription("", handler, lambda message: message.message_name)

    def _add_subscription(
        self, name: str, handler: Callable[[Any], None], extract: Callable[[Any], Any]
    ) -> Callable[[], None]:
        def dispatch_message(message: Any, _: object) -> None:
            # A camera or a gimbal shares its vehicle's system id, and sends heartbeats of its own.
            if (message.system_id, message.component_id) == (self.system_id, AUTOPILOT_COMPONENT):
                self._loop.call_soon_threadsafe(handler, extract(message))

        return functools.partial(
            self._direct.unsubscribe_message, self._direct.subscribe_message(name, dispatch_message)
        )

    def send_message(self, name: str, fields: Fields) -> None:
        self._direct.send_message(MavlinkMessage(name, fields_json=orjson.dumps(fields).decode()))

    def close(self) -> None:
        self._loop.remove_reader(self._stream)
        self._sdk.destroy()

    def _read_stream(self) -> None:
        # A closed stream is not an error here: the caller's timeout reports it.
        with contextlib.suppress(OSError):
            if data := os.read(self._stream, 65536):
                self._handle_bytes(data)
                return
        self._loop.remove_reader(self._stream)

    def _handle_bytes(self, data: bytes) -> None:
        self.bytes_received += len(data)
        self._sdk.pass_received_raw_bytes(data)

    def _write_bytes(self, data: bytes) -> None:
        with self._write_lock, contextlib.suppress(OSError):
            os.write(self._stream, data)
