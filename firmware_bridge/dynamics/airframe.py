"""The physical description of a multirotor. This module loads no compiled code."""

import math
from dataclasses import dataclass, field, fields

import numpy as np

from firmware_bridge.arrays import RecordArray

GRAVITY = 9.80665
AIR_DENSITY_KGPM3 = 1.225
MAX_ROTOR_COUNT = 8
YAW_TORQUE_M = 0.05
"""A rotor's yaw torque for each newton of thrust. It is PX4's default for CA_ROTOR0_KM."""
MIN_THRUST_TO_WEIGHT = 1.3
"""With less, the hover throttle nears PX4's limit of 0.8, and too little thrust remains for attitude control."""
MIN_GROUND_SPEED_MPS = 1.0
"""A wind that leaves less ground speed than this upwind overpowers the vehicle."""
_REDUNDANT_THRUST_TO_WEIGHT = 2.0
_USABLE_THRUST_FRACTION = 0.95  # The rest is for attitude control.


@dataclass(frozen=True, kw_only=True)
class Multirotor:
    """The drag acceleration is linear in the airspeed on every axis, plus a quadratic horizontal term."""

    mass_kg: float
    inertia_kgm2: tuple[float, float, float]
    """About the FRD axes."""
    rotor_forward_m: tuple[float, ...]
    rotor_right_m: tuple[float, ...]
    rotor_torque_m: tuple[float, ...]
    """Yaw torque for each newton of thrust. Positive for a rotor that turns anticlockwise."""
    rotor_diameter_m: float
    max_thrust_n: float
    """Of one rotor. Thrust is linear in the throttle."""
    motor_lag_s: float
    linear_drag_per_s: float
    drag_area_m2: float
    drag_onset_mps: float = 0.0
    """The quadratic drag is proportional to the squared airspeed less the square of this speed."""
    battery_wh: float
    """Infinite where the battery is not modelled."""
    battery_cell_count: int
    hover_power_w: float
    max_tilt_deg: float = field(default=45.0, compare=False)
    """The autopilot's MPC_TILTMAX_AIR, which is no part of the body."""

    @property
    def rotor_count(self) -> int:
        return len(self.rotor_forward_m)

    @property
    def has_battery(self) -> bool:
        return math.isfinite(self.battery_wh)

    @property
    def thrust_to_weight(self) -> float:
        return self.rotor_count * self.max_thrust_n / (self.mass_kg * GRAVITY)

    @property
    def quadratic_drag(self) -> tuple[float, float]:
        """The coefficient in 1/m and the onset speed in m/s, for `compute_quadratic_drag_rate`."""
        return AIR_DENSITY_KGPM3 * self.drag_area_m2 / (2 * self.mass_kg), self.drag_onset_mps

    @property
    def max_acceleration_mps2(self) -> float:
        """In level flight: limited by the thrust, or by the tilt limit."""
        tilt_ratio = math.tan(math.radians(self.max_tilt_deg))
        return GRAVITY * min(tilt_ratio, math.sqrt((_USABLE_THRUST_FRACTION * self.thrust_to_weight) ** 2 - 1))

    @property
    def max_airspeed_mps(self) -> float:
        """The airspeed at which the drag equals `max_acceleration_mps2`."""
        quadratic, onset_mps = self.quadratic_drag
        linear = self.linear_drag_per_s
        constant = self.max_acceleration_mps2 + quadratic * onset_mps**2
        return 2 * constant / (linear + math.sqrt(linear**2 + 4 * quadratic * constant))

    @property
    def survives_rotor_failure(self) -> bool:
        """Whether it can be flown without one rotor.

        A hexarotor cannot: the rotor opposite the failed one must idle, which leaves yaw without control.
        """
        return self.rotor_count == MAX_ROTOR_COUNT and self.thrust_to_weight >= _REDUNDANT_THRUST_TO_WEIGHT

    def compute_upwind_speed_mps(self, wind_mps: float) -> float:
        """The highest ground speed against a wind of `wind_mps`. Negative if the wind carries the vehicle away."""
        return self.max_airspeed_mps - wind_mps

    def is_overpowered(self, wind_mps: float) -> bool:
        return self.compute_upwind_speed_mps(wind_mps) < MIN_GROUND_SPEED_MPS

    def fill_record(self, records: RecordArray) -> RecordArray:
        """Write the values into the `AIRFRAME` fields of `records`, shape [1], for compiled code. Returns `records`."""
        for name in (*(attribute.name for attribute in fields(self)), "rotor_count", "quadratic_drag"):
            value = getattr(self, name)
            if isinstance(value, tuple):
                records[name][0, : len(value)] = value
            else:
                records[name] = value
        return records

    def make_record(self) -> RecordArray:
        return self.fill_record(np.zeros(1, AIRFRAME))


_VECTOR_SIZES = {
    "inertia_kgm2": 3,
    "quadratic_drag": 2,
    **dict.fromkeys(("rotor_forward_m", "rotor_right_m", "rotor_torque_m"), MAX_ROTOR_COUNT),
}
AIRFRAME = np.dtype(
    [
        ("rotor_count", "i8"),
        *((name, "f8", size) for name, size in _VECTOR_SIZES.items()),
        *((attribute.name, "f8") for attribute in fields(Multirotor) if attribute.name not in _VECTOR_SIZES),
    ]
)

DEFAULT_MULTIROTOR = Multirotor(
    mass_kg=1.5,
    inertia_kgm2=(0.029, 0.029, 0.055),
    rotor_forward_m=(0.1515, -0.1515, 0.1515, -0.1515),
    rotor_right_m=(0.245, -0.1875, -0.245, 0.1875),
    rotor_torque_m=(YAW_TORQUE_M, YAW_TORQUE_M, -YAW_TORQUE_M, -YAW_TORQUE_M),
    rotor_diameter_m=0.254,
    max_thrust_n=1.5 * GRAVITY / 2,
    motor_lag_s=0.02,
    linear_drag_per_s=0.2,
    drag_area_m2=0.22,
    drag_onset_mps=16.0,
    battery_wh=math.inf,
    battery_cell_count=4,
    hover_power_w=200.0,
)
"""The quadrotor of PX4's `none_iris` airframe, which hovers at half throttle.

Its drag is linear up to 16 m/s, where the shipped policies were trained. The quadratic term then limits the airspeed
to 18 m/s. That limit and the hover power are assumed.
"""
