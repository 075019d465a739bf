"""Connecting to, and locking, the autopilot of one vehicle of a fleet."""

import os
import socket
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from pathlib import Path

from firmware_bridge.realtime import hub
from firmware_bridge.realtime.ports import open_port
from firmware_bridge.realtime.urls import Url
from firmware_bridge.realtime.vehicle import HEARTBEAT_TIMEOUT_S, RealtimeVehicle
from firmware_bridge.world_frame import WorldFrame
from hil.config.fleets import FleetFile
from hil.scenario.fleet import VehicleConfig
from hil.scenario.schema import Origin


def make_world_frame(origin: Origin | None = None) -> WorldFrame:
    return WorldFrame(**(origin or Origin()).model_dump())


def join_port(fleet_file: FleetFile, vehicle_config: VehicleConfig) -> socket.socket:
    if vehicle_config.url:
        return hub.join_url(Url.parse(vehicle_config.url))
    return hub.join_existing(fleet_file.get_link_name(vehicle_config))


def claim_vehicle(fleet_file: FleetFile, vehicle_config: VehicleConfig) -> AbstractContextManager[None]:
    return hub.claim_exclusive(_get_lock_name(fleet_file, vehicle_config))


def get_stop_flag_path(fleet_file: FleetFile, vehicle_config: VehicleConfig) -> Path:
    """Return the file that `hil stop` creates, so that an agent that is about to arm this vehicle does not."""
    return hub.get_flag_path(_get_lock_name(fleet_file, vehicle_config))


def _get_lock_name(fleet_file: FleetFile, vehicle_config: VehicleConfig) -> str:
    port_name = hub.get_port_name(Url.parse(vehicle_config.url)) if vehicle_config.url else fleet_file.path
    return f"system {vehicle_config.system_id} on {port_name}"


def attach_vehicle(
    fleet_file: FleetFile,
    vehicle_config: VehicleConfig,
    origin: Origin | None = None,
    timeout_s: float = HEARTBEAT_TIMEOUT_S,
) -> AbstractAsyncContextManager[RealtimeVehicle]:
    name = fleet_file.get_link_name(vehicle_config)
    return RealtimeVehicle.attach_link(
        join_port(fleet_file, vehicle_config), name, vehicle_config.system_id, make_world_frame(origin), timeout_s
    )


def attach_nonexclusive(vehicle_config: VehicleConfig) -> AbstractAsyncContextManager[RealtimeVehicle]:
    """Open the device although another process holds it. Each process then receives only some of the bytes."""
    url = Url.parse(vehicle_config.url or "")
    link = hub.join_port(f"{url} for {os.getpid()}", lambda: open_port(url, exclusive=False))
    return RealtimeVehicle.attach_link(link, str(url), vehicle_config.system_id, make_world_frame())
