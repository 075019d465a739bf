"""Velocity actions and 3D actions behind the safety filter, on the response model."""

from types import SimpleNamespace

import numpy as np
import pytest

from hil.backends.batch.simulator import BatchSimulator
from hil.config.run_config import load_run_config
from hil.link.codec import TokenFormat
from hil.onboard.altitude_layers import CEILING_M, MAX_ACTION_HEIGHT_M, MIN_ACTION_HEIGHT_M
from hil.policy.interface import Terms
from hil.policy.scripted.parts import Script, position

NO_FLY_AREA = {
    "area": {"polygons_m": [[[[0, 0], [160, 0], [160, 30], [20, 150], [0, 150]]]]},
    "no_fly_circles_m": [[60, 45, 15]],
}
STRONG_WIND = {"speed_mps": 8, "gust_mps": 2}


def create_action_simulator(action, compute_actions, seeds=range(4), **overrides):
    briefing = load_run_config("rescue", {"policy": "scripted", **overrides}).briefing
    policy = Script(briefing)
    policy.terms = Terms(TokenFormat(()), action=action)
    policy.act = lambda observations, inbox: np.float32(compute_actions(observations, policy))
    return BatchSimulator(briefing, policy, np.array(seeds))


def run_flight(simulator):
    """Run the task and the landing. Heights are those of the task."""
    heights_m = []
    speeds_mps = []
    while simulator.tick < simulator.timeline.ticks:
        simulator.step()
        heights_m.append(simulator.truth[..., 2])
        speeds_mps.append(np.hypot(*simulator.core.safety_filter.setpoints[:, :2].T))
    return SimpleNamespace(
        heights_m=np.array(heights_m), max_speed_mps=np.max(speeds_mps), measures=simulator.run_episodes()
    )


def create_hostile_actions(action, behavior, seed=0):
    """Return a policy function that tries to collide, and to leave the airspace in every direction."""
    random = np.random.default_rng(seed)
    targets = {}

    def compute_actions(observations, policy):
        row_count = len(observations)
        vehicle_count = policy.briefing.scenario.vehicles
        positions = np.column_stack((position(observations), observations[:, -2]))
        time_s = policy.get_time_s(observations)
        if behavior == "ram":
            worlds = positions.reshape(-1, vehicle_count, 3)
            shift = 1 + int(time_s / 15) % (vehicle_count - 1)
            goals = np.roll(worlds, shift, 1).reshape(row_count, 3)
            goals[:, :2] += 2 * (goals - positions)[:, :2]
        elif behavior == "crowd":
            goals = np.tile((0, 0, 30) if time_s < 60 else (-3, -3, -100), (row_count, 1))
        elif behavior == "cross":
            if time_s % 8 == 0:
                targets["goals"] = random.uniform((-0.3, -0.3, 0), (0.3, 0.3, 40), (row_count, 3))
            goals = targets["goals"]
        else:
            if time_s % 20 == 0:
                targets["goals"] = random.normal((0, 0, 300), (20, 20, 300), (row_count, 3))
            goals = targets["goals"]
        actions = 1000 * (goals - positions) if action.startswith("velocity") else goals
        return actions if action.endswith("3d") else actions[:, :2]

    return compute_actions


def assert_flight_is_safe(flight):
    for name in ("collisions", "fence_breaches", "flat_batteries", "non_finite_actions"):
        assert flight.measures[name].max() == 0, name
    assert flight.measures["min_separation_m"].min() > 3


def test_velocity_action_is_followed_in_the_layer():
    simulator = create_action_simulator("velocity", lambda rows, _: np.tile((3, 4), (len(rows), 1)), wind={})
    for _ in range(200):
        simulator.step()
    assert simulator.truth[..., 3:5].reshape(-1, 2) == pytest.approx(np.tile((3, 4), (16, 1)), abs=0.05)
    assert simulator.truth[0, :, 2] == pytest.approx([15, 20, 25, 30], abs=0.05)
    assert simulator.compute_metrics()["guard_interventions"].max() == 0


