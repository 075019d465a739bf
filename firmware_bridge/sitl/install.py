"""Finding the user's PX4."""

import os
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from firmware_bridge.errors import Px4MissingError

TESTED_VERSION = "1.18"
MIN_VERSION = (1, 15)
MAX_VERSION = (1, 18)
VERSION_REQUIREMENT = f"sitl needs PX4 {MIN_VERSION[0]}.{MIN_VERSION[1]} to {TESTED_VERSION}"


@dataclass(frozen=True)
class Px4Install:
    binary: Path
    etc: Path


def is_px4_configured() -> bool:
    """Whether HIL_PX4 or PATH names a PX4. A broken installation is then an error, with no fallback."""
    return bool(os.environ.get("HIL_PX4") or shutil.which("px4"))


def check_version(report: str) -> None:
    """Raise Px4MissingError if `report`, the output of PX4's `ver all`, names a release before `MIN_VERSION`.

    A build without git tags reports 0.0.0, and is accepted.
    """
    match = re.search(r"(?:PX4|FW) version: (?:Release )?(\d+)\.(\d+)", report)
    if match and (0, 0) < (int(match[1]), int(match[2])) < MIN_VERSION:
        raise Px4MissingError(f"PX4 {match[1]}.{match[2]} is too old: {VERSION_REQUIREMENT}")


def find_px4() -> Px4Install:
    configured_path = os.environ.get("HIL_PX4")
    executable = shutil.which(configured_path or "px4")
    if executable is None:
        cause = (
            f"HIL_PX4 is {configured_path}, which is not an executable file"
            if configured_path
            else "px4 is not on PATH"
        )
        raise Px4MissingError(f"PX4 was not found: {cause}. `hil doctor` says how to install it")
    binary = Path(executable).resolve()
    etc = binary.parent.parent / "etc"
    if not (etc / "init.d-posix" / "rcS").is_file():
        raise Px4MissingError(
            f"PX4 at {binary} has no start-up scripts in {etc}. Set HIL_PX4 to the bin/px4 of an installation"
        )
    return Px4Install(binary, etc)
