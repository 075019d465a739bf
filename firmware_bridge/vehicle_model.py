"""Everything that the simulators and the agents know about a type of vehicle. This module loads no compiled code."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from firmware_bridge.arrays import FloatArray
from firmware_bridge.dynamics.airframe import DEFAULT_MULTIROTOR, GRAVITY, Multirotor
from firmware_bridge.flight_limits import FlightLimits

DEFAULT_GAINS = np.array([[1.467, 0.225, 0.235, 9.881, 0.13], [3.693, 1.79, 0.05, 8.0, 0.241]])
"""The response of `DEFAULT_MULTIROTOR`, fitted to `sitl` flights."""
_LIMIT = 3
_DRAG = 4


@dataclass(frozen=True, eq=False)
class VehicleModel:
    """An airframe, and how it follows velocity setpoints under PX4."""

    airframe: Multirotor = DEFAULT_MULTIROTOR
    gains: FloatArray = field(default_factory=DEFAULT_GAINS.copy)
    """Rows: horizontal, vertical. Columns: proportional 1/s, integral 1/s², lag s, limit m/s², linear drag 1/s."""
    px4_parameters: Mapping[str, float] = field(default_factory=dict)
    """The user's parameters that govern flight. Each is an int or a float, as in PX4."""

    @property
    def limits(self) -> FlightLimits:
        return FlightLimits.from_parameters(self.px4_parameters)

    @classmethod
    def from_airframe(cls, airframe: Multirotor) -> VehicleModel:
        """Return the model without a fit: the default controller, with the limits and the drag of `airframe`."""
        gains = DEFAULT_GAINS.copy()
        if airframe != DEFAULT_MULTIROTOR:
            gains[0, _LIMIT] = airframe.max_acceleration_mps2
            gains[1, _LIMIT] = min(gains[1, _LIMIT], (airframe.thrust_to_weight - 1) * GRAVITY)
            gains[:, _DRAG] = airframe.linear_drag_per_s
        return cls(airframe, gains)


DEFAULT_VEHICLE = VehicleModel()
