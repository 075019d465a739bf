"""Flight over terrain, its measures, and what the run directory, the report and the preflight make of it."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import rasterio
from helpers import FLIGHT_BACKENDS, ROOT, create_simulator, public_data, write_scenario
from scipy import ndimage
from test_terrain_files import ORIGIN, write_model

import hil
from hil.backends.clearance_monitor import ClearanceMonitor
from hil.backends.realtime.preflight.terrain import check_own_simulator, check_terrain, compute_clearances
from hil.config.run_config import load_briefing
from hil.errors import InputError
from hil.scenario.timeline import Timeline

POLICIES = Path(__file__).with_name("hostile_policies.py")
STEEP_RIDGE = {"ridge_height_m": 40, "ridge_width_m": 100}


def test_slope_is_flown_clear_of_the_ground_and_again_without_the_file():
    shutil.copy(public_data("terrain/jacksboro/dem.tif"), "dem.tif")
    area = ROOT / "tests/config/map_cases/slope.geojson"
    result = hil.run("recon", backend="fast", policy="scripted", area=area, terrain="dem.tif", out="run")
    assert result.verdict == "pass"
    assert 14 < result.measures["min_ground_clearance_m"] < result.measures["max_height_agl_m"] < 33
    with rasterio.open("dem.tif") as dataset:
        elevations_m, transform = dataset.read(1).astype(float), dataset.transform
    Path("dem.tif").unlink()
    assert hil.run("run/scenario.yaml", backend="fast").measures == result.measures

    hil.export("run")
    rows = list(csv.DictReader(Path("run/export/tracks.csv").read_text(encoding="utf-8-sig").splitlines()))
    keys = "longitude_deg", "latitude_deg", "altitude_m", "height_agl_m"
    longitudes, latitudes, altitudes_m, heights_m = np.array([[row[key] for key in keys] for row in rows], float).T
    ground_m = ndimage.map_coordinates(
        elevations_m, np.array(~transform @ (longitudes, latitudes))[::-1] - 0.5, order=1
    )
    assert np.median(altitudes_m) > 600
    assert (altitudes_m - ground_m).min() > 13
    np.testing.assert_allclose(heights_m, altitudes_m - ground_m, atol=1.5)
    assert "above sea level, over dem.tif" in Path("run/export/tracks.geojson").read_text()


def test_export_without_terrain_says_that_altitudes_are_not_true(short):
    hil.run(short, backend="fast", out="run")
    hil.export("run")
    (feature, *_) = json.loads(Path("run/export/tracks.geojson").read_text())["features"]
    assert feature["properties"]["altitudes"].startswith("not true altitudes")


def test_flat_file_gives_the_results_of_no_terrain():
    write_model(edit=lambda values: 0 * values + 1234.56)
    results = [hil.run(write_scenario(origin=ORIGIN, terrain=terrain), backend="fast") for terrain in (None, "dem.tif")]
    assert results[0].measures == results[1].measures


@pytest.mark.parametrize("policy", ["Swerver", "Diver"])
def test_hostile_policy_keeps_clearance_ceiling_and_separation_on_a_steep_ridge(policy):
    area = {"north_m": 150, "east_m": 60}
    scenario = write_scenario(terrain=STEEP_RIDGE, area=area, duration_s=150, vehicles=6, policy=f"{POLICIES}:{policy}")
    measures = create_simulator(scenario, range(6)).run_episodes()
    assert measures["min_ground_clearance_m"].min() > 8
    assert measures["max_height_agl_m"].max() < 120
    assert measures["min_separation_m"].min() > 2
    assert not measures["ground_collisions"].any()


@pytest.mark.parametrize("backend", ["fast", *FLIGHT_BACKENDS])
def test_vehicles_land_on_a_slope_and_scripted_falls_do_not_count(backend):
    write_model()
    events = [{"at_s": 10, "vehicle": 2, "fault": "motor_failure"}, {"at_s": 10, "vehicle": 3, "fault": "gps_off"}]
    downhill_wind = {"speed_mps": 3, "from_deg": 0}
    expect = {"fence_breaches": {"min": 1, "max": 1}}  # Without GPS, vehicle 3 drifts down the slope.
    scenario = write_scenario(origin=ORIGIN, terrain="dem.tif", events=events, wind=downhill_wind, expect=expect)
    result = hil.run(scenario, backend=backend, out="run")
    assert result.verdict == "pass", (result.error, result.missed)
    assert result.measures["min_ground_clearance_m"] > 13
    hil.export("run")
    rows = list(csv.DictReader(Path("run/export/tracks.csv").read_text(encoding="utf-8-sig").splitlines()))
    assert [float(row["height_agl_m"]) for row in rows[-3:]] == pytest.approx([0, 0, 0], abs=0.5)


def test_battery_reserve_includes_the_time_on_slopes():
    terrain = {"ridge_height_m": 90, "ridge_width_m": 500, "ridge_north_m": 250}
    simulator = create_simulator("recon", range(4), policy="scripted", terrain=terrain, endurance_s=260)
    assert not simulator.run_episodes()["flat_batteries"].any()
    assert np.abs(simulator.truth[..., :2].reshape(-1, 2) - simulator.core.home_positions).max() < 10


def test_missed_clearance_fails_and_the_report_locates_it():
    write_model()
    expect = {"min_ground_clearance_m": {"min": 16}}
    result = hil.run(write_scenario(origin=ORIGIN, terrain="dem.tif", expect=expect), backend="fast")
    assert result.verdict == "fail"
    page = hil.write_report(result.folder).read_text()
    assert "vehicle 1: less than 16 m above the ground" in page
    assert "Ground clearance" in page


def test_cliff_that_the_top_layer_cannot_cross_is_refused():
    with pytest.raises(InputError, match="too steep to follow, and the 30 m layer"):
        load_briefing("recon", {"terrain": {"ridge_height_m": 200, "ridge_width_m": 40}})


def measure_path(*legs):
    """Fly legs of (duration_s, north_mps, up_mps) from the foot of a ridge that starts at north 50."""
    terrain = {"ridge_height_m": 40, "ridge_width_m": 200, "roughness_m": 0}
    briefing = load_briefing("recon", {"terrain": terrain, "vehicles": 1})
    monitor = ClearanceMonitor(briefing, 1)
    fault_state = Timeline(briefing.scenario).get_conditions(0).fault_state
    state = np.zeros(6)
    for duration_s, north_mps, up_mps in legs:
        for _ in range(round(10 * duration_s)):
            state[3:] = north_mps, 0, up_mps
            state[:3] += state[3:] / 10
            state[2] = max(state[2], briefing.terrain.get_ground_height(*state[:2]))
            monitor.update_clearances(state[None, None], np.zeros((1, 1), bool), fault_state)
    return [float(values[0]) for values in monitor.compute_metrics().values()]


@pytest.mark.parametrize(
    ("legs", "expected"),
    [
        ([(10, 1, 2), (4, 5, 0), (30, 0.5, -0.7)], [20, 20, 0]),
        ([(10, 0, 2), (4, 5, 0), (18, 0, -1), (5, 0, 0), (4, 0, -0.5)], [20, 20, 0]),
        ([(3, 0, 1), (4, 5, 0), (4, 0, -1)], [3, 3, 0]),
        ([(10, 0, 2), (1, 0, 0), (18, 0, -1), (9, 0, 2)], [2, 20, 0]),
        ([(10, 0, 2), (30, 5, 0)], [0, 20, 1]),
        ([(10, 0, 2), (1, 0, 0), (3, 0, -8)], [0, 20, 1]),
        ([(65, 0, 2), (1, 0, 0)], [130, 130, 0]),
    ],
    ids=["normal", "pause in the landing", "low flight", "dip", "into the ridge", "hard landing", "ceiling"],
)
def test_clearance_counts_all_but_take_off_and_landing(legs, expected):
    assert measure_path(*legs) == pytest.approx(expected, abs=0.3)


@pytest.mark.parametrize(
    ("terrain", "vehicles", "is_simulated", "result", "detail"),
    [
        (None, 1, True, "no-go", "terrain: level"),
        ("Level", 2, False, "go", "stated to be level"),
        ({"ridge_height_m": 5}, 1, False, "no-go", "generated"),
        ({"ridge_height_m": 5, "roughness_m": 0}, 1, True, "go", "its Return at least 11 m"),
        ({"ridge_height_m": 5, "roughness_m": 0}, 2, True, "warning", "would leave its layer by 4 m"),
        ({"ridge_height_m": 40}, 1, True, "warning", "would hit the ground"),
    ],
)
def test_field_preflight_checks_the_ground_and_the_return(terrain, vehicles, is_simulated, result, detail):
    briefing = load_briefing("recon", {"terrain": terrain, "vehicles": vehicles})
    check = check_terrain(briefing, compute_clearances(briefing, 0, (0, 150)), is_simulated)
    assert check.result == result
    assert detail in check.detail


def test_board_with_its_own_level_simulator_cannot_descend_below_its_pad():
    briefing = load_briefing("recon", {"terrain": {"ridge_height_m": 40, "ridge_north_m": 0}})
    assert check_own_simulator(compute_clearances(briefing, 0, (0, 150))).result == "no-go"
