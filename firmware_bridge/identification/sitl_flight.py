"""Flies one simulated PX4 through changes of velocity like those of a mission."""

import tempfile
from pathlib import Path

import numpy as np

from firmware_bridge import TICK_S
from firmware_bridge.arrays import FloatArray
from firmware_bridge.errors import CalibrationFlightError
from firmware_bridge.identification import FlightSegment, RecordedFlight
from firmware_bridge.mavlink.modes import Mode
from firmware_bridge.sitl.install import Px4Install
from firmware_bridge.vehicle_group import LockstepVehicleGroup
from firmware_bridge.vehicle_model import VehicleModel
from firmware_bridge.world_frame import WorldFrame

_DURATION_S = 160
_SPEEDS_MPS = (0, 3, 8, 8, 11)
_VERTICAL_SPEEDS_MPS = (-1.2, 0, 0, 2.5)
_LEG_TICKS = (10, 70)
_START_HEIGHT_M = 25
_TAKE_OFF_MPS = 2.5
_TAKE_OFF_TIMEOUT_S = 90
_HOVER_S = 8


def sample_setpoints(slew_mps2: float, seed: int = 1) -> FloatArray:
    """Return random NEU velocity setpoints in m/s, shape [tick, 3], that change by at most `slew_mps2`."""
    rng = np.random.default_rng(seed)
    setpoints = [np.zeros(3)]
    while len(setpoints) < _DURATION_S / TICK_S:
        heading = rng.uniform(0, 2 * np.pi)
        speed_mps = rng.choice(_SPEEDS_MPS)
        target = np.array([speed_mps * np.cos(heading), speed_mps * np.sin(heading), rng.choice(_VERTICAL_SPEEDS_MPS)])
        for _ in range(rng.integers(*_LEG_TICKS)):
            change = target - setpoints[-1]
            change_mps = max(float(np.linalg.norm(change)), 1e-9)
            setpoints.append(setpoints[-1] + change * min(1, slew_mps2 * TICK_S / change_mps))
    return np.array(setpoints)


async def record_sitl_flight(install: Px4Install, vehicle_model: VehicleModel, setpoints: FloatArray) -> RecordedFlight:
    """Take off in still air, hover, and follow `setpoints`. The velocities are the true ones.

    Raises:
        BridgeError: PX4 failed, or the vehicle did not take off or stay in offboard mode.
    """
    hover_ticks = round(_HOVER_S / TICK_S)
    velocities = []
    with tempfile.TemporaryDirectory(prefix="hil-") as log_directory:
        async with LockstepVehicleGroup.launch_vehicles(
            install, WorldFrame(47.4, 8.5, 488), {1: (0, 0)}, 0, Path(log_directory), vehicle=vehicle_model
        ) as vehicle_group:
            (vehicle,) = vehicle_group.vehicles
            await _take_off(vehicle_group)
            for setpoint in np.concatenate((np.zeros((hover_ticks, 3)), setpoints)):
                await vehicle_group.refresh_telemetry()
                vehicle.set_velocity(*setpoint.tolist())
                await vehicle_group.step()
                velocities.append(vehicle_group.truth[0, 3:])
                if vehicle.released or vehicle_group.truth[0, 2] <= 0:
                    raise CalibrationFlightError(
                        f"the vehicle crashed or left offboard mode after {len(velocities) * TICK_S:.0f} s. "
                        f"Check the airframe and the controller gains. PX4 said: {list(vehicle.status_texts)}"
                    )
    segment = FlightSegment(setpoints, np.array(velocities[hover_ticks:]))
    firmware = f"PX4 {vehicle.firmware} {vehicle.firmware_git_hash or ''}".strip()
    return RecordedFlight([segment], firmware, dict(vehicle_model.px4_parameters))


async def _take_off(vehicle_group: LockstepVehicleGroup) -> None:
    (vehicle,) = vehicle_group.vehicles
    for _ in range(round(_TAKE_OFF_TIMEOUT_S / TICK_S)):
        if vehicle_group.truth[0, 2] >= _START_HEIGHT_M:
            return
        await vehicle_group.refresh_telemetry()
        vehicle.set_velocity(0, 0, _TAKE_OFF_MPS)
        if vehicle.telemetry.armable and not vehicle.telemetry.armed:
            if vehicle.telemetry.mode is Mode.OFFBOARD:
                vehicle.arm()
            else:
                vehicle.set_mode(Mode.OFFBOARD)
        await vehicle_group.step()
    raise CalibrationFlightError(
        f"the vehicle did not climb to {_START_HEIGHT_M} m in {_TAKE_OFF_TIMEOUT_S} simulated seconds. "
        f"PX4 said: {list(vehicle.status_texts)}"
    )
