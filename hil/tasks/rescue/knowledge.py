"""Builds the rescue task's observations from each agent's own readings and previous goal."""

import math

import numpy as np

from firmware_bridge import TICK_S
from firmware_bridge.arrays import BoolArray, Float32Array, FloatArray, IntArray, RecordArray
from firmware_bridge.jit import jit_compile
from hil.geometry import compute_length
from hil.tasks.coverage import CoverageRoute
from hil.tasks.partitions import LANE_SPACING, WIDE_LANE_SPACING
from hil.tasks.rescue import Candidate, Column, Rules
from hil.tasks.spec import Briefing, Common
from hil.tasks.targets import OPEN
from hil.tasks.tracks import Tracks

_SAME_TARGET_M = 15.0
_SEARCHING = 0
_CALLING = 1
_HELPING = 2
_WAIT_TIMEOUT_TICKS = 250  # After waiting this long over a target, an agent ignores it for _DEFER_TICKS.
_DEFER_TICKS = 400
_HELPER_TIMEOUT_TICKS = 40  # After this, a helper whose caller has left takes over the call.
_STOPPED_SPEED_FRACTION = 0.4  # Of top speed.
_STOPPED_MEMORY_TICKS = 60
_MIN_TEAMMATE_DISTANCE_M = 6.0
_NEVER = -(10**6)

_AGENT = np.dtype(
    [
        *(
            (name, "i8")
            for name in ("role", "rounds_since_change", "nearest_track", "waited_ticks", "closed_at", "stopped_at")
        ),
        ("announced_goal", "f8", (2,)),
        ("stopped_position", "f8", (2,)),
    ]
)


class RescueKnowledge:
    def __init__(self, briefing: Briefing, vehicles: IntArray) -> None:
        rules: Rules = briefing.rules
        scenario = briefing.scenario
        self._briefing = briefing
        self._team_size = min(rules.team_size, scenario.vehicles)
        team_spacing = WIDE_LANE_SPACING if self._team_size > 1 else LANE_SPACING
        self._routes = (
            CoverageRoute(briefing, vehicles),
            CoverageRoute(briefing, vehicles, team_spacing, self._team_size),
        )
        self._thresholds = (
            scenario.sensor_radius_m,
            rules.gather_radius_m,
            _STOPPED_SPEED_FRACTION * scenario.top_speed_mps,
        )

        agent_count = len(vehicles)
        self._deferred_until = np.zeros((agent_count, rules.people + rules.decoys), np.int64)
        self._tracks = Tracks(agent_count, rules.people + rules.decoys, scenario.sensor_radius_m)
        self._agents = np.zeros(agent_count, _AGENT)
        self._agents["nearest_track"] = -1
        self._agents["closed_at"] = _NEVER
        self._agents["stopped_at"] = _NEVER
        self._candidates = np.full((agent_count, len(Candidate), 2), np.nan)

    def remember(self, tick: int, state: FloatArray, readings: FloatArray, nearby: FloatArray) -> None:
        closed = self._tracks.update_tracks(readings)
        _update_state(
            self._agents, self._tracks.table, self._deferred_until, tick, state, closed, nearby, *self._thresholds
        )
        for route in self._routes:
            route.update_progress(state)

    def observe(self, tick: int, state: FloatArray, goals: FloatArray, observations: Float32Array) -> None:
        _assign_roles(self._agents, self._candidates, tick, goals, observations)
        _compute_candidates(self._agents, self._tracks.table, self._deferred_until, tick, state, self._candidates)
        self._candidates[:, Candidate.OWN_SWEEP] = self._routes[0].compute_goals(state)
        self._candidates[:, Candidate.TEAM_SWEEP] = self._routes[1].compute_goals(state)
        observations[:, Column.TEAM_SIZE] = self._team_size
        observations[:, Column.SHARE_DONE] = self._routes[0].fraction_done
        observations[:, Column.TEAM_SHARE_DONE] = self._routes[1].fraction_done
        positions, statuses, _ = self._tracks.select_detection(state)
        self._briefing.notify(observations, positions, self._team_size * (statuses == OPEN))
        self._briefing.offer(observations, *self._candidates.swapaxes(0, 1))


