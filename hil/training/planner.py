"""An expert for imitation: a centralised planner that has every agent's detections without delay.

No radio could carry that, so it only labels training data on `fast`, where the agents of a world are adjacent
rows.
"""

import math

import numpy as np

from firmware_bridge.arrays import Float32Array, FloatArray, IntArray, RecordArray
from firmware_bridge.jit import jit_compile
from hil.geometry import compute_length
from hil.link.codec import TokenFormat
from hil.onboard.inbox_view import Heard
from hil.policy.interface import Terms
from hil.policy.scripted.parts import Script, get_goal, position
from hil.tasks.spec import Briefing, Notice
from hil.training.recipe import PlannerSettings

_MATCH_RADIUS_M = 7.0
"""A detection or a goal within this distance of a job refers to that job."""
_MAX_JOBS = 32
_JOB = np.dtype(
    [
        ("north_m", "f8"),
        ("east_m", "f8"),
        ("detected_at_s", "f8"),
        ("deadline_s", "f8"),
        ("required_count", "i8"),
        ("ineligible_bits", "u8"),  # Bit i is set if vehicle i cannot serve the job.
    ]
)


class Planner(Script):
    """Assigns vehicles to jobs (detected targets) greedily at each decision, and sends no messages.

    Args:
        briefing: The task, scenario and area. The task must have `gives_notices`.
        settings: The cost function.
        decision_s: The decision period.
    """

    def __init__(self, briefing: Briefing, settings: PlannerSettings, decision_s: float) -> None:
        super().__init__(briefing)
        self.terms = Terms(TokenFormat(()), decision_s)
        self._settings = settings

    def begin(self, vehicles: IntArray) -> None:
        super().begin(vehicles)
        self._batch_shape = -1, self.briefing.scenario.vehicles
        world_count = len(vehicles) // self._batch_shape[1]
        self._jobs = np.zeros((world_count, _MAX_JOBS), _JOB)
        self._job_counts = np.zeros(world_count, np.int64)
        self._has_detected = np.zeros(len(vehicles), bool)

    def act(self, observations: Float32Array, inbox: Heard) -> Float32Array:
        task = self.briefing.task
        scenario = self.briefing.scenario
        settings = self._settings
        now_s = self.get_time_s(observations)
        detections = observations[:, task.first_notice : task.first_candidate].astype(float)
        detections[:, Notice.NORTH : Notice.EAST + 1] *= self.unit_m
        _merge_detections(self._jobs, self._job_counts, detections.reshape(*self._batch_shape, len(Notice)), now_s)

        available, candidate_positions = self.candidates(observations)
        goals = candidate_positions[:, 0].copy()
        is_assignable = np.ones(len(candidate_positions), bool)
        if settings.duty:
            duty = task.candidates.index(settings.duty)
            on_duty = available[:, duty]
            goals[on_duty] = candidate_positions[on_duty, duty]
            is_assignable = ~on_duty
        if task.uses_sites:  # A vehicle first inspects its own site, which is not yet in the job table.
            self._has_detected |= detections[:, Notice.GIVEN] > 0
            is_assignable &= self._has_detected
        penalties_m = np.zeros(len(candidate_positions))
        if settings.progress:
            column = task.first_notice - len(task.columns) + task.columns.index(settings.progress)
            penalties_m[observations[:, column] < settings.enough_share] = settings.busy_m
        remaining_s = scenario.duration_s - now_s
        max_cost_m = settings.max_cost_m + settings.endgame_mps * max(settings.endgame_s - remaining_s, 0)
        assignments = _assign_jobs(
            self._jobs,
            self._job_counts,
            position(observations).astype(float).reshape(*self._batch_shape, 2) * self.unit_m,
            get_goal(observations).astype(float).reshape(*self._batch_shape, 2) * self.unit_m,
            np.where(is_assignable, penalties_m, np.inf).reshape(self._batch_shape),
            (now_s, remaining_s, float(scenario.top_speed_mps), float(max_cost_m)),
            (float(settings.loyalty_m), float(settings.margin_s), float(settings.patrol_mps)),
            settings.together,
            task.uses_sites,
        )
        jobs = np.take_along_axis(self._jobs, assignments, 1).ravel()
        is_assigned = assignments.ravel() >= 0
        goals[is_assigned] = np.column_stack((jobs["north_m"], jobs["east_m"]))[is_assigned] / self.unit_m
        return goals


@jit_compile
def _compute_distance_m(job: np.void, position_m: FloatArray) -> float:
    return compute_length(job["north_m"] - position_m[0], job["east_m"] - position_m[1])


