"""Each task's metrics, for vehicle positions that the test sets directly."""

import numpy as np
import pytest

from hil.config.run_config import load_run_config
from hil.tasks.delivery import locate_depots

ABSENT = (np.nan, np.nan)


class WorldDriver:
    def __init__(self, task, **overrides):
        self.briefing = load_run_config(task, {"vehicles": 2, **overrides}).briefing
        self.world = self.briefing.world(np.array([0]))
        self.tick = 0

    def hold_positions(self, duration_s, *positions):
        for _ in range(round(10 * duration_s)):
            readings = self.world.sense(
                self.tick, np.array([[(*position, 20, 0, 0, 0) for position in positions]], float)
            )
            self.tick += 1
        return readings[0]

    def get_metric(self, name):
        return self.world.measures()[name][0]


def test_rescue_requires_full_team_within_gather_radius():
    driver = WorldDriver(
        "rescue", rules={"people": 1, "decoys": 0, "detections_per_s_open": 100, "detections_per_s_canopy": 100}
    )
    person = driver.world.targets.table[0, 0][["north", "east"]].tolist()
    driver.hold_positions(5, ABSENT, ABSENT)
    driver.hold_positions(10, person, np.add(person, (13, 0)))
    assert (driver.get_metric("score"), driver.get_metric("found_share"), driver.get_metric("time_to_find_s")) == (
        0,
        1,
        5,
    )
    driver.hold_positions(2, person, np.add(person, (11, 0)))
    assert (driver.get_metric("score"), driver.get_metric("time_to_reach_s")) == (1, pytest.approx(11.9))


def test_confirmation_requires_second_vehicle():
    driver = WorldDriver("recon", rules={"points_of_interest": 1, "decoys": 0})
    point = driver.world.targets.table[0, 0][["north", "east"]].tolist()
    driver.hold_positions(30, point, ABSENT)
    assert (driver.get_metric("found_share"), driver.get_metric("confirmed_share")) == (1, 0)
    driver.hold_positions(30, ABSENT, point)
    assert driver.get_metric("confirmed_share") == 1


def test_coverage_matches_sensor_footprint_and_revisit_interval_is_measured():
    driver = WorldDriver("recon")
    for north in range(-16, 316, 2):
        driver.hold_positions(0.5, (north, 96), ABSENT)
    assert driver.get_metric("coverage") == pytest.approx(32 / 300, rel=0.03)
    assert np.isnan(driver.get_metric("revisit_s"))

    driver = WorldDriver("recon")
    for position in ((100, 100), ABSENT, (100, 100)):
        driver.hold_positions(20, position, ABSENT)
    assert driver.get_metric("revisit_s") == 20.5


def test_order_is_on_time_only_before_deadline():
    rules = {"batch_size": 2, "deadline_s": 20, "cancelled_share": 0}
    driver = WorldDriver("delivery", duration_s=20, sites_m=[[100, 100]], rules=rules)
    (depot,) = locate_depots(driver.briefing)
    assert driver.hold_positions(0.1, np.add(depot, (29, 0)), np.add(depot, (31, 0)))[:, 1].tolist() == [2, 0]
    destinations = driver.hold_positions(3, depot, depot)[:, 3:]
    assert np.linalg.norm(destinations - depot, axis=1).max() <= 130.001
    driver.hold_positions(20, destinations[0] + (2, 0), depot)
    driver.hold_positions(2, depot, destinations[1])
    assert [driver.get_metric(name) for name in ("on_time_share", "delivered_share", "drop_error_m")] == pytest.approx(
        [0.5, 1, 1]
    )


def test_formation_error_is_measured_from_the_route():
    driver = WorldDriver("formation")
    home_positions = driver.briefing.area.compute_home_positions(2)
    driver.hold_positions(2, home_positions[0], home_positions[1] + (3, 4))
    assert [driver.get_metric(name) for name in ("score", "formation_error_m", "worst_formation_error_m")] == [
        0.5,
        2.5,
        5,
    ]
