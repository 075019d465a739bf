"""Checks of the vehicle's health, battery and take-off position."""

import math
import time

import shapely

from firmware_bridge.mavlink.modes import Mode
from firmware_bridge.realtime.link_measurement import read_battery_fraction
from firmware_bridge.realtime.vehicle import RealtimeVehicle
from hil.backends.realtime.messages import Check, make_check
from hil.tasks.spec import Briefing

_POST_FLIGHT_MODES = (Mode.OFFBOARD, Mode.LAND, Mode.RETURN)  # An idle autopilot never reports ready in these.
_MIN_BATTERY_FRACTION = 0.4
_MAX_PAD_DISTANCE_M = 15.0
_MAX_HEIGHT_OFFSET_M = 20.0
_MAX_FRAME_SHIFT_M = 5000.0  # Beyond this, its north deviates from the scenario's.


async def check_health(vehicle: RealtimeVehicle, timeout_s: float, must_arm: bool, steady_s: float) -> Check:
    """Check that the vehicle stays healthy for `steady_s`, within `timeout_s`."""
    telemetry = vehicle.telemetry
    last_unhealthy_at = time.monotonic()

    def is_healthy() -> bool:
        nonlocal last_unhealthy_at
        if vehicle.is_position_stale or not (telemetry.armable or telemetry.mode in _POST_FLIGHT_MODES or not must_arm):
            last_unhealthy_at = time.monotonic()
            return False
        return time.monotonic() - last_unhealthy_at >= steady_s

    if await vehicle.retry_until(vehicle.poll_telemetry, is_healthy, timeout_s):
        if telemetry.armable or not must_arm:
            return make_check("health", True, "ready to arm" if must_arm else "has a position")
        detail = f"it has a position, but in {telemetry.mode.name.lower()} mode its checks show only on arming"
        return Check(name="health", result="warning", detail=detail)
    cause = "has no position" if vehicle.is_position_stale else "would not arm"
    return make_check("health", False, f"it {cause}. The autopilot said: {await vehicle.read_arming_errors()}")


async def check_battery(vehicle: RealtimeVehicle) -> Check:
    charge_fraction = await read_battery_fraction(vehicle)
    if charge_fraction is None:
        return make_check("battery", False, "its charge is unknown", "Set up the power module")
    return make_check(
        "battery",
        charge_fraction >= _MIN_BATTERY_FRACTION,
        f"{charge_fraction:.0%}",
        f"Charge it to {_MIN_BATTERY_FRACTION:.0%} or more",
    )


def check_position(
    vehicle: RealtimeVehicle, briefing: Briefing, pad: tuple[float, float], movable: bool, is_real: bool
) -> Check:
    """Check the distance to `pad`. A vehicle in its own simulated world is `movable`: its frame is shifted there."""
    north, east, up = vehicle.telemetry.position
    pad_distance_m = math.dist((north, east), pad)
    detail = f"{math.hypot(north, east):,.0f} m from the origin, {pad_distance_m:,.0f} m from its pad"
    latitude, longitude, _ = vehicle.frame.to_geodetic(*pad, 0)
    fix = f"Put it at {latitude:.7f}, {longitude:.7f}, or correct the scenario's origin"
    if movable:
        return make_check("place", pad_distance_m <= _MAX_FRAME_SHIFT_M, detail, fix)
    height_m = up - briefing.terrain.get_ground_height(north, east)
    if is_real and abs(height_m) > _MAX_HEIGHT_OFFSET_M:
        fix = "Correct origin.altitude_m, or the terrain file's unit and datum"
        return make_check("place", False, f"{height_m:+.0f} m above the scenario's ground", fix)
    is_inside = bool(shapely.intersects_xy(briefing.area.reachable, north, east))
    if not is_inside:
        detail += ", outside the safety filter's bounds"
    return make_check("place", pad_distance_m <= _MAX_PAD_DISTANCE_M and is_inside, detail, fix)
