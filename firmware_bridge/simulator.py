"""The interface of a simulated vehicle to the owner of the clock."""

from typing import Protocol

from firmware_bridge.arrays import FloatArray
from firmware_bridge.dynamics.battery import Battery
from firmware_bridge.faults import Faults


class Simulator(Protocol):
    endpoint: int
    """The file descriptor of the MAVLink stream, for `LockstepVehicle.connect`."""
    battery: Battery

    @property
    def booted(self) -> bool:
        """Whether the autopilot has started. Until it has, keep stepping."""

    @property
    def truth(self) -> FloatArray:
        """The true NEU position in metres and velocity in m/s, shape [6]."""

    @property
    def has_lost_thrust(self) -> bool:
        """Whether an empty battery or a crash has stopped the motors for good."""

    def step(self, wind: FloatArray, faults: Faults) -> None:
        """Advance by one tick. `wind` is the air's NEU velocity in m/s, shape [3]."""

    def check_alive(self) -> None:
        """Raise if the autopilot has exited, which is a more specific error than a timeout."""

    def close(self) -> None: ...
