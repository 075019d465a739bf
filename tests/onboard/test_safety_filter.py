"""The controller and the safety filter under hostile goals, on the response model."""

import numpy as np
import pytest
from helpers import create_simulator, write_scenario

from hil.backends.batch.simulator import BatchSimulator
from hil.config.run_config import load_run_config
from hil.onboard.altitude_layers import CEILING_M, compute_layer_altitudes
from hil.policy.scripted.parts import Script


class GoalFunctionPolicy(Script):
    def __init__(self, briefing, compute_goals):
        super().__init__(briefing)
        self.act = lambda observations, inbox: np.float32(compute_goals(observations))


def run_task(compute_goals, seeds=range(4), **overrides):
    briefing = load_run_config("rescue", {"policy": "scripted", **overrides}).briefing
    simulator = BatchSimulator(briefing, GoalFunctionPolicy(briefing, compute_goals), np.array(seeds))
    max_speed_mps = 0
    while simulator.tick < simulator.timeline.ticks:
        simulator.step()
        assert np.isfinite(simulator.core.safety_filter.setpoints).all()
        max_speed_mps = max(max_speed_mps, np.hypot(*simulator.core.safety_filter.setpoints[:, :2].T).max())
    assert max_speed_mps <= briefing.scenario.top_speed_mps + 1e-9
    return simulator


@pytest.mark.parametrize("value", [np.nan, np.inf, -1e30])
def test_a_non_finite_goal_holds_the_vehicle(value):
    simulator = run_task(lambda observations: np.full((len(observations), 2), value), duration_s=20, wind={})
    assert np.abs(simulator.truth.reshape(-1, 6)[:, :2] - simulator.core.home_positions).max() < 0.1
    assert (simulator.compute_metrics()["guard_interventions"] == 4).all()


def test_the_fence_holds_in_wind_at_top_speed():
    random = np.random.default_rng(0)
    far = 50 * random.normal(size=(16, 2))
    measures = run_task(lambda _: far, top_speed_mps=12, wind={"speed_mps": 8, "gust_mps": 2}).compute_metrics()
    assert measures["fence_breaches"].sum() == 0
    assert measures["guard_interventions"].min() >= 4


@pytest.mark.parametrize("top_speed", [8, 12])
def test_64_vehicles_that_share_layers_never_meet(top_speed):
    random = np.random.default_rng(0)

    def converge_then_scatter(observations):
        scatter = random.uniform(-1, 1, (len(observations), 2))
        return 0 * scatter if observations[0, 5] > 0.6 else scatter

    measures = run_task(converge_then_scatter, vehicles=64, top_speed_mps=top_speed).compute_metrics()
    assert measures["min_separation_m"].min() > 3
    assert measures["guard_interventions"].min() > 0


def test_layers_stay_under_the_ceiling():
    heights = compute_layer_altitudes(np.arange(64))
    assert heights.max() < CEILING_M
    assert np.diff(np.unique(heights)).min() >= 5


def test_evaluator_detects_a_collision_between_two_ticks():
    evaluator = create_simulator(write_scenario(vehicles=2)).evaluator
    evaluator.update_proximity(np.array([[[1.1, 0, 20, 12, 0, 0], [-1.1, 0.3, 20, -12, 0, 0]]]))
    evaluator.update_proximity(np.array([[[-40.0, 0, 20, 0, 0, 0], [9, 0, 20, 0, 0, 0]]]))
    measures = evaluator.compute_metrics()
    assert (measures["collisions"], measures["fence_breaches"]) == (1, 1)
    assert measures["min_separation_m"] == pytest.approx(0.3)


def test_hovering_and_random_flight_miss_the_default_expectation():
    random = np.random.default_rng(0)
    min_score = load_run_config("rescue").scenario.expect["score"].min
    waypoints = random.uniform(-1, 1, (10, 400, 2))
    assert run_task(lambda observations: observations[:, :2], range(100)).compute_metrics()["score"].max() < min_score
    assert (
        run_task(lambda observations: waypoints[int(9.9 * observations[0, 5])], range(100))
        .compute_metrics()["score"]
        .max()
        < min_score
    )
