"""The latency of commands and of rejections at the input limits, and time and memory at ten times the job size."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np


def time_command(*arguments, statuses=(0, 1), **environment):
    """Return the wall time in seconds, and the peak resident megabytes of the largest process."""
    with tempfile.TemporaryDirectory() as directory:
        start_time = time.perf_counter()
        redirections = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        command = [sys.executable, "-m", "hil", *map(str, arguments)]
        process = subprocess.Popen(command, cwd=directory, env={**os.environ, **environment}, **redirections)
        _, status, usage = os.wait4(process.pid, 0)
        assert os.waitstatus_to_exitcode(status) in statuses, arguments
        return time.perf_counter() - start_time, usage.ru_maxrss / 1e3


def measure_latencies(directory):
    for arguments in (["--help"], ["check", "rescue"], ["list"]):
        yield " ".join(arguments), min(time_command(*arguments) for _ in range(3))
    yield (
        "run rescue, with nothing compiled",
        time_command("run", "rescue", "--backend", "builtin", NUMBA_CACHE_DIR=str(directory)),
    )
    for task in ("recon", "delivery", "rescue", "formation"):
        time_command("sweep", task, "--seeds", 4)
        yield f"sweep {task} --seeds 2000", time_command("sweep", task, "--seeds", 2000)


def measure_scaling(directory):
    def write_scenario(**fields):
        path = directory / "scenario.yaml"
        path.write_text(json.dumps({"task": "rescue", "link": "lossy20", **fields}))
        return path

    def write_latency_table(row_count):
        latencies = np.random.default_rng(0).gamma(4, 10, row_count)
        path = directory / "table.csv"
        np.savetxt(path, np.c_[np.arange(row_count) / 50, latencies], "%.3f", ",", header="time,latency")
        return path

    for scale in (1, 10):
        side_m = 300 * scale**0.5
        yield f"{scale}x seeds", time_command("sweep", "rescue", "--seeds", 1000 * scale)
        yield (
            f"{scale}x duration",
            time_command("run", write_scenario(duration_s=180 * scale, endurance_s=3600), "--backend", "builtin"),
        )
        yield (
            f"{scale}x area",
            time_command("sweep", write_scenario(area={"north_m": side_m, "east_m": side_m}), "--seeds", 200),
        )
        yield f"{scale}x file", time_command("link", "fit", write_latency_table(100_000 * scale))


def measure_rejections(directory):
    def write_file(name, content):
        path = directory / name
        path.write_text(content if isinstance(content, str) else json.dumps(content))
        return path

    def write_sparse_file(name, megabytes):
        path = write_file(name, "")
        os.truncate(path, megabytes * 10**6)
        return path

    def make_check_command(**fields):
        return "check", write_file("scenario.yaml", {"task": "rescue", **fields})

    def make_polygon(vertex_count, radius):
        angles = np.linspace(0, 2 * np.pi, vertex_count, endpoint=False)
        return radius * (1 + 0.1 * (np.arange(vertex_count) % 2))[:, None] * np.c_[np.cos(angles), np.sin(angles)]

    def write_map(vertex_count):
        return write_file(
            "map.geojson", {"type": "Polygon", "coordinates": [(make_polygon(vertex_count, 0.002) + 40).tolist()]}
        )

    aliases = "".join(f"a{n}: &a{n} [{', '.join([f'*a{n - 1}' if n else '0'] * 10)}]\n" for n in range(9))
    commands = {
        "65 vehicles": lambda: make_check_command(vehicles=65),
        "7,201 s": lambda: make_check_command(duration_s=7201),
        "an area of 19 km a side": lambda: make_check_command(area={"north_m": 19_000, "east_m": 19_000}),
        "a fence of 5,000 corners": lambda: make_check_command(fence_m=[make_polygon(5000, 5000).tolist()]),
        "1,001 events": lambda: make_check_command(events=[{"at_s": 1, "link": "blackout"}] * 1001),
        "2,100,000 values": lambda: make_check_command(sites_m=[0] * 2_100_000),
        "10,000 levels": lambda: ("check", write_file("deep.yaml", "task: " + "[" * 10_000 + "]" * 10_000)),
        "a billion values by aliases": lambda: ("check", write_file("aliases.yaml", aliases)),
        "a scenario of 17 MB": lambda: ("check", write_sparse_file("large.yaml", 17)),
        "a map of 65 MB": lambda: ("check", write_sparse_file("large.geojson", 65)),
        "a map of 210,000 points": lambda: ("check", write_map(210_000)),
        "a table of 101 MB": lambda: ("link", "fit", write_sparse_file("large.csv", 101)),
        "a log of 501 MB": lambda: ("link", "fit", write_sparse_file("large.tlog", 501)),
        "a sweep of 3,000,000 episodes": lambda: ("sweep", "rescue", "--seeds", 3_000_000),
        "a suite of 200,000 runs": lambda: (
            "suite",
            write_file("suite.yaml", {"scenarios": ["rescue", "recon"], "seeds": 100_000}),
        ),
    }
    for label, command in commands.items():
        yield f"refusing {label}", time_command(*command(), statuses=[2])


def main():
    parts = {"waits": measure_latencies, "growth": measure_scaling, "refusals": measure_rejections}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", default=",".join(parts))
    for name in parser.parse_args().parts.split(","):
        with tempfile.TemporaryDirectory() as directory:
            for label, (seconds, megabytes) in parts[name](Path(directory)):
                print(f"| {label} | {seconds:.2f} s | {megabytes:,.0f} MB |", flush=True)


if __name__ == "__main__":
    main()
