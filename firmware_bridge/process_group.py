"""Child processes that cannot outlive their parent."""

import contextlib
import os
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

# The watchdog leads the process group. Its input closes when the parent ends, even by SIGKILL.
_WATCHDOG_SCRIPT = "trap '' TERM HUP; read -r _; kill -TERM 0; sleep 0.5; rm -rf \"$1\"; kill -KILL 0"
_TERMINATE_TIMEOUT_S = 2.0


class ProcessGroup:
    """A process group and a scratch directory, which are both removed when this process exits.

    The separate group also keeps the terminal's SIGINT from reaching the children first.
    """

    def __init__(self) -> None:
        self.scratch_directory = Path(tempfile.mkdtemp(prefix="hil-"))
        self._children: list[subprocess.Popen[bytes]] = []
        self._watchdog = subprocess.Popen(
            ["/bin/sh", "-c", _WATCHDOG_SCRIPT, "hil-watchdog", str(self.scratch_directory)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            process_group=0,
        )

    def spawn_process(
        self,
        command: Sequence[str | Path],
        log: Path,
        *,
        environment: Mapping[str, str] | None = None,
        inherit_environment: bool = True,
        pass_fds: Sequence[int] = (),
    ) -> subprocess.Popen[bytes]:
        """Start `command` in the group, and append its output to `log`.

        Args:
            environment: Variables to set for the child.
            inherit_environment: Whether the child also gets this process's variables.
            pass_fds: File descriptors that stay open in the child.
        """
        with log.open("ab") as output:
            child = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                env={**(os.environ if inherit_environment else {}), **(environment or {})},
                pass_fds=pass_fds,
                process_group=self._watchdog.pid,
            )
        self._children.append(child)
        return child

    def close(self) -> None:
        os.killpg(self._watchdog.pid, signal.SIGTERM)
        os.killpg(self._watchdog.pid, signal.SIGCONT)  # A stopped child does not handle SIGTERM.
        with contextlib.suppress(subprocess.TimeoutExpired):
            for child in self._children:
                child.wait(_TERMINATE_TIMEOUT_S)
        os.killpg(self._watchdog.pid, signal.SIGKILL)
        self._watchdog.communicate()
        for child in self._children:
            child.wait()
        shutil.rmtree(self.scratch_directory, ignore_errors=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def read_log_tail(log: Path, line_count: int = 3) -> str:
    """Return the last lines of a child's log as one line, for an error message."""
    return " | ".join(log.read_text(errors="replace").strip().splitlines()[-line_count:]) or "no output"
