"""The time and size of the report of a large run, and its replay error.

The teacher transmits at every decision, which gives the largest recording.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import yaml


def time_command(*arguments):
    start_time = time.perf_counter()
    process = subprocess.run([sys.executable, "-m", "hil", *map(str, arguments)], capture_output=True, text=True)
    assert process.returncode in (0, 1), process.stderr
    return time.perf_counter() - start_time, process.stdout


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--vehicles", type=int, default=32)
    parser.add_argument("--seconds", type=int, default=600)
    parser.add_argument("--policy", default="teacher")
    parser.add_argument("--backend", default="fast")
    parser.add_argument("--directory", type=Path, help="A run directory to keep, or to reuse.")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        directory = options.directory or Path(scratch, "run")
        scenario = Path(scratch, "large.yaml")
        fields = {
            "task": "rescue",
            "vehicles": options.vehicles,
            "duration_s": options.seconds,
            "area": {"north_m": 1200, "east_m": 1600},
            "link": {"name": "lossy", "rate_bps": 1e6, "delay_ms": 80, "jitter_ms": 20, "loss": 0.2, "burst_s": 0.5},
            "rules": {"people": 60, "decoys": 20},
        }
        scenario.write_text(yaml.safe_dump(fields))
        if not directory.exists():
            time_command("run", scenario, "--backend", options.backend, "--policy", options.policy, "--out", directory)
        seconds = time_command("report", directory)[0]
        megabytes = [(directory / name).stat().st_size / 1e6 for name in ("flight.mcap", "report.html")]
        print(f"recording {megabytes[0]:.1f} MB; report {megabytes[1]:.1f} MB in {seconds:.1f} s")
        seconds, output = time_command("replay", directory)
        print(f"replay in {seconds:.1f} s: {output}")


if __name__ == "__main__":
    main()
