"""The parent of one agent program: `python -P supervisor.py LOG COMMAND...`.

It writes the program's output to LOG, and exits with the program's status, or 128 plus its signal, once the program and
all its descendants have ended. It ends them when its standard input closes, which happens even if the runner is killed.
"""

import contextlib
import ctypes
import os
import select
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import BinaryIO

import psutil

LOG_HEAD_BYTES = 1_000_000
LOG_TAIL_BYTES = 1_000_000
_START_FAILURE_STATUS = 127
_TERMINATE_TIMEOUT_S = 1.0
_POLL_S = 0.2
_READ_BYTES = 65_536
_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36


def signal_descendants(pid: int, signal_number: int) -> None:
    with contextlib.suppress(psutil.NoSuchProcess):
        for process in psutil.Process(pid).children(recursive=True):
            with contextlib.suppress(psutil.Error):
                process.send_signal(signal_number)


def _set_process_option(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, value, 0, 0, 0)


class _Supervisor:
    def __init__(self, program: subprocess.Popen[bytes], log_file: BinaryIO) -> None:
        assert program.stdout
        self.status: int | None = None
        self._program = program
        self._inputs = [sys.stdin.fileno(), program.stdout.fileno()]
        self._log_file = log_file
        self._output_bytes = 0
        self._tail = bytearray()

    def wait_for_exit(self) -> None:
        """Return when the program has failed, all descendants have ended, or the runner has gone.

        A launcher may exit with status 0 and leave its children to do the work.
        """
        while self._reap_children() and not self.status and sys.stdin.fileno() in self._inputs:
            self._read_inputs(_POLL_S)

    def end_descendants(self) -> None:
        signal_descendants(os.getpid(), signal.SIGTERM)
        signal_descendants(os.getpid(), signal.SIGCONT)  # A stopped process does not handle SIGTERM.
        deadline_s = time.monotonic() + _TERMINATE_TIMEOUT_S
        while self._reap_children():
            if time.monotonic() > deadline_s:
                signal_descendants(os.getpid(), signal.SIGKILL)
            self._read_inputs(0.01)

    def finish_log(self) -> None:
        while self._read_inputs(0):
            pass
        if omitted_bytes := max(self._output_bytes - LOG_HEAD_BYTES - len(self._tail), 0):
            self._write_log(f"\n[{omitted_bytes:,} bytes are omitted]\n".encode())
        self._write_log(self._tail)

    def _reap_children(self) -> bool:
        """Return whether any child is left."""
        try:
            while (child := os.waitpid(-1, os.WNOHANG))[0]:
                if child[0] == self._program.pid:
                    self._program.returncode = os.waitstatus_to_exitcode(child[1])
                    self.status = self._program.returncode
        except ChildProcessError:
            return False
        return True

    def _read_inputs(self, timeout_s: float) -> bool:
        """Return whether any was readable."""
        readable, _, _ = select.select(self._inputs, [], [], timeout_s)
        for descriptor in readable:
            data = os.read(descriptor, _READ_BYTES)
            if not data:
                self._inputs.remove(descriptor)
            head_bytes = max(LOG_HEAD_BYTES - self._output_bytes, 0)
            self._output_bytes += len(data)
            self._write_log(data[:head_bytes])
            self._tail += data[head_bytes:]
            del self._tail[:-LOG_TAIL_BYTES]
        return bool(readable)

    def _write_log(self, data: bytes | bytearray) -> None:
        with contextlib.suppress(OSError):  # A full disk must not leave the program without its supervisor.
            self._log_file.write(data)


def _supervise_program(log_path: Path, command: list[str]) -> int:
    # Orphans become our children, so one that starts its own session is still found.
    _set_process_option(_PR_SET_CHILD_SUBREAPER, 1)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    with log_path.open("wb", buffering=0) as log_file:
        try:
            program = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                process_group=0,  # A program that signals its own group must not end its supervisor.
                preexec_fn=lambda: _set_process_option(_PR_SET_PDEATHSIG, signal.SIGKILL),
            )
        except OSError as error:
            log_file.write(f"{command[0]} cannot be started: {error.strerror}\n".encode())
            return _START_FAILURE_STATUS
        supervisor = _Supervisor(program, log_file)
        try:
            supervisor.wait_for_exit()
        finally:
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            supervisor.end_descendants()
            supervisor.finish_log()
    status = supervisor.status or 0
    return status if status >= 0 else 128 - status


if __name__ == "__main__":
    sys.exit(_supervise_program(Path(sys.argv[1]), sys.argv[2:]))
