"""The schema of a scenario's timed events."""

import math
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from hil.scenario.link_profile import LinkProfile, check_partition
from hil.scenario.strict import MAX_DURATION_S, MAX_VEHICLES, Count, Number, Strict

VehicleNumber = Annotated[Count, Field(ge=1, le=MAX_VEHICLES)]
Fault = Literal[
    "gps_off", "gps_drift", "motor_failure", "battery_drain", "agent_crash", "agent_hang", "babble", "broker_restart"
]
PERMANENT_FAULTS = ("motor_failure", "battery_drain", "agent_crash")
FAILSAFE_FAULTS = ("gps_off", "motor_failure", "agent_crash", "agent_hang")
"""The faults that are expected to end the agent's control of its vehicle."""


class Wind(Strict):
    speed_mps: Number = Field(default=0, ge=0, le=20)
    from_deg: Number = Field(default=270, ge=0, le=360)
    gust_mps: Number = Field(default=0, ge=0, le=10)
    """Standard deviation of each horizontal component."""

    @property
    def velocity_mps(self) -> tuple[float, float]:
        """North and east components of the steady wind."""
        heading = math.radians(self.from_deg)
        return -self.speed_mps * math.cos(heading), -self.speed_mps * math.sin(heading)


class Event(Strict):
    at_s: Number = Field(ge=0)
    """Seconds after the task starts."""
    for_s: Number | None = Field(default=None, ge=0.1, le=MAX_DURATION_S)
    """The duration. Default: until the task ends, or 5 s for broker_restart."""
    link: str | LinkProfile | None = None
    partition: list[list[VehicleNumber]] | None = None
    """Groups of vehicles that receive only from their own group. Unlisted vehicles form one more group."""
    wind: Wind | None = None
    fault: Fault | None = None
    vehicle: VehicleNumber | None = None
    """The vehicle that the fault affects, counted from 1."""
    drift_mps: Number | None = Field(default=None, gt=0, le=5)
    """For gps_drift: the northward drift speed. Default: 0.3."""
    remaining_s: Number | None = Field(default=None, gt=0, le=MAX_DURATION_S)
    """For battery_drain: the flight time that remains when the event starts. Default: 100."""

    @model_validator(mode="after")
    def _validate_fields(self) -> Self:
        if sum(part is not None for part in (self.link, self.partition, self.wind, self.fault)) != 1:
            raise ValueError("an event takes exactly one of link, partition, wind and fault")
        needs_vehicle = self.fault not in (None, "broker_restart")
        if needs_vehicle and self.vehicle is None:
            raise ValueError(f"vehicle: {self.kind} needs one. Add it")
        if not needs_vehicle and self.vehicle is not None:
            raise ValueError(f"vehicle: {self.kind} takes none. Remove it")
        if self.for_s and self.fault in PERMANENT_FAULTS:
            raise ValueError(f"for_s: {self.fault} does not end. Remove it")
        for key, fault in (("drift_mps", "gps_drift"), ("remaining_s", "battery_drain")):
            if getattr(self, key) and self.fault != fault:
                raise ValueError(f"{key}: belongs to {fault}. Remove it")
        check_partition(self.partition or [])
        return self

    @property
    def kind(self) -> str:
        return self.fault or next(key for key in ("link", "partition", "wind") if getattr(self, key) is not None)

    @property
    def referenced_vehicles(self) -> list[int]:
        return [self.vehicle] if self.vehicle else [vehicle for group in self.partition or () for vehicle in group]
