"""The rigid-body model against closed-form values.

The vehicle has a mass of 1.5 kg, 7.355 N for each rotor, linear drag of 0.2/s and a motor time constant of 20 ms.
"""

import math

import numpy as np
import pytest

from firmware_bridge.dynamics import sensors
from firmware_bridge.dynamics.airframe import DEFAULT_MULTIROTOR
from firmware_bridge.dynamics.rigid_body import (
    ACCELERATION,
    ATTITUDE,
    MOTORS,
    POSITION,
    RATES,
    VELOCITY,
    integrate_state,
    make_resting_state,
    rotate_vector,
)

STEP_S = 0.001
GRAVITY = 9.80665
HEIGHT_M = 1000
AIRFRAME = DEFAULT_MULTIROTOR.make_record()[0]


def create_airborne_state(thrust_fractions=0.5):
    state = make_resting_state(0, 0)
    state[POSITION + 2] = -HEIGHT_M
    state[MOTORS : MOTORS + 4] = thrust_fractions
    return state


def simulate_flight(state, throttles, duration_s, wind_neu=(0, 0, 0), working_rotors=4, ground_m=0.0):
    for _ in range(round(duration_s / STEP_S)):
        integrate_state(
            AIRFRAME, state, np.full(4, throttles, float), working_rotors, np.array(wind_neu, float), ground_m, STEP_S
        )
    return state


def get_vector(state, offset):
    return state[offset : offset + 3]


def test_half_throttle_hovers():
    state = simulate_flight(create_airborne_state(), 0.5, 5)
    assert get_vector(state, POSITION) == pytest.approx([0, 0, -HEIGHT_M], abs=1e-6)
    assert get_vector(state, RATES) == pytest.approx([0, 0, 0], abs=1e-9)


@pytest.mark.parametrize(("throttle", "upward_g"), [(0.25, -0.5), (0.75, 0.5), (1.0, 1.0)])
def test_thrust_is_linear_in_throttle(throttle, upward_g):
    state = simulate_flight(create_airborne_state(throttle), throttle, STEP_S)
    assert get_vector(state, ACCELERATION) == pytest.approx([0, 0, -upward_g * GRAVITY])


def test_free_fall_with_drag():
    # With k = 0.2/s and t = 1/k: v = (g/k)(1 - 1/e) = 30.995 m/s, and the distance is (g/k²)/e = 90.19 m.
    state = simulate_flight(create_airborne_state(0), 0, 5)
    assert state[VELOCITY + 2] == pytest.approx(30.995, rel=1e-3)
    assert state[POSITION + 2] + HEIGHT_M == pytest.approx(90.19, rel=1e-3)


def test_wind_is_neu_and_velocity_is_ned():
    state = simulate_flight(create_airborne_state(), 0.5, 5, wind_neu=(10, -5, 2))
    assert get_vector(state, VELOCITY) == pytest.approx([6.321, -3.161, -1.264], rel=1e-3)  # 1 - 1/e of the wind.


@pytest.mark.parametrize(
    ("rotor", "expected_radps2"),
    [
        (0, (-6.2137, 3.8423, 0.6686)),  # Front right, anticlockwise: rolls left, pitches up, yaws right.
        (1, (4.7554, -3.8423, 0.6686)),  # Rear left, anticlockwise.
        (2, (6.2137, 3.8423, -0.6686)),  # Front left, clockwise.
        (3, (-4.7554, -3.8423, -0.6686)),  # Rear right, clockwise.
    ],
)
def test_angular_acceleration_is_torque_over_inertia(rotor, expected_radps2):
    # 0.7355 N more on one rotor. Its arms are 0.245 or 0.1875 m sideways, 0.1515 m lengthways and 0.05 m in yaw.
    throttles = np.full(4, 0.5)
    throttles[rotor] = 0.6
    state = simulate_flight(create_airborne_state(throttles), throttles, STEP_S)
    assert get_vector(state, RATES) / STEP_S == pytest.approx(expected_radps2, rel=1e-4)


@pytest.mark.parametrize(("duration_s", "expected_fraction"), [(0.02, 0.63212), (0.06, 0.95021)])
def test_motor_step_response_is_first_order(duration_s, expected_fraction):
    state = simulate_flight(create_airborne_state(0), 1, duration_s)
    assert state[MOTORS : MOTORS + 4] == pytest.approx(expected_fraction, abs=1e-5)


def test_throttle_is_clipped_and_a_failed_rotor_stops():
    state = simulate_flight(create_airborne_state(), [1.7, -1, math.nan, 1], 0.4, working_rotors=3)
    assert state[MOTORS : MOTORS + 4] == pytest.approx([1, 0, 0, 0], abs=1e-6)


def test_right_roll_accelerates_east():
    state = create_airborne_state()
    half_angle = math.radians(30) / 2
    state[ATTITUDE : ATTITUDE + 2] = math.cos(half_angle), math.sin(half_angle)
    simulate_flight(state, 0.5, STEP_S)
    assert get_vector(state, ACCELERATION) == pytest.approx([0, 4.9033, 1.3138], abs=1e-4)  # g sin 30°, g (1 - cos 30°)


def test_positive_yaw_rate_turns_the_nose_east():
    state = create_airborne_state()
    state[RATES + 2] = math.pi / 2
    simulate_flight(state, 0.5, 1)
    assert rotate_vector(state, 1.0, 0.0, 0.0, 1.0) == pytest.approx([0, 1, 0], abs=1e-5)


def test_torque_free_spin_precesses():
    # Euler's equations for a symmetric top: (p, q) rotates at r (Izz - Ixx) / Ixx = 2 * 26 / 29 = 1.7931 rad/s.
    state = create_airborne_state(0)
    state[RATES : RATES + 3] = 1, 0, 2
    simulate_flight(state, 0, 1)
    assert get_vector(state, RATES) == pytest.approx([math.cos(1.7931), math.sin(1.7931), 2], abs=3e-3)


def test_vehicle_below_hover_thrust_stays_on_the_ground_in_wind():
    state = simulate_flight(make_resting_state(3, 4), 0.45, 1, wind_neu=(10, 0, 0))
    assert state[:6] == pytest.approx([3, 4, 0, 0, 0, 0])


def test_falling_vehicle_rests_on_raised_ground():
    state = simulate_flight(create_airborne_state(0), 0, 2, ground_m=HEIGHT_M - 3.0)
    assert state[:6] == pytest.approx([0, 0, 3 - HEIGHT_M, 0, 0, 0], abs=1e-6)


def test_accelerometer_reads_one_g_at_rest_and_zero_in_free_fall():
    resting = simulate_flight(make_resting_state(0, 0), 0, STEP_S)
    falling = simulate_flight(create_airborne_state(0), 0, STEP_S)
    assert sensors.read_inertial(resting, np.zeros(3), 0.0, np.zeros(10))[:3] == pytest.approx([0, 0, -GRAVITY])
    assert sensors.read_inertial(falling, np.zeros(3), 0.0, np.zeros(10))[:3] == pytest.approx([0, 0, 0])
