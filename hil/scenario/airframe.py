"""The schema of an airframe, and the physical model that follows from it."""

import math
from typing import Self

from pydantic import Field, model_validator

from firmware_bridge.dynamics.airframe import GRAVITY, MIN_THRUST_TO_WEIGHT, YAW_TORQUE_M, Multirotor
from hil.scenario.strict import Count, Number, Strict

_ROTOR_COUNTS = (4, 6, 8)
_MAX_THRUST_TO_WEIGHT = 8.0  # PX4's lowest hover throttle is 0.1.
_MIN_HOVER_S = 30.0
# Moments of inertia divided by mass_kg * arm_length_m². PX4's x500 model has 0.18 and 0.33, and its Iris 0.28 and 0.53.
_ROLL_INERTIA_RATIO = 0.22
_YAW_INERTIA_RATIO = 0.4
_ROTOR_SPACING_FRACTION = 0.85


class Airframe(Strict):
    """A multirotor whose rotors are evenly spaced on a circle, in an X layout."""

    name: str = Field(default="", max_length=200)
    description: str = ""
    mass_kg: Number = Field(ge=0.1, le=150)
    """At take-off, with the battery and the payload."""
    rotor_count: Count = Field(json_schema_extra={"enum": list(_ROTOR_COUNTS)})
    arm_length_m: Number = Field(ge=0.05, le=2)
    """From the centre to a rotor's axis."""
    max_thrust_n: Number = Field(gt=0)
    """Of one rotor."""
    drag_area_m2: Number = Field(gt=0, le=10)
    """The drag coefficient times the frontal area."""
    battery_wh: Number = Field(gt=0, le=1e5)
    hover_power_w: Number = Field(gt=0, le=1e5)
    """The electrical power of a hover in still air."""
    rotor_diameter_m: Number | None = Field(default=None, ge=0.03, le=3)
    """Default: 85% of the distance between adjacent rotors."""
    rotor_drag_per_s: Number = Field(default=0.15, ge=0, le=1)
    """The deceleration for each m/s of airspeed that the rotors cause, as PX4's EKF2_MCOEF."""
    motor_lag_s: Number = Field(default=0.02, ge=0.005, le=0.06)
    """The time constant of a rotor's thrust."""
    battery_cells: Count = Field(default=4, ge=1, le=10)
    """In series. It sets only the voltage and the current that are reported."""
    sources: list[str] = []
    assumed: dict[str, str] = {}
    """The keys whose values have no source, each with the reasoning."""

    @model_validator(mode="after")
    def _validate_fields(self) -> Self:
        if self.rotor_count not in _ROTOR_COUNTS:
            raise ValueError(f"rotor_count: should be 4, 6 or 8 (got {self.rotor_count})")
        hover_thrust_n = self.mass_kg * GRAVITY / self.rotor_count
        lifts = f"{self.rotor_count} rotors of {self.max_thrust_n:g} N lift {self.max_thrust_n / hover_thrust_n:.2f}"
        if self.max_thrust_n < MIN_THRUST_TO_WEIGHT * hover_thrust_n:
            raise ValueError(
                f"max_thrust_n: it cannot hover under control: {lifts} times the weight of mass_kg, {self.mass_kg:g}, "
                f"and {MIN_THRUST_TO_WEIGHT:g} is the minimum. Raise max_thrust_n to "
                f"{math.ceil(10 * MIN_THRUST_TO_WEIGHT * hover_thrust_n) / 10:g} or more, or lower mass_kg"
            )
        if self.max_thrust_n > _MAX_THRUST_TO_WEIGHT * hover_thrust_n:
            raise ValueError(
                f"max_thrust_n: {lifts} times the weight of mass_kg, {self.mass_kg:g}, and "
                f"{_MAX_THRUST_TO_WEIGHT:g} is the maximum. Give the thrust of one rotor, in newtons"
            )
        hover_s = 3600 * self.battery_wh / self.hover_power_w
        if hover_s < _MIN_HOVER_S:
            raise ValueError(
                f"battery_wh: {self.battery_wh:g} lasts {hover_s:.0f} s at hover_power_w, {self.hover_power_w:g}, and "
                f"{_MIN_HOVER_S:g} s is the minimum. Give the amp-hours times the nominal voltage"
            )
        return self

    def build_multirotor(self) -> Multirotor:
        """Rotors are numbered clockwise from the front right one, and alternate in their direction."""
        half_spacing_rad = math.pi / self.rotor_count
        bearings_rad = [(2 * rotor + 1) * half_spacing_rad for rotor in range(self.rotor_count)]
        spacing_m = 2 * self.arm_length_m * math.sin(half_spacing_rad)
        ring_inertia_kgm2 = self.mass_kg * self.arm_length_m**2
        roll_inertia_kgm2 = _ROLL_INERTIA_RATIO * ring_inertia_kgm2
        return Multirotor(
            mass_kg=self.mass_kg,
            inertia_kgm2=(roll_inertia_kgm2, roll_inertia_kgm2, _YAW_INERTIA_RATIO * ring_inertia_kgm2),
            rotor_forward_m=tuple(self.arm_length_m * math.cos(bearing) for bearing in bearings_rad),
            rotor_right_m=tuple(self.arm_length_m * math.sin(bearing) for bearing in bearings_rad),
            rotor_torque_m=(YAW_TORQUE_M, -YAW_TORQUE_M) * (self.rotor_count // 2),
            rotor_diameter_m=self.rotor_diameter_m or _ROTOR_SPACING_FRACTION * spacing_m,
            max_thrust_n=self.max_thrust_n,
            motor_lag_s=self.motor_lag_s,
            linear_drag_per_s=self.rotor_drag_per_s,
            drag_area_m2=self.drag_area_m2,
            battery_wh=self.battery_wh,
            battery_cell_count=self.battery_cells,
            hover_power_w=self.hover_power_w,
        )
