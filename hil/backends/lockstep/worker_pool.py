"""The runner's worker processes: its end of them, and their main function."""

import asyncio
import math
import os
import signal
from collections.abc import Callable, Coroutine, Sequence
from pathlib import Path

from firmware_bridge.errors import BridgeError
from firmware_bridge.mavlink.connection import MAX_CONNECTIONS
from firmware_bridge.process_group import ProcessGroup, read_log_tail
from hil.backends.lockstep.messages import Request
from hil.cores import list_usable_cores
from hil.errors import InputError, InvalidRunError, WorkerLostError
from hil.workers import WorkerChannel

START_TIMEOUT_S = 600.0  # Workers report their own failures sooner. This covers a first compilation under load.
TICK_TIMEOUT_S = 30.0


class WorkerPool:
    """Each CPU core has the same number of workers, and each worker an equal partition of the vehicles."""

    def __init__(self, processes: ProcessGroup, vehicle_count: int, log_directory: Path, module: str) -> None:
        """`module` is the workers' main module, which calls `serve_runner`."""
        unpinned: Sequence[int | None] = [None] * (os.cpu_count() or 1)
        cpu_cores = list(list_usable_cores() or unpinned)[:vehicle_count]
        self.cpu_cores = cpu_cores * math.ceil(vehicle_count / len(cpu_cores) / MAX_CONNECTIONS)
        """The core to which each worker is pinned."""
        worker_count = len(self.cpu_cores)
        self._partitions = [
            slice(index * vehicle_count // worker_count, (index + 1) * vehicle_count // worker_count)
            for index in range(worker_count)
        ]
        self._log_paths = [log_directory / f"worker-{index + 1}.log" for index in range(worker_count)]
        self._channels = [WorkerChannel.spawn_worker(processes, module, path) for path in self._log_paths]

    async def request_all[Response](
        self, make_request: Callable[[slice], Request[Response]], timeout_s: float
    ) -> list[Response]:
        """Send each worker the request for its slice of the vehicles, and gather the responses in order."""
        for channel, partition in zip(self._channels, self._partitions, strict=True):
            channel.send(make_request(partition))
        responses = []
        try:
            async with asyncio.timeout(timeout_s):
                for channel in self._channels:
                    responses.append(await channel.receive_async())
        except TimeoutError:
            raise WorkerLostError(f"worker {len(responses) + 1} did not answer within {timeout_s:g} s") from None
        except EOFError:
            log_tail = read_log_tail(self._log_paths[len(responses)])
            raise WorkerLostError(f"worker {len(responses) + 1} died: {log_tail}") from None
        return responses

    async def request_per_vehicle[Entry](
        self, make_request: Callable[[slice], Request[list[Entry]]], timeout_s: float
    ) -> list[Entry]:
        """As `request_all`, where each response is a list with one entry for each vehicle."""
        return [entry for response in await self.request_all(make_request, timeout_s) for entry in response]

    def close(self) -> None:
        for channel in self._channels:
            channel.close()


async def serve_runner(host_vehicles: Callable[[WorkerChannel], Coroutine[None, None, None]]) -> None:
    """In a worker, run `host_vehicles` until the runner has gone, and send it any expected error."""
    channel = WorkerChannel.connect_to_parent()
    task = asyncio.create_task(host_vehicles(channel))
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, task.cancel)
    try:
        await task
    except (BridgeError, InputError, InvalidRunError) as error:
        channel.send(error)
    except EOFError, ConnectionError, asyncio.CancelledError:
        pass  # The runner has finished or died.
