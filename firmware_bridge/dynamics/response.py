"""How a PX4 multirotor follows a velocity setpoint: a PI loop, a thrust limit, a lag and drag."""

import math

import numpy as np

from firmware_bridge import TICK_S
from firmware_bridge.arrays import BoolArray, FloatArray
from firmware_bridge.dynamics.aerodynamics import compute_quadratic_drag_rate
from firmware_bridge.dynamics.airframe import DEFAULT_MULTIROTOR
from firmware_bridge.dynamics.battery import Battery
from firmware_bridge.jit import jit_compile

# Offsets of the NEU vectors in a state row. The first six values are the vehicle's ground truth.
POSITION = 0
VELOCITY = 3
THRUST = 6
INTEGRAL = 9
STATE_SIZE = 12

_POSITION_GAIN = 0.5  # 1/s.
_SUBSTEPS = 2
_GRAVITY = 9.81


@jit_compile
def step_response_model(
    states: FloatArray,
    setpoints: FloatArray,
    winds: FloatArray,
    gains: FloatArray,
    quadratic_drag: tuple[float, float],
    motor_failed: BoolArray,
    ground_m: FloatArray,
) -> None:
    """Advance `states` in place by one tick.

    Args:
        states: Shape [vehicle, STATE_SIZE].
        setpoints: NEU velocity setpoints in m/s, shape [vehicle, 3].
        winds: The air's NEU velocity in m/s, shape [vehicle, 3].
        gains: As `VehicleModel.gains`.
        quadratic_drag: As `Multirotor.quadratic_drag`.
        motor_failed: Which vehicles have no thrust and fall, shape [vehicle].
        ground_m: The height of the ground below each vehicle, up from the origin, shape [vehicle].
    """
    dt = TICK_S / _SUBSTEPS
    lag_factors = (1 - math.exp(-dt / gains[0, 2]), 1 - math.exp(-dt / gains[1, 2]))
    for row in range(len(states)):
        state = states[row]
        if state[POSITION + 2] <= ground_m[row] and (setpoints[row, 2] <= 0 or motor_failed[row]):
            continue
        for _ in range(_SUBSTEPS):
            quadratic_rate = compute_quadratic_drag_rate(
                *quadratic_drag, winds[row, 0] - state[VELOCITY], winds[row, 1] - state[VELOCITY + 1]
            )
            for group, start_axis, end_axis in ((0, 0, 2), (1, 2, 3)):
                gain = gains[group]
                drag_per_s = gain[4] + (quadratic_rate if group == 0 else 0.0)
                squared_demand = 0.0
                for axis in range(start_axis, end_axis):
                    error = setpoints[row, axis] - state[VELOCITY + axis]
                    squared_demand += (gain[0] * error + state[INTEGRAL + axis]) ** 2
                scale = gain[3] / math.sqrt(squared_demand) if squared_demand > gain[3] ** 2 else 1.0
                for axis in range(start_axis, end_axis):
                    error = setpoints[row, axis] - state[VELOCITY + axis]
                    command = scale * (gain[0] * error + state[INTEGRAL + axis])
                    if motor_failed[row]:
                        command = -_GRAVITY * group  # Group 1 is the vertical axis.
                    elif scale == 1.0:
                        state[INTEGRAL + axis] += gain[1] * error * dt
                    state[THRUST + axis] += (command - state[THRUST + axis]) * lag_factors[group]
                    drag = drag_per_s * (winds[row, axis] - state[VELOCITY + axis])
                    velocity_change = (state[THRUST + axis] + drag) * dt
                    state[POSITION + axis] += (state[VELOCITY + axis] + velocity_change / 2) * dt
                    state[VELOCITY + axis] += velocity_change
        if state[POSITION + 2] <= ground_m[row]:
            state[POSITION + 2] = ground_m[row]
            state[VELOCITY:] = 0.0


def compile_kernels() -> None:
    vectors = np.zeros((1, 3))
    step_response_model(
        np.zeros((1, STATE_SIZE)), vectors, vectors, np.ones((2, 5)), (0.0, 0.0), np.zeros(1, bool), np.zeros(1)
    )
    Battery(DEFAULT_MULTIROTOR).discharge_tick(np.zeros((1, 6)), vectors, np.zeros(1))


def compute_approach_velocity(offsets_m: FloatArray, max_speed_mps: float) -> FloatArray:
    """Return the velocity in m/s towards a point at `offsets_m`. Both are north and east, shape [..., 2]."""
    distance_m = np.linalg.norm(offsets_m, axis=-1, keepdims=True)
    return np.asarray(offsets_m * np.minimum(_POSITION_GAIN, max_speed_mps / np.maximum(distance_m, 1e-9)))
