"""Reads an autopilot's position and return destination, independently of its agent."""

import contextlib
from pathlib import Path

import numpy as np
from pydantic import TypeAdapter

from firmware_bridge.errors import SilentEndpointError
from firmware_bridge.mavlink.connection import Fields
from firmware_bridge.mavlink.identity import AutopilotKind
from firmware_bridge.mavlink.modes import Mode
from firmware_bridge.mavlink.vehicle import get_message_id
from firmware_bridge.realtime.transfers import ParameterClient
from firmware_bridge.realtime.vehicle import RealtimeVehicle
from firmware_bridge.world_frame import WorldFrame
from hil.backends.realtime import autopilots
from hil.backends.realtime.keys import get_state_directory
from hil.backends.realtime.messages import Location
from hil.config.fleets import FleetFile
from hil.scenario.fleet import VehicleConfig
from hil.tasks.spec import Briefing

_TIMEOUT_S = 2.0
_OFFSET_ADAPTER = TypeAdapter(tuple[float, float])
_HEIGHT_ADAPTER = TypeAdapter(float)


def save_position_offset(fleet_file: FleetFile, vehicle_config: VehicleConfig, vehicle: RealtimeVehicle) -> None:
    """Store how far the run's frame is from the autopilot's, in degrees of latitude and longitude.

    On a bench each board can simulate a world of its own, which the run shifts so that the board starts on its pad.
    """
    position = vehicle.telemetry.position
    frame = vehicle.frame
    shifted = frame.to_geodetic(*position)
    unshifted = WorldFrame(frame.latitude_deg, frame.longitude_deg, frame.altitude_m).to_geodetic(*position)
    offset_deg = (unshifted[0] - shifted[0], unshifted[1] - shifted[1])
    _write_atomically(_get_offset_path(fleet_file, vehicle_config), _OFFSET_ADAPTER.dump_json(offset_deg))


def save_pad_height(
    fleet_file: FleetFile, vehicle_config: VehicleConfig, briefing: Briefing, pad: tuple[float, float]
) -> None:
    """Store the height of `pad` (north and east) over the mean of all pads, which makes `Location.height_m` comparable.

    The mean is the reference so that a computer without this file, which assumes 0, has the smallest error.
    """
    terrain = briefing.terrain
    pad_heights_m = terrain.get_ground_heights(briefing.area.compute_home_positions(briefing.scenario.vehicles))
    height_m = terrain.get_ground_height(*pad) - float(pad_heights_m.mean())
    _write_atomically(_get_pad_height_path(fleet_file, vehicle_config), _HEIGHT_ADAPTER.dump_json(height_m))


async def read_location(
    fleet_file: FleetFile, vehicle_config: VehicleConfig, vehicle: RealtimeVehicle, needs_return_path: bool
) -> Location:
    """Read the Location. Its home is its current position, unless it is returning or `needs_return_path`."""
    telemetry = vehicle.telemetry
    received: dict[str, Fields] = {}

    async def request_message(name: str) -> Fields:
        vehicle.connection.subscribe_message(name, lambda fields: received.update({name: fields}))
        message_id = get_message_id(name)
        if not await vehicle.retry_until(
            lambda: vehicle.request_message(message_id), lambda: name in received, _TIMEOUT_S
        ):
            raise SilentEndpointError(
                f"{fleet_file.get_link_name(vehicle_config)} sent no {name} within {_TIMEOUT_S:g} s"
            )
        return received[name]

    if not await vehicle.read_identity():
        raise SilentEndpointError(f"{fleet_file.get_link_name(vehicle_config)} did not send AUTOPILOT_VERSION")
    home = None
    return_height_m = 0.0
    if telemetry.armed and (needs_return_path or telemetry.mode is Mode.RETURN):
        home = await request_message("HOME_POSITION")
        if vehicle.kind is not AutopilotKind.MOCK:
            return_height_m = await ParameterClient(vehicle.connection).read_parameter("RTL_RETURN_ALT", float)
    fix = await request_message("GLOBAL_POSITION_INT")

    offset_deg = (0.0, 0.0)
    if vehicle.kind is not AutopilotKind.REAL:
        with contextlib.suppress(FileNotFoundError):
            offset_deg = _OFFSET_ADAPTER.validate_json(_get_offset_path(fleet_file, vehicle_config).read_bytes())
    pad_height_m = 0.0
    with contextlib.suppress(FileNotFoundError):
        pad_height_m = _HEIGHT_ADAPTER.validate_json(_get_pad_height_path(fleet_file, vehicle_config).read_bytes())
    position_e7 = (fix["lat"], fix["lon"])
    home_e7 = (home["latitude"], home["longitude"]) if home else position_e7
    position_deg, home_deg = (np.array([position_e7, home_e7]) / 1e7 + offset_deg).tolist()
    return Location(
        armed=telemetry.armed,
        mode=telemetry.mode,
        position_deg=position_deg,
        velocity_mps=(fix["vx"] / 100, fix["vy"] / 100),
        height_m=pad_height_m + fix["relative_alt"] / 1e3,
        home_deg=home_deg,
        return_height_m=pad_height_m + return_height_m,
    )


def _write_atomically(path: Path, content: bytes) -> None:
    temporary_path = path.with_suffix(".part")
    temporary_path.write_bytes(content)
    temporary_path.replace(path)


def _get_pad_height_path(fleet_file: FleetFile, vehicle_config: VehicleConfig) -> Path:
    return _get_offset_path(fleet_file, vehicle_config).with_suffix(".height")


def _get_offset_path(fleet_file: FleetFile, vehicle_config: VehicleConfig) -> Path:
    flag_path = autopilots.get_stop_flag_path(fleet_file, vehicle_config)
    # A simulated vehicle exists only during its run, so its offset needs no persistent directory.
    directory = flag_path.parent if vehicle_config.simulated else get_state_directory()
    return directory / f"offset-{flag_path.stem}.json"
