"""A run's own broker, on loopback: Mosquitto when it is installed, else amqtt."""

import asyncio
import os
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

from firmware_bridge.process_group import ProcessGroup, read_log_tail
from hil.errors import BrokerUnreachableError
from hil.link.address import BrokerAddress

_START_TIMEOUT_S = 30.0
_SBIN_PATH = "/usr/sbin:/usr/local/sbin:/opt/homebrew/sbin"  # Often missing from a non-root user's PATH.

# `user root` only keeps a Mosquitto that root started from changing user, and is ignored otherwise.
_MOSQUITTO_CONFIG = """\
listener {port} 127.0.0.1
allow_anonymous true
set_tcp_nodelay true
user root
log_type error
"""


def find_mosquitto() -> str | None:
    """Return Mosquitto's path, or None if it is not installed or HIL_BROKER is `amqtt`."""
    if os.environ.get("HIL_BROKER") == "amqtt":
        return None
    return shutil.which("mosquitto") or shutil.which("mosquitto", path=_SBIN_PATH)


class LocalBroker:
    """A broker process that keeps its address across `kill` and `start`."""

    def __init__(self, process_group: ProcessGroup, log: Path) -> None:
        self._process_group = process_group
        self._log = log
        self._process: subprocess.Popen[bytes] | None = None
        # A bound socket that does not listen reserves the port while the broker is down.
        self._reservation = socket.socket()
        self._reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._reservation.bind(("127.0.0.1", 0))
        self.address = BrokerAddress(*self._reservation.getsockname())
        if sys.platform != "linux":
            self._reservation.close()  # Only Linux lets the broker bind a port that is reserved this way.

        if mosquitto := find_mosquitto():
            config = process_group.scratch_directory / "mosquitto.conf"
            config.write_text(_MOSQUITTO_CONFIG.format(port=self.address.port))
            self.name = "mosquitto"
            self._command = [mosquitto, "-c", str(config)]
        else:
            self.name = "amqtt"
            self._command = [sys.executable, "-P", "-m", "hil.link.amqtt_main", str(self.address.port)]

    async def start(self) -> None:
        self._process = self._process_group.spawn_process(self._command, self._log)
        deadline = time.monotonic() + _START_TIMEOUT_S
        while self._process.poll() is None and time.monotonic() < deadline:
            try:
                socket.create_connection((self.address.host, self.address.port), 1).close()
            except OSError:
                await asyncio.sleep(0.01)
            else:
                return
        raise BrokerUnreachableError(f"{self.name} did not start: {read_log_tail(self._log)}")

    def kill(self) -> None:
        if self._process:
            self._process.kill()
            self._process.wait()

    def close(self) -> None:
        self.kill()
        self._reservation.close()
