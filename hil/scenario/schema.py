"""The schema of a scenario file."""

from dataclasses import replace
from typing import Annotated, Any, Literal, Self

from pydantic import Field, JsonValue, model_validator

from firmware_bridge.dynamics.airframe import DEFAULT_MULTIROTOR, Multirotor
from firmware_bridge.flight_limits import Braking, FlightLimits
from hil.scenario.airframe import Airframe
from hil.scenario.events import Event, Wind
from hil.scenario.link_profile import LinkProfile
from hil.scenario.response import Response
from hil.scenario.strict import MAX_DURATION_S, MAX_SEED, MAX_VEHICLES, Count, Number, Strict
from hil.scenario.terrain_schema import GeneratedTerrain, StoredTerrain, TerrainFile

MAX_SIDE_M = 20_000
MAX_ENDURANCE_S = 10 * MAX_DURATION_S


class Origin(Strict):
    latitude_deg: Number = Field(default=47.397742, ge=-90, le=90)
    longitude_deg: Number = Field(default=8.545594, ge=-180, le=180)
    altitude_m: Number = Field(default=488, ge=-400, le=5000)


class Rectangle(Strict):
    """Extends north and east from the origin."""

    north_m: Number = Field(gt=0, le=MAX_SIDE_M)
    east_m: Number = Field(gt=0, le=MAX_SIDE_M)


Coordinate = Annotated[Number, Field(ge=-MAX_SIDE_M, le=MAX_SIDE_M)]
Ring = Annotated[list[tuple[Coordinate, Coordinate]], Field(min_length=3)]
"""Vertices, each as north and east."""
Circle = tuple[Coordinate, Coordinate, Annotated[Number, Field(gt=0, le=MAX_SIDE_M)]]
"""The centre's north and east coordinates, and the radius."""


class Polygons(Strict):
    polygons_m: list[Annotated[list[Ring], Field(min_length=1)]] = Field(min_length=1)
    """For each part, its outline and then its holes."""


class GroundStation(Strict):
    """A radio on the ground that receives the vehicles' reports."""

    north_m: Coordinate = 0
    east_m: Coordinate = 0
    antenna_height_m: Number = Field(default=3, ge=0.1, le=500)
    """Above the ground."""


class Bounds(Strict):
    min: Number | None = None
    max: Number | None = None

    @model_validator(mode="after")
    def _validate_fields(self) -> Self:
        if self.min is None and self.max is None:
            raise ValueError("give min, max or both")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError("min is above max. Swap them")
        return self

    def fill_open_side(self, default: Bounds) -> Bounds:
        """Take `min` or `max` from `default` where it is missing here, unless `min` would then exceed `max`."""
        minimum = default.min if self.min is None else self.min
        maximum = default.max if self.max is None else self.max
        if minimum is not None and maximum is not None and minimum > maximum:
            return self
        return Bounds(min=minimum, max=maximum)

    def contains_value(self, value: float) -> bool:
        return (self.min is None or value >= self.min) and (self.max is None or value <= self.max)


