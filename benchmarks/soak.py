"""One agent at 50 Hz on the wall clock: the lateness of its setpoints, and the growth of its memory.

It controls PX4 through a pseudo-terminal, and exchanges tokens with one simulated vehicle through the proxy and
broker. The policy is the teacher of rescue, which transmits at every decision.
"""

import argparse
import contextlib
import json
import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

sys.path[:0] = [str(Path(__file__).parents[1] / directory) for directory in ("tests", "tests/realtime")]
from boards import start_board  # noqa: E402
from cli_driver import read_result, start_run, wait_while_running, write_files  # noqa: E402

SAMPLE_S = 5


def run_soak_test(directory: Path, minutes: float) -> dict[str, object]:
    with start_board("sitl", SIM_BAT_DRAIN=86400) as cable:
        vehicle_configs = [cable.vehicle_config, {"system_id": 2, "simulated": "builtin"}]
        scenario = {"duration_s": 60 * minutes, "endurance_s": 20_000, "area": {"north_m": 300, "east_m": 300}}
        write_files(directory, vehicle_configs, {"control_hz": 50, "ulog_limit_s": 0}, policy="teacher", **scenario)
        with start_run(directory) as run:
            wait_while_running(run, lambda: cable.height_m > 14)
            agent = next(
                child
                for child in psutil.Process(run.pid).children()
                if "hil.backends.realtime.agent_service" in child.cmdline() and "0" in child.cmdline()
            )
            start_time = time.monotonic()
            cpu_time_s = sum(agent.cpu_times()[:2])
            megabytes = []
            loads = []
            arrivals = []
            has_realtime_priority = os.sched_getscheduler(agent.pid) == os.SCHED_RR
            cable.from_host.clear()
            while time.monotonic() - start_time < 60 * minutes:
                time.sleep(SAMPLE_S)
                megabytes.append(agent.memory_info().rss / 1e6)
                loads.append(os.getloadavg()[0])
                arrivals += [
                    arrival_time for arrival_time, _ in cable.from_host.pop("SET_POSITION_TARGET_LOCAL_NED", ())
                ]
                cable.from_host.clear()
                cable.from_autopilot.clear()
            cpu_time_s = sum(agent.cpu_times()[:2]) - cpu_time_s
            result = read_result(run)
    log_footer = json.loads(next(directory.glob("run/agents/*/vehicle-1.jsonl")).read_text().splitlines()[-1])
    tenth_length = max(len(megabytes) // 10, 1)
    return {
        "minutes": minutes,
        "verdict": result["verdict"],
        "tokens_delivered": result["link"]["delivered"],
        "lateness_p99_ms": log_footer["lateness_p99_ms"],
        "setpoints_per_s_at_the_autopilot": round(1 / np.diff(arrivals).mean(), 2),
        "gap_at_the_autopilot_ms_p99_max": (1e3 * np.percentile(np.diff(arrivals), [99, 100])).round(1).tolist(),
        "megabytes_first_tenth_last_tenth_peak": np.round(
            [np.mean(megabytes[:tenth_length]), np.mean(megabytes[-tenth_length:]), max(megabytes)], 1
        ).tolist(),
        "share_of_a_core": round(cpu_time_s / (60 * minutes), 3),
        "real_time_priority": has_realtime_priority,
        "load_average_mean_max": np.round([np.mean(loads), max(loads)], 1).tolist(),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=20)
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        print(json.dumps(run_soak_test(Path(scratch), parser.parse_args().minutes), indent=2))
