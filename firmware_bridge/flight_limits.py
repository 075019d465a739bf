"""The limits of a vehicle's motion: those that its PX4 parameters set, and how quickly it stops."""

import math
from collections.abc import Mapping
from typing import NamedTuple, Self

import numpy as np

from firmware_bridge import TICK_S
from firmware_bridge.arrays import FloatArray
from firmware_bridge.dynamics.airframe import GRAVITY

LIMIT_PARAMETER_RANGES = {
    "MPC_XY_VEL_MAX": (1, 50),
    "MPC_Z_VEL_MAX_UP": (0.3, 20),
    "MPC_Z_VEL_MAX_DN": (0.3, 20),
    "MPC_LAND_SPEED": (0.1, 20),
    "MPC_TILTMAX_AIR": (5, 89),
    "COM_OF_LOSS_T": (0, 60),
    "EKF2_NOAID_TOUT": (0, 600e6),
}
"""The parameters of `FlightLimits`, each with the least and greatest value that can be flown."""
LIMIT_SLIDERS = ("MPC_XY_VEL_ALL", "MPC_Z_VEL_ALL", "SYS_VEHICLE_RESP")
"""When one of these is not negative, PX4 derives several limits from it and overwrites them."""
_BRAKING_FRACTION = 0.5  # Of the highest acceleration. The rest resists a tailwind.


class Braking(NamedTuple):
    """A vehicle at speed v stops within v * `reaction_s` + v² / (2 * `deceleration_mps2`)."""

    deceleration_mps2: float = 3.0
    reaction_s: float = 1.0

    @classmethod
    def from_response(cls, limit_mps2: float, delay_s: float) -> Self:
        """Never stronger than the default, with which the shipped policies were trained.

        Args:
            limit_mps2: The vehicle's highest horizontal acceleration.
            delay_s: The time by which its velocity follows a ramp of the setpoint.
        """
        default = cls()
        return cls(min(default.deceleration_mps2, _BRAKING_FRACTION * limit_mps2), max(default.reaction_s, delay_s))

    @property
    def min_tilt_deg(self) -> float:
        """The lowest tilt limit that supports this deceleration."""
        return math.degrees(math.atan(self.deceleration_mps2 / _BRAKING_FRACTION / GRAVITY))


def apply_sliders(parameters: Mapping[str, float]) -> dict[str, float]:
    """Return `parameters` with the limits that PX4's position controller derives from `LIMIT_SLIDERS`."""
    values = dict(parameters)
    if (speed_mps := values.get("MPC_XY_VEL_ALL", -1)) >= 0:
        values["MPC_XY_VEL_MAX"] = speed_mps
    if (climb_mps := values.get("MPC_Z_VEL_ALL", -1)) >= 0:
        values |= {"MPC_Z_VEL_MAX_UP": climb_mps, "MPC_Z_VEL_MAX_DN": 0.75 * climb_mps, "MPC_LAND_SPEED": climb_mps / 2}
    if (responsiveness := values.get("SYS_VEHICLE_RESP", -1)) >= 0:
        values["MPC_TILTMAX_AIR"] = max(45.0, 20 + 50 * responsiveness**2)
    return values


class FlightLimits(NamedTuple):
    """PX4 clips every velocity setpoint to these speeds, in offboard mode too. The defaults are PX4's."""

    speed_mps: float = 12.0
    climb_mps: float = 3.0
    descent_mps: float = 1.5
    land_speed_mps: float = 0.7
    """In Land mode, and in the descent without a position estimate."""
    tilt_deg: float = 45.0
    offboard_loss_ticks: int = 10
    dead_reckoning_ticks: int = 50

    @classmethod
    def from_parameters(cls, parameters: Mapping[str, float]) -> Self:
        """A parameter that is missing has PX4's default."""
        values = apply_sliders(parameters)
        default = cls()
        descent_mps = values.get("MPC_Z_VEL_MAX_DN", default.descent_mps)
        return cls(
            speed_mps=values.get("MPC_XY_VEL_MAX", default.speed_mps),
            climb_mps=values.get("MPC_Z_VEL_MAX_UP", default.climb_mps),
            descent_mps=descent_mps,
            land_speed_mps=min(values.get("MPC_LAND_SPEED", default.land_speed_mps), descent_mps),
            tilt_deg=values.get("MPC_TILTMAX_AIR", default.tilt_deg),
            offboard_loss_ticks=round(values.get("COM_OF_LOSS_T", default.offboard_loss_ticks * TICK_S) / TICK_S),
            dead_reckoning_ticks=round(
                values.get("EKF2_NOAID_TOUT", default.dead_reckoning_ticks * TICK_S * 1e6) / 1e6 / TICK_S
            ),
        )

    def clip_velocities(self, velocities: FloatArray) -> FloatArray:
        """Return a copy of the NEU `velocities` in m/s, shape [..., 3], within the speed limits."""
        clipped = np.array(velocities, float)
        speeds_mps = np.hypot(clipped[..., 0], clipped[..., 1])
        clipped[..., :2] *= (self.speed_mps / np.maximum(speeds_mps, self.speed_mps))[..., None]
        clipped[..., 2] = np.clip(clipped[..., 2], -self.descent_mps, self.climb_mps)
        return clipped
