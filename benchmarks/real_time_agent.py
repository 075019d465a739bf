"""Flies a pymavlink and paho program in real time. Prints the processor time, and the loss and delay that it measured.

python benchmarks/real_time_agent.py --backend sitl --vehicles 8
"""

import argparse
import json
import shlex
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

import hil
from hil.config.links import load_link
from hil.recording.outcome import RunStatus
from hil.scenario.link_profile import LinkProfile
from hil.scenario.loading import dump_yaml

PLAIN_AGENT = Path(__file__).resolve().parents[1] / "tests" / "external" / "plain_agent.py"
_PAYLOAD_BYTES = 64


def measure_cpu_s() -> float:
    """Return the processor time of this process and its running descendants."""
    processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
    return sum(process.cpu_times().user + process.cpu_times().system for process in processes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", default="builtin")
    parser.add_argument("--vehicles", type=int, default=8)
    parser.add_argument("--duration-s", type=float, default=60)
    parser.add_argument("--link", help="Default: 100 ms of delay and 20%% of independent loss.")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    profile = load_link(arguments.link) if arguments.link else LinkProfile(delay_ms=100, loss=0.2)
    samples = []

    def sample_cpu(status: RunStatus) -> None:
        """Samples only twice, since listing the processes delays the link."""
        if status.phase == "task" and (not samples or (len(samples) == 1 and status.task_fraction > 0.9)):
            samples.append((status.sim_seconds, measure_cpu_s(), time.process_time()))

    with tempfile.TemporaryDirectory() as directory:
        scenario = Path(directory, "scenario.yaml")
        fields = {"task": "recon", "duration_s": arguments.duration_s, "link": profile.model_dump(exclude_none=True)}
        scenario.write_text(dump_yaml(fields))
        result = hil.run(
            scenario,
            backend=arguments.backend,
            agent=shlex.join([sys.executable, str(PLAIN_AGENT), "--payload-bytes", str(_PAYLOAD_BYTES)]),
            vehicles=arguments.vehicles,
            seed=arguments.seed,
            out=Path(directory, "run"),
            progress=sample_cpu,
        )
        if result.error:
            sys.exit(result.error)
        summaries = [json.loads(path.read_text()) for path in Path(result.folder, "logs").glob("agent-*.log")]

    delays_ms = np.array([1000 * delay_s for summary in summaries for _, _, delay_s in summary["received"]])
    reception_count = sum(summary["sent"] for summary in summaries) * (arguments.vehicles - 1)
    simulated_s, total_cpu_s, runner_cpu_s = np.subtract(samples[1], samples[0])
    expected_delay_ms = profile.delay_ms + 1000 * profile.compute_airtime_s(_PAYLOAD_BYTES)
    print(f"{result.verdict}: {result.vehicles} vehicles on {result.backend} at {result.speed:.3f}x", *result.notes)
    print(f"CPU s per simulated s: {total_cpu_s / simulated_s:.2f}, runner {runner_cpu_s / simulated_s:.2f}")
    print(
        f"loss: {1 - len(delays_ms) / reception_count:.4f} of {reception_count:,} receptions (profile {profile.loss})"
    )
    print(
        f"delay in ms: mean {delays_ms.mean():.1f}, median {np.median(delays_ms):.1f}, "
        f"p99 {np.percentile(delays_ms, 99):.1f} (profile {expected_delay_ms:.1f}, without queueing)"
    )


if __name__ == "__main__":
    main()
