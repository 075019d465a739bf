"""Which vehicles may start their autopilot's own landing or return without passing close to another. It does no I/O.

An autopilot avoids nothing in these modes, so each vehicle reserves all the airspace that it can still pass through.
"""

import math
from collections.abc import Collection, Mapping
from typing import NamedTuple

import shapely

from firmware_bridge.mavlink.modes import Mode
from firmware_bridge.world_frame import WorldFrame
from hil.backends.realtime.messages import STOPPING_TIME_S, Location

HORIZONTAL_CLEARANCE_M = 3.0
"""Below the 5 m that the preflight requires between pads."""
VERTICAL_CLEARANCE_M = 3.0
"""Below the 5 m between altitude layers."""


class _Volume(NamedTuple):
    footprint: shapely.Geometry
    bottom_m: float
    top_m: float

    def is_near(self, other: _Volume) -> bool:
        vertical_gap_m = max(self.bottom_m - other.top_m, other.bottom_m - self.top_m)
        return bool(
            vertical_gap_m < VERTICAL_CLEARANCE_M
            and shapely.distance(self.footprint, other.footprint) < HORIZONTAL_CLEARANCE_M
        )


def find_conflicts(locations: Mapping[int, Location], pending: Collection[int], mode: Mode) -> dict[int, list[int]]:
    """For each pending vehicle, the vehicles in its path. All that have none may enter `mode` at the same time.

    Args:
        locations: Every vehicle, by index.
        pending: The indices of the vehicles that wait for `mode`. The caller holds those that have a conflict.
        mode: `Mode.LAND` or `Mode.RETURN`.
    """
    if not pending:
        return {}
    frame = WorldFrame(*locations[min(pending)].position_deg, 0)
    reserved = {}
    for index, location in locations.items():
        is_stationary = not location.armed or (index in pending and location.mode is mode)
        reserved[index] = _compute_occupied(location, frame)
        if not is_stationary:
            reserved[index] += _compute_path(location, location.mode, frame)
    conflicts = {}
    for index in sorted(pending, key=lambda index: locations[index].height_m):
        path = _compute_path(locations[index], mode, frame)
        conflicts[index] = [
            other
            for other, volumes in reserved.items()
            if other != index and any(volume.is_near(segment) for volume in volumes for segment in path)
        ]
        if not conflicts[index]:
            reserved[index] += path
    return conflicts


def _compute_braking_track(location: Location, frame: WorldFrame) -> list[tuple[float, float]]:
    north, east, _ = frame.to_world(*location.position_deg, 0)
    north_mps, east_mps = location.velocity_mps
    return [(north, east), (north + STOPPING_TIME_S * north_mps, east + STOPPING_TIME_S * east_mps)]


def _compute_footprint(points: list[tuple[float, float]]) -> shapely.Geometry:
    return shapely.MultiPoint(points).convex_hull


def _compute_occupied(location: Location, frame: WorldFrame) -> list[_Volume]:
    return [_Volume(_compute_footprint(_compute_braking_track(location, frame)), location.height_m, location.height_m)]


def _compute_path(location: Location, mode: Mode, frame: WorldFrame) -> list[_Volume]:
    track = _compute_braking_track(location, frame)
    if mode is Mode.LAND:
        # A descent only increases the distance to a vehicle that is higher.
        return [_Volume(_compute_footprint(track), -math.inf, location.height_m - VERTICAL_CLEARANCE_M)]
    if mode is Mode.RETURN:
        # Near home PX4 climbs only part of the way to RTL_RETURN_ALT, so the leg can be at any height in between.
        top_m = max(location.height_m, location.return_height_m)
        home = frame.to_world(*location.home_deg, 0)[:2]
        return [
            _Volume(_compute_footprint([*track, home]), location.height_m, top_m),
            _Volume(shapely.Point(home), -math.inf, top_m),
        ]
    return []
