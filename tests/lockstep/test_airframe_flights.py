"""Energy, wind limits and motor failures of an `airframe`, in flight."""

from pathlib import Path

import numpy as np
import pytest
from helpers import create_simulator, is_slow, needs_px4, write_scenario
from pyulog import ULog

import hil
from hil.recording.reader import read_topic

BACKENDS = ["fast", pytest.param("builtin", marks=is_slow), pytest.param("sitl", marks=(needs_px4, is_slow))]
SMALL_BATTERY = {
    "mass_kg": 4.6,
    "rotor_count": 6,
    "arm_length_m": 0.4,
    "max_thrust_n": 16,
    "drag_area_m2": 0.12,
    "battery_wh": 18,
    "hover_power_w": 600,
}


def run_one_vehicle(backend, ulog=False, **keys):
    result = hil.run(write_scenario(vehicles=1, **keys), backend=backend, ulog=ulog)
    assert result.error is None
    return result


def read_truth(result):
    messages = [message for _, message in read_topic(Path(result.folder) / "flight.mcap", "/truth")]
    return np.array([[*message["position_m"][0], *message["velocity_mps"][0]] for message in messages])


@pytest.mark.parametrize(("airframe", "hover_power_w", "min_ratio"), [(None, 200, 1.03), ("hexa", 575, 1.2)])
def test_strong_wind_costs_energy(airframe, hover_power_w, min_ratio):
    calm_wh, windy_wh = (
        create_simulator(write_scenario(airframe=airframe, wind={"speed_mps": speed_mps})).run_episodes()["energy_wh"]
        for speed_mps in (0, 12)
    )
    assert calm_wh == pytest.approx(3 * 20 / 3600 * hover_power_w, rel=0.1)
    assert windy_wh > min_ratio * calm_wh


def test_reserve_brings_each_vehicle_home_in_an_unforeseen_wind():
    simulator = create_simulator(
        write_scenario(
            task="recon",
            duration_s=200,
            area={"north_m": 300, "east_m": 300},
            airframe=SMALL_BATTERY | {"battery_wh": 45},
            events=[{"at_s": 20, "wind": {"speed_mps": 11, "from_deg": 180, "gust_mps": 1}}],
        ),
        seeds=range(4),
    )
    assert not simulator.run_episodes()["flat_batteries"].any()
    assert simulator.core.low_battery_return.all()
    assert np.abs(simulator.truth[..., :2].reshape(-1, 2) - simulator.core.home_positions).max() < 10
    remaining_fraction = simulator.monitor.batteries.battery.remaining_fraction
    assert ((remaining_fraction > 0.08) & (remaining_fraction < 0.45)).all()


@pytest.mark.parametrize("backend", BACKENDS)
def test_empty_battery_stops_the_motors(backend):
    # A hung agent cannot land, and the Land mode that replaces it is too slow in this wind.
    events = [{"at_s": 0, "vehicle": 1, "fault": "agent_hang"}, {"at_s": 1, "wind": {"speed_mps": 16}}]
    result = run_one_vehicle(backend, airframe=SMALL_BATTERY | {"battery_wh": 5}, duration_s=30, events=events)
    assert (result.verdict, result.measures["flat_batteries"]) == ("fail", 1)
    assert read_truth(result)[:, 5].min() < -5


@needs_px4
def test_px4_flies_a_hexarotor_and_sees_its_battery():
    result = run_one_vehicle("sitl", ulog=True, airframe=SMALL_BATTERY, duration_s=70)
    assert result.verdict == "pass"
    log = ULog(str(next(Path(result.folder).rglob("*.ulg"))), ["battery_status", "actuator_motors"])
    assert np.nanmedian(log.get_dataset("actuator_motors").data["control[5]"]) == pytest.approx(0.47, abs=0.03)
    armed_s = (log.last_timestamp - log.start_timestamp) / 1e6
    remaining = log.get_dataset("battery_status").data["remaining"]
    assert remaining[-1] == pytest.approx(1 - (armed_s - 6) * 600 / 3600 / 18, abs=0.06)
    assert 0.08 < remaining[-1] < 0.45  # PX4's own simulated battery stops at 0.5.


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(("airframe", "survives"), [("x500", False), ("hexa", False), ("s1000", True)])
def test_only_an_octorotor_flies_home_after_a_motor_failure(backend, airframe, survives):
    result = run_one_vehicle(backend, airframe=airframe, events=[{"at_s": 6, "vehicle": 1, "fault": "motor_failure"}])
    truth = read_truth(result)
    assert (result.verdict, result.measures["failsafes"]) == ("pass", not survives)
    assert (truth[:, 5].min() > -2.5) == survives
    texts = [event["text"] for _, event in read_topic(Path(result.folder) / "flight.mcap", "/events")]
    assert ("turned home with a failed rotor" in texts) == survives
    if survives:
        assert np.abs(truth[-1, :2] - truth[0, :2]).max() < 2


@pytest.mark.parametrize("backend", BACKENDS)
def test_wind_above_the_airspeed_limit_fails_the_run(backend):
    result = run_one_vehicle(backend, wind={"speed_mps": 20}, duration_s=40)
    assert (result.verdict, result.measures["fence_breaches"]) == ("fail", 1)
    assert any("highest airspeed is 18.0 m/s" in note for note in result.notes)
