"""Random scenarios with faults and no-fly zones: flat batteries, and agreement of `fast` with `builtin`."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import yaml

import hil

SAFETY_METRICS = ("min_separation_m", "collisions", "fence_breaches", "flat_batteries", "failsafes")
FAULTS = ("gps_off", "gps_drift", "motor_failure", "battery_drain", "agent_crash", "agent_hang", "babble")


def draw_scenario(random: np.random.Generator) -> dict:
    north_m, east_m = random.integers(120, 400, 2).tolist()
    duration_s = int(random.integers(40, 120))
    vehicle_count = int(random.integers(2, 7))
    zones = []
    for _ in range(random.integers(1, 3)):
        south, west = (random.uniform((0.2, -0.3), (0.8, 0.5)) * (north_m, east_m)).tolist()
        north = south + float(random.uniform(10, 40))
        east = west + float(random.uniform(0.2, 0.8)) * east_m
        zones.append([[south, west], [north, west], [north, east], [south, east]])
    events = []
    for vehicle in random.choice(vehicle_count, random.integers(1, 3), replace=False).tolist():
        event = {
            "at_s": int(random.integers(duration_s - 10)),
            "vehicle": vehicle + 1,
            "fault": str(random.choice(FAULTS)),
        }
        if event["fault"] == "battery_drain":
            event["remaining_s"] = int(random.integers(10, 60))
        events.append(event)
    return {
        "task": str(random.choice(["recon", "delivery", "rescue", "formation"])),
        "policy": str(random.choice(["scripted", "student"])),
        "seed": int(random.integers(10**6)),
        "vehicles": vehicle_count,
        "duration_s": duration_s,
        "endurance_s": int(random.integers(90, 260)),
        "top_speed_mps": int(random.integers(4, 13)),
        "area": {"north_m": north_m, "east_m": east_m},
        "no_fly_m": zones,
        "wind": {"speed_mps": float(random.uniform(0, 8)), "from_deg": float(random.uniform(0, 360)), "gust_mps": 1},
        "events": events,
    }


def get_safety_verdict(result) -> list[str]:
    if result.error:
        return [result.error.split(":")[0]]
    return [bound.measure for bound in result.expectations if not bound.held and bound.measure in SAFETY_METRICS]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scenarios", type=int, default=200)
    parser.add_argument("--compared", type=int, default=30, help="How many of them also fly on builtin.")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    random = np.random.default_rng(arguments.seed)
    run_count = 0
    flat_count = 0
    disagreement_count = 0
    while run_count < arguments.scenarios:
        scenario = draw_scenario(random)
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory) / "scenario.yaml"
            path.write_text(yaml.safe_dump(scenario))
            try:
                fast = hil.run(path, backend="fast", out=Path(directory) / "fast")
            except hil.InputError:
                continue  # The zones cut the area in two, or an event changes nothing.
            run_count += 1
            drained_count = sum(event["fault"] == "battery_drain" for event in scenario["events"])
            if not fast.measures or fast.measures["flat_batteries"] > drained_count:
                flat_count += 1
                print(f"{run_count}: {fast.error or 'a battery ran flat'}: {scenario}", flush=True)
            if run_count <= arguments.compared:
                builtin = hil.run(path, backend="builtin", out=Path(directory) / "builtin")
                verdicts = get_safety_verdict(fast), get_safety_verdict(builtin)
                disagreement_count += verdicts[0] != verdicts[1]
                print(f"{run_count}: fast missed {verdicts[0]}, builtin missed {verdicts[1]}", flush=True)
                if verdicts[0] != verdicts[1]:
                    print(f"  {fast.measures}\n  {builtin.measures}\n  {scenario}", flush=True)
    print(f"{flat_count} of {run_count} ran flat without a battery fault, or did not finish")
    print(f"{disagreement_count} of {min(arguments.compared, run_count)} safety verdicts differ")


if __name__ == "__main__":
    main()
