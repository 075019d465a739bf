"""Tracks as GeoJSON, and the fence as a QGroundControl plan."""

from typing import Any

import numpy as np
import shapely

from firmware_bridge.arrays import FloatArray
from firmware_bridge.world_frame import WorldFrame
from hil.report.export.altitudes import describe_altitudes
from hil.report.history import History
from hil.report.runs import Run

_MAV_AUTOPILOT_PX4 = 12
_MAV_TYPE_QUADROTOR = 2


def _to_geodetic(run: Run, positions: FloatArray) -> FloatArray:
    """Convert [point, 3] metres north, east and up to longitude, latitude and altitude above sea level."""
    world = WorldFrame(**run.scenario.origin.model_dump())
    latitude, longitude, altitude = np.array([world.to_geodetic(*position) for position in positions.tolist()]).T
    return np.column_stack((longitude.round(8), latitude.round(8), altitude.round(2)))


def build_tracks_geojson(run: Run, history: History) -> dict[str, Any]:
    """Return a LineString for each vehicle, split where it crosses the antimeridian, as GeoJSON recommends."""
    features = []
    for vehicle, positions in enumerate(history.positions.swapaxes(0, 1), 1):
        is_finite = np.isfinite(positions).all(1)
        if is_finite.sum() < 2:
            continue
        points = _to_geodetic(run, positions[is_finite])
        times_s = (history.times_s[is_finite] - history.task_start_s).round(1)
        split_indices = np.flatnonzero(np.abs(np.diff(points[:, 0])) > 180) + 1
        features += [
            {
                "type": "Feature",
                "properties": {
                    "name": f"vehicle {vehicle}",
                    "vehicle": vehicle,
                    "run": run.result.name,
                    "altitudes": describe_altitudes(run.scenario),
                    "time_s": times,
                },
                "geometry": {"type": "LineString", "coordinates": line},
            }
            for line, times in zip(np.split(points, split_indices), np.split(times_s, split_indices), strict=True)
            if len(line) > 1
        ]
    return {"type": "FeatureCollection", "features": features}


def build_fence_plan(run: Run) -> dict[str, Any]:
    """Return a plan whose geofence is the airspace polygon that the run used, with its holes as exclusions."""
    airspace = max(shapely.get_parts(run.area.airspace), key=lambda part: part.intersection(run.area.reachable).area)

    def to_latitude_longitude(positions: FloatArray) -> FloatArray:
        return _to_geodetic(run, np.column_stack((positions, run.terrain.get_ground_heights(positions))))[:, [1, 0, 2]]

    polygons = [
        {
            "inclusion": ring_index == 0,
            "polygon": to_latitude_longitude(shapely.get_coordinates(ring)[:-1])[:, :2].tolist(),
            "version": 1,
        }
        for ring_index, ring in enumerate(shapely.get_rings(airspace))
    ]
    mission = {"version": 2, "firmwareType": _MAV_AUTOPILOT_PX4, "vehicleType": _MAV_TYPE_QUADROTOR, "items": []}
    return {
        "fileType": "Plan",
        "version": 1,
        "groundStation": "QGroundControl",
        "mission": mission
        | {"plannedHomePosition": to_latitude_longitude(run.area.compute_home_positions(1))[0].tolist()},
        "geoFence": {"version": 2, "polygons": polygons, "circles": []},
        "rallyPoints": {"version": 2, "points": []},
    }
