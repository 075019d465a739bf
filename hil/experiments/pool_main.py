"""One process of the pool. Its arguments after the channel's descriptor are the CPU cores to run on."""

import contextlib
import os
import signal
import sys

from hil.errors import InputError, InvalidRunError
from hil.workers import WorkerChannel


def _serve_jobs(channel: WorkerChannel) -> None:
    while True:
        job = channel.receive()
        try:
            channel.send(job())
        except (InputError, InvalidRunError) as error:
            channel.send(error)


if __name__ == "__main__":
    if cpu_cores := set(map(int, sys.argv[2:])):
        os.sched_setaffinity(0, cpu_cores)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    with contextlib.suppress(EOFError, ConnectionError, KeyboardInterrupt):
        _serve_jobs(WorkerChannel.connect_to_parent())
