"""A rigid-body multirotor. Its state is in NED, and its body is FRD."""

import math

import numpy as np

from firmware_bridge.arrays import FloatArray, Record
from firmware_bridge.dynamics.aerodynamics import compute_quadratic_drag_rate
from firmware_bridge.dynamics.airframe import GRAVITY, MAX_ROTOR_COUNT
from firmware_bridge.jit import jit_compile

# Offsets in the state vector.
POSITION = 0  # NED, m.
VELOCITY = 3  # NED, m/s.
ATTITUDE = 6  # The quaternion (w, x, y, z) that rotates FRD to NED.
RATES = 10  # FRD, rad/s.
ACCELERATION = 13  # NED, m/s².
MOTORS = 16  # Each rotor's thrust, as a fraction of `max_thrust_n`.
STATE_SIZE = MOTORS + MAX_ROTOR_COUNT


def make_resting_state(north: float, east: float, ground_m: float = 0.0) -> FloatArray:
    """Return the state of a level vehicle on the ground, heading north. Coordinates are in metres."""
    state = np.zeros(STATE_SIZE)
    state[POSITION : POSITION + 3] = north, east, -ground_m
    state[ATTITUDE] = 1.0
    return state


@jit_compile
def rotate_vector(state: FloatArray, x: float, y: float, z: float, direction: float) -> tuple[float, float, float]:
    """Rotate a vector from FRD to NED if `direction` is 1, and from NED to FRD if it is -1."""
    w = state[ATTITUDE]
    i = direction * state[ATTITUDE + 1]
    j = direction * state[ATTITUDE + 2]
    k = direction * state[ATTITUDE + 3]
    tx = 2 * (j * z - k * y)
    ty = 2 * (k * x - i * z)
    tz = 2 * (i * y - j * x)
    return x + w * tx + j * tz - k * ty, y + w * ty + k * tx - i * tz, z + w * tz + i * ty - j * tx


@jit_compile
def integrate_state(
    airframe: Record,
    state: FloatArray,
    throttles: FloatArray,
    working_rotors: int,
    wind: FloatArray,
    ground_m: float,
    dt: float,
) -> None:
    """Advance `state` in place by one semi-implicit Euler step.

    Args:
        airframe: A record with the fields of `AIRFRAME`.
        state: Shape [STATE_SIZE].
        throttles: Each rotor's command from 0 to 1, shape [rotor].
        working_rotors: Rotors from this index on have failed.
        wind: The air's NEU velocity in m/s, shape [3].
        ground_m: The height of the ground below the vehicle, up from the origin.
        dt: The step in seconds.
    """
    thrust = 0.0
    roll_torque = 0.0
    pitch_torque = 0.0
    yaw_torque = 0.0
    lag_factor = 1 - math.exp(-dt / airframe["motor_lag_s"])
    for rotor in range(airframe["rotor_count"]):
        command = min(throttles[rotor], 1.0) if throttles[rotor] > 0 and rotor < working_rotors else 0.0
        state[MOTORS + rotor] += (command - state[MOTORS + rotor]) * lag_factor
        force = airframe["max_thrust_n"] * state[MOTORS + rotor]
        thrust += force
        roll_torque -= airframe["rotor_right_m"][rotor] * force
        pitch_torque += airframe["rotor_forward_m"][rotor] * force
        yaw_torque += airframe["rotor_torque_m"][rotor] * force

    thrust_acceleration = rotate_vector(state, 0.0, 0.0, -thrust / airframe["mass_kg"], 1.0)
    airflow = (wind[0] - state[VELOCITY], wind[1] - state[VELOCITY + 1], -wind[2] - state[VELOCITY + 2])
    coefficient, onset_mps = airframe["quadratic_drag"]
    quadratic_rate = compute_quadratic_drag_rate(coefficient, onset_mps, airflow[0], airflow[1])
    for axis in range(3):
        drag_per_s = airframe["linear_drag_per_s"] + (quadratic_rate if axis < 2 else 0.0)
        state[ACCELERATION + axis] = thrust_acceleration[axis] + drag_per_s * airflow[axis]
    state[ACCELERATION + 2] += GRAVITY

    if state[POSITION + 2] >= -ground_m and state[VELOCITY + 2] + state[ACCELERATION + 2] * dt >= 0:
        _apply_ground_contact(state, airframe["inertia_kgm2"], dt)
    else:
        _integrate_attitude(state, airframe["inertia_kgm2"], roll_torque, pitch_torque, yaw_torque, dt)
    for axis in range(3):
        state[VELOCITY + axis] += state[ACCELERATION + axis] * dt
        state[POSITION + axis] += state[VELOCITY + axis] * dt
    state[POSITION + 2] = min(state[POSITION + 2], -ground_m)


@jit_compile
def _apply_ground_contact(state: FloatArray, inertia: FloatArray, dt: float) -> None:
    """Stop and level the vehicle over several steps, so that the accelerometer does not clip."""
    for axis in range(3):
        state[ACCELERATION + axis] = -state[VELOCITY + axis] * min(1 / dt, 50.0)
    state[RATES] = -20 * (state[ATTITUDE] * state[ATTITUDE + 1] + state[ATTITUDE + 2] * state[ATTITUDE + 3])
    state[RATES + 1] = -20 * (state[ATTITUDE] * state[ATTITUDE + 2] - state[ATTITUDE + 1] * state[ATTITUDE + 3])
    state[RATES + 2] = 0.0
    _integrate_attitude(state, inertia, 0.0, 0.0, 0.0, dt)


@jit_compile
def _integrate_attitude(
    state: FloatArray, inertia: FloatArray, roll_torque: float, pitch_torque: float, yaw_torque: float, dt: float
) -> None:
    p = state[RATES]
    q = state[RATES + 1]
    r = state[RATES + 2]
    state[RATES] += (roll_torque - (inertia[2] - inertia[1]) * q * r) / inertia[0] * dt
    state[RATES + 1] += (pitch_torque - (inertia[0] - inertia[2]) * r * p) / inertia[1] * dt
    state[RATES + 2] += (yaw_torque - (inertia[1] - inertia[0]) * p * q) / inertia[2] * dt

    # The quaternion's derivative uses half the rotation angles.
    p = state[RATES] * dt / 2
    q = state[RATES + 1] * dt / 2
    r = state[RATES + 2] * dt / 2
    w = state[ATTITUDE]
    i = state[ATTITUDE + 1]
    j = state[ATTITUDE + 2]
    k = state[ATTITUDE + 3]
    quaternion = (
        w - i * p - j * q - k * r,
        i + w * p + j * r - k * q,
        j + w * q + k * p - i * r,
        k + w * r + i * q - j * p,
    )
    norm = math.sqrt(quaternion[0] ** 2 + quaternion[1] ** 2 + quaternion[2] ** 2 + quaternion[3] ** 2)
    for index in range(4):
        state[ATTITUDE + index] = quaternion[index] / norm
