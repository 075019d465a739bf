"""A geofence as the MAVLink mission items that an autopilot stores."""

import math
from typing import NamedTuple

from pymavlink.dialects.v20 import common as mavlink

MAX_FENCE_ITEMS = 64
"""DM_KEY_FENCE_POINTS_MAX in PX4's dataman.h."""
_COORDINATE_TOLERANCE_E7 = 2


class FenceItem(NamedTuple):
    """A polygon vertex, a circle or the breach return point."""

    command: int
    frame: int
    param1: float
    """The polygon's vertex count, or the circle's radius in metres."""
    latitude_e7: int
    longitude_e7: int
    altitude_m: float

    def matches(self, other: FenceItem) -> bool:
        """Compare within the wire's precision. `frame` is ignored, since PX4 does not report the one uploaded."""
        return (
            self.command == other.command
            and math.isclose(self.param1, other.param1, rel_tol=1e-6)
            and abs(self.latitude_e7 - other.latitude_e7) <= _COORDINATE_TOLERANCE_E7
            and abs(self.longitude_e7 - other.longitude_e7) <= _COORDINATE_TOLERANCE_E7
            and math.isclose(self.altitude_m, other.altitude_m, rel_tol=1e-6)
        )


class Zone(NamedTuple):
    is_inclusion: bool
    vertices: list[tuple[float, float]]
    """Latitude and longitude in degrees. For a circle, only its centre."""
    radius_m: float = 0.0


def encode_zones(zones: list[Zone]) -> list[FenceItem]:
    """Return one item for each polygon vertex and one for each circle."""
    items = []
    for zone in zones:
        if zone.radius_m:
            inclusion = mavlink.MAV_CMD_NAV_FENCE_CIRCLE_INCLUSION
            exclusion = mavlink.MAV_CMD_NAV_FENCE_CIRCLE_EXCLUSION
        else:
            inclusion = mavlink.MAV_CMD_NAV_FENCE_POLYGON_VERTEX_INCLUSION
            exclusion = mavlink.MAV_CMD_NAV_FENCE_POLYGON_VERTEX_EXCLUSION
        command = inclusion if zone.is_inclusion else exclusion
        param1 = zone.radius_m or float(len(zone.vertices))
        items += [
            FenceItem(command, mavlink.MAV_FRAME_GLOBAL_INT, param1, round(latitude * 1e7), round(longitude * 1e7), 0.0)
            for latitude, longitude in zone.vertices
        ]
    return items
