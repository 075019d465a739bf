"""Starting a worker's simulated vehicles, for a policy's agents or for the user's own programs."""

from collections.abc import Iterable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, replace
from pathlib import Path

from firmware_bridge.faults import Faults
from firmware_bridge.mavlink.identity import parse_version
from firmware_bridge.sitl.install import MAX_VERSION, VERSION_REQUIREMENT, Px4Install
from firmware_bridge.sitl.parameters import build_startup_parameters, read_back_parameters
from firmware_bridge.vehicle_group import VehicleGroup
from firmware_bridge.world_frame import WorldFrame
from hil.backends.base import RunOptions
from hil.config.run_config import RunConfig
from hil.recording.outcome import Outcome
from hil.recording.result import LOG_DIRECTORY, ULOG_DIRECTORY
from hil.scenario.timeline import FaultState


@dataclass(frozen=True)
class VehicleSetup:
    """What every worker needs to start its vehicles."""

    run_config: RunConfig
    px4: Px4Install | None
    """None flies the mock autopilot."""
    log_directory: Path
    ulog_directory: Path | None
    station_address: tuple[str, int] | None

    @classmethod
    def from_options(
        cls, run_config: RunConfig, px4: Px4Install | None, options: RunOptions, directory: Path
    ) -> VehicleSetup:
        """`directory` is the absolute path of the run directory."""
        ulog_directory = directory / ULOG_DIRECTORY if options.record_ulog else None
        return cls(run_config, px4, directory / LOG_DIRECTORY, ulog_directory, options.station_address)


def launch_vehicle_group[Group: VehicleGroup](
    group_class: type[Group], setup: VehicleSetup, vehicle_indices: range
) -> AbstractAsyncContextManager[Group]:
    scenario = setup.run_config.scenario
    home_positions = setup.run_config.briefing.area.compute_home_positions(scenario.vehicles)
    return group_class.launch_vehicles(
        setup.px4,
        WorldFrame(
            **scenario.origin.model_dump(), get_ground_height=setup.run_config.briefing.terrain.get_ground_height
        ),
        {index + 1: tuple(home_positions[index]) for index in vehicle_indices},
        scenario.seed,
        setup.log_directory,
        setup.ulog_directory,
        setup.station_address,
        setup.run_config.briefing.vehicle,
    )


def build_faults(fault_state: FaultState, vehicle_indices: Iterable[int]) -> list[Faults]:
    return [fault_state.get_vehicle_faults(index) for index in vehicle_indices]


def add_firmware(outcome: Outcome, setup: VehicleSetup) -> Outcome:
    """Complete `outcome`, whose `firmware` is only a version, with the autopilot's name and its parameters."""
    if not setup.px4:
        return replace(outcome, firmware=f"swarm-hil stand-in {outcome.firmware}")
    vehicle = setup.run_config.briefing.vehicle
    parameters = {
        str(system_id): read_back_parameters(
            setup.log_directory / f"px4-{system_id}.params",
            build_startup_parameters(system_id, bool(setup.ulog_directory), vehicle),
        )
        for system_id in range(1, setup.run_config.scenario.vehicles + 1)
    }
    notes = list(outcome.notes)
    if outcome.firmware and parse_version(outcome.firmware) > MAX_VERSION:
        notes.append(f"PX4 {outcome.firmware} is untested: {VERSION_REQUIREMENT}")
    return replace(outcome, firmware=f"PX4 {outcome.firmware}", parameters=parameters, notes=notes)
