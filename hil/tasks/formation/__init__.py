"""Formation: keep the take-off pattern along a route that only vehicle 1, the leader, knows."""

from enum import IntEnum

from pydantic import Field

from hil.scenario.strict import Number, Strict
from hil.tasks.spec import COMMON_COLUMNS, Task, names_of

MAX_LEG_S = 25


class Rules(Strict):
    speed_share: Number = Field(default=0.6, ge=0.1, le=0.9)
    """The route's speed, as a fraction of top speed."""
    leg_s: Number = Field(default=7, ge=3, le=MAX_LEG_S / 1.5)
    """Legs last from half to one and a half times this."""
    tolerance_m: Number = Field(default=2, gt=0, le=100)
    """A vehicle within this distance of its slot is in formation."""
    sight_m: Number = Field(default=60, ge=0, le=1000)
    """The range within which a follower's camera detects the leader."""
    sighting_error_m: Number = Field(default=0.5, ge=0, le=20)
    missed_share: Number = Field(default=0.2, ge=0, le=1)
    """The fraction of camera frames that miss the leader."""


class Column(IntEnum):
    """Velocities are fractions of top speed. A follower's values are estimates from its sightings of the leader."""

    IS_LEADER = COMMON_COLUMNS
    ROUTE_VELOCITY_NORTH = COMMON_COLUMNS + 1
    ROUTE_VELOCITY_EAST = COMMON_COLUMNS + 2
    NEXT_VELOCITY_NORTH = COMMON_COLUMNS + 3
    NEXT_VELOCITY_EAST = COMMON_COLUMNS + 4
    TURN_IN_S = COMMON_COLUMNS + 5


class Candidate(IntEnum):
    SLOT = 0
    """The agent's estimate of its current position in the formation."""


FORMATION = Task(
    name="formation",
    version=1,
    summary="Follow a leader whose route only it knows",
    rules=Rules,
    measures=("score", "formation_error_m", "worst_formation_error_m"),
    columns=names_of(Column),
    candidates=names_of(Candidate),
    world="hil.tasks.formation.world:FormationWorld",
    knowledge="hil.tasks.formation.knowledge:FormationKnowledge",
    score_is_a_mean=True,
)
