"""The ground truth of the formation task: the route, each vehicle's distance from its slot, and the readings."""

import math

import numpy as np

from firmware_bridge import TICK_S
from firmware_bridge.arrays import FloatArray, IntArray
from firmware_bridge.jit import jit_compile
from hil.draws import Stream, normal, uniform
from hil.geometry import compute_length, crosses_edge
from hil.recording.sites import Site
from hil.scenario.area import get_edges
from hil.scenario.timeline import to_ticks
from hil.tasks.formation import Rules
from hil.tasks.spec import Briefing

# The leader reads its position on the route, this leg's velocity, the next leg's, and the seconds to the turn.
# A follower reads only the leader's position, when it detects it. Unknown values are NaN.
READING_SIZE = 7
_FIRST_HOVER_S = 3.0
_MAX_ATTEMPTS = 24
_MAX_NORMAL_TURN_RAD = math.radians(110)


class FormationWorld:
    def __init__(self, briefing: Briefing, seeds: IntArray) -> None:
        rules: Rules = briefing.rules
        scenario = briefing.scenario
        self._seeds = seeds
        self._home_positions = briefing.area.compute_home_positions(scenario.vehicles)
        leg_count = math.ceil(2 * scenario.duration_s / rules.leg_s) + 3
        speed_mps = rules.speed_share * scenario.top_speed_mps
        self._legs = _draw_routes(
            seeds, leg_count, float(rules.leg_s), speed_mps, self._home_positions, get_edges(briefing.area.reachable)
        )
        self._leg_indices = np.zeros(len(seeds), np.int64)
        self._sensor_parameters = tuple(
            map(float, (rules.tolerance_m, rules.sight_m, rules.sighting_error_m, rules.missed_share))
        )
        # The columns are named in `measures`.
        self._totals = np.zeros((len(seeds), 5))

    def sense(self, tick: int, truth: FloatArray) -> FloatArray:
        return _step_and_sense(
            self._legs,
            self._leg_indices,
            self._totals,
            self._home_positions,
            self._seeds,
            tick,
            truth,
            *self._sensor_parameters,
        )

    def sites(self, tick: int) -> list[Site]:
        """Return the turns of the first world's route so far, as map sites."""
        north, east = self._home_positions[0].tolist()
        legs = self._legs[0, 1 : self._leg_indices[0] + 1].tolist()
        return [Site("turn", (north + leg[1], east + leg[2]), "fixed", to_ticks(leg[0])) for leg in legs]

    def measures(self) -> dict[str, FloatArray]:
        """A vehicle that is out of the task counts as out of formation, and is excluded from the errors."""
        sample_count, in_formation_count, flying_count, error_sum_m, max_error_m = self._totals.T
        flying_count = np.where(flying_count, flying_count, np.nan)
        return {
            "score": in_formation_count / np.maximum(sample_count, 1),
            "formation_error_m": error_sum_m / flying_count,
            "worst_formation_error_m": max_error_m,
        }


@jit_compile
def _draw_routes(
    seeds: IntArray,
    leg_count: int,
    leg_s: float,
    speed_mps: float,
    home_positions: FloatArray,
    reachable_edges: FloatArray,
) -> FloatArray:
    """Draw routes on which no slot leaves the reachable area, by rejection sampling.

    Later attempts use the shortest leg and any turn, and then half the speed. If all fail, the leg is a hover.

    Returns:
        [world, leg, 5]: the start time in seconds, the north and east offset from the home positions in metres,
        and the north and east velocity in m/s.
    """
    legs = np.zeros((len(seeds), leg_count, 5))
    for world in range(len(seeds)):
        heading = 0.0
        duration_s = _FIRST_HOVER_S
        for index in range(1, leg_count):
            previous_leg = legs[world, index - 1]
            leg = legs[world, index]
            leg[0] = previous_leg[0] + duration_s
            leg[1] = previous_leg[1] + duration_s * previous_leg[3]
            leg[2] = previous_leg[2] + duration_s * previous_leg[4]
            for attempt in range(_MAX_ATTEMPTS):
                is_cornered = 2 * attempt >= _MAX_ATTEMPTS
                if is_cornered:
                    duration_s = leg_s * 0.5
                else:
                    duration_s = leg_s * (0.5 + uniform(seeds[world], Stream.ROUTE, index, attempt, 0))
                turn = (2 * uniform(seeds[world], Stream.ROUTE, index, attempt, 1) - 1) * (
                    math.pi if is_cornered else _MAX_NORMAL_TURN_RAD
                )
                leg_speed_mps = speed_mps * (0.5 if 4 * attempt >= 3 * _MAX_ATTEMPTS else 1.0)
                north = leg_speed_mps * math.cos(heading + turn)
                east = leg_speed_mps * math.sin(heading + turn)
                is_clear = True
                for home in home_positions:
                    start = home[0] + leg[1], home[1] + leg[2]
                    is_clear &= not crosses_edge(
                        reachable_edges, *start, start[0] + (duration_s + 1) * north, start[1] + (duration_s + 1) * east
                    )
                if is_clear:
                    leg[3] = north
                    leg[4] = east
                    heading += turn
                    break
    return legs


@jit_compile
def _step_and_sense(
    legs: FloatArray,
    leg_indices: IntArray,
    totals: FloatArray,
    home_positions: FloatArray,
    seeds: IntArray,
    tick: int,
    truth: FloatArray,
    tolerance_m: float,
    sight_m: float,
    sighting_error_m: float,
    miss_probability: float,
) -> FloatArray:
    readings = np.full((truth.shape[0], truth.shape[1], READING_SIZE), np.nan)
    now_s = tick * TICK_S
    for world in range(len(truth)):
        if now_s >= legs[world, leg_indices[world] + 1, 0]:
            leg_indices[world] += 1
        leg = legs[world, leg_indices[world]]
        next_leg = legs[world, leg_indices[world] + 1]
        total = totals[world]
        leader = truth[world, 0]
        north = leg[1] + (now_s - leg[0]) * leg[3]
        east = leg[2] + (now_s - leg[0]) * leg[4]
        for vehicle in range(truth.shape[1]):
            state = truth[world, vehicle]
            reading = readings[world, vehicle]
            slot_error_m = compute_length(
                home_positions[vehicle, 0] + north - state[0], home_positions[vehicle, 1] + east - state[1]
            )
            total[0] += 1
            if slot_error_m <= tolerance_m:
                total[1] += 1
            if not math.isnan(slot_error_m):
                total[2] += 1
                total[3] += slot_error_m
                total[4] = max(total[4], slot_error_m)
            if vehicle == 0:
                reading[0] = home_positions[0, 0] + north
                reading[1] = home_positions[0, 1] + east
                reading[2] = leg[3]
                reading[3] = leg[4]
                reading[4] = next_leg[3]
                reading[5] = next_leg[4]
                reading[6] = next_leg[0] - now_s
            elif (
                compute_length(leader[0] - state[0], leader[1] - state[1]) <= sight_m
                and uniform(seeds[world], Stream.DETECTION, vehicle, 0, tick) >= miss_probability
            ):
                for axis in range(2):
                    reading[axis] = leader[axis] + sighting_error_m * normal(
                        seeds[world], Stream.SIGHTING_NOISE, vehicle, axis, tick
                    )
    return readings
