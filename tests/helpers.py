import contextlib
import json
import os
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import yaml

from firmware_bridge.sitl.install import is_px4_configured
from hil.backends.batch.simulator import BatchSimulator
from hil.config.run_config import load_run_config
from hil.link.broker import find_mosquitto

ROOT = Path(__file__).resolve().parents[1]
HIL = [sys.executable, "-m", "hil"]

needs_px4 = pytest.mark.skipif(not is_px4_configured(), reason="PX4 was not found: put px4 on PATH, or set HIL_PX4")
needs_openssl = pytest.mark.skipif(not shutil.which("openssl"), reason="openssl was not found")
FLIGHT_BACKENDS = ["builtin", pytest.param("sitl", marks=needs_px4)]
is_slow = pytest.mark.skipif(not os.environ.get("HIL_LONG_TESTS"), reason="A slow test: run `make test-all`")
WALL_CLOCK_BACKENDS = ["builtin", pytest.param("sitl", marks=(needs_px4, is_slow))]


def public_data(name):
    """Return the path of third-party data, which is not shipped, or skip the test. HIL_DATA names its directory."""
    path = Path(os.environ.get("HIL_DATA", ROOT.parent / "shared" / "data")) / name
    if not path.exists():
        pytest.skip(f"the public data {name} was not found")
    return path


def write_scenario(name="short.yaml", **overrides):
    fields = {
        "task": "rescue",
        "vehicles": 3,
        "duration_s": 20,
        "area": {"north_m": 60, "east_m": 60},
        "policy": "scripted",
        "expect": {"score": {"min": 0}},  # 20 s can be too short to score.
        **overrides,
    }
    Path(name).write_text(yaml.safe_dump(fields))
    return Path(name).resolve()


def create_simulator(scenario="rescue", seeds=range(1), **overrides):
    run_config = load_run_config(scenario, overrides)
    return BatchSimulator(run_config.briefing, run_config.policy.create_policy(run_config.briefing), np.array(seeds))


def run_hil(*arguments, **environment):
    process = subprocess.run(
        [*HIL, *map(str, arguments)], capture_output=True, text=True, timeout=300, env={**os.environ, **environment}
    )
    process.json = json.loads(process.stdout) if "--json" in arguments else None
    return process


def wait_until(condition, timeout_s=120):
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)
    return value


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def is_listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


@contextlib.contextmanager
def run_mosquitto(directory, config="allow_anonymous true"):
    if not find_mosquitto():
        pytest.skip("Mosquitto was not found")
    port = find_free_port()
    path = directory / "mosquitto.conf"
    path.write_text(f"user root\nset_tcp_nodelay true\nmax_queued_messages 0\nlistener {port} 127.0.0.1\n{config}\n")
    process = subprocess.Popen([find_mosquitto(), "-c", path], stderr=subprocess.DEVNULL)
    try:
        wait_until(lambda: is_listening(port))
        yield SimpleNamespace(port=port, url=f"mqtt://127.0.0.1:{port}", process=process)
    finally:
        process.kill()
        process.wait()
