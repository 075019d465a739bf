"""Resuming an interrupted suite. A run is reused only if its code is known not to have changed."""

import functools
import hashlib
import json
import platform
import time
from importlib import metadata
from pathlib import Path

from pydantic import ValidationError

import firmware_bridge
import hil
from firmware_bridge.errors import BridgeError
from firmware_bridge.sitl.install import find_px4
from hil.backends.base import get_backend
from hil.config.run_config import RunConfig
from hil.config.suites import CaseGroup
from hil.errors import InputError
from hil.policy.manifest import MANIFEST
from hil.recording.directory import create_output_directory, make_slug
from hil.recording.result import RESULT_FILE, ULOG_DIRECTORY, Result
from hil.scenario.loading import read_bytes, read_json_object
from hil.tasks.registry import BUILT_IN_TASKS

CODE_DIGEST_FILE = "code.sha256"
_STARTED_FILE = "started.json"


def compute_code_digest(run_config: RunConfig, backend: str) -> str | None:
    """Hash every input of a run other than its scenario. Return None if those inputs cannot be enumerated.

    An agent program, a Python class, and a script or task from another package, can read any file.
    """
    policy = run_config.policy
    if run_config.briefing.task.name not in BUILT_IN_TASKS or not (policy.directory or policy.is_built_in_script):
        return None
    parts = [_hash_installation()]
    if policy.directory:
        parts.append(hashlib.sha256(read_bytes(policy.directory / MANIFEST)).hexdigest())
    if get_backend(backend).launches_px4:
        try:
            px4 = find_px4()
        except BridgeError:
            return None
        parts.append(_hash_files(px4.binary, *sorted(path for path in px4.etc.rglob("*") if path.is_file())))
    return hashlib.sha256("".join(parts).encode()).hexdigest()


def get_group_directory_name(index: int, group: CaseGroup) -> str:
    return f"{index + 1:03}-{make_slug(group.name)}"


def open_suite_directory(
    out: str | Path | None, resume: bool, name: str, groups: list[CaseGroup], seeds: list[int], backend: str
) -> Path:
    """Create the output directory, or with `resume` check that it was started with the same cases."""
    if resume and out is None:
        raise InputError("`resume=`: needs `out=`, the directory of the suite that was interrupted")
    cases = json.dumps(
        [seeds, [(group.name, group.run_config.dump_scenario(), group.run_config.policy.sha256) for group in groups]]
    )
    fingerprint = {"format_version": 2, "backend": backend, "cases_sha256": hashlib.sha256(cases.encode()).hexdigest()}
    started_path = Path(out or "") / _STARTED_FILE
    if resume and started_path.is_file():
        started = read_json_object(started_path, 10**6, "Name a new directory")
        if "format_version" in started:
            is_same_suite = started == fingerprint
        else:
            # Version 1 hashed scenarios with other default expectations. Its runs have no digest, so none is reused.
            existing_names = {path.name for path in started_path.parent.glob("[0-9][0-9][0-9]*-*/")}
            expected_names = {get_group_directory_name(index, group) for index, group in enumerate(groups)}
            is_same_suite = started.get("backend") == backend and existing_names <= expected_names
        if not is_same_suite:
            raise InputError(
                f"`resume=`: {out} was started with other cases or policies, another backend or another version of "
                "swarm-hil, so its runs cannot be reused. Name a new directory"
            )
        if "format_version" not in started:
            temporary_path = started_path.with_suffix(".part")
            temporary_path.write_text(json.dumps(fingerprint))
            temporary_path.replace(started_path)
        return started_path.parent
    directory = create_output_directory(out, name)
    try:
        (directory / _STARTED_FILE).write_text(json.dumps(fingerprint))
    except OSError:
        (directory / _STARTED_FILE).unlink(missing_ok=True)  # A truncated one would block `resume`.
        raise
    return directory


def load_reusable_result(directory: Path, code_digest: str | None, needs_ulog: bool = False) -> Result | None:
    """Return the result in `directory` if it is `pass` or `fail` and was produced by the code with `code_digest`.

    With `needs_ulog`, it must also have ULog files.
    Otherwise the directory is renamed, so that the run can be repeated and nothing is lost.
    """
    if not directory.exists():
        return None
    try:
        result = Result.model_validate_json((directory / RESULT_FILE).read_bytes())
    except OSError, ValidationError:
        result = None
    suffix = "invalid"
    if result and result.verdict != "invalid":
        digest_path = directory / CODE_DIGEST_FILE
        is_complete = digest_path.is_file() and (not needs_ulog or (directory / ULOG_DIRECTORY).is_dir())
        if code_digest and is_complete and digest_path.read_bytes() == code_digest.encode():
            return result
        suffix = "superseded"
    archive_path(directory, suffix)
    return None


def archive_path(path: Path, suffix: str) -> None:
    path.rename(path.with_name(f"{path.name}.{suffix}-{time.time_ns()}"))


@functools.cache
def _hash_installation() -> str:
    """Hash the source files, since a checkout changes without a new version, and list every package's version."""
    sources = [path for package in (hil, firmware_bridge) for path in sorted(Path(package.__path__[0]).rglob("*.py"))]
    versions = sorted({f"{distribution.name} {distribution.version}" for distribution in metadata.distributions()})
    return json.dumps([_hash_files(*sources), platform.python_version(), versions])


@functools.cache
def _hash_files(*paths: Path) -> str:
    return hashlib.sha256(b"".join(hashlib.sha256(path.read_bytes()).digest() for path in paths)).hexdigest()
