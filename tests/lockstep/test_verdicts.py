"""Default expectations, the battery reserve and the final landing."""

from pathlib import Path

import numpy as np
import pytest
from helpers import FLIGHT_BACKENDS, ROOT, create_simulator, write_scenario

import hil
from hil.config.run_config import load_run_config
from hil.recording.reader import read_topic

CASES = ROOT / "tests/data/verdicts"
BACKENDS = ["fast", *FLIGHT_BACKENDS]


def get_missed_measures(result):
    return {expectation.measure for expectation in result.expectations if not expectation.held}


def read_positions(result):
    """[tick, vehicle, 3]."""
    return np.array([message["position_m"] for _, message in read_topic(Path(result.folder) / "flight.mcap", "/truth")])


@pytest.mark.parametrize("backend", ["fast", "builtin"])
def test_non_finite_goals_fail_the_run(backend):
    scenario = CASES / "bare.yaml" if backend == "fast" else write_scenario(expect={})
    result = hil.run(scenario, backend=backend, policy=f"{CASES}/nan_policy.py:NanPolicy")
    assert result.verdict == "fail"
    assert get_missed_measures(result) == {"non_finite_actions", "score"}
    assert result.measures["non_finite_actions"] == (4 * 180 if backend == "fast" else 3 * 20)


def test_non_finite_tokens_fail_the_run():
    source = (CASES / "stacked_policy.py").read_text()
    source = source.replace("np.zeros(len(observations), bool), ", "np.ones(len(observations), bool), np.nan * ")
    Path("policy.py").write_text(source)
    result = hil.run(write_scenario(), backend="fast", policy="policy.py:StackedPolicy")
    assert get_missed_measures(result) == {"non_finite_actions"}


@pytest.mark.parametrize(
    ("expect", "measure", "bounds"),
    [
        ({}, "min_separation_m", (2, None)),
        ({"min_separation_m": {"max": 30}}, "min_separation_m", (2, 30)),
        ({"min_separation_m": {"min": 0}}, "min_separation_m", (0, None)),
        ({"collisions": {"min": 1}}, "collisions", (1, None)),
        ({}, "score", (1e-6, None)),
        ({"score": {"max": 0.5}}, "score", (None, 0.5)),
    ],
)
def test_default_bounds_fill_what_the_scenario_leaves_open(expect, measure, bounds):
    actual = load_run_config(write_scenario(expect=expect)).scenario.expect[measure]
    assert (actual.min, actual.max) == bounds


@pytest.mark.parametrize("backend", ["fast", "builtin"])
def test_reserve_covers_the_route_around_a_no_fly_strip(backend):
    result = hil.run(CASES / "battery-detour.yaml", backend=backend)
    positions = read_positions(result)
    assert (result.verdict, result.measures["flat_batteries"]) == ("pass", 0)
    assert positions[-1, :, :2] == pytest.approx(positions[0, :, :2], abs=1)
    assert positions[-1, :, 2].max() < 0.2


def test_reserve_grows_with_a_headwind_and_never_shrinks_with_a_tailwind():
    def find_reserve_s(**wind):
        core = create_simulator(write_scenario(vehicles=1, area={"north_m": 900, "east_m": 100}, wind=wind)).core
        states = np.array([[*(core.home_positions[0] + (800, 0)), 14, 0, 0, 0]])
        return max(seconds for seconds in range(400) if core.battery_reserve.is_reached(states, np.array([seconds]))[0])

    # 800 m at 8 m/s, 15% for corners, 4 s for the leg, 14 m at 0.7 m/s, and a margin of 20 s.
    assert find_reserve_s() == pytest.approx(115 + 4 + 20 + 20, abs=1)
    assert find_reserve_s(speed_mps=4, from_deg=180) == pytest.approx(1.5 * 115 + 44, abs=1)
    assert find_reserve_s(speed_mps=4, from_deg=0) == find_reserve_s()


@pytest.mark.parametrize("backend", ["fast", "builtin"])
def test_battery_that_empties_after_the_task_fails_the_run(backend):
    result = hil.run(CASES / "late-battery.yaml", backend=backend)
    assert get_missed_measures(result) >= {"flat_batteries", "failsafes"}
    assert result.phases_not_flown == (["take-off"] if backend == "fast" else [])


