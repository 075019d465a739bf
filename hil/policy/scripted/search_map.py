"""Search on a probability map that the team shares."""

import numpy as np
import shapely

from firmware_bridge.arrays import BoolArray, FloatArray, IntArray
from hil.policy.scripted.parts import RealArray, Scale, Script
from hil.tasks.partitions import CELL_REACH, FLY_THROUGH_S, LANE_SPACING, partition_route

MISS_PROBABILITY = 0.2  # That one visit to a cell fails to detect a target in it.
_DISTANCE_OFFSET_M = 60.0  # Added to each distance, or the nearest cell would always win.


class SearchMap:
    """Each vehicle sweeps its own partition first, so one progress value tells its peers which cells it has visited.

    It then flies to the cell with the highest probability of an undetected target per unit of distance.
    """

    def __init__(self, script: Script, progress_bits: int, lane_spacing: float = LANE_SPACING) -> None:
        scenario = script.briefing.scenario
        self._area = script.briefing.area
        self._script = script
        self.scale = Scale(0, 1, progress_bits)
        self._cells = self._area.to_map(self._area.compute_coverage_path(lane_spacing * scenario.sensor_radius_m))
        self._first_cells, self._directions, self._cell_counts = partition_route(len(self._cells), scenario.vehicles)
        self._cell_owners = np.repeat(np.arange(scenario.vehicles), self._cell_counts)
        offsets = np.arange(len(self._cells)) - self._first_cells[self._cell_owners]
        self._cell_ranks = offsets * self._directions[self._cell_owners]  # The order of visits in each partition.
        # Large enough that a vehicle cannot cross a cell between two decisions.
        self._reach_m = max(
            CELL_REACH * scenario.sensor_radius_m, 0.7 * scenario.top_speed_mps * script.terms.decision_s
        )
        self._lookahead_m = FLY_THROUGH_S * scenario.top_speed_mps

        rows = script.rows
        neighbours = np.arange(scenario.vehicles - 1)
        self.senders = neighbours + (neighbours >= script.vehicles[:, None])
        self._visited_counts = np.zeros((len(rows), scenario.vehicles), int)
        self._extra_visits = np.zeros((len(rows), len(self._cells)), np.int16)
        self._target_cells = np.full(len(rows), -1)
        self._was_failed = np.zeros(self._visited_counts.shape, bool)

    @property
    def own_partition_done(self) -> BoolArray:
        vehicles = self._script.vehicles
        return np.asarray(self._visited_counts[self._script.rows, vehicles] >= self._cell_counts[vehicles])

    def encode_progress(self) -> FloatArray:
        """Return the visited fraction of each agent's own partition as a field code, rounded down, [agent]."""
        vehicles = self._script.vehicles
        fraction = self._visited_counts[self._script.rows, vehicles] / np.maximum(self._cell_counts[vehicles], 1)
        return np.asarray(np.floor(fraction / self.scale.step + 1e-9))

    def update_peer_progress(self, codes: RealArray, usable: BoolArray) -> None:
        """Store the peers' progress `codes` where `usable`. Both are [agent, neighbour]."""
        reported_counts = np.where(usable, self.scale.unpack(codes) * self._cell_counts[self.senders] + 1e-6, 0)
        indices = self._script.rows[:, None], self.senders
        self._visited_counts[indices] = np.maximum(self._visited_counts[indices], reported_counts.astype(int))

    def has_inherited(self, failed: BoolArray) -> BoolArray:
        """Whether each agent's target cell was left unvisited by a vehicle in `failed`, [agent, vehicle]."""
        rows = self._script.rows
        owner = self._cell_owners[self._target_cells]
        is_unvisited = (self._cell_ranks[self._target_cells] >= self._visited_counts[rows, owner]) & (
            self._extra_visits[rows, self._target_cells] == 0
        )
        return np.asarray(failed[rows, owner] & is_unvisited)

    def compute_goals(self, positions: RealArray, failed: BoolArray | None = None) -> FloatArray:
        """Record arrivals at `positions`, and return the next goals. Both are in map units, [agent, 2]."""
        rows = self._script.rows
        vehicles = self._script.vehicles
        failed = self._was_failed if failed is None else failed
        arrived = (self._target_cells >= 0) & (
            self._script.compute_distance_m(self._cells[self._target_cells], positions) <= self._reach_m
        )
        finished = self.own_partition_done
        self._extra_visits[rows, self._target_cells] += arrived & finished
        self._visited_counts[rows, vehicles] += arrived & ~finished
        needs_target = self.own_partition_done & (
            arrived | (self._target_cells < 0) | (failed != self._was_failed).any(1)
        )
        self._was_failed = failed
        next_own_cells = self._first_cells[vehicles] + self._directions[vehicles] * self._visited_counts[rows, vehicles]
        self._target_cells = np.where(self.own_partition_done, self._target_cells, next_own_cells)
        if needs_target.any():
            self._target_cells[needs_target] = self._choose_best_cells(np.flatnonzero(needs_target), positions, failed)

        cells = self._cells[self._target_cells]
        stretch = np.maximum(self._lookahead_m / np.maximum(self._script.compute_distance_m(cells, positions), 1e-6), 1)
        extended_goals = positions + stretch[:, None] * (cells - positions)
        is_reachable = np.asarray(shapely.contains_xy(self._area.reachable, self._area.from_map(extended_goals)))
        return np.asarray(np.where(is_reachable[:, None], extended_goals, cells))

    def _choose_best_cells(self, rows: IntArray, positions: RealArray, failed: BoolArray) -> IntArray:
        visited_counts = self._visited_counts[rows][:, self._cell_owners]
        undetected_probability = MISS_PROBABILITY ** (self._extra_visits[rows] + (self._cell_ranks < visited_counts))
        # A healthy owner will soon visit the cells just ahead of it, so prefer the far end of its partition.
        lateness = (self._cell_ranks - visited_counts + 1) / np.maximum(
            self._cell_counts[self._cell_owners] - visited_counts, 1
        )
        weights = np.where(
            failed[rows][:, self._cell_owners] | (self._cell_ranks < visited_counts), 1, 0.2 + 0.6 * lateness
        )
        distances_m = self._script.compute_distance_m(self._cells, positions[rows, None])
        return np.asarray(
            (
                undetected_probability * weights / (distances_m + _DISTANCE_OFFSET_M) * (distances_m > self._reach_m)
            ).argmax(1)
        )
