"""Worker processes of this package, and the one channel through which they exchange messages with their parent.

Messages are pickled, which is safe between our own processes on a private socket pair.
"""

import asyncio
import contextlib
import sys
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Any

from firmware_bridge.process_group import ProcessGroup
from hil.cores import SINGLE_THREAD_ENVIRONMENT


class WorkerChannel:
    """One end of the connection. Use either `receive` or `receive_async`.

    Both raise EOFError once the other end has gone, and raise a message that is an exception.
    """

    def __init__(self, connection: Connection[Any, Any]) -> None:
        self.connection = connection
        self._loop: asyncio.AbstractEventLoop | None = None
        self._queue: asyncio.Queue[Any] = asyncio.Queue()

    @classmethod
    def spawn_worker(cls, processes: ProcessGroup, module: str, log_path: Path, *arguments: str) -> WorkerChannel:
        """Start `python -m MODULE DESCRIPTOR ARGUMENTS` in `processes`, and return the parent's end."""
        parent_end, child_end = Pipe()
        with child_end:
            # -P keeps the user's working directory from shadowing modules.
            command = [sys.executable, "-P", "-m", module, str(child_end.fileno()), *arguments]
            processes.spawn_process(
                command, log_path, environment=SINGLE_THREAD_ENVIRONMENT, pass_fds=[child_end.fileno()]
            )
        return cls(parent_end)

    @classmethod
    def connect_to_parent(cls) -> WorkerChannel:
        """The worker's end, in a process that `spawn_worker` started."""
        return cls(Connection(int(sys.argv[1])))

    def send(self, message: object) -> None:
        """If the other end has gone, the next receive reports that."""
        with contextlib.suppress(ConnectionError):
            self.connection.send(message)

    def receive(self) -> Any:
        return _raise_if_error(self._read_message())

    async def receive_async(self) -> Any:
        if not self._loop:
            self._loop = asyncio.get_running_loop()
            self._loop.add_reader(self.connection.fileno(), self._enqueue_message, self._loop)
        return _raise_if_error(await self._queue.get())

    def close(self) -> None:
        if self._loop:
            self._loop.remove_reader(self.connection.fileno())
        self.connection.close()

    def _enqueue_message(self, loop: asyncio.AbstractEventLoop) -> None:
        message = self._read_message()
        if isinstance(message, EOFError):
            loop.remove_reader(self.connection.fileno())
        self._queue.put_nowait(message)

    def _read_message(self) -> Any:
        try:
            return self.connection.recv()
        except EOFError, OSError:
            return EOFError("the other end of the worker channel has closed")


def _raise_if_error(message: Any) -> Any:
    if isinstance(message, Exception):
        raise message
    return message
