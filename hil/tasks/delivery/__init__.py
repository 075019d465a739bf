"""Delivery: batches of orders appear at depots, and each must be delivered before its deadline."""

from enum import IntEnum

import numpy as np
from pydantic import Field

from firmware_bridge.arrays import FloatArray
from hil.scenario.strict import Count, Number, Strict
from hil.tasks.partitions import LANE_SPACING
from hil.tasks.spec import COMMON_COLUMNS, Briefing, Task, names_of


class Rules(Strict):
    depots: Count = Field(default=4, ge=1, le=250)
    """The number of depots to spread over the area, if the scenario has no sites."""
    batch_interval_s: Number = Field(default=45, ge=5, le=3600)
    batch_size: Count = Field(default=4, ge=1, le=15)
    deadline_s: Number = Field(default=60, ge=5, le=3600)
    range_m: Number = Field(default=130, ge=10, le=20_000)
    """How far a loaded vehicle can carry a parcel from its depot."""
    notice_radius_m: Number = Field(default=30, ge=6, le=20_000)
    """The distance within which a vehicle observes a depot's orders."""
    cancelled_share: Number = Field(default=0.1, ge=0, le=0.9)
    """The fraction of orders that are withdrawn soon after they appear. They are not scored."""


class Column(IntEnum):
    DEPOT = COMMON_COLUMNS
    """The index of the nearest depot within `notice_radius_m`, or -1."""
    ORDERS = COMMON_COLUMNS + 1
    """The number of open orders at that depot."""
    DEADLINE_S = COMMON_COLUMNS + 2
    """Seconds until the last of them is due."""


class Candidate(IntEnum):
    HOME_DEPOT = 0
    DESTINATION = 1
    """The destination of the order being carried."""
    NEXT_DEPOT = 2
    """The next depot on a cyclic patrol of all depots."""


def locate_depots(briefing: Briefing) -> FloatArray:
    """Return the depots in metres, [depot, 2]: the scenario's sites, or else points spread evenly over the area."""
    area = briefing.area
    depot_count = briefing.rules.depots
    if len(area.sites):
        return area.clamp_to_reachable(area.sites)
    cells = area.compute_coverage_path(LANE_SPACING * briefing.scenario.sensor_radius_m)
    centres = cells[(2 * np.arange(depot_count) + 1) * len(cells) // (2 * depot_count)]
    samples = cells[:: len(cells) // 2000 + 1]
    for _ in range(20):  # Lloyd's algorithm.
        nearest = np.linalg.norm(samples[:, None] - centres, axis=-1).argmin(1)
        for depot in np.unique(nearest):
            centres[depot] = samples[nearest == depot].mean(0)
    return area.clamp_to_reachable(centres)


DELIVERY = Task(
    name="delivery",
    version=1,
    summary="Carry parcels from depots before their deadlines; only nearby vehicles see an order",
    rules=Rules,
    measures=("score", "on_time_share", "delivered_share", "drop_error_m", "time_to_deliver_s"),
    columns=names_of(Column),
    candidates=names_of(Candidate),
    world="hil.tasks.delivery.world:DeliveryWorld",
    knowledge="hil.tasks.delivery.knowledge:DeliveryKnowledge",
    uses_sites=True,
    gives_notices=True,
)
