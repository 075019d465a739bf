"""Recon: survey an area, and confirm each point of interest with a detection by a second vehicle."""

from enum import IntEnum

from pydantic import Field

from hil.scenario.strict import Count
from hil.tasks.spec import COMMON_COLUMNS, Sensing, Task, names_of


class Rules(Sensing):
    points_of_interest: Count = Field(default=8, ge=1, le=1000)
    decoys: Count = Field(default=2, ge=0, le=1000)
    """False targets, which only a detection by a second vehicle identifies."""


class Report(IntEnum):
    NOTHING = 0
    FOUND = 1
    CONFIRMED = 2


class Column(IntEnum):
    REPORT = COMMON_COLUMNS
    """The `Report` of the agent's own sensor at this decision."""
    TRACK = COMMON_COLUMNS + 1
    """The track index of the reported point."""
    SHARE_DONE = COMMON_COLUMNS + 2
    """The visited fraction of the OWN_SWEEP partition. The next column is that of WIDE_SWEEP."""
    WIDE_SHARE_DONE = COMMON_COLUMNS + 3
    FINISHED = COMMON_COLUMNS + 4
    """1 once the agent has swept its own partition."""


class Candidate(IntEnum):
    OWN_SWEEP = 0
    """The next cell of the agent's own partition of the area."""
    WIDE_SWEEP = 1
    """The same in wider lanes, which leave time for a neighbour's partition."""


RECON = Task(
    name="recon",
    version=1,
    summary="Survey an area; points of interest need a second look from another vehicle",
    rules=Rules,
    measures=("score", "coverage", "revisit_s", "found_share", "confirmed_share", "time_to_confirm_s"),
    columns=names_of(Column),
    candidates=names_of(Candidate),
    world="hil.tasks.recon.world:ReconWorld",
    knowledge="hil.tasks.recon.knowledge:ReconKnowledge",
    gives_notices=True,
    takes_reports=True,
)