def test_fast_names_the_phases_that_it_skips(short):
    assert hil.run(short, backend="fast").phases_not_flown == ["take-off", "return", "landing"]


@pytest.mark.parametrize("backend", BACKENDS)
def test_stacked_vehicles_in_hold_mode_land_apart(backend):
    result = hil.run(CASES / "stacked-crash.yaml", backend=backend)
    positions = read_positions(result)
    assert result.verdict == "pass"
    assert result.min_separation_m > 4
    assert np.linalg.norm(positions[len(positions) // 2, 0, :2] - positions[len(positions) // 2, 1, :2]) < 1
    assert positions[-1, :, 2].max() < 0.2


def test_vehicle_lands_beside_a_pad_that_a_wreck_occupies():
    simulator = create_simulator(
        write_scenario(vehicles=2, events=[{"at_s": 0, "vehicle": 1, "fault": "motor_failure"}])
    )
    simulator.autopilots.states[0, :2] = simulator.core.home_positions[1] + (1, 0)
    simulator.autopilots.states[1, :2] += (30, 0)
    measures = simulator.run_episodes()
    assert measures["min_separation_m"] > 4
    assert simulator.truth[0, 1, 2] == 0
    assert 6 < np.linalg.norm(simulator.truth[0, 1, :2] - simulator.core.home_positions[1]) < 10


def test_vehicle_whose_agent_crashed_is_landed_before_its_battery_is_empty():
    events = [{"at_s": 5, "vehicle": 3, "fault": "agent_crash"}]
    measures = create_simulator(write_scenario(duration_s=150, endurance_s=100, events=events)).run_episodes()
    assert (measures["failsafes"], measures["flat_batteries"]) == (1, 0)


def test_vehicle_that_was_pushed_against_a_no_fly_zone_still_routes_home():
    zone = [[40, -50], [60, -50], [60, 150], [40, 150]]
    scenario = write_scenario(
        vehicles=1, duration_s=1, endurance_s=150, area={"north_m": 100, "east_m": 200}, no_fly_m=[zone]
    )
    simulator = create_simulator(scenario)
    simulator.autopilots.states[0, :2] = 62.5, 100
    assert simulator.run_episodes()["fence_breaches"] == 0
    assert simulator.truth[0, 0, :2] == pytest.approx(simulator.core.home_positions[0], abs=1)


def test_vehicle_that_cannot_reach_its_pad_lands_where_it_is():
    simulator = create_simulator(write_scenario(vehicles=1, endurance_s=40, area={"north_m": 900, "east_m": 100}))
    simulator.autopilots.states[0, 0] = 800
    assert simulator.run_episodes()["flat_batteries"] == 0
    assert simulator.truth[0, 0, 0] > 500


def test_measures_of_a_seed_do_not_depend_on_its_batch():
    scenario = write_scenario(events=[{"at_s": 5, "vehicle": 1, "fault": "gps_drift", "drift_mps": 1}])
    batch = create_simulator(scenario, range(4)).run_episodes()
    for seed in range(4):
        for name, values in create_simulator(scenario, [seed]).run_episodes().items():
            np.testing.assert_equal(values[0], batch[name][seed], name)


@pytest.mark.parametrize("task", ["recon", "delivery", "rescue", "formation"])
def test_default_policy_is_the_student_in_its_training_scenario(task):
    Path("default.yaml").write_text(f"task: {task}")
    run_config = load_run_config("default.yaml")
    assert (run_config.policy.name, run_config.notes) == ("student", [])


@pytest.mark.parametrize(
    ("scenario", "overrides", "reason"),
    [
        ("recon-1km.yaml", {}, "from 120 to 504, not 1000"),
        ("bare.yaml", {"task": "formation", "top_speed_mps": 6}, "top_speed_mps from 7.2 to 8.8, not 6"),
        ("bare.yaml", {"vehicles": 12}, "vehicles from 2 to 8, not 12"),
    ],
)
def test_default_policy_is_the_script_outside_the_training_range(scenario, overrides, reason):
    run_config = load_run_config(CASES / scenario, overrides)
    assert run_config.policy.name == "scripted"
    assert reason in run_config.notes[0]
    assert load_run_config(CASES / scenario, overrides, {"policy": "student"}).policy.name == "student"
