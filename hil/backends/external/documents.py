"""Builds what a program is told: its briefing, and each tick's sensor message."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import orjson
import shapely
from shapely.geometry.base import BaseGeometry

from firmware_bridge import TICK_S
from firmware_bridge.arrays import FloatArray
from firmware_bridge.mavlink.companion import CompanionState
from hil.backends.phases import Phase
from hil.onboard.altitude_layers import compute_layer_altitudes
from hil.scenario.agent_protocol import AgentBriefing, Point, Position, Ring, Route, State, TeamMember, TerrainGrid
from hil.scenario.schema import Origin
from hil.scenario.terrain import Terrain
from hil.tasks import targets
from hil.tasks.delivery import DELIVERY, locate_depots
from hil.tasks.formation import FORMATION
from hil.tasks.recon import RECON
from hil.tasks.rescue import RESCUE
from hil.tasks.spec import Briefing

type Fields = dict[str, Any]

_POSITION_KEYS = tuple(Position.model_fields)
_STATE_KEYS = tuple(State.model_fields)
_ROUTE_KEYS = tuple(Route.model_fields)


def build_briefings(briefing: Briefing, origins: Sequence[Origin]) -> list[AgentBriefing]:
    """One for each vehicle. `origins` has the world frame's origin in each autopilot's own geodetic coordinates."""
    scenario = briefing.scenario
    area = briefing.area
    home_positions = area.compute_home_positions(scenario.vehicles)
    pads = np.column_stack((home_positions, briefing.terrain.get_ground_heights(home_positions).round(3))).tolist()
    layers_m = compute_layer_altitudes(np.arange(scenario.vehicles)).tolist()
    members = [
        TeamMember(vehicle_id=vehicle_id, pad=Point(north_m=north, east_m=east, up_m=up), altitude_layer_m=layer_m)
        for vehicle_id, ((north, east, up), layer_m) in enumerate(zip(pads, layers_m, strict=True), 1)
    ]
    depots = locate_depots(briefing).tolist() if briefing.task.name == DELIVERY.name else []
    shared_fields = {
        **scenario.model_dump(include={"duration_s", "top_speed_mps", "sensor_radius_m", "rules", "ground_station"}),
        "task": briefing.task.name,
        "tick_s": TICK_S,
        "area": _list_polygons(area.ground),
        "fence": _list_polygons(area.fence),
        "no_fly": [_list_polygons(zone)[0][0] for zone in area.exclusion_zones.to_polygons()],
        "terrain": _build_terrain_grid(briefing.terrain),
        "depots": [Position(north_m=north, east_m=east) for north, east in depots],
    }
    return [
        AgentBriefing.model_validate(
            {
                **dict(member),
                **shared_fields,
                "origin": origin,
                "teammates": [other for other in members if other is not member],
            }
        )
        for member, origin in zip(members, origins, strict=True)
    ]


def _build_terrain_grid(terrain: Terrain) -> TerrainGrid | None:
    if terrain.is_level:
        return None
    grid = terrain.grid
    return TerrainGrid(south_m=grid.south_m, west_m=grid.west_m, spacing_m=grid.spacing_m, up_m=grid.heights_m.tolist())


def encode_sensor_message(
    tick: int,
    phase: Phase,
    task_tick: int,
    battery_remaining_s: float,
    state: CompanionState,
    tracks: FloatArray,
    task_fields: Fields,
) -> bytes:
    """Return a `SensorMessage` as JSON. It is built without the model, since that happens for each vehicle and tick.

    Args:
        tick: Ticks since the take-off phase began, or -1.
        phase: The run's phase.
        task_tick: Negative before the task.
        battery_remaining_s: The flight time that is left.
        state: What the vehicle's autopilot reports.
        tracks: Its proximity tracks, [track, 6].
        task_fields: The result of `convert_readings`, or nothing.
    """
    message = {
        "tick": tick,
        "phase": phase.value,
        "task_time_s": round(task_tick * TICK_S, 1) if task_tick >= 0 else None,
        "time_boot_ms": None if math.isnan(state.stamp_s) else round(state.stamp_s * 1000),
        "battery_remaining_s": round(max(battery_remaining_s, 0), 1),
        "armed": state.armed,
        "estimate": _name_values(_STATE_KEYS, state.estimate),
        "nearby": [fields for track in tracks.tolist() if (fields := _name_values(_STATE_KEYS, track))],
        **task_fields,
    }
    return orjson.dumps(message)


def convert_readings(task: str, vehicle_index: int, readings: FloatArray) -> Fields:
    """Return the task's keys of a sensor message, for one vehicle's row of `World.sense`."""
    converter = _CONVERTERS.get(task)
    return converter(vehicle_index, readings.tolist()) if converter else {"values": readings.tolist()}


def _name_values(keys: Sequence[str], values: Sequence[float]) -> Fields | None:
    """Return None where the values are unknown."""
    if math.isnan(values[0]):
        return None
    return {key: round(value, 3) for key, value in zip(keys, values, strict=True)}


def _list_polygons(region: BaseGeometry) -> list[list[Ring]]:
    return [
        [shapely.get_coordinates(ring)[:-1].round(3).tolist() for ring in shapely.get_rings(polygon)]
        for polygon in shapely.get_parts(region)
    ]


def _convert_sightings(_: int, sightings: list[list[float]]) -> Fields:
    statuses = {targets.OPEN: "open", targets.CLOSED: "closed"}
    return {
        "sightings": [
            {"track": int(track), "status": statuses[int(status)], "north_m": round(north, 3), "east_m": round(east, 3)}
            for status, track, north, east in sightings
            if status != targets.NOTHING
        ]
    }


def _convert_delivery(_: int, reading: list[float]) -> Fields:
    depot_index, order_count, deadline_s, *destination = reading
    depot = {"index": int(depot_index), "open_orders": int(order_count), "deadline_s": round(deadline_s, 1)}
    return {"depot": depot if depot_index >= 0 else None, "destination": _name_values(_POSITION_KEYS, destination)}


def _convert_formation(vehicle_index: int, reading: list[float]) -> Fields:
    if vehicle_index == 0:
        return {"route": _name_values(_ROUTE_KEYS, reading), "leader": None}
    return {"route": None, "leader": _name_values(_POSITION_KEYS, reading[:2])}


_CONVERTERS: dict[str, Callable[[int, Any], Fields]] = {
    RESCUE.name: _convert_sightings,
    RECON.name: _convert_sightings,
    DELIVERY.name: _convert_delivery,
    FORMATION.name: _convert_formation,
}
