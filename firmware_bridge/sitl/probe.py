"""Boots one PX4, to check that an installation can fly."""

import tempfile
from pathlib import Path

from firmware_bridge import TICK_S
from firmware_bridge.errors import SilentEndpointError
from firmware_bridge.process_group import read_log_tail
from firmware_bridge.sitl.install import Px4Install
from firmware_bridge.vehicle_group import LockstepVehicleGroup
from firmware_bridge.world_frame import WorldFrame

_ARMABLE_TIMEOUT_S = 60.0  # Simulated time. PX4 1.18 needs about 6 s.


async def probe_px4(install: Px4Install) -> tuple[str, str | None]:
    """Boot PX4 as a run does, until it is ready to arm. Return its version and git hash.

    Raises:
        BridgeError: PX4 cannot be run, exits, stops answering or does not become ready to arm.
    """
    frame = WorldFrame(47.4, 8.5, 488)
    with tempfile.TemporaryDirectory(prefix="hil-") as log_directory:
        async with LockstepVehicleGroup.launch_vehicles(
            install, frame, {1: (0, 0)}, 0, Path(log_directory)
        ) as vehicle_group:
            (vehicle,) = vehicle_group.vehicles
            for _ in range(round(_ARMABLE_TIMEOUT_S / TICK_S)):
                await vehicle_group.refresh_telemetry()
                if vehicle.firmware and vehicle.telemetry.armable:
                    return vehicle.firmware, vehicle.firmware_git_hash
                await vehicle_group.step()
        raise SilentEndpointError(
            f"PX4 was not ready to arm after {_ARMABLE_TIMEOUT_S:g} simulated seconds: "
            f"{read_log_tail(Path(log_directory) / 'px4-1.log')}"
        )