@jit_compile
def _merge_detections(jobs: RecordArray, job_counts: IntArray, detections: FloatArray, now_s: float) -> None:
    """Insert or update a job for each valid detection. A new job is dropped if the table is full."""
    for world in range(len(jobs)):
        for vehicle in range(detections.shape[1]):
            is_valid, north_m, east_m, required_count, time_to_deadline_s, is_ineligible = detections[world, vehicle]
            if not is_valid:
                continue
            index = 0
            while index < job_counts[world] and not (
                compute_length(jobs[world, index]["north_m"] - north_m, jobs[world, index]["east_m"] - east_m)
                < _MATCH_RADIUS_M
            ):
                index += 1
            if index < _MAX_JOBS:
                job = jobs[world, index]
                job_counts[world] = max(job_counts[world], index + 1)
                job["north_m"] = north_m
                job["east_m"] = east_m
                job["required_count"] = int(required_count)
                job["detected_at_s"] = now_s
                job["deadline_s"] = now_s + time_to_deadline_s if time_to_deadline_s else math.inf
                job["ineligible_bits"] |= np.uint64(is_ineligible) << np.uint64(vehicle)


@jit_compile
def _assign_jobs(
    all_jobs: RecordArray,
    job_counts: IntArray,
    positions_m: FloatArray,
    goals_m: FloatArray,
    penalties_m: FloatArray,
    limits: tuple[float, float, float, float],
    cost_terms: tuple[float, float, float],
    together: bool,
    patrols_sites: bool,
) -> IntArray:
    """Assign the cheapest job first, each to its cheapest vehicles. A second pass sends idle vehicles to patrol
    sites.

    Args:
        all_jobs: `_JOB` records, [world, job], of which the first `job_counts`, [world], are valid.
        positions_m: North and east, [world, vehicle, 2].
        goals_m: The current goals, [world, vehicle, 2].
        penalties_m: Added to each vehicle's costs, [world, vehicle]. Infinity excludes the vehicle.
        limits: The time, the remaining time, the top speed, and the maximum cost of a job.
        cost_terms: `loyalty_m`, `margin_s` and `patrol_mps` of `PlannerSettings`.
        together: Whether a job's vehicles are assigned all at once or not at all.
        patrols_sites: Whether to run the second pass.

    Returns:
        Each vehicle's job index, or -1, [world, vehicle].
    """
    now_s, remaining_s, speed_mps, max_cost_m = limits
    hysteresis_m, margin_s, patrol_mps = cost_terms
    vehicle_count = positions_m.shape[1]
    all_assignments = np.full(penalties_m.shape, -1)
    for world in range(len(all_jobs)):
        jobs = all_jobs[world, : job_counts[world]]
        assignments = all_assignments[world]
        assigned_counts = np.zeros(len(jobs), np.int64)
        for pass_index in range(2 if patrols_sites else 1):
            is_patrol = pass_index == 1
            costs_m = np.full((len(jobs), vehicle_count), math.inf)
            for index, job in enumerate(jobs):
                if not (is_patrol or job["required_count"]):
                    continue
                for vehicle in range(vehicle_count):
                    is_ineligible = job["ineligible_bits"] >> np.uint64(vehicle) & np.uint64(1)
                    if assignments[vehicle] >= 0 or is_ineligible:
                        continue
                    distance_m = _compute_distance_m(job, positions_m[world, vehicle])
                    arrives_in_time = distance_m / speed_mps + margin_s < min(job["deadline_s"] - now_s, remaining_s)
                    if not (is_patrol or arrives_in_time):
                        continue
                    costs_m[index, vehicle] = distance_m + penalties_m[world, vehicle]
                    if _compute_distance_m(job, goals_m[world, vehicle]) < _MATCH_RADIUS_M:
                        costs_m[index, vehicle] -= hysteresis_m
                    if is_patrol:
                        costs_m[index, vehicle] -= patrol_mps * (now_s - job["detected_at_s"])
            while True:
                min_cost_m = math.inf if is_patrol else max_cost_m
                best_job = -1
                best_team_size = 0
                for index, job in enumerate(jobs):
                    missing_count = (1 if is_patrol else job["required_count"]) - assigned_counts[index]
                    if missing_count > 0:
                        team_size = missing_count if together else 1
                        cost_m = costs_m[index].min() if team_size == 1 else np.sort(costs_m[index])[:team_size].sum()
                        if cost_m < min_cost_m:
                            min_cost_m = cost_m
                            best_job = index
                            best_team_size = team_size
                if best_job < 0:
                    break
                for _ in range(min(best_team_size, vehicle_count)):
                    vehicle = costs_m[best_job].argmin()
                    assignments[vehicle] = best_job
                    costs_m[:, vehicle] = math.inf
                assigned_counts[best_job] += best_team_size
    return all_assignments
