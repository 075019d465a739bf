"""The speed, CPU use and memory of a run on PX4, by number of vehicles."""

import argparse
import contextlib
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
import yaml


def list_process_tree(process):
    with contextlib.suppress(psutil.Error):
        return [process, *process.children(recursive=True)]
    return []


def measure_run(vehicle_count, duration_s, directory):
    """Memory is the peak sum of proportional set sizes, which counts a shared page once."""
    scenario = {"task": "rescue", "vehicles": vehicle_count, "duration_s": duration_s, "link": "lossy20"}
    (directory / "scenario.yaml").write_text(yaml.safe_dump(scenario))
    command = [sys.executable, "-m", "hil", "run", "scenario.yaml", "--backend", "sitl", "--out", "run"]
    run = psutil.Popen(command, cwd=directory, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    start_time = time.monotonic()
    peak_bytes = 0
    cpu_times_s = {}
    while run.poll() is None:
        total_bytes = 0
        for process in list_process_tree(run):
            with contextlib.suppress(psutil.Error):
                total_bytes += process.memory_full_info().pss
                cpu_times_s[process.pid] = sum(process.cpu_times()[:2])
        peak_bytes = max(peak_bytes, total_bytes)
        with contextlib.suppress(psutil.TimeoutExpired):
            run.wait(1 + vehicle_count / 8)
    result = json.loads((directory / "run/result.json").read_text())
    elapsed_s = time.monotonic() - start_time
    assert not result["error"], result["error"]
    cores = sum(cpu_times_s.values()) / elapsed_s
    return (
        f"| {vehicle_count} | {result['speed']:.2f}x | {cores:.1f} | {peak_bytes / 1e6:,.0f} MB | {elapsed_s:.0f} s |"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--vehicles", default="1,8,16,32,48,64")
    parser.add_argument("--duration-s", type=int, default=10)
    options = parser.parse_args()
    print("| Vehicles | Speed | Cores in use | Memory | The whole command |")
    for vehicle_count in map(int, options.vehicles.split(",")):
        with tempfile.TemporaryDirectory() as directory:
            print(measure_run(vehicle_count, options.duration_s, Path(directory)), flush=True)


if __name__ == "__main__":
    main()
