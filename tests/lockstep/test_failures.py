"""A failure of the testbed is named and exits 3, and no child outlives its run."""

import json
import signal
import socket
import subprocess
from pathlib import Path

import psutil
import pytest
from helpers import FLIGHT_BACKENDS, HIL, find_free_port, needs_px4, run_hil, wait_until, write_scenario


@pytest.fixture
def start_run():
    """Starts a long run, and returns once it is in its task."""
    runs = []

    def start_run(backend, *options, until="task"):
        scenario = write_scenario(duration_s=3000, policy="teacher")
        arguments = [*HIL, "run", scenario, "--backend", backend, "--out", "out", "--json", *options]
        run = subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
        runs.append(run)
        assert any(line.startswith(until) for line in run.stderr)
        run.child_processes = psutil.Process(run.pid).children(recursive=True)
        return run

    yield start_run
    for run in runs:
        run.kill()
        run.communicate()


def list_survivors(run):
    def is_alive(process):
        try:
            return process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return [process for process in run.child_processes if is_alive(process)]


def assert_invalid(status, result, name):
    assert (status, result["verdict"], result["score"]) == (3, "invalid", None)
    assert result["error"].startswith(f"{name}: ")
    assert json.loads((Path(result["folder"]) / "result.json").read_text()) == result


@pytest.mark.parametrize("backend", FLIGHT_BACKENDS)
@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_no_child_survives_the_runner(start_run, backend, signal_number):
    run = start_run(backend)
    scratch = [Path(process.cmdline()[-1]) for process in run.child_processes if "hil-watchdog" in process.cmdline()]
    assert sum(process.name() == "px4" for process in run.child_processes) == (3 if backend == "sitl" else 0)
    run.send_signal(signal_number)
    assert run.wait(60) == (-signal_number if signal_number == signal.SIGKILL else 130)
    wait_until(lambda: not list_survivors(run), 30)
    assert scratch
    assert not any(directory.exists() for directory in scratch)
    assert json.loads(Path("out/result.json").read_text())["error"].startswith("Interrupted")
    if signal_number == signal.SIGKILL:
        assert run_hil("run", write_scenario(duration_s=1), "--backend", backend).returncode == 0


@pytest.mark.parametrize(
    ("backend", "victim", "signal_number", "name"),
    [
        pytest.param("sitl", "bin/px4", signal.SIGKILL, "Px4Died", marks=needs_px4),
        pytest.param("sitl", "bin/px4", signal.SIGSTOP, "SilentEndpoint", marks=needs_px4),
        ("builtin", ("mosquitto", "amqtt_main"), signal.SIGKILL, "BrokerLost"),
        ("builtin", ("mosquitto", "amqtt_main"), signal.SIGSTOP, "BrokerLost"),
        ("builtin", "lockstep.worker", signal.SIGKILL, "WorkerLost"),
    ],
)
def test_process_that_dies_or_hangs_in_flight_makes_the_run_invalid(start_run, backend, victim, signal_number, name):
    run = start_run(backend)
    next(
        process for process in run.child_processes if any(word.endswith(victim) for word in process.cmdline())
    ).send_signal(signal_number)
    result = json.loads(run.communicate(timeout=90)[0])
    assert_invalid(run.returncode, result, name)
    wait_until(lambda: not list_survivors(run), 30)


def test_forty_vehicles_take_off(start_run):
    """On two cores, that is more than one process can hold."""
    run = start_run("builtin", "--vehicles", "40", until="take-off")
    assert sum("hil.backends.lockstep.worker" in process.cmdline() for process in run.child_processes) >= 3


def test_a_missing_px4_never_falls_back(short):
    for options, environment in ((["--backend", "sitl"], {"HIL_PX4": "", "PATH": ""}), ([], {"HIL_PX4": "/no/px4"})):
        completed = run_hil("run", short, "--json", *options, **environment)
        assert_invalid(completed.returncode, completed.json, "Px4Missing")


def test_a_px4_that_dies_on_start(short):
    Path("px4/etc/init.d-posix").mkdir(parents=True)
    Path("px4/etc/init.d-posix/rcS").touch()
    Path("px4/bin").mkdir()
    Path("px4/bin/px4").write_text("#!/bin/sh\necho no such library\nexit 7\n")
    Path("px4/bin/px4").chmod(0o755)
    completed = run_hil("run", short, "--json", HIL_PX4="px4/bin/px4")
    assert_invalid(completed.returncode, completed.json, "Px4Died")
    assert "status 7: no such library" in completed.stderr


def test_a_broker_that_refuses_or_never_answers(short):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        for port in (find_free_port(), silent.getsockname()[1]):
            completed = run_hil("run", short, "--backend", "builtin", "--broker", f"mqtt://127.0.0.1:{port}", "--json")
            assert_invalid(completed.returncode, completed.json, "BrokerUnreachable")
