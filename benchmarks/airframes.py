"""Fly an airframe through every task, and through a calm and a strong wind: verdict, score and energy by backend."""

import argparse
import tempfile
from pathlib import Path

import yaml

import hil

TASKS = ("rescue", "recon", "delivery", "formation")


def run_flight(options, backend, task, wind_mps):
    scenario = {
        "task": task,
        "airframe": options.airframe,
        "vehicles": options.vehicles,
        "duration_s": options.duration_s,
        "seed": options.seed,
        "area": {"north_m": 150, "east_m": 150},
        "wind": {"speed_mps": wind_mps, "gust_mps": 1 if wind_mps else 0},
    }
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "scenario.yaml"
        path.write_text(yaml.safe_dump(scenario))
        result = hil.run(path, backend=backend, out=Path(directory) / "run")
    assert not result.error, result.error
    return f"{result.verdict}, {result.score:.2f}, {result.measures['energy_wh']:.1f} Wh"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--airframe", default="hexa")
    parser.add_argument("--backends", default="fast,sitl")
    parser.add_argument("--vehicles", type=int, default=3)
    parser.add_argument("--duration-s", type=int, default=60)
    parser.add_argument("--seed", type=int, default=100)
    options = parser.parse_args()
    for task, wind_mps in (*((task, 0) for task in TASKS), ("recon", 12)):
        cells = [run_flight(options, backend, task, wind_mps) for backend in options.backends.split(",")]
        print(f"| `{task}` | {wind_mps} m/s | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
