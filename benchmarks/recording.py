"""The overhead of recording a run, in CPU time, which is insensitive to other load.

All other work waits while the runner records. That work takes at least its CPU time divided by the number of
cores, so the printed fraction is an upper bound.
"""

import argparse
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

import hil
from hil.cores import list_usable_cores
from hil.onboard.agent_core import AgentCore
from hil.recording.recorder import Recorder
from hil.tasks.evaluator import Evaluator

RECORDING_METHODS = [
    *((Recorder, f"record_{name}") for name in ("vehicles", "decisions", "link", "airtime", "sites", "dropouts")),
    (Evaluator, "list_sites"),
    (AgentCore, "get_decision_record"),
]
recording_s = 0.0


def wrap_with_timer(function):
    def call_and_time(*arguments):
        global recording_s
        start_time = time.thread_time()
        result = function(*arguments)
        recording_s += time.thread_time() - start_time
        return result

    return call_and_time


def measure_run(backend, options, seed):
    """Return the CPU seconds of recording and of all other work during the task, and the file's megabytes."""
    samples = []

    def sample_cpu_time(status):
        if status.phase == "task" and (not samples or status.task_fraction > 0.9):
            children = psutil.Process().children(recursive=True) if backend != "fast" else []
            samples.append((recording_s, time.process_time() + sum(sum(child.cpu_times()[:2]) for child in children)))

    with tempfile.TemporaryDirectory() as output_directory:
        arguments = {"vehicles": options.vehicles, "policy": options.policy, "seed": seed}
        result = hil.run("rescue", backend=backend, out=output_directory, progress=sample_cpu_time, **arguments)
        assert not result.error, result.error
        megabytes = (Path(output_directory) / "flight.mcap").stat().st_size / 1e6
    recording, total = (last - first for first, last in zip(samples[0], samples[1], strict=True))
    return recording, (total - recording) / (1 if backend == "fast" else len(list_usable_cores())), megabytes


def measure_command_cpu_s(options):
    """On `fast`, starting Python takes longer than the flight."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    with tempfile.TemporaryDirectory() as output_directory:
        arguments = (
            "--backend",
            "fast",
            "--vehicles",
            str(options.vehicles),
            "--policy",
            options.policy,
            "--out",
            output_directory,
        )
        subprocess.run([sys.executable, "-m", "hil", "run", "rescue", *arguments], capture_output=True)
        assert (Path(output_directory) / "flight.mcap").exists()
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - sum(before[:2])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backends", default="fast,builtin,sitl")
    parser.add_argument("--vehicles", type=int, default=4)
    parser.add_argument("--policy", default="student")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    for owner, name in RECORDING_METHODS:
        setattr(owner, name, wrap_with_timer(getattr(owner, name)))
    print("| Backend | Vehicles | Policy | Recording | All else | Slower by | File |")
    for backend in options.backends.split(","):
        before_s = recording_s
        rows = [measure_run(backend, options, seed) for seed in range(options.repeats)]
        recording, other_s, megabytes = map(statistics.median, zip(*rows, strict=True))
        row_prefix = f"| {options.vehicles} | `{options.policy}`"
        print(
            f"| `{backend}` {row_prefix} | {recording:.2f} s | {other_s:.2f} s "
            f"| {recording / other_s:.1%} | {megabytes:.1f} MB |"
        )
        if backend == "fast":
            recording = (recording_s - before_s) / options.repeats
            other_s = statistics.median(measure_command_cpu_s(options) for _ in range(options.repeats)) - recording
            print(
                f"| `fast`, whole command {row_prefix} | {recording:.2f} s | {other_s:.2f} s "
                f"| {recording / other_s:.1%} | |"
            )


if __name__ == "__main__":
    main()
