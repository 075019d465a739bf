"""Rescue: find people with a small sensor footprint, then gather a team over each person to drop aid."""

from enum import IntEnum

from pydantic import Field

from hil.scenario.strict import Count, Number
from hil.tasks.spec import COMMON_COLUMNS, Sensing, Task, names_of


class Rules(Sensing):
    people: Count = Field(default=6, ge=1, le=1000)
    decoys: Count = Field(default=2, ge=0, le=1000)
    """Animals and warm rocks, which look like people until a vehicle has stayed over them."""
    team_size: Count = Field(default=2, ge=1, le=8)
    """The number of vehicles that must gather over a person, limited to the fleet size."""
    gather_radius_m: Number = Field(default=12, ge=2, le=100)
    gather_s: Number = Field(default=2, ge=0.1, le=60)
    inspect_s: Number = Field(default=3, ge=0.1, le=60)
    """The time that a vehicle must stay over a decoy to identify it."""


class Column(IntEnum):
    CALLING = COMMON_COLUMNS
    """1 while the goal is one of the agent's own sightings."""
    HELPING = COMMON_COLUMNS + 1
    """1 while the goal is none of the candidates, which is taken to be a peer's sighting."""
    TEAM_SIZE = COMMON_COLUMNS + 2
    SINCE_CLOSED = COMMON_COLUMNS + 3
    """The time since the agent observed one of its open tracks close, in units of 10 s, limited to 1."""
    SHARE_DONE = COMMON_COLUMNS + 4
    """The visited fraction of the OWN_SWEEP partition. The next column is that of TEAM_SWEEP."""
    TEAM_SHARE_DONE = COMMON_COLUMNS + 5


class Candidate(IntEnum):
    OWN_SWEEP = 0
    """The next cell of the agent's own partition of the area."""
    TEAM_SWEEP = 1
    """The next cell of a partition that a whole team flies together."""
    SIGHTING = 2
    """The nearest open target that the agent has detected itself."""
    STOPPED_TEAMMATE = 3
    """The position at which a vehicle within sensor range was last observed to stop."""


RESCUE = Task(
    name="rescue",
    version=1,
    summary="Find people; several vehicles must gather over each to drop aid in time",
    rules=Rules,
    measures=("score", "found_share", "time_to_find_s", "time_to_reach_s"),
    columns=names_of(Column),
    candidates=names_of(Candidate),
    world="hil.tasks.rescue.world:RescueWorld",
    knowledge="hil.tasks.rescue.knowledge:RescueKnowledge",
    gives_notices=True,
    takes_reports=True,
)
