"""The faults injected into a simulated vehicle during one tick."""

from typing import NamedTuple


class Faults(NamedTuple):
    gps_off: bool = False
    gps_drift_mps: float = 0.0
    """Northwards. The accumulated error remains after the drift ends."""
    motor_failed: bool = False
    """The vehicle falls."""
    rotor_failed: bool = False
    """One rotor stops on a vehicle that can be flown without it."""


NO_FAULTS = Faults()

# PX4's navigation behaviour, for the models that approximate it.
REPOSITION_SPEED_MPS = 2.0
