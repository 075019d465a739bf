"""Builds the formation task's observations from each agent's track of the leader."""

import math

import numpy as np

from firmware_bridge import TICK_S
from firmware_bridge.arrays import Float32Array, FloatArray, IntArray
from firmware_bridge.jit import jit_compile
from hil.tasks.formation import Column
from hil.tasks.formation.world import READING_SIZE
from hil.tasks.spec import Briefing, Common

# The gains of an alpha-beta filter, tuned for the score of `scripted-silent`.
_POSITION_GAIN = 0.33
_VELOCITY_GAIN_PER_S = 0.64
_MAX_RESIDUAL_M = 3.0


class FormationKnowledge:
    def __init__(self, briefing: Briefing, vehicles: IntArray) -> None:
        home_positions = briefing.area.compute_home_positions(briefing.scenario.vehicles)
        self._briefing = briefing
        self._is_leader = vehicles == 0
        self._offsets = home_positions[vehicles] - home_positions[0]
        self._tracks = np.zeros((len(vehicles), READING_SIZE))
        self._tracks[:, :2] = home_positions[0]
        self._turn_in_s = np.zeros(len(vehicles))
        self._rounds_since_change = np.zeros(len(vehicles))

    def remember(self, tick: int, state: FloatArray, readings: FloatArray, nearby: FloatArray) -> None:
        _update_tracks(self._tracks, readings, _POSITION_GAIN, _VELOCITY_GAIN_PER_S)

    def observe(self, tick: int, state: FloatArray, goals: FloatArray, observations: Float32Array) -> None:
        changed = self._tracks[:, 6] > self._turn_in_s
        self._turn_in_s = self._tracks[:, 6].copy()
        self._rounds_since_change = np.where(changed, 0, self._rounds_since_change + 1)
        observations[:, Common.NEWS] = changed
        observations[:, Common.ROUNDS_SINCE_NEWS] = self._rounds_since_change
        observations[:, Common.BUSY] = self._is_leader
        observations[:, Column.IS_LEADER] = self._is_leader
        velocities = self._tracks[:, 2:6] / self._briefing.scenario.top_speed_mps
        observations[:, Column.ROUTE_VELOCITY_NORTH : Column.TURN_IN_S] = velocities
        observations[:, Column.TURN_IN_S] = self._turn_in_s
        self._briefing.offer(observations, self._tracks[:, :2] + self._offsets)


@jit_compile
def _update_tracks(tracks: FloatArray, readings: FloatArray, position_gain: float, velocity_gain: float) -> None:
    """Advance each track by one tick. A track has the same columns as the leader's reading."""
    for row in range(len(tracks)):
        track = tracks[row]
        reading = readings[row]
        for axis in range(2):
            track[axis] += TICK_S * track[2 + axis]
            if not math.isnan(reading[axis]):
                residual = reading[axis] - track[axis]
                track[axis] += position_gain * residual
                track[2 + axis] += velocity_gain * min(max(residual, -_MAX_RESIDUAL_M), _MAX_RESIDUAL_M)
            track[4 + axis] = track[2 + axis]
        if not math.isnan(reading[6]):  # Only the leader reads the route, and it needs no filter.
            for column in range(READING_SIZE):
                track[column] = reading[column]
