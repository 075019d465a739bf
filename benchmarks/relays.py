"""What relaying gains on `ridge`, how often its bounds are reached, and the CPU time that terrain and relays cost."""

import argparse
import itertools
import tempfile
import time
from pathlib import Path
from unittest import mock

import numpy as np
import yaml
from real_time_agent import measure_cpu_s

import hil
from hil.backends.batch.simulator import BatchSimulator
from hil.config.links import load_link
from hil.config.run_config import load_run_config
from hil.config.suites import load_suite
from hil.policy.scripted.store_and_forward import StoreAndForward

TUNING_SEEDS = np.arange(48)
TEST_SEEDS = np.arange(10_000, 10_200)
SCRIPT_OPTIONS = {"repeat_count": (2, 6), "return_margin_s": (0, 5, 10, 15, 20, 30)}
MEASURES = ("reported_share", "found_share", "score", "time_to_report_s", "bytes_on_air")
SPEED_BASE = {"task": "rescue", "policy": "scripted", "wind": {"speed_mps": 3, "gust_mps": 1}}
SPEED_TERRAIN = {"terrain": {"ridge_height_m": 40}, "link": "meshtastic"}
SPEED_VARIANTS = {
    "level, lossy20": {},
    "ridge, meshtastic": SPEED_TERRAIN,
    "ridge, meshtastic, ground station": SPEED_TERRAIN | {"ground_station": {"north_m": -100, "east_m": 150}},
}


def create_simulator(run_config, seeds):
    return BatchSimulator(run_config.briefing, run_config.policy.create_policy(run_config.briefing), seeds)


def run_task(simulator):
    """Return the measures of the task, without the return and landing."""
    for _ in range(simulator.timeline.ticks):
        simulator.step()
    return simulator.compute_metrics()


def measure_gain():
    """Tune the script on the same grid for each link, and compare the best settings on other seeds."""
    link = load_link("meshtastic").model_dump(mode="json")
    shares = []
    for name, relay in (("with relays", link["relay"]), ("without relays", None)):
        run_config = load_run_config("ridge", {"link": link | {"relay": relay}})

        def run_script(settings, seeds, run_config=run_config):
            with mock.patch.multiple(StoreAndForward, **settings):
                return run_task(create_simulator(run_config, seeds))

        grid = [
            dict(zip(SCRIPT_OPTIONS, values, strict=True)) for values in itertools.product(*SCRIPT_OPTIONS.values())
        ]
        tuning_shares = [run_script(settings, TUNING_SEEDS)["reported_share"].mean() for settings in grid]
        best_settings = grid[np.argmax(tuning_shares)]
        metrics = run_script(best_settings, TEST_SEEDS)
        shares.append(metrics["reported_share"])
        means = ", ".join(f"{measure} {np.nanmean(metrics[measure]):.3f}" for measure in MEASURES)
        print(f"{name}: tuning {np.round(tuning_shares, 3)}, best {best_settings}: {means}", flush=True)
    gains = shares[0] - shares[1]
    print(f"gain in reported_share: {gains.mean():.3f} ± {1.96 * gains.std(ddof=1) / np.sqrt(len(gains)):.3f}")


def measure_pass_rates():
    for suite in ("smoke", "full"):
        run_config = next(group.run_config for group in load_suite(suite)[1] if group.scenario == "ridge")
        metrics = create_simulator(run_config, TEST_SEEDS).run_episodes()
        has_passed = np.array(
            [list(map(bounds.contains_value, metrics[name])) for name, bounds in run_config.scenario.expect.items()]
        )
        means = ", ".join(f"{measure} {np.nanmean(metrics[measure]):.3f}" for measure in MEASURES)
        print(f"ridge in {suite}: {has_passed.all(0).sum()} of {len(TEST_SEEDS)} pass; {means}", flush=True)


def measure_fast_cpu_s(scenario):
    """Return the CPU seconds for each simulated second of the task, in a batch of 200."""
    run_config = load_run_config(scenario)
    create_simulator(run_config, TEST_SEEDS[:2]).step()
    simulator = create_simulator(run_config, TEST_SEEDS)
    start_s = time.process_time()
    run_task(simulator)
    return (time.process_time() - start_s) / run_config.scenario.duration_s


def measure_sitl_cpu_s(scenario):
    """Return the CPU seconds of all processes for each simulated second of the task."""
    samples = []

    def sample_cpu(status):
        if status.phase == "task" and (not samples or status.task_fraction > 0.97):
            samples.append((status.sim_seconds, measure_cpu_s()))

    hil.run(scenario, backend="sitl", out=tempfile.mkdtemp(dir=scenario.parent), progress=sample_cpu)
    simulated_s, cpu_s = np.subtract(samples[-1], samples[0])
    return cpu_s / simulated_s


def measure_speed(measure_cpu, duration_s, repeat_count):
    costs_s = {name: [] for name in SPEED_VARIANTS}
    with tempfile.TemporaryDirectory() as directory:
        scenario = Path(directory, "scenario.yaml")
        for _, (name, keys) in itertools.product(range(repeat_count), SPEED_VARIANTS.items()):
            scenario.write_text(yaml.safe_dump(SPEED_BASE | keys | {"duration_s": duration_s}))
            costs_s[name].append(measure_cpu(scenario))
    level_cost_s = min(next(iter(costs_s.values())))
    for name, costs in costs_s.items():
        print(f"{name}: {np.round(costs, 4)} CPU s per simulated s, {level_cost_s / min(costs):.0%} of the level speed")


def main():
    benchmarks = {
        "gain": measure_gain,
        "bounds": measure_pass_rates,
        "fast-speed": lambda: measure_speed(measure_fast_cpu_s, duration_s=180, repeat_count=2),
        "sitl-speed": lambda: measure_speed(measure_sitl_cpu_s, duration_s=30, repeat_count=2),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmark", choices=benchmarks)
    benchmarks[parser.parse_args().benchmark]()


if __name__ == "__main__":
    main()