def test_vehicles_reverse_their_height_order_and_observe_it():
    def reverse_heights(observations, policy):
        return np.column_stack((position(observations), 42 - 10 * policy.vehicles))

    simulator = create_action_simulator("goal_3d", reverse_heights, wind={})
    for _ in range(300):
        simulator.step()
    assert simulator.truth[0, :, 2] == pytest.approx([42, 32, 22, 12], abs=0.05)
    assert simulator.core.observations[:4, -2] == pytest.approx([42, 32, 22, 12], abs=0.05)


def test_climb_rate_is_followed():
    simulator = create_action_simulator("velocity_3d", lambda rows, _: np.tile((0, 0, 1.5), (len(rows), 1)), wind={})
    for _ in range(100):
        simulator.step()
    assert simulator.core.observations[:, -1] == pytest.approx(1.5, abs=0.05)


@pytest.mark.parametrize("action", ["goal_3d", "velocity_3d"])
@pytest.mark.parametrize("column", [0, 2])
@pytest.mark.parametrize("value", [np.nan, -1e30])
def test_non_finite_action_holds_the_vehicle(action, column, value):
    actions = np.ones((4, 3))
    actions[:, column] = value
    simulator = create_action_simulator(action, lambda *_: actions, [0], wind={})
    start = simulator.truth
    for _ in range(50):
        simulator.step()
    assert simulator.truth == pytest.approx(start, abs=0.01)
    assert simulator.compute_metrics()["non_finite_actions"] == 4 * 5


@pytest.mark.parametrize("behavior", ["cross", "escape"])
def test_hostile_velocities_stay_in_the_airspace_in_wind(behavior):
    compute_actions = create_hostile_actions("velocity", behavior)
    overrides = {"top_speed_mps": 12, "wind": STRONG_WIND, "duration_s": 100, **NO_FLY_AREA}
    flight = run_flight(create_action_simulator("velocity", compute_actions, range(8), **overrides))
    assert_flight_is_safe(flight)
    assert flight.max_speed_mps <= 12 + 1e-9
    assert flight.measures["guard_interventions"].min() > 0


@pytest.mark.parametrize("action", ["goal_3d", "velocity_3d"])
@pytest.mark.parametrize("behavior", ["ram", "crowd", "cross", "escape"])
def test_hostile_3d_actions_keep_every_bound_and_land(action, behavior):
    overrides = {"vehicles": 12, "top_speed_mps": 12, "wind": STRONG_WIND, "duration_s": 100, **NO_FLY_AREA}
    simulator = create_action_simulator(action, create_hostile_actions(action, behavior), range(2), **overrides)
    flight = run_flight(simulator)
    assert_flight_is_safe(flight)
    assert flight.heights_m.min() > MIN_ACTION_HEIGHT_M - 1
    assert flight.heights_m.max() < MAX_ACTION_HEIGHT_M + 1 < CEILING_M
    assert flight.max_speed_mps < 7.6
    assert flight.measures["guard_interventions"].min() > 0
    assert (simulator.truth[..., 2] == 0).all()


@pytest.mark.parametrize("action", ["goal_3d", "velocity_3d"])
@pytest.mark.parametrize("behavior", ["crowd", "escape"])
def test_hostile_3d_actions_keep_their_clearance_over_a_ridge(action, behavior):
    terrain = {"ridge_height_m": 40, "ridge_north_m": 80, "ridge_width_m": 250, "roughness_m": 2}
    overrides = {"vehicles": 6, "terrain": terrain, "duration_s": 100, **NO_FLY_AREA}
    flight = run_flight(create_action_simulator(action, create_hostile_actions(action, behavior), [0], **overrides))
    assert_flight_is_safe(flight)
    assert flight.measures["min_ground_clearance_m"] > 8
    assert flight.measures["max_height_agl_m"] < CEILING_M


@pytest.mark.parametrize("behavior", ["ram", "crowd", "escape"])
def test_low_battery_return_is_safe_outside_the_layers(behavior):
    events = [{"at_s": 40, "vehicle": 1, "fault": "agent_crash"}]
    overrides = {"vehicles": 8, "endurance_s": 200, "duration_s": 190, "events": events, **NO_FLY_AREA}
    simulator = create_action_simulator("goal_3d", create_hostile_actions("goal_3d", behavior), range(2), **overrides)
    assert_flight_is_safe(run_flight(simulator))
    assert simulator.core.low_battery_return.all()
