"""System identification: fits the response model to a simulated or a logged flight."""

from typing import NamedTuple

from firmware_bridge.arrays import FloatArray


class FlightSegment(NamedTuple):
    """An uninterrupted part of a flight, with one row for each tick. Both arrays are NEU in m/s, shape [tick, 3]."""

    setpoints: FloatArray
    velocities: FloatArray
    """At the end of the tick in which the setpoint applied."""


class RecordedFlight(NamedTuple):
    segments: list[FlightSegment]
    firmware: str
    parameters: dict[str, float]
    """The PX4 parameters that it was flown with."""
