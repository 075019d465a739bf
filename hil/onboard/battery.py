"""The flight time and the energy that a vehicle needs to fly its planned route home and land."""

import math

import numpy as np

from firmware_bridge.arrays import BoolArray, FloatArray, Record, RecordArray
from firmware_bridge.dynamics.aerodynamics import compute_power_w
from firmware_bridge.dynamics.airframe import MIN_GROUND_SPEED_MPS
from firmware_bridge.dynamics.battery import SECONDS_PER_HOUR
from firmware_bridge.jit import jit_compile
from hil.geometry import compute_length
from hil.onboard.altitude_layers import DESCENT_MPS
from hil.onboard.flight_surface import FlightSurface, build_flight_surface
from hil.onboard.path_planner import Roadmap, find_next_waypoint
from hil.onboard.terrain_follower import compute_slope_costs
from hil.scenario.events import Wind
from hil.tasks.spec import Briefing

_ROUTE_FACTOR = 1.15  # For overshoot at corners, and for giving way to other vehicles.
_LEG_OVERHEAD_S = 4.0  # Braking and accelerating at each waypoint.
_MARGIN_S = 20.0
_UNUSED_FRACTION = 0.08  # Of `battery_wh`. PX4's battery failsafe starts at BAT_CRIT_THR, by default 0.07.
_THRESHOLD_MARGIN = 0.01  # Above a higher BAT_CRIT_THR.


class BatteryReserve:
    """Arrays have one row for each vehicle.

    In time, a leg is charged for the distance that it covers through the air, and never for less than its length. In
    energy, it is charged at the power for its airspeed, and never at less than the hover power. The descent is charged
    at the failsafe's rate, so that a vehicle that loses its GPS still lands. Slopes add their delay and the energy of
    their climbs. In `states`, up is the height above the ground.
    """

    def __init__(self, briefing: Briefing, roadmap: Roadmap, home_positions: FloatArray, top_speed_mps: float) -> None:
        self._airframe = briefing.vehicle.airframe
        self._limits = briefing.scenario.flight_limits
        critical_fraction = briefing.scenario.flight_parameters.get("BAT_CRIT_THR", 0)
        self._unused_fraction = max(_UNUSED_FRACTION, critical_fraction + _THRESHOLD_MARGIN)
        self._records = self._airframe.make_record()
        self._surface = build_flight_surface(briefing)
        self._roadmap = roadmap
        self._home_positions = home_positions
        self._top_speed_mps = float(top_speed_mps)
        # No shortest route is longer than half the airspace's border, or turns at a corner twice.
        self._max_route_m = briefing.area.airspace.length / 2
        self._usable_wh = np.full(len(home_positions), math.inf)
        self._wind = briefing.scenario.wind

    @property
    def min_endurance_s(self) -> float:
        """The flight time that a full battery gives at the highest airspeed."""
        return float(self._compute_endurance_s((1 - self._unused_fraction) * self._airframe.battery_wh, math.inf))

    def update_readings(self, remaining_wh: FloatArray, wind: Wind) -> None:
        """Take the energy in each battery, [row], and the wind in force."""
        self._usable_wh = remaining_wh - self._unused_fraction * self._airframe.battery_wh
        self._wind = wind

    def compute_max_reserve_s(self, heights_m: FloatArray) -> FloatArray:
        """An upper bound on the reserve anywhere in the airspace."""
        wind = self._wind
        upwind_speed_mps = max(self._airframe.compute_upwind_speed_mps(wind.speed_mps), MIN_GROUND_SPEED_MPS)
        max_air_ratio = 1 + (wind.speed_mps + wind.gust_mps) / self._top_speed_mps
        route_s = _ROUTE_FACTOR * self._max_route_m * max_air_ratio / min(self._top_speed_mps, upwind_speed_mps)
        route_s += _LEG_OVERHEAD_S * (len(self._roadmap.corners) + 1)
        route_s += _ROUTE_FACTOR * self._surface.compute_max_delay_s(self._max_route_m, self._top_speed_mps)
        return route_s + self._compute_descent_s(heights_m)

    def is_reached(self, states: FloatArray, remaining_s: FloatArray) -> BoolArray:
        """Whether each vehicle must turn home now. `states` is [row, 6], and `remaining_s` its flight time left."""
        min_remaining_s = np.minimum(remaining_s, self._compute_endurance_s(self._usable_wh, math.inf))
        is_reached: BoolArray = min_remaining_s < self.compute_max_reserve_s(states[:, 2])
        if is_reached.any():
            rows = np.flatnonzero(is_reached)
            wind = np.array([*self._wind.velocity_mps, self._wind.gust_mps], float)
            speeds_mps = self._top_speed_mps, self._airframe.max_airspeed_mps
            route_s, route_wh = _compute_route_costs(
                states[rows],
                self._home_positions[rows],
                *self._roadmap,
                self._surface,
                self._records,
                wind,
                *speeds_mps,
            )
            spare_s = np.minimum(remaining_s[rows] - route_s, self._compute_hover_s(self._usable_wh[rows] - route_wh))
            is_reached[rows] = spare_s < self._compute_descent_s(states[rows, 2])
        return is_reached

    def is_critical(self, states: FloatArray, remaining_s: FloatArray) -> BoolArray:
        """Whether each vehicle can only land where it is. The arguments are those of `is_reached`."""
        remaining_s = np.minimum(remaining_s, self._compute_hover_s(self._usable_wh))
        return remaining_s < states[:, 2] / min(DESCENT_MPS, self._limits.descent_mps) + _MARGIN_S / 2

    def _compute_hover_s(self, usable_wh: FloatArray) -> FloatArray | float:
        return self._compute_endurance_s(usable_wh, self._wind.speed_mps + self._wind.gust_mps)

    def _compute_endurance_s(self, usable_wh: FloatArray | float, airspeed_mps: float) -> FloatArray | float:
        if not self._airframe.has_battery:
            return math.inf
        airspeed_mps = min(airspeed_mps, self._airframe.max_airspeed_mps)
        return SECONDS_PER_HOUR * usable_wh / _compute_planning_power_w(self._records[0], float(airspeed_mps))

    def _compute_descent_s(self, heights_m: FloatArray) -> FloatArray:
        return (heights_m + self._surface.max_offset_m) / min(self._limits.land_speed_mps, DESCENT_MPS) + _MARGIN_S


