"""The JSON documents that a user's own agent program reads and writes. docs/agents.md describes their use.

Positions are metres north and east of the briefing's origin, and `up_m` is height above that origin.
"""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from hil.scenario.schema import Origin
from hil.scenario.strict import Number, Strict

SENSORS_TOPIC = "hil/sensors/"
TICK_TOPIC = "hil/tick/"
FINDINGS_TOPIC = "hil/findings/"
DROPS_TOPIC = "hil/drops/"
RESERVED_TOPICS = (SENSORS_TOPIC, TICK_TOPIC, FINDINGS_TOPIC, DROPS_TOPIC)
"""The prefixes of the topics between one program and the testbed. The vehicle id follows each."""
REPORTS_TOPIC = "station/reports"
"""A `Finding` on this topic crosses the link to the ground station."""

type Ring = list[tuple[float, float]]


class _Document(BaseModel):
    """Other keys are allowed, so that a program's validation survives additions."""

    model_config = ConfigDict(use_attribute_docstrings=True, allow_inf_nan=False)


class Position(_Document):
    north_m: Number
    east_m: Number


class Point(Position):
    up_m: float


class TerrainGrid(_Document):
    """The ground is the bilinear interpolation of these nodes."""

    south_m: float
    west_m: float
    spacing_m: float
    up_m: list[list[float]]
    """Row i and column j are at north `south_m + i * spacing_m` and east `west_m + j * spacing_m`."""


class State(Point):
    north_mps: float
    east_mps: float
    up_mps: float


class TeamMember(_Document):
    vehicle_id: int
    pad: Point
    """Where the vehicle stands before take-off."""
    altitude_layer_m: float
    """The height above the ground at which a policy would fly it."""


class Station(Position):
    antenna_height_m: float
    """Above the ground."""


class AgentBriefing(TeamMember):
    """The file that HIL_BRIEFING names."""

    task: str
    duration_s: float
    tick_s: float
    top_speed_mps: float
    sensor_radius_m: float
    rules: dict[str, Any]
    origin: Origin
    area: list[list[Ring]]
    """Polygons. Each is its outer ring followed by its holes, and a ring lists north and east."""
    fence: list[list[Ring]]
    no_fly: list[Ring]
    depots: list[Position]
    terrain: TerrainGrid | None = None
    """None where the ground is level, at `up_m` 0."""
    teammates: list[TeamMember]
    ground_station: Station | None = None


class Sighting(Position):
    track: int
    """Names the same target on every vehicle."""
    status: Literal["open", "closed"]


class Depot(_Document):
    index: int
    """In the briefing's `depots`."""
    open_orders: int
    deadline_s: float
    """Seconds until the last open order is due."""


class Route(Position):
    north_mps: float
    east_mps: float
    next_north_mps: float
    next_east_mps: float
    turn_in_s: float


class SensorMessage(_Document):
    """Arrives on hil/sensors/ID at every tick. The keys with defaults come only while the vehicle is in the task."""

    tick: int
    """-1 until the recording begins."""
    phase: Literal["take-off", "task", "return"]
    task_time_s: float | None
    time_boot_ms: int | None
    """The autopilot's time of `estimate`, as in its GLOBAL_POSITION_INT."""
    battery_remaining_s: float
    armed: bool
    estimate: State | None
    nearby: list[State]
    """Other vehicles, relative to this one."""
    sightings: list[Sighting] = []
    """For rescue and recon."""
    depot: Depot | None = None
    """For delivery: the depot in range."""
    destination: Position | None = None
    """For delivery: that of the parcel on board."""
    route: Route | None = None
    """For formation, on vehicle 1."""
    leader: Position | None = None
    """For formation, on the other vehicles."""
    values: Any = None
    """For a task that is not built in: its readings as nested lists."""


class Drop(Strict):
    """Is published on hil/drops/ID when a parcel or aid is released. The vehicle's true position counts."""

    model_config = ConfigDict(extra="allow")
    label: str = Field(default="", max_length=200)


class Finding(Drop):
    """Is published on hil/findings/ID for a target that the program takes to be real."""

    north_m: Number
    east_m: Number
