"""Real-time physics for one simulated vehicle, or for the sensors of a board with SYS_HITL=1.

It runs in its own process, so that it outlives the agent:
`python -m hil.backends.realtime.physics FLEET VEHICLE_INDEX SIGNAL_DIRECTORY LOG_DIRECTORY`.
"""

import asyncio
import contextlib
import signal
import sys
import time
from pathlib import Path

import numpy as np

from firmware_bridge import TICK_S
from firmware_bridge.arrays import FloatArray
from firmware_bridge.dynamics import response
from firmware_bridge.faults import Faults
from firmware_bridge.mock_autopilot import MockAutopilot
from firmware_bridge.process_group import ProcessGroup
from firmware_bridge.realtime import hub
from firmware_bridge.realtime.ports import adopt_descriptor
from firmware_bridge.realtime.priority import set_realtime_priority
from firmware_bridge.realtime.sensor_feeder import SensorFeeder
from firmware_bridge.simulator import Simulator
from firmware_bridge.sitl.airframe import SimulatedAirframe
from firmware_bridge.sitl.install import find_px4
from firmware_bridge.sitl.lockstep import Px4Simulator
from firmware_bridge.sitl.process import Px4Process
from hil.backends.realtime import autopilots
from hil.backends.realtime.ground.local_processes import SignalFiles
from hil.config.fleets import FleetFile, load_fleet
from hil.config.run_config import RunConfig, load_run_config
from hil.scenario.timeline import Timeline, to_ticks
from hil.tasks.wind import compute_wind

_MAX_CATCH_UP_S = 2.0


class _Disturbances:
    """The scenario's wind and this vehicle's faults at the current wall-clock time."""

    def __init__(self, run_config: RunConfig, vehicle: int, signals: SignalFiles) -> None:
        self._timeline = Timeline(run_config.scenario)
        self._vehicle = vehicle
        self._signals = signals
        self._seeds = np.array([run_config.scenario.seed])
        self._task_start_at: float | None = None

    def get_wind_and_faults(self) -> tuple[FloatArray, Faults]:
        self._task_start_at = self._task_start_at or self._signals.read_task_start()
        tick = to_ticks(time.monotonic() - self._task_start_at) if self._task_start_at else -1
        conditions = self._timeline.get_conditions(tick)
        faults = conditions.fault_state.get_vehicle_faults(self._vehicle)
        return compute_wind(self._seeds, max(tick, 0), conditions.wind)[0], faults


async def _simulate_vehicle(fleet_file: FleetFile, vehicle: int, signals: SignalFiles, log_directory: Path) -> None:
    run_config = load_run_config(signals.scenario)
    vehicle_config = fleet_file.fleet.vehicles[vehicle]
    frame = autopilots.make_world_frame(run_config.scenario.origin)
    frame.get_ground_height = run_config.briefing.terrain.get_ground_height
    seed = run_config.scenario.seed
    model = run_config.briefing.vehicle
    north, east = run_config.briefing.area.compute_home_positions(len(fleet_file.fleet.vehicles))[vehicle].tolist()
    disturbances = _Disturbances(run_config, vehicle, signals)
    with contextlib.ExitStack() as stack:
        if vehicle_config.feed_sensors:
            link = stack.enter_context(autopilots.join_port(fleet_file, vehicle_config))
            feeder = SensorFeeder(
                link,
                vehicle_config.system_id,
                SimulatedAirframe(model.airframe, frame, (north, east), seed, vehicle_config.system_id),
            )
            feeder.feed_tick(*disturbances.get_wind_and_faults())  # The first call compiles the kernels.
            set_realtime_priority()
            signals.get_ready_path(vehicle).touch()
            while True:
                feeder.feed_tick(*disturbances.get_wind_and_faults())

        simulator: Simulator
        if vehicle_config.simulated == "sitl":
            children = stack.enter_context(ProcessGroup())
            process = Px4Process(
                find_px4(), children, vehicle_config.system_id, log_directory / f"px4-{vehicle + 1}.log", vehicle=model
            )
            simulator = Px4Simulator(process, frame, (north, east), seed)
        else:
            for_companion = run_config.scenario.agent is not None
            simulator = MockAutopilot(vehicle_config.system_id, frame, (north, east), for_companion, model)
            response.compile_kernels()  # Otherwise compilation would stall it at take-off.
        stack.enter_context(contextlib.closing(simulator))
        simulator.step(*disturbances.get_wind_and_faults())
        while not simulator.booted:
            simulator.step(*disturbances.get_wind_and_faults())
        stack.enter_context(
            hub.join_port(fleet_file.get_link_name(vehicle_config), lambda: adopt_descriptor(simulator.endpoint))
        )
        set_realtime_priority()
        signals.get_ready_path(vehicle).touch()
        due_at = time.monotonic()
        while True:
            simulator.step(*disturbances.get_wind_and_faults())
            due_at = max(due_at + TICK_S, time.monotonic() - _MAX_CATCH_UP_S)
            await asyncio.sleep(due_at - time.monotonic())


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    fleet_path, index_text, signal_directory, log_path = sys.argv[1:]
    asyncio.run(
        _simulate_vehicle(load_fleet(fleet_path), int(index_text), SignalFiles(Path(signal_directory)), Path(log_path))
    )
