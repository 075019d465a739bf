"""The CPU time that a link budget adds to `fast`, over a ridge, and the losses over the published ITU paths."""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import yaml

import hil
from hil.backends.batch.simulator import BatchSimulator
from hil.config.links import load_link
from hil.config.run_config import load_run_config

BUDGET_KEYS = {"frequency_mhz", "tx_power_dbm", "sensitivity_dbm", "system_loss_db", "shadowing_db"}
ITU_LOSSES_DB = {"path-1km.csv": (72.62, 19.97), "path-10km.csv": (92.09, 29.00)}


def measure_cpu_time_s(fields, episode_count):
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "scenario.yaml")
        path.write_text(yaml.safe_dump(fields))
        run_config = load_run_config(path)
    policy = run_config.policy.create_policy(run_config.briefing)
    simulator = BatchSimulator(run_config.briefing, policy, np.arange(episode_count))
    start_s = time.process_time()
    simulator.run_episodes()
    return time.process_time() - start_s


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--itu", type=Path, help="The directory of ITU-R P.1812's two profiles.")
    parser.add_argument("--episodes", type=int, default=64)
    options = parser.parse_args()
    for name, published_db in ITU_LOSSES_DB.items() if options.itu else ():
        result = hil.link_path(options.itu / name, 95.3, 60, 7)
        print(name, result["free_space_loss_db"], result["diffraction_loss_db"], "published:", *published_db)

    link = load_link("sik").model_dump(mode="json", exclude_unset=True)
    links = {key: value for key, value in link.items() if key not in BUDGET_KEYS}, link
    # `recon` spreads the vehicles over the area, so that their paths are long.
    for side_m, vehicles, policy in ((300, 4, "student"), (1500, 8, "scripted")):
        fields = {
            "task": "recon",
            "vehicles": vehicles,
            "policy": policy,
            "area": {"north_m": side_m, "east_m": side_m},
        }
        terrain = {"ridge_height_m": 50}
        variants = [
            fields | {"link": links[0]},
            fields | {"link": links[0], "terrain": terrain},
            fields | {"link": links[1], "terrain": terrain},
        ]
        for variant in variants:
            measure_cpu_time_s(variant | {"duration_s": 3}, 2)  # Loads or compiles the kernels.
        level_s, terrain_s, budget_s = (measure_cpu_time_s(variant, options.episodes) for variant in variants)
        print(
            f"{side_m} m, {vehicles} vehicles, {policy}: level {level_s:.2f} s, terrain {terrain_s:.2f} s, "
            f"terrain and link budget {budget_s:.2f} s, which is {level_s / budget_s:.0%} of the level speed"
        )


if __name__ == "__main__":
    main()
