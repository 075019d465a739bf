"""The parameters that a simulated PX4 starts with. Every other parameter has the default of stock SITL."""

import math
import struct
from collections.abc import Mapping
from pathlib import Path

from firmware_bridge.errors import TransferError
from firmware_bridge.parameters.text import parse_parameters
from firmware_bridge.sitl import STEPS_PER_S
from firmware_bridge.sitl.geometry import build_geometry_parameters, build_tuning_parameters
from firmware_bridge.vehicle_model import DEFAULT_VEHICLE, VehicleModel

_SIMULATION_PARAMETERS = {"IMU_INTEG_RATE": STEPS_PER_S, "EKF2_MULTI_IMU": 0, "SENS_IMU_MODE": 1, "IMU_GYRO_FFT_EN": 0}
_ULOG_PARAMETERS = {"SDLOG_BACKEND": 1, "SDLOG_MODE": 0, "SDLOG_PROFILE": 1}  # To a file, while armed, default topics.
_NO_ULOG_PARAMETERS = {"SDLOG_BACKEND": 0, "SDLOG_MODE": -1}  # PX4 before 1.17 has only the second.
_HOLD_ACTION = 5
_PILOTED_ACTIONS = (0, 1, 2)  # Position, Altitude and Stabilized.
_DISARM_DELAY_S = 2.0
_PRINTED_RESOLUTION = 1e-4  # Of `param show`.


def find_overrides(requested: Mapping[str, float]) -> dict[str, tuple[float, str]]:
    """Return a replacement value and its reason for each requested parameter with which a run could not work."""
    overrides: dict[str, tuple[float, str]] = {}
    if requested.get("COM_OBL_RC_ACT") in _PILOTED_ACTIONS:
        overrides["COM_OBL_RC_ACT"] = _HOLD_ACTION, "the requested action needs a pilot, and none is simulated"
    if requested.get("COM_DISARM_LAND", _DISARM_DELAY_S) <= 0:
        overrides["COM_DISARM_LAND"] = _DISARM_DELAY_S, "a run ends only when its vehicles have disarmed"
    return overrides


def build_startup_parameters(
    system_id: int, record_ulog: bool = False, vehicle: VehicleModel = DEFAULT_VEHICLE
) -> dict[str, float]:
    """Return every parameter that `Px4Process` sets, by name. A PX4 ignores those that its version lacks.

    Args:
        system_id: The vehicle's MAVLink system id.
        record_ulog: Whether PX4 writes a ULog file.
        vehicle: The simulated body, and the user's parameters.
    """
    return {
        "MAV_SYS_ID": system_id,
        "COM_OBL_RC_ACT": _HOLD_ACTION,
        **build_tuning_parameters(vehicle.airframe),
        **vehicle.px4_parameters,
        **{name: value for name, (value, _) in find_overrides(vehicle.px4_parameters).items()},
        **_SIMULATION_PARAMETERS,
        **build_geometry_parameters(vehicle.airframe),
        **(_ULOG_PARAMETERS if record_ulog else _NO_ULOG_PARAMETERS),
    }


def encode_parameters(parameters: Mapping[str, float]) -> bytes:
    """Return the flat BSON document that PX4's `param import` reads. Each value's type must be PX4's: int or float."""
    elements = b"".join(
        b"\x10%s\0%s" % (name.encode(), struct.pack("<i", value))
        if isinstance(value, int)
        else b"\x01%s\0%s" % (name.encode(), struct.pack("<d", value))
        for name, value in parameters.items()
    )
    return struct.pack("<i", len(elements) + 5) + elements + b"\0"


def read_back_parameters(listing: Path, expected: Mapping[str, float]) -> dict[str, float]:
    """Return PX4's own value of each parameter in `expected` that it has.

    Args:
        listing: The output of `param show` after the boot.
        expected: The values that were set. One that agrees to the listing's four decimals is returned unchanged.

    Raises:
        TransferError: The listing is missing or damaged.
    """
    try:
        actual = parse_parameters(listing.read_text(errors="replace"))
    except (OSError, ValueError) as error:
        raise TransferError(f"PX4's parameters could not be read back from {listing}: {error}") from error
    return {
        name: value if math.isclose(actual[name], value, rel_tol=2e-7, abs_tol=_PRINTED_RESOLUTION) else actual[name]
        for name, value in expected.items()
        if name in actual
    }
