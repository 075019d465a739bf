"""Fly the example agents and `scripted` on the same seeds of `rescue`, and print each one's mean score and cost.

Each finished run is appended to the results file, and a later call flies only the runs that it lacks. An `invalid` run
is reported and not stored, so the next call repeats it. The Node.js example needs `npm ci` in its directory.
"""

import argparse
import contextlib
import itertools
import json
import shlex
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import mean, median

import psutil

EXAMPLES = Path(__file__).resolve().parents[1] / "examples" / "own_agent"
AGENT_OPTIONS = {
    "node": ["--agent", shlex.join(["node", str(EXAMPLES / "node" / "agent.js")])],
    "python": ["--agent", shlex.join([sys.executable, str(EXAMPLES / "python" / "agent.py")])],
    "scripted": ["--policy", "scripted"],
}
KEY_FIELDS = ("backend", "agent", "link", "seed")
RESULT_FIELDS = ("verdict", "error", "score", "min_separation_m", "sim_seconds", "speed")
CPU_SAMPLE_INTERVAL_S = 0.5


def measure_cpu_seconds(command):
    """Run `command`. Returns the CPU time of it and its descendants, start-up included, from periodic samples."""
    process = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    cpu_seconds = {}
    while process.poll() is None:
        with contextlib.suppress(psutil.NoSuchProcess):
            for member in (process, *process.children(recursive=True)):
                cpu_seconds[member.pid] = sum(member.cpu_times()[:2])
        time.sleep(CPU_SAMPLE_INTERVAL_S)
    return sum(cpu_seconds.values())


def fly_run(key, results_path):
    backend, agent, link, seed = key
    with tempfile.TemporaryDirectory() as directory:
        options = ["--backend", backend, "--link", link, "--seed", str(seed), "--out", directory, *AGENT_OPTIONS[agent]]
        cpu_seconds = measure_cpu_seconds([sys.executable, "-m", "hil", "run", "rescue", *options])
        result = json.loads((Path(directory) / "result.json").read_text())
    row = dict(zip(KEY_FIELDS, key, strict=True)) | {name: result[name] for name in RESULT_FIELDS}
    line = json.dumps(row | {"cpu_seconds": round(cpu_seconds, 1)})
    print(line, file=sys.stderr, flush=True)
    if result["verdict"] != "invalid":
        with results_path.open("a") as results_file:
            print(line, file=results_file)


def read_rows(results_path):
    rows = map(json.loads, results_path.read_text().splitlines())
    return {tuple(row[name] for name in KEY_FIELDS): row for row in rows}


def print_table(rows):
    print(
        "| Backend | Agent | Link | Seeds | Passed | Mean score | Less `scripted` | Separation | Speed | CPU s per s |"
    )
    for (backend, agent, link), keys in itertools.groupby(sorted(rows), lambda key: key[:3]):
        group = [rows[key] for key in keys]
        baselines = [rows.get((backend, "scripted", link, row["seed"])) for row in group]
        differences = [row["score"] - other["score"] for row, other in zip(group, baselines, strict=True) if other]
        print(
            f"| `{backend}` | {agent} | `{link}` | {len(group)} | {sum(row['verdict'] == 'pass' for row in group)} "
            f"| {mean(row['score'] for row in group):.3f} "
            f"| {f'{mean(differences):+.3f} on {len(differences)} seeds' if differences else ''} "
            f"| {min(row['min_separation_m'] for row in group):.1f} m | {median(row['speed'] for row in group):.1f}x "
            f"| {median(row['cpu_seconds'] / row['sim_seconds'] for row in group):.2f} |"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, help="a JSON Lines file")
    parser.add_argument("--backend", default="sitl")
    parser.add_argument("--agents", default="scripted,node,python")
    parser.add_argument("--links", default="lossy20,blackout")
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--jobs", type=int, default=1, help="runs at once; keep 1 to measure the speed")
    options = parser.parse_args()
    options.results.touch()
    stored_rows = read_rows(options.results)
    keys = itertools.product(
        [options.backend], options.agents.split(","), options.links.split(","), range(options.seeds)
    )
    missing_keys = [key for key in keys if key not in stored_rows and key[1:3] != ("scripted", "blackout")]
    with ThreadPoolExecutor(options.jobs) as executor:
        list(executor.map(fly_run, missing_keys, itertools.repeat(options.results)))
    print_table(read_rows(options.results))


if __name__ == "__main__":
    main()
