"""Averages each agent's sightings into tracks, and selects one detection to report at each decision."""

import math

import numpy as np

from firmware_bridge.arrays import BoolArray, FloatArray, IntArray, RecordArray
from firmware_bridge.jit import jit_compile
from hil.geometry import compute_length
from hil.tasks.targets import CLOSED, NOTHING, OPEN

_TRACK = np.dtype(
    [("north", "f8"), ("east", "f8"), ("sighting_count", "i8"), ("status", "i8"), ("reported_status", "i8")]
)


class Tracks:
    """Each agent's estimate of every target that it has detected, as the record array `table`, [agent, target]."""

    def __init__(self, agent_count: int, target_count: int, sensor_radius_m: float) -> None:
        self.table = np.zeros((agent_count, target_count), _TRACK)
        self._radius_m = float(sensor_radius_m)

    def update_tracks(self, readings: FloatArray) -> BoolArray:
        """Merge one tick's readings, and return whether each agent observed an open track become closed, [agent]."""
        return _update_tracks(self.table, readings)

    def select_detection(self, states: FloatArray) -> tuple[FloatArray, IntArray, IntArray]:
        """Select a track with an unreported status change, else the nearest in sensor range, open ones first.

        Returns:
            Its position in metres or NaN, [agent, 2]; its status, [agent]; and its index if it has changed, else
            -1, [agent].
        """
        return _select_detection(self.table, states, self._radius_m)


@jit_compile
def _update_tracks(tracks: RecordArray, readings: FloatArray) -> BoolArray:
    closed = np.zeros(len(readings), np.bool_)
    for row in range(len(readings)):
        for index in range(readings.shape[1]):
            if readings[row, index, 0] != NOTHING:
                track = tracks[row, int(readings[row, index, 1])]
                closed[row] |= track["status"] == OPEN and readings[row, index, 0] == CLOSED
                track["status"] = int(readings[row, index, 0])
                track["sighting_count"] += 1
                track["north"] += (readings[row, index, 2] - track["north"]) / track["sighting_count"]
                track["east"] += (readings[row, index, 3] - track["east"]) / track["sighting_count"]
    return closed


@jit_compile
def _select_detection(
    tracks: RecordArray, states: FloatArray, radius_m: float
) -> tuple[FloatArray, IntArray, IntArray]:
    positions = np.full((len(tracks), 2), math.nan)
    statuses = np.zeros(len(tracks), np.int64)
    changed_tracks = np.full(len(tracks), -1)
    for row in range(len(tracks)):
        best_rank = math.inf
        best_index = 0
        for index in range(tracks.shape[1]):
            track = tracks[row, index]
            distance_m = compute_length(track["north"] - states[row, 0], track["east"] - states[row, 1])
            rank = -1.0 if track["status"] != track["reported_status"] else distance_m + radius_m * track["status"]
            if rank < best_rank and (rank < 0 or (track["sighting_count"] and distance_m <= radius_m)):
                best_rank = rank
                statuses[row] = track["status"]
                best_index = index
                positions[row, 0] = track["north"]
                positions[row, 1] = track["east"]
        if best_rank < 0:
            tracks[row, best_index]["reported_status"] = statuses[row]
            changed_tracks[row] = best_index
    return positions, statuses, changed_tracks
