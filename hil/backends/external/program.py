"""One vehicle's agent program, as processes."""

import contextlib
import os
import shlex
import signal
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

from firmware_bridge.process_group import read_log_tail
from hil.backends.external import supervisor
from hil.backends.realtime.keys import KEY_VARIABLE

_SECRET_VARIABLES = (KEY_VARIABLE, "HIL_BROKER_PASSWORD")
_SIGNAL_STATUS_OFFSET = 128
_EXIT_TIMEOUT_S = 10.0
_MAX_LOG_TAIL_LENGTH = 500


class AgentProgram:
    def __init__(self, command: str, directory: Path, variables: Mapping[str, str], log_path: Path) -> None:
        """Start `command` under a supervisor, which ends all its processes when this process has gone.

        Args:
            command: It is split as a shell would split it.
            directory: Its working directory.
            variables: Added to this process's environment.
            log_path: The absolute path of the file that receives its output.
        """
        self.is_stopped = False
        self.was_killed = False
        self._log_path = log_path
        inherited = {name: value for name, value in os.environ.items() if name not in _SECRET_VARIABLES}
        self._supervisor = subprocess.Popen(
            [sys.executable, "-P", supervisor.__file__, log_path, *shlex.split(command)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            cwd=directory,
            # A Python program that is killed would otherwise lose its buffered output.
            env={"PYTHONUNBUFFERED": "1", **inherited, "PWD": str(directory), **variables},
            start_new_session=True,
        )

    @property
    def is_running(self) -> bool:
        return not self.was_killed and self._supervisor.poll() is None

    @property
    def has_crashed(self) -> bool:
        return not self.was_killed and bool(self._supervisor.poll())

    def describe_exit(self) -> str:
        status = self._supervisor.returncode
        signal_number = -status if status < 0 else status - _SIGNAL_STATUS_OFFSET
        if signal_number in signal.Signals:
            return f"was ended by {signal.Signals(signal_number).name}"
        return f"exited with status {status}"

    def read_log_tail(self) -> str:
        return read_log_tail(self._log_path)[-_MAX_LOG_TAIL_LENGTH:] if self._log_path.exists() else "no output"

    def set_stopped(self, is_stopped: bool) -> None:
        if is_stopped != self.is_stopped and self.is_running:
            supervisor.signal_descendants(self._supervisor.pid, signal.SIGSTOP if is_stopped else signal.SIGCONT)
        self.is_stopped = is_stopped

    def kill(self) -> None:
        if self.is_running:
            supervisor.signal_descendants(self._supervisor.pid, signal.SIGKILL)
            self.terminate()

    def terminate(self) -> None:
        """Send SIGTERM, and SIGKILL a second later. It does not wait."""
        assert self._supervisor.stdin
        self.was_killed = not self.has_crashed
        self._supervisor.stdin.close()

    def wait_for_exit(self) -> None:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._supervisor.wait(_EXIT_TIMEOUT_S)
