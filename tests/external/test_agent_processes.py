"""The supervision of a program's processes, and the real-time clock."""

import asyncio
import shlex
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from helpers import wait_until

from hil.backends.external import clock, supervisor
from hil.backends.external.program import AgentProgram
from hil.errors import TooSlowError

# The child leaves the session and ignores SIGTERM, and its parent exits.
DAEMON_SCRIPT = """
import os, pathlib, signal, time
if not os.fork():
    os.setsid()
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    pathlib.Path("pid").symlink_to(str(os.getpid()))
    time.sleep(120)
"""


def build_command(script):
    return shlex.join([sys.executable, "-c", script])


def start_program(script):
    return AgentProgram(build_command(script), Path.cwd(), {}, Path("agent.log").resolve())


def wait_for_daemon():
    wait_until(Path("pid").is_symlink)
    return psutil.Process(int(str(Path("pid").readlink())))


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux passes orphans to the supervisor")
def test_no_descendant_outlives_a_killed_runner():
    script = (
        "import pathlib, time; from hil.backends.external.program import AgentProgram; "
        f"command = {build_command(DAEMON_SCRIPT)!r}; "
        "program = AgentProgram(command, pathlib.Path.cwd(), {}, pathlib.Path('log').resolve()); "
        "time.sleep(120)"
    )
    with subprocess.Popen([sys.executable, "-c", script]) as runner:
        try:
            daemon = wait_for_daemon()
        finally:
            runner.kill()
    wait_until(lambda: not daemon.is_running(), 20)


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux passes orphans to the supervisor")
def test_faults_act_on_descendants():
    program = start_program(DAEMON_SCRIPT)
    daemon = wait_for_daemon()
    assert program.is_running
    program.set_stopped(True)
    wait_until(lambda: daemon.status() == psutil.STATUS_STOPPED, 20)
    program.set_stopped(False)
    wait_until(lambda: daemon.status() != psutil.STATUS_STOPPED, 20)
    program.kill()
    program.wait_for_exit()
    assert not daemon.is_running()
    assert not program.has_crashed


def test_log_keeps_start_and_end_of_long_output():
    program = start_program(
        f"import os; print('first'); print('x' * 9_000_000); print('last'); os.kill(0, {signal.SIGUSR1})"
    )
    wait_until(lambda: not program.is_running)
    program.terminate()
    assert program.has_crashed
    assert program.describe_exit() == "was ended by SIGUSR1"
    log = Path("agent.log").read_bytes()
    assert (log[:6], log[-5:]) == (b"first\n", b"last\n")
    assert len(log) < supervisor.LOG_HEAD_BYTES + supervisor.LOG_TAIL_BYTES + 100


@pytest.mark.parametrize(
    ("tick_durations_s", "is_valid"),
    [
        ([0.35, 0.01, 0.01, 0.01, 0.01] * 200, True),
        ([0.01] * 100 + [2.2], True),
        ([0.01] * 1000 + [2.5], False),
        ([0.12] * 300, False),
    ],
)
def test_clock_tolerates_only_short_stalls(monkeypatch, tick_durations_s, is_valid):
    wall = SimpleNamespace(time_s=0.0)

    async def sleep(duration_s):
        wall.time_s += max(duration_s, 0)

    async def run_ticks():
        real_time_clock = clock.RealTimeClock(1.0)
        times = []
        for duration_s in tick_durations_s:
            wall.time_s += duration_s
            times.append(real_time_clock.get_time())
            await real_time_clock.wait_for_next_tick()
            real_time_clock.check_lost_time()
        assert times == sorted(times)

    monkeypatch.setattr(clock, "time", SimpleNamespace(monotonic=lambda: wall.time_s))
    monkeypatch.setattr(clock, "asyncio", SimpleNamespace(sleep=sleep))
    if is_valid:
        asyncio.run(run_ticks())
    else:
        with pytest.raises(TooSlowError):
            asyncio.run(run_ticks())
