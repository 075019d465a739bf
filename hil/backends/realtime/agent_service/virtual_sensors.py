"""Simulated sensors on the agent's computer, from the seeded world. The policy receives only the readings."""

import numpy as np
import shapely

from firmware_bridge.arrays import FloatArray
from hil.backends.realtime.messages import STOPPING_TIME_S, PeerState
from hil.tasks.evaluator import Evaluator
from hil.tasks.spec import Briefing

_MAX_MISSED_BEACONS = 4
_BELOW_M = 0.1


class VirtualSensors:
    """A teammate whose last report is stale is not sensed, but remains an obstacle for a landing."""

    def __init__(self, briefing: Briefing, vehicle: int, beacon_hz: float) -> None:
        vehicle_count = briefing.scenario.vehicles
        self._evaluator = Evaluator(briefing, np.array([briefing.scenario.seed]))
        self._own_slice = slice(vehicle, vehicle + 1)
        self._peer_indices = set(range(vehicle_count)) - {vehicle}
        self._stale_s = max(_MAX_MISSED_BEACONS / beacon_hz, 2.0)
        self._peer_states: dict[int, PeerState] = {}
        self._truth = np.full((1, vehicle_count, 6), np.nan)
        self._absent = np.zeros((1, vehicle_count), bool)

    @property
    def all_parked(self) -> bool:
        return all(
            peer_index in self._peer_states and self._peer_states[peer_index].parked
            for peer_index in self._peer_indices
        )

    def update_peer(self, peer_state: PeerState) -> None:
        if (
            peer_state.vehicle in self._peer_indices
            and peer_state.at_s >= self._peer_states.get(peer_state.vehicle, peer_state).at_s
        ):
            self._peer_states[peer_state.vehicle] = peer_state

    def compute_proximity_tracks(
        self, now_s: float, state: FloatArray, absent: bool, is_descending: bool = False
    ) -> FloatArray:
        """Return this vehicle's proximity tracks, with each teammate extrapolated to `now_s`.

        Args:
            now_s: Time since the start of the flight.
            state: This vehicle's position in m and velocity in m/s (north, east, up), shape [6].
            absent: Whether this vehicle no longer takes part in the task.
            is_descending: Whether to include teammates whose reports are stale, at their worst-case positions.
        """
        truth = self._truth[0]
        truth[self._own_slice] = state
        self._absent[0, self._own_slice] = absent
        for peer_index, peer_state in self._peer_states.items():
            age_s = max(now_s - peer_state.at_s, 0)
            truth[peer_index] = peer_state.state if age_s < self._stale_s else np.nan
            self._absent[0, peer_index] = peer_state.absent
            truth[peer_index, :3] += age_s * truth[peer_index, 3:]
        obstacles = self._truth.copy()
        for peer_index, peer_state in self._peer_states.items():
            if is_descending and np.isnan(truth[peer_index, 0]):
                obstacles[0, peer_index] = _compute_worst_case_state(peer_state, state)
        return self._evaluator.update_proximity(obstacles)[0, self._own_slice]

    def read_task_sensors(self, task_tick: int) -> FloatArray:
        """Return the task's sensor readings for the states of the last `compute_proximity_tracks`."""
        return self._evaluator.read_task_sensors(task_tick, self._truth, self._absent)[0, self._own_slice]

    def draw_babble_noise(self, task_tick: int, width: int) -> FloatArray:
        return self._evaluator.draw_babble_noise(task_tick, width)[0, self._own_slice]


def _compute_worst_case_state(peer_state: PeerState, own_state: FloatArray) -> FloatArray:
    """The state nearest to `own_state`, and below it, of a vehicle that held or landed after `peer_state`."""
    last_state = np.array(peer_state.state)
    braking_track = shapely.LineString([last_state[:2], last_state[:2] + STOPPING_TIME_S * last_state[3:5]])
    north, east = shapely.shortest_line(braking_track, shapely.Point(own_state[:2])).coords[0]
    return np.array([north, east, min(last_state[2], own_state[2] - _BELOW_M), 0, 0, 0])
