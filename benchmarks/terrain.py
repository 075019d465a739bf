"""Clearance on sites drawn from an elevation model, the cost of terrain, and the time to open a large file."""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
import rasterio
import yaml

import hil
from hil.backends.batch.simulator import BatchSimulator
from hil.config.run_config import load_run_config
from hil.tasks.registry import SAFETY_MEASURES

HOSTILE_POLICIES = Path(__file__).resolve().parents[1] / "tests/terrain/hostile_policies.py"
POLICIES = ("student", "scripted", f"{HOSTILE_POLICIES}:Swerver", f"{HOSTILE_POLICIES}:Diver")
TASKS = ("rescue", "recon", "delivery", "formation")
LOAD_PROGRAM = """
import re, sys, time
from hil.config.run_config import load_briefing
start_s = time.process_time()
origin = {"latitude_deg": 36.1, "longitude_deg": -86.9}
side_m = float(sys.argv[2])
load_briefing("recon", {"origin": origin, "area": {"north_m": side_m, "east_m": side_m}, "terrain": sys.argv[1]})
peak_kb = int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
end_s = time.process_time()
print(f"{side_m:g} m site: {end_s - start_s:.2f} s, {end_s:.2f} s with start-up, {peak_kb // 1024} MB")
"""


def draw_sites(model_path, count, seed):
    """Return the scenario keys of `count` default-sized sites in a model whose coordinates are degrees."""
    with rasterio.open(model_path) as dataset:
        west, south, east, north = dataset.bounds
    corners = np.random.default_rng(seed).uniform(
        (south + 0.002, west + 0.002), (north - 0.006, east - 0.006), (count, 2)
    )
    return [
        {"origin": {"latitude_deg": latitude, "longitude_deg": longitude}, "terrain": str(model_path.resolve())}
        for latitude, longitude in corners.tolist()
    ]


def create_simulator(task, keys, seed_count):
    run_config = load_run_config(task, keys)
    return BatchSimulator(
        run_config.briefing, run_config.policy.create_policy(run_config.briefing), np.arange(seed_count)
    )


def print_extremes(label, rows):
    values = {name: np.hstack([row[name] for row in rows]) for name in rows[0] if name in SAFETY_MEASURES}
    print(
        f"{label}: {len(values['collisions'])} episodes, clearance {values['min_ground_clearance_m'].min():.1f} m, "
        f"height {values['max_height_agl_m'].max():.1f} m, separation {values['min_separation_m'].min():.1f} m, "
        f"{values['ground_collisions'].sum():.0f} ground collisions, {values['fence_breaches'].sum():.0f} breaches",
        flush=True,
    )


def measure_fast_sites(sites):
    for policy in POLICIES:
        rows = []
        for index, site in enumerate(sites):
            keys = site | {"policy": policy, "wind": {"speed_mps": 4, "gust_mps": 1.5}}
            simulator = create_simulator(TASKS[index % len(TASKS)], keys, 5)
            simulator.flies_landing = True
            rows.append(simulator.run_episodes())
        print_extremes(Path(policy).name, rows)


def run_on_px4(keys):
    """Return the result, and the processor seconds of all processes for each simulated second of the task."""
    samples = []

    def record_sample(status):
        if status.phase == "task":
            processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
            samples.append((status.sim_seconds, sum(sum(process.cpu_times()[:2]) for process in processes)))

    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "site.yaml"
        path.write_text(yaml.safe_dump({"task": "rescue", "duration_s": 90, "expect": {"score": {"min": 0}}, **keys}))
        result = hil.run(path, backend="sitl", out=Path(directory) / "run", progress=record_sample)
    assert not result.error, result.error
    simulated_s, processor_s = np.subtract(samples[-1], samples[1])
    return result, processor_s / simulated_s


def measure_px4_sites(sites):
    """Fly three sites, and the first one's policy over level ground."""
    flights = [
        (Path(policy).name, site | {"policy": policy}) for site, policy in zip(sites, POLICIES[:3], strict=False)
    ]
    flights.insert(1, ("student, level", {}))
    for label, keys in flights:
        result, cost = run_on_px4(keys)
        print_extremes(f"{label}, {result.verdict}, {cost:.4f} processor s/s", [result.measures])


def measure_fast_speed(sites):
    costs = {"level": [], "terrain": []}
    for _ in range(5):
        for name, keys in (("level", {}), ("terrain", sites[0])):
            simulator = create_simulator("rescue", keys, 256)
            start_s = time.process_time()
            for _ in range(600):
                simulator.step()
            costs[name].append(time.process_time() - start_s)
    print(f"{min(costs['level']) / min(costs['terrain']):.0%} of the speed over level ground")


def measure_large_file():
    side = 16_384
    transform = rasterio.Affine(1, 0, 500_000, 0, -1, 4_003_000)
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "large.tif"
        strip = np.tile(200 + 20 * np.sin(np.arange(side, dtype="float32") / 200), (256, 1))
        with rasterio.open(path, "w", "GTiff", side, side, 1, "EPSG:32616", transform, "float32") as dataset:
            for row in range(0, side, len(strip)):
                dataset.write(strip, 1, window=((row, row + len(strip)), (0, side)))
        print(f"{path.stat().st_size / 1e9:.2f} GB, with cells of 1 m", flush=True)
        for side_m in ("300", "3000"):
            subprocess.run([sys.executable, "-c", LOAD_PROGRAM, path, side_m], check=True)


def main():
    measurements = {
        "fast-sites": measure_fast_sites,
        "px4-sites": measure_px4_sites,
        "fast-speed": measure_fast_speed,
        "large-file": lambda sites: measure_large_file(),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="An elevation model in EPSG:4326.")
    parser.add_argument("measurements", nargs="+", choices=measurements)
    parser.add_argument("--sites", type=int, default=20)
    parser.add_argument("--seed", type=int, default=2027)
    options = parser.parse_args()
    for name in options.measurements:
        measurements[name](draw_sites(options.model, options.sites, options.seed))


if __name__ == "__main__":
    main()
