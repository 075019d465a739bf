"""Fly each built-in airframe on the same seeds on `fast` and `sitl`, and print the mean difference in score."""

import argparse
import math
import tempfile
from pathlib import Path

import numpy as np
import yaml
from scipy import stats

import hil
from hil.config.names import list_airframes, list_scenarios


def measure_score(task, airframe, backend, seed, options):
    fields = yaml.safe_load(list_scenarios()[task].read_text())
    scale = math.sqrt(options.vehicles / fields["vehicles"])  # Keeps the area for each vehicle.
    area = {key: round(side_m * scale) for key, side_m in fields["area"].items()}
    fields |= {"airframe": airframe, "vehicles": options.vehicles, "area": area}
    with tempfile.TemporaryDirectory() as directory:
        scenario = Path(directory) / f"{task}.yaml"
        scenario.write_text(yaml.safe_dump(fields))
        result = hil.run(scenario, backend=backend, policy=options.policy, seed=seed, out=Path(directory) / "run")
    assert not result.error, result.error
    return result.score


def format_row(airframe, task, scores):
    """`scores` is [pair, 2]: on `fast`, then on `sitl`."""
    fast, sitl = np.transpose(scores)
    low, high = stats.ttest_rel(fast, sitl).confidence_interval()
    difference = f"{(fast - sitl).mean():+.3f} ({low:+.3f} to {high:+.3f})"
    return f"| `{airframe}` | {task} | {len(fast)} | {fast.mean():.3f} | {sitl.mean():.3f} | {difference} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--airframes", default=",".join(list_airframes()))
    parser.add_argument("--tasks", default="recon,formation")
    parser.add_argument("--policy", default="student")
    parser.add_argument("--vehicles", type=int, default=2)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--first-seed", type=int, default=100)
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    print("| Airframe | Task | Pairs | `fast` | `sitl` | Difference, with its 95% interval |")
    for airframe in options.airframes.split(","):
        all_scores = []
        for task in options.tasks.split(","):
            scores = [
                [measure_score(task, airframe, backend, seed, options) for backend in ("fast", "sitl")]
                for seed in seeds
            ]
            print(format_row(airframe, f"`{task}`", scores), flush=True)
            all_scores += scores
        print(format_row(airframe, "all", all_scores), flush=True)


if __name__ == "__main__":
    main()
