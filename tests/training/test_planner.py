"""The expert planner, against assignments worked out by hand. Positions are (north, east) in metres."""

import numpy as np
import pytest

from hil.config.run_config import build_briefing
from hil.scenario.schema import Scenario
from hil.tasks.spec import COMMON_COLUMNS, Common, Notice
from hil.training.planner import Planner
from hil.training.recipe import PlannerSettings

DURATION_S = 100
SPEED_MPS = 10
IDLE = (-90, -90)
"""The position of the first candidate, which an unassigned vehicle selects."""


def make_detection(position_m, required_count=1, time_to_deadline_s=0, is_ineligible=False):
    return position_m, required_count, time_to_deadline_s, is_ineligible


class PlannerHarness:
    """Builds the observations of stationary vehicles, and returns the planner's goals in metres."""

    def __init__(self, positions_m, task="rescue", world_count=1, **settings):
        vehicle_count = len(positions_m) // world_count
        scenario = Scenario(task=task, vehicles=vehicle_count, duration_s=DURATION_S, top_speed_mps=SPEED_MPS)
        briefing = build_briefing(scenario)
        self.task = briefing.task
        self.unit_m = briefing.area.half_side_m
        self.planner = Planner(briefing, PlannerSettings(**settings), 1)
        self.planner.begin(np.arange(len(positions_m)) % vehicle_count)
        self.observations = np.zeros((len(positions_m), self.task.observation_size), np.float32)
        self.set_position(slice(None), Common.NORTH, positions_m)
        self.set_position(slice(None), Common.GOAL_NORTH, IDLE)
        self.set_position(slice(None), self.task.first_candidate + 1, IDLE)
        self.observations[:, self.task.first_candidate] = 1

    def set_position(self, rows, north_column, position_m):
        self.observations[rows, north_column : north_column + 2] = np.divide(position_m, self.unit_m)

    def compute_goals(self, detections=None, time_s=0):
        """`detections` maps a row to its detection at this decision."""
        first_column = self.task.first_notice
        self.observations[:, Common.TIME_LEFT] = 1 - time_s / DURATION_S
        self.observations[:, first_column : self.task.first_candidate] = 0
        for row, (position_m, *values) in (detections or {}).items():
            self.observations[row, first_column + Notice.GIVEN] = 1
            self.set_position(row, first_column + Notice.NORTH, position_m)
            self.observations[row, first_column + Notice.NEED : first_column + Notice.BARRED + 1] = values
        goals_m = self.planner.act(self.observations, None) * self.unit_m
        return [tuple(goal) for goal in np.rint(goals_m).astype(int).tolist()]


def test_job_goes_to_nearest_vehicles_regardless_of_detector():
    # The distances to (30, 40) are 50, 10 and 30 m.
    positions_m = [(0, 0), (30, 50), (0, 40)]
    job = (30, 40)
    assert PlannerHarness(positions_m).compute_goals() == [IDLE, IDLE, IDLE]
    assert PlannerHarness(positions_m).compute_goals({0: make_detection(job, 1)}) == [IDLE, job, IDLE]
    assert PlannerHarness(positions_m).compute_goals({0: make_detection(job, 2)}) == [IDLE, job, job]


def test_cheapest_pair_is_assigned_first():
    # Vehicle 0 is 20 m from job 0 and 10 m from job 1; vehicle 1 is 60 m and 30 m away. Greedy assignment takes the
    # 10 m pair, for a total of 70 m, although the optimum is 50 m.
    jobs = [(0, -20), (0, 10)]
    harness = PlannerHarness([(0, 0), (0, 40)])
    assert harness.compute_goals({0: make_detection(jobs[0]), 1: make_detection(jobs[1])}) == [jobs[1], jobs[0]]


@pytest.mark.parametrize(("together", "expected"), [(False, [IDLE, (0, 10)]), (True, [IDLE, IDLE])])
def test_together_skips_job_with_too_few_eligible_vehicles(together, expected):
    harness = PlannerHarness([(0, 0), (0, 40)], together=together)
    assert harness.compute_goals({0: make_detection((0, 10), 2, is_ineligible=True)}) == expected


def test_required_count_is_capped_at_vehicle_count():
    harness = PlannerHarness([(0, 0), (0, 40)], together=True)  # The rescue task caps its team size likewise.
    assert harness.compute_goals({0: make_detection((0, 10), 3)}) == [(0, 10), (0, 10)]


@pytest.mark.parametrize(("max_cost_m", "expected"), [(39, [IDLE, IDLE]), (41, [(0, 10), (0, 10)])])
def test_together_compares_summed_cost_with_limit(max_cost_m, expected):
    harness = PlannerHarness([(0, 0), (0, 40)], together=True, worth_m=max_cost_m)  # 10 m + 30 m.
    assert harness.compute_goals({0: make_detection((0, 10), 2)}) == expected


