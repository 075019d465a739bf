"""Running jobs locally or on a Ray cluster. Each Ray node needs this package, and any bundle at the same path."""

import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from hil.errors import InputError, InvalidRunError
from hil.experiments.jobs import Job, RunJob
from hil.experiments.pool import run_locally
from hil.recording.result import RESULT_FILE
from hil.scenario.strict import check_range


def _run_on_node(job: Job) -> tuple[Any, dict[str, bytes]]:
    """Return the job's result or error, and its run directory's files, since nodes share no disk with the caller."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        if isinstance(job, RunJob):
            job = replace(job, directory=Path(temporary_directory))
        try:
            ((_, result),) = run_locally([job], pinned=False)
        except (InputError, InvalidRunError) as error:
            return error, {}
        files = [path for path in Path(temporary_directory).rglob("*") if path.is_file() and path.name != RESULT_FILE]
        return result, {str(path.relative_to(temporary_directory)): path.read_bytes() for path in files}


def run_on_ray(jobs: Sequence[Job], address: str) -> Iterator[tuple[int, Any]]:
    try:
        import ray
    except ImportError:
        raise InvalidRunError("`ray=` needs Ray. In a clone, run: pip install '.[cluster]'") from None
    try:
        ray.init(address, log_to_driver=False, logging_level="ERROR")
    except (ConnectionError, ValueError, RuntimeError) as error:
        raise InvalidRunError(f"cannot reach the Ray cluster at {address}: {error}") from error
    try:
        remote_function = ray.remote(_run_on_node)
        pending = {remote_function.remote(job): index for index, job in enumerate(jobs)}
        while pending:
            (ready_reference,), _ = ray.wait(list(pending))
            index = pending.pop(ready_reference)
            result, files = ray.get(ready_reference)
            if isinstance(result, Exception):
                raise result
            job = jobs[index]
            if isinstance(job, RunJob):
                for name, content in files.items():
                    (job.directory / name).parent.mkdir(parents=True, exist_ok=True)
                    (job.directory / name).write_bytes(content)
                result.folder = str(job.directory)
                result.write(job.directory)
            yield index, result
    except ray.exceptions.RayError as error:
        raise InvalidRunError(f"the Ray cluster failed: {error}") from error
    finally:
        ray.shutdown()


def run_jobs(jobs: Sequence[Job], processes: int | None, ray_address: str | None) -> Iterator[tuple[int, Any]]:
    """Run jobs in parallel. The arguments are validated at once, and the jobs start on the first iteration.

    Args:
        jobs: Independent, picklable jobs.
        processes: The number of local worker processes. None means one for each core.
        ray_address: The Ray cluster to use instead of local processes.

    Returns:
        Each job's index and result, in order of completion.
    """
    if processes is not None:
        check_range("`jobs=`", processes, 1, 1024)
    return run_on_ray(jobs, ray_address) if ray_address else run_locally(jobs, processes)
