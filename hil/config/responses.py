"""Finds a vehicle's velocity response: the scenario's own, a cached fit, a shipped fit, or a derived one."""

import hashlib
import json
import math
import os
import re
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from firmware_bridge.arrays import FloatArray
from firmware_bridge.dynamics.airframe import GRAVITY, Multirotor
from firmware_bridge.flight_limits import Braking, FlightLimits
from firmware_bridge.vehicle_model import VehicleModel
from hil.config import names
from hil.scenario.loading import read_json_object
from hil.scenario.response import AxisResponse, Response
from hil.scenario.schema import Scenario
from hil.scenario.validation import validate_fields

_TUNING_PATTERN = re.compile(
    r"MPC_((XY|Z)_VEL_[PID]_ACC|TILTMAX_AIR|THR_(HOVER|MIN|MAX|XY_MARG)|VELD?_LP|VEL_NF_.*|ACC_DECOUPLE)"
    r"|MC_((ROLL|PITCH|YAW).*|[RPY]R_INT_LIM|REF_.*|AIRMODE)|SYS_VEHICLE_RESP"
)
_PX4_DEFAULTS = {
    "MPC_XY_VEL_P_ACC": 1.8,
    "MPC_XY_VEL_I_ACC": 0.4,
    "MPC_XY_VEL_D_ACC": 0.2,
    "MPC_Z_VEL_P_ACC": 4.0,
    "MPC_Z_VEL_I_ACC": 2.0,
    "MPC_Z_VEL_D_ACC": 0.0,
    "MC_ROLL_P": 4.0,
    "MC_PITCH_P": 4.0,
    "MPC_THR_MAX": 1.0,
}
DERIVED_FROM_PARAMETERS = tuple(_PX4_DEFAULTS)
"""The tuning parameters that a derived response follows, besides those of `FlightLimits`."""
_UNHASHED_FIELDS = ("battery_wh", "battery_cell_count", "hover_power_w", "max_tilt_deg")
_UNFITTED_LAG_FACTOR = 1.5
_MIN_LIMIT_MPS2 = 0.5
_MAX_FILE_BYTES = 1_000_000
_REFIT_ADVICE = "Delete it, and run `hil airframe fit` again"


def select_tuning_parameters(parameters: Mapping[str, float]) -> dict[str, float]:
    """Return the parameters that change how the vehicle follows a velocity setpoint that is within its limits."""
    return {name: value for name, value in parameters.items() if _TUNING_PATTERN.fullmatch(name)}


def hash_vehicle(airframe: Multirotor, parameters: Mapping[str, float]) -> str:
    """Return the SHA-256 of everything that determines the response, other than the firmware."""
    body = {key: value for key, value in asdict(airframe).items() if key not in _UNHASHED_FIELDS}
    content = json.dumps([body, select_tuning_parameters(parameters)])
    # Rounded, because the last digit of a rotor's position depends on the platform's trigonometry.
    rounded = json.loads(content, parse_float=lambda text: round(float(text), 6), parse_int=float)
    return hashlib.sha256(json.dumps(rounded, sort_keys=True).encode()).hexdigest()


def get_cache_directory(vehicle_sha256: str) -> Path:
    """Return the directory of a vehicle's fits, which holds one JSON file for each firmware."""
    # Path.expanduser raises for a container's user without a home directory.
    cache_home = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))  # noqa: PTH111
    return cache_home / "swarm-hil" / "responses" / vehicle_sha256


def read_response(path: Path) -> Response:
    return validate_fields(Response, read_json_object(path, _MAX_FILE_BYTES, _REFIT_ADVICE), path)


