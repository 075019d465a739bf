"""Runs the `hil` command as an operator does, in a given working directory."""

import contextlib
import json
import subprocess

import numpy as np
import yaml
from helpers import HIL, wait_until, write_scenario

from hil.recording.reader import read_topic

TIMEOUT_S = 300


def write_files(directory, vehicle_configs, fleet=(), **scenario):
    (directory / "fleet.yaml").write_text(yaml.safe_dump({"vehicles": vehicle_configs, **dict(fleet)}))
    defaults = {"duration_s": 8, "area": {"north_m": 40, "east_m": 40}, "terrain": "level"}
    write_scenario(directory / "scenario.yaml", **(defaults | scenario))


@contextlib.contextmanager
def start_cli(directory, *arguments, command=HIL):
    with (directory / "stderr.log").open("a") as log:
        arguments = [*command, *map(str, arguments)]
        with subprocess.Popen(
            arguments, cwd=directory, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=log
        ) as process:
            try:
                yield process
            finally:
                process.kill()


def start_run(directory, *options, backend="bench"):
    consent = ["--props-off"] if backend == "bench" else ["--real-flight", "--upload-fence"]
    fleet = "--backend", backend, "--fleet", "fleet.yaml"
    return start_cli(directory, "run", "scenario.yaml", *fleet, *consent, *options, "--out", "run", "--json")


def read_result(process, exit_code=0):
    document = json.loads(process.communicate(timeout=TIMEOUT_S)[0])
    assert process.returncode == exit_code, document.get("error") or json.dumps(document)
    return document


def run_cli(directory, *arguments, exit_code=0, command=HIL):
    with start_cli(directory, *arguments, "--json", command=command) as process:
        return read_result(process, exit_code)


def wait_while_running(process, condition):
    def check_condition():
        assert process.poll() is None, json.load(process.stdout)["error"]
        return condition()

    return wait_until(check_condition, TIMEOUT_S)


def read_tracks(directory, field="position_m"):
    """Return `field` of the recording's /truth topic, with shape [tick, vehicle, 3]."""
    return np.array([message[field] for _, message in read_topic(directory / "run" / "flight.mcap", "/truth")])