def test_cost_limit_increases_in_endgame():
    # The limit is 20 m + 2 m/s * (40 s - remaining time), which passes the job's 50 m after 75 s.
    harness = PlannerHarness([(0, 0)], worth_m=20, endgame_s=40, endgame_mps=2)
    assert harness.compute_goals({0: make_detection((30, 40))}) == [IDLE]
    assert harness.compute_goals(time_s=74) == [IDLE]
    assert harness.compute_goals(time_s=76) == [(30, 40)]


@pytest.mark.parametrize(("time_to_deadline_s", "last_start_s"), [(20, 23), (0, 93)])
def test_vehicle_must_arrive_before_deadline_and_episode_end(time_to_deadline_s, last_start_s):
    # The flight takes 5 s and the margin is 2 s. The deadline is at 10 s + 20 s, or else the episode's end.
    harness = PlannerHarness([(0, 0)], margin_s=2)
    harness.compute_goals({0: make_detection((30, 40), 1, time_to_deadline_s)}, time_s=10)
    assert harness.compute_goals(time_s=last_start_s - 0.5) == [(30, 40)]
    assert harness.compute_goals(time_s=last_start_s + 0.5) == [IDLE]


@pytest.mark.parametrize(("hysteresis_m", "expected"), [(19, [(0, 10), IDLE]), (21, [IDLE, (0, 10)])])
def test_hysteresis_favours_vehicle_already_flying_to_job(hysteresis_m, expected):
    harness = PlannerHarness([(0, 0), (0, 40)], loyalty_m=hysteresis_m)  # 10 m against 30 m - hysteresis_m.
    harness.set_position(1, Common.GOAL_NORTH, (0, 12))
    assert harness.compute_goals({0: make_detection((0, 10))}) == expected


@pytest.mark.parametrize(("busy_m", "expected"), [(19, [(0, 10), IDLE]), (21, [IDLE, (0, 10)])])
def test_busy_penalty_applies_below_progress_threshold(busy_m, expected):
    progress_column = build_briefing(Scenario(task="rescue")).task.columns[1]
    harness = PlannerHarness([(0, 0), (0, 40)], progress=progress_column, enough_share=0.5, busy_m=busy_m)
    harness.observations[:, COMMON_COLUMNS + 1] = 0.4, 0.6  # 10 m + busy_m against 30 m.
    assert harness.compute_goals({0: make_detection((0, 10))}) == expected


def test_ineligibility_persists_after_another_vehicle_updates_job():
    harness = PlannerHarness([(0, 40), (0, 0)])
    assert harness.compute_goals({1: make_detection((0, 10), is_ineligible=True)}) == [(0, 10), IDLE]
    assert harness.compute_goals({0: make_detection((0, 10))}) == [(0, 10), IDLE]


@pytest.mark.parametrize(("east_m", "expected"), [(16, [IDLE]), (18, [(0, 10)])])
def test_detection_within_7_m_updates_existing_job(east_m, expected):
    harness = PlannerHarness([(0, 0)])
    harness.compute_goals({0: make_detection((0, 10))})
    assert harness.compute_goals({0: make_detection((0, east_m), required_count=0)}) == expected


def test_full_job_table_drops_new_job():
    harness = PlannerHarness([(0, 0)])
    for index in range(31):
        harness.compute_goals({0: make_detection((-50, 10 * index), required_count=0)})
    assert harness.compute_goals({0: make_detection((0, 50))}) == [(0, 50)]
    assert harness.compute_goals({0: make_detection((0, 10))}) == [(0, 50)]


def test_available_duty_candidate_overrides_assignment():
    duty = build_briefing(Scenario(task="rescue")).task.candidates[1]
    harness = PlannerHarness([(0, 0), (0, 40)], duty=duty)
    harness.observations[0, harness.task.first_candidate + 3] = 1
    harness.set_position(0, harness.task.first_candidate + 4, (70, 70))
    assert harness.compute_goals({0: make_detection((0, 10))}) == [(70, 70), (0, 10)]


def test_worlds_have_separate_job_tables():
    harness = PlannerHarness([(0, 0), (0, 40)] * 2, world_count=2)
    assert harness.compute_goals({2: make_detection((0, 30))}) == [IDLE, IDLE, IDLE, (0, 30)]


def test_site_task_assigns_only_vehicles_that_have_detected_a_site():
    harness = PlannerHarness([(0, 0), (0, 40)], task="delivery")
    assert harness.compute_goals({1: make_detection((0, 10))}) == [IDLE, (0, 10)]


@pytest.mark.parametrize(("patrol_mps", "expected"), [(1.9, [(0, 10)]), (2.1, [(0, 50)])])
def test_idle_vehicle_patrols_by_distance_and_time_since_detection(patrol_mps, expected):
    # The site at 50 m was last detected 20 s earlier than the one at 10 m, so their costs are equal at 2 m/s.
    harness = PlannerHarness([(0, 0)], task="delivery", patrol_mps=patrol_mps)
    harness.compute_goals({0: make_detection((0, 50), required_count=0)})
    assert harness.compute_goals({0: make_detection((0, 10), required_count=0)}, time_s=20) == expected
