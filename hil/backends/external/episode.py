"""The `EpisodeRunner` of a scenario with an `agent`, on `builtin`, `sitl` and `bench`."""

import contextlib
from pathlib import Path

from firmware_bridge.process_group import ProcessGroup
from firmware_bridge.sitl.install import find_px4
from hil.backends.base import Backend, RunOptions
from hil.backends.external import documents
from hil.backends.external.autopilots import WORKER_MODULE, Autopilots, SimulatedAutopilots
from hil.backends.external.runner import AgentRunner
from hil.backends.lockstep.precompile import compile_evaluator
from hil.backends.lockstep.vehicles import VehicleSetup
from hil.backends.lockstep.worker_pool import WorkerPool
from hil.config.run_config import RunConfig
from hil.event_loop import run_coroutine
from hil.recording.outcome import Outcome
from hil.recording.recorder import Recorder
from hil.recording.result import LOG_DIRECTORY
from hil.scenario.loading import dump_yaml


def run_episode(
    backend: Backend, run_config: RunConfig, options: RunOptions, recorder: Recorder, directory: Path
) -> Outcome:
    return run_coroutine(_launch_and_run(backend, run_config, options, recorder, directory.resolve()))


async def _launch_and_run(
    backend: Backend, run_config: RunConfig, options: RunOptions, recorder: Recorder, directory: Path
) -> Outcome:
    log_directory = directory / LOG_DIRECTORY
    log_directory.mkdir()
    async with contextlib.AsyncExitStack() as stack:
        processes = stack.enter_context(ProcessGroup())
        autopilots: Autopilots
        if options.fleet_operation:
            from hil.backends.external.bench import BenchAutopilots
            from hil.backends.realtime.ground.preflight_report import FLEET_FILE

            fleet_file = options.fleet_operation.source
            (directory / FLEET_FILE).write_text(dump_yaml(fleet_file.fleet.model_dump(exclude_none=True)), "utf-8")
            compile_evaluator(run_config)
            autopilots = await stack.enter_async_context(BenchAutopilots.open(run_config, fleet_file, log_directory))
        else:
            setup = VehicleSetup.from_options(
                run_config, find_px4() if backend.launches_px4 else None, options, directory
            )
            worker_pool = WorkerPool(processes, run_config.scenario.vehicles, log_directory, WORKER_MODULE)
            stack.callback(worker_pool.close)
            compile_evaluator(run_config)
            autopilots = SimulatedAutopilots(worker_pool, setup)
            await autopilots.launch_vehicles()
        runner = AgentRunner(run_config, options, recorder, autopilots)
        with contextlib.closing(runner.team):
            briefings = documents.build_briefings(run_config.briefing, autopilots.origins)
            await runner.team.start_programs(briefings, autopilots.urls, processes.scratch_directory, log_directory)
            await runner.run_phases()
        return autopilots.add_firmware(runner.build_outcome())