class Scenario(Strict):
    name: str = Field(default="", max_length=200)
    """Default: the file's name."""
    description: str = ""
    task: str
    """A built-in or installed task's name, or `FILE.py:NAME`, relative to this file."""
    vehicles: Count = Field(default=4, ge=1, le=MAX_VEHICLES)
    duration_s: Number = Field(default=180, ge=1, le=MAX_DURATION_S)
    """The task's duration, without take-off and landing."""
    seed: Count = Field(default=0, ge=0, le=MAX_SEED)
    origin: Origin = Origin()
    area: str | Rectangle | Polygons = Rectangle(north_m=300, east_m=300)
    """The path of a map file, relative to this file, or a shape."""
    fence_m: list[Ring] = []
    """The polygons in which vehicles may fly. Default: a margin around the area."""
    no_fly_m: list[Ring] = []
    no_fly_circles_m: list[Circle] = []
    sites_m: list[tuple[Coordinate, Coordinate]] = Field(default=[], max_length=250)
    """Depots, for delivery."""
    terrain: str | TerrainFile | GeneratedTerrain | StoredTerrain | None = None
    """The path of an elevation file, `level`, or a generated ridge. Default: the ground is assumed to be level."""
    sensor_radius_m: Number = Field(default=16, ge=2, le=500)
    """Radius of the sensor's footprint on the ground."""
    top_speed_mps: Number = Field(default=8, ge=1, le=12)
    endurance_s: Number = Field(default=1200, ge=30, le=MAX_ENDURANCE_S)
    """Flight time in each battery when the task starts. A vehicle returns home before it runs out.

    With `airframe`, the default is no limit other than that airframe's battery.
    """
    airframe: str | Airframe | None = None
    """A built-in name, the path of a file, or the keys in place. Default: a 1.5 kg quadrotor."""
    px4_parameters: str | dict[str, Any] | None = None
    """The path of a parameter file, relative to this file, or values by name. `file` in a mapping gives both."""
    response: str | Response | None = None
    """The path or content of a file from `hil airframe fit --out`. Default: the cached, shipped or derived one."""
    wind: Wind = Wind()
    link: str | LinkProfile = "lossy20"
    ground_station: GroundStation | None = None
    """With one, a target counts towards the score only once its position has been reported there."""
    token_mac_bytes: Literal[0, 2, 4, 8, 16] = 0
    """Bytes of authentication that each token carries on air."""
    policy: str | None = None
    """Default: `student` within the conditions that it was trained for, else `scripted`."""
    policy_arguments: dict[str, JsonValue] = Field(default={}, exclude_if=lambda arguments: not arguments)
    """Keyword arguments for the constructor of a policy class."""
    agent: str | None = Field(default=None, max_length=100_000)
    """A command that is started for each vehicle, in place of a policy. It is given no shell."""
    agent_directory: str | None = None
    """The working directory of `agent`, relative to this file. Default: this file's directory."""
    rules: dict[str, Any] = {}
    """The task's own settings."""
    events: list[Event] = Field(default=[], max_length=1000)
    expect: dict[str, Bounds] = {}

    @property
    def max_wind_mps(self) -> float:
        """The strongest steady wind, of the scenario or of an event."""
        return max(wind.speed_mps for wind in (self.wind, *(event.wind for event in self.events)) if wind)

    @property
    def has_overpowering_wind(self) -> bool:
        return self.build_multirotor().is_overpowered(self.max_wind_mps)

    def build_multirotor(self) -> Multirotor:
        """Return the vehicles' physical model. `airframe` must be resolved."""
        assert not isinstance(self.airframe, str)
        multirotor = self.airframe.build_multirotor() if self.airframe else DEFAULT_MULTIROTOR
        return replace(multirotor, max_tilt_deg=self.flight_limits.tilt_deg)

    @property
    def flight_parameters(self) -> dict[str, float]:
        """The resolved `px4_parameters`: those that govern flight and failsafes."""
        return self.px4_parameters if isinstance(self.px4_parameters, dict) else {}

    @property
    def flight_limits(self) -> FlightLimits:
        return FlightLimits.from_parameters(self.flight_parameters)

    @property
    def braking(self) -> Braking:
        if isinstance(self.response, Response):
            return Braking(self.response.braking_mps2, self.response.reaction_s)
        return Braking()

    @model_validator(mode="after")
    def _validate_fields(self) -> Self:
        for index, event in enumerate(self.events):
            if event.at_s >= self.duration_s:
                raise ValueError(f"events[{index + 1}].at_s: should be below duration_s, {self.duration_s:g}")
            max_vehicle = max(event.referenced_vehicles, default=0)
            if max_vehicle > self.vehicles:
                key = "vehicle" if event.vehicle else "partition"
                raise ValueError(
                    f"events[{index + 1}].{key}: there is no vehicle {max_vehicle}. Name one from 1 to {self.vehicles}"
                )
        return self
