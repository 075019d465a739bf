"""`hil doctor` boots the PX4 that it finds."""

import re
from pathlib import Path

import pytest
from helpers import needs_px4, run_hil

from firmware_bridge.sitl.install import TESTED_VERSION


@needs_px4
def test_doctor_reports_version_and_git_hash():
    process = run_hil("doctor", "--json")
    px4 = process.json["parts"]["px4"]
    assert (process.returncode, px4["booted"], px4["error"]) == (0, True, None)
    assert px4["version"].startswith(f"{TESTED_VERSION}.")
    assert re.fullmatch("[0-9a-f]{10}", px4["git_hash"])


@pytest.mark.parametrize(
    ("content", "expected_error"),
    [
        ("#!/bin/sh\necho libz.so not found\nexit 127\n", "Px4Died: PX4 1 died with status 127: libz.so not found"),
        ("a binary for another processor", "cannot be run: Exec format error"),
    ],
)
def test_doctor_reports_boot_failure(content, expected_error):
    Path("px4/etc/init.d-posix").mkdir(parents=True)
    Path("px4/etc/init.d-posix/rcS").touch()
    binary = Path("px4/bin/px4")
    binary.parent.mkdir()
    binary.write_text(content)
    binary.chmod(0o755)

    process = run_hil("doctor", "--json", HIL_PX4=str(binary))

    px4 = process.json["parts"]["px4"]
    assert (process.returncode, px4["found"], px4["booted"]) == (3, True, False)
    assert expected_error in px4["error"]


def test_doctor_fails_if_hil_px4_names_no_file():
    process = run_hil("doctor", HIL_PX4="/nonexistent/px4")
    assert process.returncode == 3
    assert "HIL_PX4 is /nonexistent/px4" in process.stderr
    assert "Getting px4" in process.stdout