def resolve_response(scenario: Scenario, base_directory: Path, error_context: str) -> tuple[Scenario, list[str]]:
    """Set `response` in a scenario whose airframe and parameters are resolved. Returns it, with notes.

    It stays None for the default vehicle with the default tuning, whose response is built in.
    """
    airframe = scenario.build_multirotor()
    parameters = scenario.flight_parameters
    vehicle_sha256 = hash_vehicle(airframe, parameters)
    notes = []
    response = scenario.response
    if isinstance(response, str):
        response = read_response(names.resolve_path(response, {}, base_directory, error_context))
    if response and response.vehicle_sha256 != vehicle_sha256:
        notes.append("not used: the scenario's response, which belongs to another airframe or controller tuning")
        response = None
    if response is None and (scenario.airframe or select_tuning_parameters(parameters)):
        response = _find_fitted_response(vehicle_sha256) or build_response(
            derive_gains(airframe, parameters), source="derived", vehicle_sha256=vehicle_sha256
        )
    if response and response.source == "derived":
        notes.append(
            "this airframe and tuning have no fitted response, so a conservative one is derived from their numbers. "
            "`hil airframe fit` measures it"
        )
    return scenario.model_copy(update={"response": response}), notes


def build_vehicle_model(scenario: Scenario) -> VehicleModel:
    """Return the model of a resolved scenario's vehicles."""
    vehicle = VehicleModel.from_airframe(scenario.build_multirotor())
    gains = scenario.response.gains if isinstance(scenario.response, Response) else vehicle.gains
    return replace(vehicle, gains=gains, px4_parameters=scenario.flight_parameters)


def _find_fitted_response(vehicle_sha256: str) -> Response | None:
    """Return the fit that `hil airframe fit` most recently gave, else the shipped one."""
    cached_paths = list(get_cache_directory(vehicle_sha256).glob("*.json"))
    if cached_paths:
        return read_response(max(cached_paths, key=lambda path: path.stat().st_mtime_ns))
    shipped_responses = map(read_response, names.list_responses())
    return next((response for response in shipped_responses if response.vehicle_sha256 == vehicle_sha256), None)


def derive_gains(airframe: Multirotor, parameters: Mapping[str, float]) -> FloatArray:
    """Scale the default vehicle's gains to this tuning and thrust, with a longer lag. The shape is [2, 5]."""
    values = _PX4_DEFAULTS | dict(parameters)
    tilt_deg = FlightLimits.from_parameters(parameters).tilt_deg
    gains = VehicleModel.from_airframe(replace(airframe, max_tilt_deg=tilt_deg)).gains
    for row, group in enumerate(("XY", "Z")):
        proportional, integral, derivative = (f"MPC_{group}_VEL_{term}_ACC" for term in "PID")
        # The derivative term acts on the measured acceleration, so it divides the others.
        scale = (1 + _PX4_DEFAULTS[derivative]) / (1 + max(values[derivative], 0))
        gains[row, 0] = min(max(gains[row, 0] * scale * values[proportional] / _PX4_DEFAULTS[proportional], 0.05), 20)
        gains[row, 1] = min(max(gains[row, 1] * scale * values[integral] / _PX4_DEFAULTS[integral], 0), 20)
    attitude_gain = max(min(values["MC_ROLL_P"], values["MC_PITCH_P"]), 0.5)
    gains[0, 2] *= _UNFITTED_LAG_FACTOR * max(_PX4_DEFAULTS["MC_ROLL_P"] / attitude_gain, 1)
    thrust_to_weight = max(airframe.thrust_to_weight * values["MPC_THR_MAX"], 1)
    horizontal_mps2 = GRAVITY * min(math.tan(math.radians(tilt_deg)), math.sqrt(thrust_to_weight**2 - 1))
    for row, limit_mps2 in enumerate((horizontal_mps2, GRAVITY * (thrust_to_weight - 1))):
        gains[row, 3] = max(min(gains[row, 3], limit_mps2), _MIN_LIMIT_MPS2)
    return gains


def build_response(gains: FloatArray, **provenance: Any) -> Response:
    """Return the record for `gains`, [2, 5], with the braking that they support. `provenance` is its other fields."""
    horizontal, vertical = (
        AxisResponse(**dict(zip(AxisResponse.model_fields, row, strict=True))) for row in gains.round(3).tolist()
    )
    braking = Braking.from_response(horizontal.limit_mps2, 1 / horizontal.proportional_per_s + horizontal.lag_s)
    return Response(
        horizontal=horizontal,
        vertical=vertical,
        braking_mps2=round(braking.deceleration_mps2, 3),
        reaction_s=round(braking.reaction_s, 3),
        **provenance,
    )
