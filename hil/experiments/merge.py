"""`hil merge`: completes the run directory of a fleet once its agent logs are available."""

import asyncio
import contextlib
import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from pydantic import ValidationError

from hil.backends.realtime.agent_log import AGENT_LOGS_DIRECTORY, gather_ulogs
from hil.backends.realtime.ground.agent_client import AgentClient, AgentUnreachableError
from hil.backends.realtime.ground.merge import AgentLogMerger
from hil.backends.realtime.ground.preflight_report import FLEET_FILE, PREFLIGHT_FILE, PreflightReport
from hil.backends.realtime.keys import load_fleet_key
from hil.config.fleets import load_fleet
from hil.config.policies import PolicySource
from hil.config.run_config import RunConfig, load_briefing
from hil.config.tasks import get_installed_task
from hil.errors import FleetFailedError, InputError, NoEffectError, format_error
from hil.event_loop import run_coroutine
from hil.experiments.results import UNOBSERVED_NOTE, make_result
from hil.link.address import parse_host_port
from hil.link.channel.records import DELIVERY_STATUS_NAMES
from hil.link.codec import TokenFormat
from hil.policy.interface import Terms
from hil.recording.recorder import Recorder
from hil.recording.result import RECORDING_FILE, RESULT_FILE, SCENARIO_FILE, Result
from hil.scenario.fleet import VehicleConfig
from hil.scenario.loading import read_bytes
from hil.sequences import to_list


def merge(folder: str | Path, copies: str | Path | Sequence[str | Path] = (), *, task: str | None = None) -> Result:
    """Collect the missing agent logs of an `invalid` run, and score it again.

    Args:
        folder: The directory of a `bench` or `field` run.
        copies: Copies of the agents' output directories. Without any, the logs are fetched from the agents.
        task: The run's task as `file.py:NAME`, if it is a file. One that the run directory names is never executed.

    Returns:
        The new result, which also replaces result.json; or the stored one, if it is not `invalid`.
    """
    run_directory = Path(folder)
    copy_paths = [Path(copy_directory) for copy_directory in to_list(copies)]
    if not (run_directory / PREFLIGHT_FILE).is_file():
        raise InputError(f"{run_directory}: has no {PREFLIGHT_FILE}. Name the directory of a bench or field run")
    try:
        report = PreflightReport.model_validate_json(read_bytes(run_directory / PREFLIGHT_FILE))
        earlier_result = Result.model_validate_json(read_bytes(run_directory / RESULT_FILE))
    except ValidationError:
        raise InputError(f"{run_directory}: its {PREFLIGHT_FILE} or {RESULT_FILE} is damaged") from None
    fleet = load_fleet(run_directory / FLEET_FILE).fleet
    agent_logs_directory = run_directory / AGENT_LOGS_DIRECTORY
    if earlier_result.verdict != "invalid":
        return earlier_result
    if report.verdict != "go" or not fleet.has_radios:
        reason = (
            "did not fly" if report.verdict != "go" else "flew through its own proxy, and merged all that there was"
        )
        raise InputError(f"{run_directory}: that run {reason}. Fly it again")
    for copy_directory in copy_paths:
        _import_agent_logs(copy_directory, agent_logs_directory / report.run_id)
    unreachable = (
        [] if copy_paths else run_coroutine(_fetch_agent_logs(fleet.vehicles, agent_logs_directory, report.run_id))
    )

    run_config = _load_recorded_run_config(run_directory, earlier_result, task)
    with tempfile.TemporaryDirectory(dir=run_directory) as scratch_directory:
        temporary_path = Path(scratch_directory) / RECORDING_FILE
        with contextlib.closing(Recorder(temporary_path, DELIVERY_STATUS_NAMES, run_config.scenario)) as recorder:
            merger = AgentLogMerger(run_config, agent_logs_directory, report.run_id, report.shadow, recorder, None)
            merger.finish_merge()
        temporary_path.replace(run_directory / RECORDING_FILE)
    gather_ulogs(run_directory, report.run_id)
    outcome = merger.build_outcome()
    error = None
    if merger.errors:
        outcome = replace(outcome, error=format_error(FleetFailedError("\n".join([*merger.errors, *unreachable]))))
    elif outcome.without_effect:
        error = format_error(NoEffectError("; ".join(outcome.without_effect)))
    result = make_result(run_config, report.backend, run_directory, outcome, error)
    earlier_notes = [note for note in earlier_result.notes if not note.startswith(UNOBSERVED_NOTE)]
    result.notes = list(dict.fromkeys([*earlier_notes, *result.notes, *report.list_findings("warning")]))
    result.write(run_directory)
    return result


def _load_recorded_run_config(run_directory: Path, result: Result, task: str | None) -> RunConfig:
    """Load the scenario without its policy: scoring needs none, and a run directory must not select code to run."""
    task = task or get_installed_task(result.task, f"{run_directory / RESULT_FILE}: task").name
    briefing = load_briefing(run_directory / SCENARIO_FILE, {"task": task}, check_events=False)
    if any(result.sha256.get(name) != digest for name, digest in briefing.task.sha256.items()):
        raise InputError(f"`task=`: {task} is not the file that this run flew. Name that file, unchanged")
    hashes = {name: digest for name, digest in result.sha256.items() if name != SCENARIO_FILE}
    token_format = TokenFormat(tuple(result.token_bits), result.length_field, result.destination_field)
    policy = PolicySource(
        result.policy,
        Terms(token_format, result.decision_s, action=result.action),
        hashes,
        arguments=result.policy_arguments,
    )
    scenario = briefing.scenario.model_copy(update={"policy": result.policy})
    return RunConfig(policy.terms.adapt_briefing(replace(briefing, scenario=scenario)), policy)


def _import_agent_logs(copy_directory: Path, local_directory: Path) -> None:
    copied_directory = (
        copy_directory if copy_directory.name == local_directory.name else copy_directory / local_directory.name
    )
    if not copied_directory.is_dir():
        raise InputError(
            f"{copy_directory}: has no directory {local_directory.name}. Name a copy of an agent's output directory"
        )
    local_directory.mkdir(parents=True, exist_ok=True)
    for copied_path in copied_directory.glob("vehicle-*"):
        local_path = local_directory / copied_path.name
        if not local_path.exists() or copied_path.stat().st_size > local_path.stat().st_size:
            shutil.copyfile(copied_path, local_path)


async def _fetch_agent_logs(
    vehicle_configs: Sequence[VehicleConfig], agent_logs_directory: Path, run_id: str
) -> list[str]:
    """Fetch the logs of all remote agents, and return an error message for each that is unreachable."""

    async def fetch_vehicle_logs(vehicle: int, address: str) -> str:
        with contextlib.closing(AgentClient(*parse_host_port(address, "agent"), load_fleet_key())) as client:
            try:
                await client.fetch_all(agent_logs_directory, run_id, vehicle)
            except AgentUnreachableError as error:
                return str(error)
        return ""

    failures = await asyncio.gather(
        *(
            fetch_vehicle_logs(index, vehicle_config.agent)
            for index, vehicle_config in enumerate(vehicle_configs)
            if vehicle_config.agent
        )
    )
    return list(filter(None, failures))
