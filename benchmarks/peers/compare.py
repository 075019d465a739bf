"""Ours and each peer, one after the other on this machine. Run nothing else meanwhile.

python -m venv peers && peers/bin/pip install -r benchmarks/peers/requirements.txt
python benchmarks/peers/compare.py peers/bin/python
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import actors
import numpy as np

import hil
from firmware_bridge.sitl.install import find_px4
from hil.envs.games.navigation import Navigation
from hil.training.algorithms.registry import make_env_trainer
from hil.training.distributed import DistributedContext
from hil.training.recipe import Recipe

TARGET_RETURN = -19  # A random policy's return is -26.
PPO = {"token_values": 0, "rounds": 60, "worlds": 512, "steps": 25, "updates": 40, "batch": 512, "rate": 0.004}


def run_peer_script(python, script, *arguments):
    command = [python, Path(__file__).with_name(script), *map(str, arguments)]
    result = json.loads(subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()[-1])
    print(f"  {script} {arguments}: {result}", file=sys.stderr)
    return result


def measure_stock_px4_speed(python, factor):
    """A server or PX4 instance often crashes at start-up, so each factor gets three attempts. Clocks may drift."""
    for _ in range(3):
        run = run_peer_script(python, "stock_px4.py", find_px4().binary, 8, factor)
        if run["clock_spread"] < 1:
            break
    return run["speed"]


def compare_px4_speed(python):
    peer_value = max(measure_stock_px4_speed(python, factor) for factor in (3, 4, 6))
    with tempfile.TemporaryDirectory() as output_directory:
        result = hil.run("rescue", backend="sitl", vehicles=8, out=output_directory)
    assert not result.error, result.error
    yield "8 PX4 vehicles, times real time", result.speed, peer_value


def measure_navigation_steps_per_s(world_count):
    """Includes a reset every 25 steps, which the peer's measurement does not."""
    game = Navigation(world_count)
    world_indices = np.arange(world_count)
    actions = np.random.default_rng(0).integers(5, size=(25, world_count, 3))

    def run_episode():
        game.reset(world_indices, world_indices)
        for step in actions:
            game.step(step)

    return 25 * world_count / actors.measure_median_s(run_episode, 1000)


def compare_step_rates(python):
    """The peer uses two threads, and we two processes. It has no policy to run."""
    peer_value = max(
        run_peer_script(python, "vmas_steps.py", "simple_spread", 3, 32768, 65536, 131072, 262144).values()
    )
    with ProcessPoolExecutor(2) as pool:
        yield "Navigation, world-steps/s", sum(pool.map(measure_navigation_steps_per_s, (2048, 2048))), peer_value
    peer_value = max(run_peer_script(python, "vmas_steps.py", "discovery", 4, 1024, 4096, 16384, 32768).values())
    ticks = 10 * hil.check("rescue")["duration_s"]
    for policy in ("scripted-strips", "student"):
        with tempfile.TemporaryDirectory() as output_directory:
            start_time = time.perf_counter()
            hil.sweep("rescue", policies=[policy], seeds=2000, jobs=2, out=output_directory)
            yield f"Rescue with {policy}, world-steps/s", 2000 * ticks / (time.perf_counter() - start_time), peer_value


def measure_time_to_return_s(seed):
    trainer = make_env_trainer(Recipe(environment="navigation", seed=seed, ppo=PPO), Path(), DistributedContext())
    start_time = time.perf_counter()
    while trainer.run_iteration()["return"] < TARGET_RETURN:
        assert trainer.rounds_done < trainer.iteration_count, "the return did not reach TARGET_RETURN"
    return time.perf_counter() - start_time


def compare_ppo_time(python):
    hil_value = np.median([measure_time_to_return_s(seed) for seed in range(3)])
    tuned = np.median(
        [
            run_peer_script(python, "benchmarl_mappo.py", "tuned", TARGET_RETURN, 300, seed)["seconds"]
            for seed in range(3)
        ]
    )
    defaults = run_peer_script(python, "benchmarl_mappo.py", "defaults", TARGET_RETURN, tuned, 0)["seconds"]
    yield f"PPO to a return of {TARGET_RETURN}, s", hil_value, min(tuned, defaults)


def compare_actors(_):
    for threads in (1, 2):
        rates = (
            actors.measure_samples_per_s(actor_class(), threads)
            for actor_class in (actors.AttentionActor, actors.StockActor)
        )
        unit = "thread" if threads == 1 else "threads"
        yield f"Actor training on {threads} {unit}, samples/s", *rates
    for task in ("recon", "delivery", "rescue", "formation"):
        timings_s = [
            (actors.measure_decision_s(task), actors.measure_stock_forward_s()) for _ in range(5)
        ]  # One takes only milliseconds.
        yield f"One {task} decision, µs", *1e6 * np.min(timings_s, 0)


def main():
    parts = {"px4": compare_px4_speed, "steps": compare_step_rates, "ppo": compare_ppo_time, "actor": compare_actors}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("python", help="of the peers' environment")
    parser.add_argument("--parts", default=",".join(parts))
    options = parser.parse_args()
    print("| Measure | Ours | Peer | Ours over the peer's |")
    for name in options.parts.split(","):
        for metric, hil_value, peer_value in parts[name](options.python):
            print(f"| {metric} | {hil_value:,.1f} | {peer_value:,.1f} | {hil_value / peer_value:.2f} |", flush=True)


if __name__ == "__main__":
    main()
