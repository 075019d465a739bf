"""Fits the gains of `step_response_model` to recorded velocities, by least squares."""

import numpy as np
from scipy.optimize import least_squares

from firmware_bridge import TICK_S
from firmware_bridge.arrays import FloatArray
from firmware_bridge.dynamics import response
from firmware_bridge.dynamics.aerodynamics import compute_quadratic_drag_rate
from firmware_bridge.identification import FlightSegment

# The acceleration limit and the drag come from the airframe. Without a measured wind, a flight cannot distinguish the
# drag from the integral gain.
_FITTED_COLUMNS = [0, 1, 2]
_MIN_GAINS = np.tile([0.05, 0.001, 0.02], 2)
_MAX_GAINS = np.tile([20.0, 20.0, 5.0], 2)
_SETTLING_TICKS = round(3 / TICK_S)  # The integrator's state at the start of a segment is not known.
_TRAINING_FRACTION = 0.75
_PRIOR_WEIGHT_MPS = 0.05  # Keeps a gain that the flight does not excite near its initial value.
_HEIGHT_M = 1e6  # Far above the model's ground contact.


def predict_velocities(gains: FloatArray, quadratic_drag: tuple[float, float], segment: FlightSegment) -> FloatArray:
    """Return the model's velocities for the setpoints of `segment`, from steady flight at its first velocity."""
    velocity = segment.velocities[0]
    quadratic_rate = compute_quadratic_drag_rate(*quadratic_drag, velocity[0], velocity[1])
    drag = (gains[[0, 0, 1], 4] + (quadratic_rate, quadratic_rate, 0)) * velocity
    states = np.concatenate(([0, 0, _HEIGHT_M], velocity, drag, drag))[None]
    winds = np.zeros((1, 3))
    motor_failed = np.zeros(1, bool)
    ground_m = np.zeros(1)
    velocities = np.empty_like(segment.velocities)
    for tick, setpoint in enumerate(segment.setpoints[:, None]):
        response.step_response_model(states, setpoint, winds, gains, quadratic_drag, motor_failed, ground_m)
        velocities[tick] = states[0, response.VELOCITY : response.THRUST]
    return velocities


def fit_gains(
    segments: list[FlightSegment], initial_gains: FloatArray, quadratic_drag: tuple[float, float]
) -> tuple[FloatArray, float]:
    """
    Args:
        segments: The flight.
        initial_gains: Shape [2, 5]. Their acceleration limits and drag are kept.
        quadratic_drag: As `Multirotor.quadratic_drag`.

    Returns:
        The gains fitted to the first three quarters of the flight, and the RMS velocity error on the rest in m/s.
    """

    def expand_gains(log_gains: FloatArray) -> FloatArray:
        gains = initial_gains.copy()
        gains[:, _FITTED_COLUMNS] = np.exp(log_gains).reshape(2, -1)
        return gains

    def compute_errors(log_gains: FloatArray) -> list[FloatArray]:
        """The velocity errors, [tick, 3], of the training part and of the held-out part."""
        gains = expand_gains(log_gains)
        errors = np.concatenate(
            [
                (predict_velocities(gains, quadratic_drag, segment) - segment.velocities)[_SETTLING_TICKS:]
                for segment in segments
            ]
        )
        return np.split(errors, [round(_TRAINING_FRACTION * len(errors))])

    def compute_residuals(log_gains: FloatArray) -> FloatArray:
        return np.concatenate((compute_errors(log_gains)[0].ravel(), _PRIOR_WEIGHT_MPS * (log_gains - prior)))

    prior = np.log(np.clip(initial_gains[:, _FITTED_COLUMNS].ravel(), _MIN_GAINS, _MAX_GAINS))
    bounds = np.log(_MIN_GAINS), np.log(_MAX_GAINS)
    solution = least_squares(compute_residuals, prior, bounds=bounds, ftol=1e-5, max_nfev=50)
    held_out_errors = compute_errors(solution.x)[1]
    return expand_gains(solution.x), float(np.sqrt((held_out_errors**2).sum(axis=1).mean()))
