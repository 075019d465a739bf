"""What a ground station has been told about the targets, and which of it is true."""

import numpy as np

from firmware_bridge import TICK_S
from firmware_bridge.arrays import BoolArray, FloatArray, IntArray, RecordArray
from firmware_bridge.jit import jit_compile
from hil.geometry import compute_length
from hil.tasks.spec import Briefing, mean_where

MIN_REPORT_RADIUS_M = 10.0
_RADIUS_SIGMAS = 5
_FIRST_HOLD_OFF_TICKS = 100

# The station's state for one vehicle: its false reports, the position of the latest, and the end of its hold-off.
_REPORTER = np.dtype([("false_count", "i8"), ("ignored_until", "i8"), ("north", "f8"), ("east", "f8")])


class ReportLog:
    """The reports of a batch of worlds. A report is a position, and is true within a radius of a detected target.

    After a false report the station ignores that vehicle for 10 s, and for twice as long after each further one. A
    vehicle thus gets a handful of guesses in an episode, however many it sends.
    """

    def __init__(self, briefing: Briefing, targets: RecordArray, is_real: BoolArray) -> None:
        """
        Args:
            briefing: Its rules derive from `Sensing`.
            targets: `Targets.table`, [world, target].
            is_real: Which targets are not decoys, [world, target].
        """
        self._targets = targets
        self._is_real = is_real
        self._radius_m = float(max(MIN_REPORT_RADIUS_M, _RADIUS_SIGMAS * briefing.rules.sighting_error_m))
        self._reported_at = np.full(targets.shape, -1)
        self._reporters = np.zeros((len(targets), briefing.scenario.vehicles), _REPORTER)
        self._reporters["north"] = np.inf

    @property
    def is_reported(self) -> BoolArray:
        """Whether each target has been both detected and reported, [world, target]."""
        return np.asarray((self._reported_at >= 0) & (self._targets["found_at"] >= 0))

    def receive_reports(self, tick: int, worlds: IntArray, vehicles: IntArray, positions: FloatArray) -> None:
        """As `ReportedWorld.receive_reports`."""
        _receive_reports(
            self._targets, self._reported_at, self._reporters, self._radius_m, tick, worlds, vehicles, positions
        )

    def compute_metrics(self) -> dict[str, FloatArray]:
        """Return the metrics in `STATION_MEASURES`, each [world]."""
        delays_s = np.maximum(self._reported_at - self._targets["found_at"], 0) * TICK_S
        return {
            "reported_share": mean_where(self.is_reported, self._is_real),
            "time_to_report_s": mean_where(delays_s, self.is_reported & self._is_real),
            "false_reports": self._reporters["false_count"].sum(1, float),
        }


@jit_compile
def _receive_reports(
    targets: RecordArray,
    reported_at: IntArray,
    reporters: RecordArray,
    radius_m: float,
    tick: int,
    worlds: IntArray,
    vehicles: IntArray,
    positions: FloatArray,
) -> None:
    for index in range(len(worlds)):
        world = worlds[index]
        reporter = reporters[world, vehicles[index]]
        if tick < reporter["ignored_until"]:
            continue
        north = positions[index, 0]
        east = positions[index, 1]
        is_true = False
        for track in range(targets.shape[1]):
            target = targets[world, track]
            if compute_length(target["north"] - north, target["east"] - east) <= radius_m:
                is_true |= target["found_at"] >= 0
                # An undetected target is marked too: a later detection beside a reported one is not reported again.
                if reported_at[world, track] < 0:
                    reported_at[world, track] = tick
        is_repeat = north == reporter["north"] and east == reporter["east"]
        if not (is_true or is_repeat):
            reporter["ignored_until"] = tick + (_FIRST_HOLD_OFF_TICKS << reporter["false_count"])
            reporter["false_count"] += 1
            reporter["north"] = north
            reporter["east"] = east
