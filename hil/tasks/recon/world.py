"""The ground truth of the recon task: when each ground cell was observed, and which points are confirmed."""

import math

import numpy as np
import shapely
from numpy.typing import NDArray

from firmware_bridge import TICK_S
from firmware_bridge.arrays import BoolArray, FloatArray, IntArray
from firmware_bridge.jit import jit_compile
from hil.recording.sites import Site
from hil.tasks.recon import Rules
from hil.tasks.spec import Briefing
from hil.tasks.targets import Targets

_FRAME_TICKS = 5  # The camera's frame interval.
_SAME_VISIT_TICKS = 50  # Two observations of a cell within this interval are one visit.
_MIN_CELL_COUNT = 400
_MAX_CELL_COUNT = 3e6


class ReconWorld:
    def __init__(self, briefing: Briefing, seeds: IntArray) -> None:
        rules: Rules = briefing.rules
        ground = briefing.area.ground
        self._radius_m = float(briefing.scenario.sensor_radius_m)
        self.targets = Targets(briefing, seeds, rules.points_of_interest, rules.decoys)
        if briefing.scenario.vehicles == 1:  # A single vehicle confirms its own detections.
            self.targets.table["vehicles_needed"] = 1
            self.targets.table["ticks_needed"] = 1

        low, high = np.reshape(ground.bounds, (2, 2))
        min_cell_m = math.sqrt(ground.envelope.area / _MAX_CELL_COUNT)
        self._cell_m = max(min(self._radius_m / 2, math.sqrt(ground.area / _MIN_CELL_COUNT)), min_cell_m)
        self._first_centre = low + self._cell_m / 2
        north, east = (np.arange(self._first_centre[axis], high[axis] + self._cell_m, self._cell_m) for axis in (0, 1))
        self._is_ground = shapely.intersects_xy(ground, north[:, None], east)
        self._observed_at = np.full((len(seeds), *self._is_ground.shape), -1, np.int32)
        self._totals = np.zeros((len(seeds), 3), np.int64)

    def sense(self, tick: int, truth: FloatArray) -> FloatArray:
        if tick % _FRAME_TICKS == 0:
            _update_coverage(
                self._observed_at,
                self._totals,
                self._is_ground,
                self._first_centre,
                self._cell_m,
                tick,
                truth,
                self._radius_m,
            )
        return self.targets.step_and_sense(tick, truth, self._radius_m)

    def receive_reports(self, tick: int, worlds: IntArray, vehicles: IntArray, positions: FloatArray) -> None:
        self.targets.reports.receive_reports(tick, worlds, vehicles, positions)

    def sites(self, tick: int) -> list[Site]:
        return self.targets.list_sites("point")

    def measures(self) -> dict[str, FloatArray]:
        confirmed, found, _, time_to_confirm = self.targets.compute_progress()
        observed_count, revisits, revisit_ticks = self._totals.T
        coverage = observed_count / max(int(self._is_ground.sum()), 1)
        return {
            "score": (coverage + confirmed) / 2,
            "coverage": coverage,
            "revisit_s": revisit_ticks * TICK_S / np.where(revisits, revisits, np.nan),
            "found_share": found,
            "confirmed_share": confirmed,
            "time_to_confirm_s": time_to_confirm,
            **self.targets.compute_report_metrics(),
        }


@jit_compile
def _update_coverage(
    observed_at: NDArray[np.int32],
    totals: IntArray,
    is_ground: BoolArray,
    first_centre: FloatArray,
    cell_m: float,
    tick: int,
    truth: FloatArray,
    radius_m: float,
) -> None:
    """Mark the cells under each sensor. `totals`, [world, 3], sums new cells, revisits and ticks between visits."""
    radius_cells = radius_m / cell_m
    for world in range(len(truth)):
        for vehicle in range(truth.shape[1]):
            north = (truth[world, vehicle, 0] - first_centre[0]) / cell_m
            east = (truth[world, vehicle, 1] - first_centre[1]) / cell_m
            if math.isnan(north):
                continue
            for row in range(
                max(math.ceil(north - radius_cells), 0), min(math.floor(north + radius_cells) + 1, is_ground.shape[0])
            ):
                half_width = math.sqrt(max(radius_cells**2 - (row - north) ** 2, 0.0))
                for column in range(
                    max(math.ceil(east - half_width), 0), min(math.floor(east + half_width) + 1, is_ground.shape[1])
                ):
                    if is_ground[row, column]:
                        previous_tick = observed_at[world, row, column]
                        observed_at[world, row, column] = tick
                        if previous_tick < 0:
                            totals[world, 0] += 1
                        elif tick - previous_tick > _SAME_VISIT_TICKS:
                            totals[world, 1] += 1
                            totals[world, 2] += tick - previous_tick
