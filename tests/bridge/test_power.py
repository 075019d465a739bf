"""Drag, power and battery against closed-form values, for a 4 kg quadrotor whose induced velocity in hover is 5 m/s."""

import math
from dataclasses import replace

import numpy as np
import pytest

from firmware_bridge.dynamics import response, rigid_body
from firmware_bridge.dynamics.aerodynamics import compute_power_w
from firmware_bridge.dynamics.airframe import DEFAULT_MULTIROTOR, GRAVITY
from firmware_bridge.dynamics.battery import Battery
from firmware_bridge.vehicle_model import VehicleModel

AIRFRAME = replace(
    DEFAULT_MULTIROTOR,
    mass_kg=4.0,
    max_thrust_n=2 * GRAVITY,
    rotor_diameter_m=math.sqrt(4 * GRAVITY / (2 * 1.225 * 25) / math.pi),
    linear_drag_per_s=0.0,
    drag_area_m2=0.2,
    drag_onset_mps=0.0,
    battery_wh=1.0,
    hover_power_w=400.0,
)
STILL = (0.0, 0.0, 0.0)


@pytest.mark.parametrize(
    ("drag_area_m2", "air_velocity", "acceleration", "expected_w"),
    [
        (0.2, STILL, STILL, 400),
        (0.2, STILL, (0.0, 0.0, GRAVITY), 400 * 2**1.5),
        (0.2, STILL, (0.0, 0.0, -GRAVITY), 0),
        (0.0, (5.0, 0.0, 0.0), STILL, 120 + 280 * 0.78615),  # The induced velocity is sqrt((sqrt(5) - 1) / 2) of 5 m/s.
        # The drag is 17.64 N, the thrust 43.01 N and the induced velocity 2.245 m/s. The ideal hover takes 196.1 W.
        (0.2, (0.0, 12.0, 0.0), STILL, 120 * (43.01 / 39.227) ** 1.5 + 280 * (43.01 * 2.245 + 17.64 * 12) / 196.1),
    ],
)
def test_power_follows_momentum_theory(drag_area_m2, air_velocity, acceleration, expected_w):
    record = replace(AIRFRAME, drag_area_m2=drag_area_m2).make_record()[0]
    assert compute_power_w(record, air_velocity, acceleration) == pytest.approx(expected_w, rel=1e-3)


def test_battery_drains_in_the_air_until_it_is_empty():
    battery = Battery(AIRFRAME, 2)
    fractions = []
    for _ in range(100):
        battery.discharge_tick(np.zeros((2, 6)), np.zeros((1, 3)), np.array([10.0, 0.0]))
        fractions.append(battery.remaining_fraction[0])
    assert fractions[44] == pytest.approx(0.5)  # 1 Wh lasts 9 s at 400 W.
    assert battery.is_empty.tolist() == [True, False]
    assert battery.used_wh == pytest.approx([1, 0], abs=0.012)


def test_rigid_body_drag_is_quadratic():
    state = rigid_body.make_resting_state(0, 0, 100)
    rigid_body.integrate_state(AIRFRAME.make_record()[0], state, np.zeros(4), 4, np.array([6.0, 8.0, 0.0]), 0.0, 1e-3)
    drag_n = 0.5 * 1.225 * 0.2 * 10**2
    assert state[rigid_body.ACCELERATION :][:2] == pytest.approx([0.6 * drag_n / 4, 0.8 * drag_n / 4])


@pytest.mark.parametrize(
    ("airframe", "expected_mps"),
    [(AIRFRAME, 17.9), (replace(AIRFRAME, max_thrust_n=1.3 * GRAVITY), 15.2), (DEFAULT_MULTIROTOR, 18.0)],
)
def test_response_model_is_carried_away_above_the_airspeed_limit(airframe, expected_mps):
    states = np.zeros((1, response.STATE_SIZE))
    states[0, 2] = 100
    model = VehicleModel.from_airframe(airframe).gains, airframe.quadratic_drag
    for _ in range(600):
        response.step_response_model(
            states, np.zeros((1, 3)), np.array([[25.0, 0, 0]]), *model, np.zeros(1, bool), np.zeros(1)
        )
    assert airframe.max_airspeed_mps == pytest.approx(expected_mps, abs=0.05)
    assert 25 - states[0, response.VELOCITY] == pytest.approx(expected_mps, abs=0.5)
