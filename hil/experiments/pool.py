"""Local processes that run jobs, with a timeout on each job. They never outlive this process."""

import os
import time
from collections import deque
from collections.abc import Iterator, Sequence
from multiprocessing import connection
from typing import Any

from firmware_bridge.process_group import ProcessGroup, read_log_tail
from hil.cores import list_usable_cores
from hil.errors import InvalidRunError, TimedOutError, WorkerLostError
from hil.experiments.jobs import Job
from hil.workers import WorkerChannel


class _WorkerProcess:
    """A process that runs job after job, so that only the first pays for the start-up."""

    def __init__(self, cpu_cores: list[int]) -> None:
        self.cpu_cores = cpu_cores
        self._processes = ProcessGroup()
        self._log_path = self._processes.scratch_directory / "runner.log"
        self.channel = WorkerChannel.spawn_worker(
            self._processes, "hil.experiments.pool_main", self._log_path, *map(str, cpu_cores)
        )
        self.job_index = -1
        self.deadline = 0.0

    def start_job(self, index: int, job: Job) -> None:
        self.job_index = index
        self.deadline = time.monotonic() + job.timeout_s
        self.channel.send(job)

    def receive_result(self, job: Job) -> Any:
        """Call it when the channel is readable or the deadline has passed."""
        if not self.channel.connection.poll():
            raise TimedOutError(f"the run took longer than {job.timeout_s:g} s")
        try:
            return self.channel.receive()
        except EOFError:
            raise WorkerLostError(f"the process that ran it died: {read_log_tail(self._log_path)}") from None

    def close(self) -> None:
        self.channel.close()
        self._processes.close()


def run_locally(jobs: Sequence[Job], processes: int | None = None, pinned: bool = True) -> Iterator[tuple[int, Any]]:
    """Run `jobs`, and yield each one's index and result as it finishes.

    Args:
        jobs: A job that fails yields the result of its `handle_failure`.
        processes: How many run at once. None is one for each CPU core.
        pinned: Whether to divide the CPU cores among the processes.
    """
    cpu_cores = list_usable_cores()
    pending_jobs = deque(enumerate(jobs))
    process_count = min(processes or len(cpu_cores) or os.cpu_count() or 1, len(jobs))
    workers: list[_WorkerProcess] = []
    try:
        for index in range(process_count):
            own_cores = cpu_cores[index % len(cpu_cores) :: process_count] if cpu_cores and pinned else []
            workers.append(_WorkerProcess(own_cores))
            workers[-1].start_job(*pending_jobs.popleft())
        while workers:
            worker = _wait_for_worker(workers)
            job_index = worker.job_index
            result = None
            failure = None
            try:
                result = worker.receive_result(jobs[job_index])
            except InvalidRunError as error:
                failure = error
            if failure or not pending_jobs:  # After a failure, the process may be in any state.
                workers.remove(worker)
                worker.close()
                if pending_jobs:
                    worker = _WorkerProcess(worker.cpu_cores)
                    workers.append(worker)
            if pending_jobs:
                worker.start_job(*pending_jobs.popleft())
            yield job_index, jobs[job_index].handle_failure(failure) if failure else result
    finally:
        for worker in workers:
            worker.close()


def _wait_for_worker(workers: list[_WorkerProcess]) -> _WorkerProcess:
    """The first worker that has a result, or else the first whose deadline passes."""
    earliest = min(workers, key=lambda worker: worker.deadline)
    ready = connection.wait([worker.channel.connection for worker in workers], earliest.deadline - time.monotonic())
    return next((worker for worker in workers if worker.channel.connection in ready), earliest)
