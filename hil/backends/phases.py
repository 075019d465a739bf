"""The phases of a flight.

All vehicles finish one before any starts the next, so that none crosses the layer of a vehicle that is travelling.
"""

from enum import StrEnum

from firmware_bridge.dynamics.airframe import MIN_GROUND_SPEED_MPS
from hil.onboard.altitude_layers import compute_max_height_m
from hil.onboard.flight_surface import build_flight_surface
from hil.scenario.timeline import to_ticks
from hil.tasks.spec import Briefing

_BASE_TIMEOUT_S = 120.0


class Phase(StrEnum):
    WARM_UP = "warm-up"
    TAKE_OFF = "take-off"
    TASK = "task"
    RETURN = "return"
    LAND = "landing"


def compute_timeout_ticks(briefing: Briefing, phase: Phase) -> int:
    """How long a simulated swarm may take over a phase other than the task."""
    scenario = briefing.scenario
    surface = build_flight_surface(briefing)
    timeout_s = _BASE_TIMEOUT_S
    max_height_m = compute_max_height_m(scenario.vehicles, briefing.controls_height) + surface.max_offset_m
    if phase is Phase.TAKE_OFF:
        timeout_s += max_height_m / surface.climb_mps
    if phase is Phase.RETURN:
        upwind_speed_mps = briefing.vehicle.airframe.compute_upwind_speed_mps(scenario.max_wind_mps)
        speed_mps = min(scenario.top_speed_mps, max(upwind_speed_mps, MIN_GROUND_SPEED_MPS))
        route_m = briefing.area.airspace.length
        timeout_s += route_m / speed_mps + surface.compute_max_delay_s(route_m, speed_mps)
    if phase is Phase.LAND:
        timeout_s += max_height_m / scenario.flight_limits.land_speed_mps
    return to_ticks(timeout_s)
