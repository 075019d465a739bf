"""Batteries that drain by the power that their vehicles' motion takes."""

import numpy as np

from firmware_bridge import TICK_S
from firmware_bridge.arrays import BoolArray, FloatArray, RecordArray
from firmware_bridge.dynamics.aerodynamics import compute_power_w
from firmware_bridge.dynamics.airframe import Multirotor
from firmware_bridge.jit import jit_compile

SECONDS_PER_HOUR = 3600
_MIN_FLIGHT_HEIGHT_M = 0.05


class Battery:
    """Arrays have one row for each vehicle. Each battery starts full, and drains only in the air.

    The thrust is inferred from the change of velocity, so the result does not depend on what moves the vehicle.
    """

    def __init__(self, airframe: Multirotor, row_count: int = 1) -> None:
        self.airframe = airframe
        self.used_wh = np.zeros(row_count)
        self.power_w = np.zeros(row_count)
        """The mean over the last tick."""
        self._records = airframe.make_record()
        self._velocities = np.zeros((row_count, 3))

    @property
    def remaining_wh(self) -> FloatArray:
        return np.maximum(self.airframe.battery_wh - self.used_wh, 0)

    @property
    def remaining_fraction(self) -> FloatArray:
        return np.maximum(1 - self.used_wh / self.airframe.battery_wh, 0)

    @property
    def remaining_hover_s(self) -> FloatArray:
        return self.remaining_wh * SECONDS_PER_HOUR / self.airframe.hover_power_w

    @property
    def is_empty(self) -> BoolArray:
        return self.used_wh >= self.airframe.battery_wh

    def discharge_tick(self, states: FloatArray, winds: FloatArray, heights_m: FloatArray) -> None:
        """Account for the tick that has just ended.

        Args:
            states: The NEU positions in metres and velocities in m/s at its end, shape [row, 6].
            winds: The air's NEU velocity during it in m/s, shape [group, 3], for equal groups of consecutive rows.
            heights_m: Above the ground, shape [row].
        """
        _discharge_tick(self._records, states, winds, heights_m, self._velocities, self.power_w, self.used_wh)


@jit_compile
def _discharge_tick(
    airframes: RecordArray,
    states: FloatArray,
    winds: FloatArray,
    heights_m: FloatArray,
    velocities: FloatArray,
    power_w: FloatArray,
    used_wh: FloatArray,
) -> None:
    airframe = airframes[0]
    group_size = len(states) // len(winds)
    for row in range(len(states)):
        power_w[row] = 0.0
        north = states[row, 3]
        east = states[row, 4]
        up = states[row, 5]
        if not np.isfinite(north + east + up):
            continue
        if heights_m[row] > _MIN_FLIGHT_HEIGHT_M and used_wh[row] < airframe["battery_wh"]:
            group = row // group_size
            acceleration = (
                (north - velocities[row, 0]) / TICK_S,
                (east - velocities[row, 1]) / TICK_S,
                (up - velocities[row, 2]) / TICK_S,
            )
            air_velocity = (north - winds[group, 0], east - winds[group, 1], up - winds[group, 2])
            power_w[row] = compute_power_w(airframe, air_velocity, acceleration)
            used_wh[row] += power_w[row] * TICK_S / SECONDS_PER_HOUR
        velocities[row, 0] = north
        velocities[row, 1] = east
        velocities[row, 2] = up
