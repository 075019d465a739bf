"""Conversion between the NEU world frame and geodetic coordinates."""

from collections.abc import Callable

from pyproj import Proj

from firmware_bridge.arrays import FloatArray

type GroundLookup = Callable[[float, float], float]
"""From north and east to the ground's up coordinate, in metres."""


def get_level_ground(north: float, east: float) -> float:
    return 0.0


class WorldFrame:
    """Metres north, east and up of one origin, on the WGS 84 ellipsoid.

    Each autopilot has a local origin of its own, which can reset in flight, so positions cross the
    bridge as latitude and longitude.
    """

    def __init__(
        self,
        latitude_deg: float,
        longitude_deg: float,
        altitude_m: float,
        get_ground_height: GroundLookup = get_level_ground,
    ) -> None:
        self.get_ground_height = get_ground_height
        """The ground on which a simulated vehicle stands."""
        self.latitude_deg = latitude_deg
        self.longitude_deg = longitude_deg
        self.altitude_m = altitude_m
        self._offset_m = 0.0, 0.0
        self._projection = Proj(proj="aeqd", lat_0=latitude_deg, lon_0=longitude_deg, ellps="WGS84")

    def with_offset(self, north: float, east: float, up: float) -> WorldFrame:
        """Return a frame in which every point's coordinates are greater by this NEU offset in metres."""
        frame = WorldFrame(self.latitude_deg, self.longitude_deg, self.altitude_m - up)
        frame._offset_m = self._offset_m[0] + north, self._offset_m[1] + east
        return frame

    def to_world[Values: (float, FloatArray)](
        self, latitude: Values, longitude: Values, altitude: float
    ) -> tuple[Values, Values, float]:
        """Convert degrees and metres above mean sea level to north, east and up in metres."""
        east, north = self._projection(longitude, latitude)
        return north + self._offset_m[0], east + self._offset_m[1], altitude - self.altitude_m

    def to_geodetic(self, north: float, east: float, up: float) -> tuple[float, float, float]:
        """Convert metres to latitude and longitude in degrees, and metres above mean sea level."""
        longitude, latitude = self._projection(east - self._offset_m[1], north - self._offset_m[0], inverse=True)
        return latitude, longitude, up + self.altitude_m
