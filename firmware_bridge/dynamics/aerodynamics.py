"""The drag and the power of a multirotor, for every backend. `airframe` is a record with the fields of `AIRFRAME`."""

import math

from firmware_bridge.arrays import Record
from firmware_bridge.dynamics.airframe import AIR_DENSITY_KGPM3, GRAVITY
from firmware_bridge.jit import jit_compile

_PROFILE_POWER_FRACTION = 0.3  # Of the hover power. It corresponds to a figure of merit of 0.7.
_MAX_DRAG_RATE_PER_S = 10.0  # Keeps explicit integration stable in an extreme gust.


@jit_compile
def compute_quadratic_drag_rate(coefficient: float, onset_mps: float, north_mps: float, east_mps: float) -> float:
    """Return the quadratic drag acceleration divided by the horizontal airspeed, in 1/s.

    Args:
        coefficient: In 1/m. See `Multirotor.quadratic_drag`.
        onset_mps: The airspeed below which the result is 0.
        north_mps: The northward velocity relative to the air.
        east_mps: The eastward one.
    """
    squared_speed = north_mps * north_mps + east_mps * east_mps
    if squared_speed <= onset_mps * onset_mps:
        return 0.0
    return min(coefficient * (squared_speed - onset_mps * onset_mps) / math.sqrt(squared_speed), _MAX_DRAG_RATE_PER_S)


@jit_compile
def compute_power_w(
    airframe: Record, air_velocity: tuple[float, float, float], acceleration: tuple[float, float, float]
) -> float:
    """Return the electrical power, from momentum theory scaled so that a hover in still air takes `hover_power_w`.

    The thrust T balances the weight W, the drag and the acceleration. The ideal power is T times the flow through the
    rotors: the airspeed along T, plus Glauert's induced velocity for edgewise flight. The profile power grows as
    (T/W)^1.5.

    Args:
        airframe: The vehicle.
        air_velocity: Its NEU velocity relative to the air, in m/s.
        acceleration: Its NEU acceleration in m/s².
    """
    north, east, up = air_velocity
    coefficient, onset_mps = airframe["quadratic_drag"]
    drag_per_s = airframe["linear_drag_per_s"] + compute_quadratic_drag_rate(coefficient, onset_mps, north, east)
    thrust_north = acceleration[0] + drag_per_s * north
    thrust_east = acceleration[1] + drag_per_s * east
    thrust_up = acceleration[2] + airframe["linear_drag_per_s"] * up + GRAVITY
    thrust_ratio = math.sqrt(thrust_north**2 + thrust_east**2 + thrust_up**2) / GRAVITY

    disc_area_m2 = airframe["rotor_count"] * math.pi * airframe["rotor_diameter_m"] ** 2 / 4
    squared_hover_inflow = airframe["mass_kg"] * GRAVITY / (2 * AIR_DENSITY_KGPM3 * disc_area_m2)
    half_squared_speed = (north * north + east * east + up * up) / 2
    induced_mps = math.sqrt(
        max(math.sqrt(half_squared_speed**2 + (thrust_ratio * squared_hover_inflow) ** 2) - half_squared_speed, 0.0)
    )
    flow_mps = thrust_ratio * induced_mps + (thrust_north * north + thrust_east * east + thrust_up * up) / GRAVITY
    ideal_ratio = max(flow_mps, 0.0) / math.sqrt(squared_hover_inflow)
    profile_ratio = thrust_ratio * math.sqrt(thrust_ratio)
    power_ratio = (1 - _PROFILE_POWER_FRACTION) * ideal_ratio + _PROFILE_POWER_FRACTION * profile_ratio
    return float(airframe["hover_power_w"] * power_ratio)
