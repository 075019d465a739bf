"""Fitting a vehicle's response, choosing one for a run, and the braking that follows from it."""

import json
import os
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import is_slow, needs_px4, run_hil, write_scenario

import hil
from firmware_bridge import TICK_S
from firmware_bridge.identification import FlightSegment
from firmware_bridge.identification.fit import fit_gains, predict_velocities
from firmware_bridge.identification.sitl_flight import sample_setpoints
from firmware_bridge.identification.ulog_flight import extract_flight
from firmware_bridge.vehicle_model import DEFAULT_GAINS
from hil.config import names, responses
from hil.config.run_config import load_briefing
from hil.onboard.braking import compute_stopping_lead_s
from hil.onboard.safety_filter import SLEW_MPS2

NO_DRAG = (0.0, 0.0)
SLUGGISH_GAINS = np.array([[0.9, 0.3, 0.4, 9.881, 0.13], [2.5, 1.0, 0.1, 8.0, 0.241]])


def load_scenario(**fields):
    return load_briefing(write_scenario(**fields)).scenario


def simulate_flight(gains, setpoints):
    return FlightSegment(setpoints, predict_velocities(gains, NO_DRAG, FlightSegment(setpoints, 0 * setpoints)))


def build_ulog(setpoints, feed_forward, proportional, integral):
    """A log of an ideal PI loop with feed-forward. Vectors are NED."""
    velocities = np.zeros_like(setpoints)
    error_sum = np.zeros(3)
    for tick in range(len(setpoints) - 1):
        error = setpoints[tick] - velocities[tick]
        acceleration = proportional * error + integral * error_sum + feed_forward[tick]
        velocities[tick + 1] = velocities[tick] + acceleration * TICK_S
        error_sum += error * TICK_S
    stamps_us = np.arange(len(setpoints)) * TICK_S * 1e6

    def build_topic(name, fields, values, delay_us=0):
        data = {"timestamp": stamps_us + delay_us, **dict(zip(fields, values.T, strict=True))}
        return SimpleNamespace(name=name, multi_id=0, data=data)

    return SimpleNamespace(
        data_list=[
            build_topic("vehicle_local_position", ("vx", "vy", "vz"), velocities),
            build_topic("vehicle_local_position_setpoint", ("vx", "vy", "vz"), setpoints, 5e4),
            build_topic("trajectory_setpoint", [f"acceleration[{axis}]" for axis in range(3)], feed_forward, 5e4),
            build_topic("vehicle_land_detected", ("landed", "maybe_landed", "ground_contact"), 0 * setpoints),
        ],
        initial_parameters={
            f"MPC_{group}_VEL_{term}_ACC": value
            for group in ("XY", "Z")
            for term, value in (("P", proportional), ("I", integral))
        },
        get_version_info=lambda: (1, 16, 0, 255),
        msg_info_dict={},
    )


def test_fit_recovers_known_gains():
    gains, rms_error_mps = fit_gains(
        [simulate_flight(SLUGGISH_GAINS, sample_setpoints(4)[:600])], DEFAULT_GAINS, NO_DRAG
    )
    assert gains[0] == pytest.approx(SLUGGISH_GAINS[0], rel=0.05)
    assert rms_error_mps < 0.02


def test_feed_forward_does_not_make_a_logged_vehicle_look_faster():
    setpoints = sample_setpoints(3)[:600]
    feed_forward = np.diff(setpoints, axis=0, append=setpoints[-1:]) / TICK_S

    flight = extract_flight(build_ulog(setpoints, feed_forward, proportional=1.0, integral=0.3))
    gains_without_drag = DEFAULT_GAINS * [1, 1, 1, 1, 0]  # As in the log.
    gains, _ = fit_gains(flight.segments, gains_without_drag, NO_DRAG)

    assert flight.firmware == "PX4 1.16.0"
    assert gains[0, :2] == pytest.approx([1.0, 0.3], rel=0.15)


@pytest.mark.parametrize(
    ("setpoints", "expected_message"),
    [(np.zeros((600, 3)), "varies by 0.0 m/s"), (np.full((600, 3), np.nan), "has 0 s of flight")],
)
def test_log_without_manoeuvres_is_refused(setpoints, expected_message):
    with pytest.raises(ValueError, match=expected_message):
        extract_flight(build_ulog(setpoints, 0 * setpoints, 1.8, 0.4))


