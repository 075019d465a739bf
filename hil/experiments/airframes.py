"""`hil airframe fit`: measures a vehicle's velocity response, and caches it for later runs."""

import contextlib
import hashlib
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from firmware_bridge.dynamics.airframe import Multirotor
from firmware_bridge.errors import BridgeError
from firmware_bridge.identification import RecordedFlight, ulog_flight
from firmware_bridge.identification.fit import fit_gains
from firmware_bridge.sitl.install import Px4Install, find_px4
from firmware_bridge.vehicle_model import VehicleModel
from hil.config import names, responses
from hil.config.airframes import load_airframe
from hil.config.px4_parameters import load_px4_parameters
from hil.config.run_config import load_briefing
from hil.errors import InputError, InvalidRunError, format_error
from hil.event_loop import run_coroutine
from hil.onboard.safety_filter import SLEW_MPS2
from hil.recording.directory import create_new_file, make_slug
from hil.scenario.loading import read_ulog_topics, read_yaml
from hil.scenario.response import Response

_MAX_RMS_ERROR_MPS = 1.0


def fit_airframe(
    airframe: str | Path,
    *,
    px4_parameters: str | Path | dict[str, float] | None = None,
    ulog: str | Path | None = None,
    refit: bool = False,
    out: str | Path | None = None,
) -> dict[str, Any]:
    """Fit the response and the braking of a vehicle. Later runs with the same airframe and tuning use them.

    Args:
        airframe: An airframe or a scenario, as a built-in name or a YAML file.
        px4_parameters: A parameter file, or values by name. Default: the scenario's, or none.
        ulog: A log of the real vehicle. None flies PX4 in simulation for about three simulated minutes.
        refit: Whether to fly even if the cache has a fit for this airframe, tuning and PX4 binary.
        out: A new JSON file that also receives the fit, for a scenario's `response` key.

    Returns:
        The fields of the response, with `cache` (the path of its cache file), `was_cached` and `notes`.

    Raises:
        InputError: A file is invalid, or the ULog cannot be fitted.
        InvalidRunError: PX4 is missing or failed, or the vehicle does not fly stably.
    """
    multirotor, parameters, is_default = _load_vehicle(airframe, px4_parameters)
    directory = responses.get_cache_directory(responses.hash_vehicle(multirotor, parameters))
    notes = []
    was_cached = False
    with contextlib.ExitStack() as stack:
        output_file = stack.enter_context(create_new_file(Path(out))) if out else None
        try:
            if ulog:
                response = _fit_ulog(Path(ulog), multirotor, parameters)
                cache_path = directory / f"ulog-{make_slug(response.firmware or '')}.json"
            else:
                install = find_px4()
                cache_path = directory / f"sitl-{hashlib.sha256(install.binary.read_bytes()).hexdigest()[:16]}.json"
                was_cached = not refit and cache_path.is_file()
                response = (
                    responses.read_response(cache_path) if was_cached else _fit_sitl(install, multirotor, parameters)
                )
        except BridgeError as error:
            raise InvalidRunError(format_error(error)) from error
        content = response.model_dump_json(indent=2, exclude_none=True) + "\n"
        if output_file:
            output_file.write(content)
    try:
        _write_cache_file(cache_path, content)  # Also when it is unchanged, since runs take the newest file.
    except OSError as error:
        notes.append(f"not cached: {cache_path} cannot be written: {error.strerror}. Set XDG_CACHE_HOME")
    if is_default:
        notes.append("runs of the default vehicle use this fit only through their `response` key. Write it with `out=`")
    return {**response.model_dump(), "cache": str(cache_path), "was_cached": was_cached, "notes": notes}


def _load_vehicle(
    name: str | Path, px4_parameters: str | Path | dict[str, float] | None
) -> tuple[Multirotor, dict[str, float], bool]:
    """Return the airframe, the tuning parameters, and whether both are the defaults."""
    path = names.resolve_path(name, names.list_scenarios() | names.list_airframes(), Path(), "airframe")
    if is_scenario := "task" in read_yaml(path):
        scenario = load_briefing(path).scenario
        multirotor = scenario.build_multirotor()
        parameters = scenario.flight_parameters
    else:
        multirotor = load_airframe(path).build_multirotor()
        parameters = {}
    if px4_parameters is not None:
        source = px4_parameters if isinstance(px4_parameters, dict) else str(px4_parameters)
        parameters = load_px4_parameters(source, Path(), "`px4_parameters=`").values
    tuning = responses.select_tuning_parameters(parameters)
    return multirotor, tuning, is_scenario and not (scenario.airframe or tuning)


def _fit_sitl(install: Px4Install, airframe: Multirotor, parameters: dict[str, float]) -> Response:
    from firmware_bridge.identification.sitl_flight import record_sitl_flight, sample_setpoints  # Imports MAVSDK.

    battery_wh = max(airframe.battery_wh, airframe.hover_power_w)  # An hour, so that it cannot end the flight.
    vehicle = VehicleModel(replace(airframe, battery_wh=battery_wh), px4_parameters=parameters)
    flight = run_coroutine(record_sitl_flight(install, vehicle, sample_setpoints(SLEW_MPS2)))
    try:
        return _fit_flight(flight, "sitl", airframe, parameters)
    except ValueError as error:
        raise InvalidRunError(f"the simulated flight {error}") from error


def _fit_ulog(path: Path, airframe: Multirotor, parameters: dict[str, float]) -> Response:
    ulog = read_ulog_topics(path, ulog_flight.TOPICS)
    try:
        return _fit_flight(ulog_flight.extract_flight(ulog), "ulog", airframe, parameters)
    except ValueError as error:
        raise InputError(f"{path}: {error}") from error


def _fit_flight(flight: RecordedFlight, source: str, airframe: Multirotor, parameters: dict[str, float]) -> Response:
    """Raises ValueError if the model does not predict the held-out part of `flight`."""
    initial_gains = responses.derive_gains(airframe, flight.parameters | parameters)
    gains, rms_error_mps = fit_gains(flight.segments, initial_gains, airframe.quadratic_drag)
    if not rms_error_mps <= _MAX_RMS_ERROR_MPS:
        raise ValueError(
            f"does not fit the response model: the velocity error is {rms_error_mps:.2f} m/s RMS, and the limit is "
            f"{_MAX_RMS_ERROR_MPS:g}. The vehicle may oscillate, or the wind was too gusty"
        )
    return responses.build_response(
        gains,
        source=source,
        firmware=flight.firmware,
        vehicle_sha256=responses.hash_vehicle(airframe, parameters),
        rms_error_mps=round(rms_error_mps, 3),
    )


def _write_cache_file(path: Path, content: str) -> None:
    """Write atomically, since a run may read the cache at the same time."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_suffix(f".{os.getpid()}.part")
    temporary_path.write_text(content, encoding="utf-8")
    temporary_path.replace(path)