@jit_compile
def _update_state(
    agents: RecordArray,
    sightings: RecordArray,
    deferred_until: IntArray,
    tick: int,
    states: FloatArray,
    closed: BoolArray,
    nearby: FloatArray,
    sensor_radius_m: float,
    gather_radius_m: float,
    stopped_speed_mps: float,
) -> None:
    """Update each agent's wait over its nearest target, and its memory of a stopped teammate."""
    for row in range(len(agents)):
        agent = agents[row]
        north = states[row, 0]
        east = states[row, 1]
        if closed[row]:
            agent["closed_at"] = tick
        if agent["nearest_track"] >= 0:
            sighting = sightings[row, agent["nearest_track"]]
            is_over_target = compute_length(sighting["north"] - north, sighting["east"] - east) <= gather_radius_m
            agent["waited_ticks"] = agent["waited_ticks"] + 1 if is_over_target and sighting["status"] == OPEN else 0
            if agent["waited_ticks"] > _WAIT_TIMEOUT_TICKS:
                deferred_until[row, agent["nearest_track"]] = tick + _DEFER_TICKS

        for track in range(nearby.shape[1]):
            speed = compute_length(nearby[row, track, 3] + states[row, 3], nearby[row, track, 4] + states[row, 4])
            if not compute_length(nearby[row, track, 0], nearby[row, track, 1]) <= sensor_radius_m:
                continue
            if speed < stopped_speed_mps:
                agent["stopped_position"][0] = north + nearby[row, track, 0]
                agent["stopped_position"][1] = east + nearby[row, track, 1]
                agent["stopped_at"] = tick
                break
            agent["stopped_at"] = _NEVER


@jit_compile
def _assign_roles(
    agents: RecordArray, candidates: FloatArray, tick: int, goals: FloatArray, observations: Float32Array
) -> None:
    """Infer each agent's role from which previous candidate its policy chose, and write the role's columns."""
    for row in range(len(agents)):
        agent = agents[row]
        north = goals[row, 0]
        east = goals[row, 1]
        moved = compute_length(north - agent["announced_goal"][0], east - agent["announced_goal"][1]) > _SAME_TARGET_M
        role = _HELPING if tick else _SEARCHING
        for candidate in range(candidates.shape[1]):
            if compute_length(north - candidates[row, candidate, 0], east - candidates[row, candidate, 1]) < 0.01:
                role = _CALLING if candidate == Candidate.SIGHTING or role == _CALLING else _SEARCHING
        if (
            role == _CALLING
            and agent["role"] == _HELPING
            and not moved
            and agent["waited_ticks"] < _HELPER_TIMEOUT_TICKS
        ):
            role = _HELPING
        if role == _HELPING and agent["role"] == _CALLING and not moved:
            role = _CALLING
        changed = role != agent["role"] or (moved and role != _SEARCHING)
        agent["role"] = role
        agent["rounds_since_change"] = 0 if changed else agent["rounds_since_change"] + 1
        if changed:
            agent["announced_goal"][0] = north
            agent["announced_goal"][1] = east

        observation = observations[row]
        observation[Common.NEWS.value] = changed
        observation[Common.BUSY.value] = role != _SEARCHING
        observation[Common.ROUNDS_SINCE_NEWS.value] = agent["rounds_since_change"]
        observation[Column.CALLING.value] = role == _CALLING
        observation[Column.HELPING.value] = role == _HELPING
        observation[Column.SINCE_CLOSED.value] = min((tick - agent["closed_at"]) * TICK_S / 10, 1.0)


@jit_compile
def _compute_candidates(
    agents: RecordArray,
    sightings: RecordArray,
    deferred_until: IntArray,
    tick: int,
    states: FloatArray,
    candidates: FloatArray,
) -> None:
    """Write the SIGHTING and STOPPED_TEAMMATE candidates, and set the others to NaN."""
    candidates[:] = math.nan
    for row in range(len(agents)):
        agent = agents[row]
        state = states[row]
        agent_candidates = candidates[row]
        is_distant = (
            compute_length(agent["stopped_position"][0] - state[0], agent["stopped_position"][1] - state[1])
            > _MIN_TEAMMATE_DISTANCE_M
        )
        if is_distant and tick - agent["stopped_at"] <= _STOPPED_MEMORY_TICKS:
            for axis in range(2):
                agent_candidates[Candidate.STOPPED_TEAMMATE.value, axis] = agent["stopped_position"][axis]

        agent["nearest_track"] = -1
        min_distance_m = math.inf
        for track in range(sightings.shape[1]):
            sighting = sightings[row, track]
            if sighting["status"] == OPEN and deferred_until[row, track] <= tick:
                distance_m = compute_length(sighting["north"] - state[0], sighting["east"] - state[1])
                if distance_m < min_distance_m:
                    agent["nearest_track"] = track
                    min_distance_m = distance_m
                    agent_candidates[Candidate.SIGHTING.value, 0] = sighting["north"]
                    agent_candidates[Candidate.SIGHTING.value, 1] = sighting["east"]