@jit_compile
def _compute_planning_power_w(airframe: Record, airspeed_mps: float) -> float:
    """The power in level flight, or the hover power where that is higher."""
    return float(max(compute_power_w(airframe, (airspeed_mps, 0.0, 0.0), (0.0, 0.0, 0.0)), airframe["hover_power_w"]))


@jit_compile
def _compute_ground_speed(north: float, east: float, wind: FloatArray, max_airspeed_mps: float) -> float:
    """The highest ground speed along the unit vector (`north`, `east`), and at least MIN_GROUND_SPEED_MPS."""
    tailwind_mps = wind[0] * north + wind[1] * east
    crosswind_mps = wind[0] * east - wind[1] * north
    along_mps = math.sqrt(max(max_airspeed_mps**2 - crosswind_mps**2, 0.0))
    return float(max(tailwind_mps + along_mps, MIN_GROUND_SPEED_MPS))


@jit_compile
def _compute_route_costs(
    states: FloatArray,
    homes: FloatArray,
    walls: FloatArray,
    corners: FloatArray,
    distances: FloatArray,
    surface: FlightSurface,
    airframes: RecordArray,
    wind: FloatArray,
    top_speed_mps: float,
    max_airspeed_mps: float,
) -> tuple[FloatArray, FloatArray]:
    """Seconds and watt-hours along the planned route from each state to its home.

    `wind` is north, east and the gusts' deviation, in m/s.
    """
    times = np.zeros(len(states))
    energies = np.zeros(len(states))
    goal = np.full(4, math.nan)
    corner_to_goal_m = np.zeros(len(corners))
    for row in range(len(states)):
        north = states[row, 0]
        east = states[row, 1]
        goal[:2] = homes[row]
        for _ in range(len(corners) + 1):
            next_north, next_east, remaining_m = find_next_waypoint(
                walls, corners, distances, north, east, goal, corner_to_goal_m
            )
            leg_m = max(compute_length(next_north - north, next_east - east), 1e-9)
            unit_north = (next_north - north) / leg_m
            unit_east = (next_east - east) / leg_m
            speed_mps = min(top_speed_mps, _compute_ground_speed(unit_north, unit_east, wind, max_airspeed_mps))
            airspeed_mps = compute_length(speed_mps * unit_north - wind[0], speed_mps * unit_east - wind[1]) + wind[2]
            delay_s, climb_m = compute_slope_costs(surface, north, east, next_north, next_east, speed_mps)
            leg_s = _ROUTE_FACTOR * (leg_m / speed_mps + delay_s)
            times[row] += leg_s * max(1.0, airspeed_mps / top_speed_mps) + _LEG_OVERHEAD_S
            power_w = _compute_planning_power_w(airframes[0], min(airspeed_mps, max_airspeed_mps))
            energies[row] += power_w * (leg_s + _LEG_OVERHEAD_S) / SECONDS_PER_HOUR
            climb_power_w = compute_power_w(airframes[0], (0.0, 0.0, surface.climb_mps), (0.0, 0.0, 0.0))
            energies[row] += (
                max(climb_power_w - airframes[0]["hover_power_w"], 0.0) * climb_m / surface.climb_mps / SECONDS_PER_HOUR
            )
            if not remaining_m:
                break
            north = next_north
            east = next_east
    return times, energies
