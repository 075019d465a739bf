"""Applies a task's rules to the true states, and keeps the safety measures that every task shares.

The proximity sensor is here too, since it uses the same pass over all pairs of vehicles as the separation measures.
"""

import numpy as np

from firmware_bridge import TICK_S
from firmware_bridge.arrays import BoolArray, FloatArray, IntArray
from firmware_bridge.jit import jit_compile
from hil.draws import Stream, uniforms
from hil.geometry import contains_point
from hil.recording.sites import Site
from hil.scenario.area import get_edges
from hil.tasks.spec import Briefing

COLLISION_M = 1.0
PROXIMITY_RANGE_M = 40.0
PROXIMITY_TRACKS = 6
_VERTICAL_WEIGHT = 64.0  # Tracks go first to vehicles at our own height, which are the ones that we can hit.
_COLLISIONS = 0
_FENCE_BREACHES = 1


class Evaluator:
    """One world for each seed. `truth` is [world, vehicle, 6]: position (m) and velocity (m/s), north, east and up."""

    def __init__(self, briefing: Briefing, seeds: IntArray) -> None:
        world_count = len(seeds)
        vehicle_count = briefing.scenario.vehicles
        self.world = briefing.world(seeds)
        self._seeds = seeds
        self._fence = get_edges(briefing.area.airspace)
        self._min_squared_distances = np.full(world_count, np.inf)
        self._incident_counts = np.zeros((world_count, 2), np.int64)
        # Incidents under way, so that each counts once: collisions of pairs, and on the diagonal fence breaches.
        self._open_incidents = np.zeros((world_count, vehicle_count, vehicle_count), bool)
        # Vehicles that crowd one height would otherwise displace the track of one that is directly above or below.
        track_count = vehicle_count - 1 if briefing.controls_height else min(vehicle_count - 1, PROXIMITY_TRACKS)
        self._tracks = np.empty((world_count, vehicle_count, track_count, 6))

    def read_task_sensors(self, tick: int, truth: FloatArray, is_absent: BoolArray) -> FloatArray:
        """Step the task and return its readings. A vehicle marked in `is_absent` neither senses nor scores."""
        if is_absent.any():
            truth = np.where(is_absent[..., None], np.nan, truth)
        return self.world.sense(tick, truth)

    def draw_babble_noise(self, tick: int, field_count: int) -> FloatArray:
        """Uniform noise for the `babble` fault, [world, vehicle, field]."""
        return uniforms(self._seeds, Stream.BABBLE + (tick << 8), self._tracks.shape[1], field_count)

    def update_proximity(self, truth: FloatArray) -> FloatArray:
        """Count this tick's collisions and fence breaches.

        Returns:
            Proximity tracks, [world, vehicle, track, 6]: other vehicles' states relative to this one's, the most
            threatening first. Empty tracks are NaN. The next call overwrites them.
        """
        _update_safety_metrics(
            truth, self._fence, self._min_squared_distances, self._incident_counts, self._open_incidents, self._tracks
        )
        return self._tracks

    def list_sites(self, tick: int) -> list[Site]:
        """What the first world shows on a map, where its task offers `sites(tick)`."""
        return self.world.sites(tick) if hasattr(self.world, "sites") else []

    def compute_metrics(self) -> dict[str, FloatArray]:
        """The task's measures and the safety measures so far, each [world]."""
        separation_m = np.sqrt(self._min_squared_distances)
        return {
            **self.world.measures(),
            "min_separation_m": np.where(np.isinf(separation_m), np.nan, separation_m),
            "collisions": self._incident_counts[:, _COLLISIONS].astype(float),
            "fence_breaches": self._incident_counts[:, _FENCE_BREACHES].astype(float),
        }


@jit_compile
def _compute_squared_distances(states: FloatArray, first: int, second: int) -> tuple[float, float]:
    """The squared distance now, and its minimum during the last tick, in which a fast pass could hide."""
    squared_distance = 0.0
    dot_product = 0.0
    squared_speed = 0.0
    for axis in range(3):
        offset = states[second, axis] - states[first, axis]
        velocity = states[second, 3 + axis] - states[first, 3 + axis]
        squared_distance += offset * offset
        dot_product += offset * velocity
        squared_speed += velocity * velocity
    ago_s = min(dot_product / squared_speed, TICK_S) if dot_product > 0 else 0.0
    return squared_distance, max(0.0, squared_distance - 2 * ago_s * dot_product + ago_s * ago_s * squared_speed)


@jit_compile
def _insert_track(tracks: FloatArray, states: FloatArray, own: int, other: int) -> None:
    """Insert vehicle `other` among the tracks of vehicle `own`, which are sorted by weighted distance."""
    index = len(tracks)
    distance = (states[other, 0] - states[own, 0]) ** 2 + (states[other, 1] - states[own, 1]) ** 2
    distance += _VERTICAL_WEIGHT * (states[other, 2] - states[own, 2]) ** 2
    # Negated, so that an empty track, which is NaN, counts as farther.
    while index and not (
        tracks[index - 1, 0] ** 2 + tracks[index - 1, 1] ** 2 + _VERTICAL_WEIGHT * tracks[index - 1, 2] ** 2 <= distance
    ):
        index -= 1
    if index < len(tracks):
        for column in range(6):
            for later in range(len(tracks) - 1, index, -1):
                tracks[later, column] = tracks[later - 1, column]
            tracks[index, column] = states[other, column] - states[own, column]


@jit_compile
def _update_safety_metrics(
    truth: FloatArray,
    fence: FloatArray,
    min_squared_distances: FloatArray,
    incident_counts: IntArray,
    open_incidents: BoolArray,
    tracks: FloatArray,
) -> None:
    tracks[:] = np.nan
    for world in range(len(truth)):
        states = truth[world]
        is_open = open_incidents[world]
        for first in range(len(states)):
            is_outside = not contains_point(fence, states[first, 0], states[first, 1])
            incident_counts[world, _FENCE_BREACHES] += is_outside and not is_open[first, first]
            is_open[first, first] = is_outside
            for second in range(first):
                squared_distance, min_squared_distance = _compute_squared_distances(states, first, second)
                min_squared_distances[world] = min(min_squared_distances[world], min_squared_distance)
                is_colliding = min_squared_distance < COLLISION_M**2
                incident_counts[world, _COLLISIONS] += is_colliding and not is_open[first, second]
                is_open[first, second] = is_colliding
                if squared_distance <= PROXIMITY_RANGE_M**2:
                    _insert_track(tracks[world, first], states, first, second)
                    _insert_track(tracks[world, second], states, second, first)