def test_file_that_is_no_ulog_is_refused_and_writes_nothing():
    Path("flight.ulg").write_text("not a log")
    with pytest.raises(hil.InputError, match="damaged PX4 ULog"):
        hil.fit_airframe("hexa", ulog="flight.ulg", out="response.json")
    assert not Path("response.json").exists()


@pytest.mark.parametrize(
    "parameters",
    [{"MPC_TILTMAX_AIR": 20}, {"MPC_XY_VEL_P_ACC": 0.6, "MPC_XY_VEL_I_ACC": 0.1}, {"MPC_THR_MAX": 0.55}],
)
def test_sluggish_vehicle_stops_within_its_own_braking_distance_only(parameters):
    scenario = load_scenario(px4_parameters=parameters)
    speed_mps = 12
    setpoints = np.zeros((300, 3))
    setpoints[:, 0] = np.maximum(speed_mps - SLEW_MPS2 * TICK_S * np.arange(300), 0)
    cruise = FlightSegment(setpoints, np.tile([speed_mps, 0.0, 0.0], (300, 1)))

    distance_m = predict_velocities(scenario.response.gains, NO_DRAG, cruise)[:, 0].cumsum().max() * TICK_S

    assert scenario.response.source == "derived"
    assert scenario.braking != load_scenario().braking
    assert distance_m < speed_mps * compute_stopping_lead_s(speed_mps, scenario.braking)


@pytest.mark.parametrize("airframe", names.list_airframes())
def test_built_in_airframe_has_a_shipped_fit_whatever_its_limits(airframe):
    response = load_scenario(airframe=airframe, px4_parameters={"MPC_XY_VEL_MAX": 3, "GF_ACTION": 3}).response
    assert response.source == "sitl"
    assert response.rms_error_mps < 0.25


def test_run_uses_the_newest_cached_fit_and_keeps_it():
    scenario = write_scenario(airframe="hexa", px4_parameters={"MC_ROLL_P": 5})
    derived = hil.run(scenario, backend="fast", out="derived")
    vehicle_sha256 = load_briefing(scenario).scenario.response.vehicle_sha256
    directory = responses.get_cache_directory(vehicle_sha256)
    directory.mkdir(parents=True)
    for modified_at_s, firmware in ((2, "newer"), (1, "older")):
        response = responses.build_response(
            SLUGGISH_GAINS, source="ulog", firmware=firmware, vehicle_sha256=vehicle_sha256
        )
        (directory / f"{firmware}.json").write_text(response.model_dump_json())
        os.utime(directory / f"{firmware}.json", (modified_at_s, modified_at_s))

    fitted = hil.run(scenario, backend="fast", out="fitted")
    repeated = hil.run("derived/scenario.yaml", backend="fast", out="repeated")

    assert derived.response == "derived"
    assert any("hil airframe fit" in note for note in derived.notes)
    assert fitted.response == "ulog: newer"
    assert fitted.measures != derived.measures
    assert repeated.measures == derived.measures


def test_response_of_another_vehicle_is_not_used():
    other_response = load_scenario(airframe="x500").response.model_dump()
    assert load_scenario(airframe="hexa", response=other_response).response == load_scenario(airframe="hexa").response


@needs_px4
@is_slow
def test_sitl_fit_is_cached_and_agrees_with_the_ulog_fit():
    scenario = write_scenario(vehicles=1, duration_s=60, airframe="hexa", px4_parameters={"MPC_XY_VEL_P_ACC": 1.2})

    first = run_hil("airframe", "fit", scenario, "--out", "response.json", "--json").json
    second = hil.fit_airframe(scenario)
    result = hil.run(scenario, backend="sitl", ulog=True, out="run")
    logged = hil.fit_airframe(scenario, ulog=next(Path("run/ulog").rglob("*.ulg")))

    assert (first["was_cached"], second["was_cached"]) == (False, True)
    assert json.loads(Path("response.json").read_text())["horizontal"] == second["horizontal"]
    assert result.response.startswith("sitl: PX4 1.")
    assert first["horizontal"]["proportional_per_s"] == pytest.approx(1.2 / 1.2, rel=0.15)
    assert logged["reaction_s"] == pytest.approx(first["reaction_s"], rel=0.15)
