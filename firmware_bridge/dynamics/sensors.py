"""The vehicle's sensor models, with seeded noise. PX4 treats a noiseless sensor as stuck."""

import math

import numpy as np
from pygeomag import GeoMag

from firmware_bridge import TICK_S
from firmware_bridge.arrays import FloatArray
from firmware_bridge.dynamics.airframe import GRAVITY
from firmware_bridge.dynamics.rigid_body import ACCELERATION, POSITION, RATES, rotate_vector
from firmware_bridge.jit import jit_compile
from firmware_bridge.world_frame import WorldFrame

# Standard deviations: accelerometer m/s², gyroscope rad/s, magnetometer gauss, barometer hPa.
INERTIAL_NOISE = np.array([0.05] * 3 + [0.002] * 3 + [0.002] * 3 + [0.01])
GPS_DRIFT_M = np.array([0.15, 0.15, 0.2])
GPS_DRIFT_TIME_S = 20.0
GPS_SPEED_NOISE_MPS = 0.03
_FIELD_YEAR = 2026.0  # Fixed, so that results do not depend on the date.


def compute_magnetic_field(frame: WorldFrame) -> FloatArray:
    """Return the NED field in gauss. PX4 refuses to arm in a field that does not match the location."""
    field = GeoMag().calculate(frame.latitude_deg, frame.longitude_deg, frame.altitude_m / 1e3, _FIELD_YEAR)
    return np.array([nanotesla / 1e5 for nanotesla in (field.x, field.y, field.z)])


@jit_compile
def read_inertial(
    state: FloatArray, field: FloatArray, ground_altitude_m: float, noise: FloatArray
) -> tuple[float, ...]:
    """Return the FRD accelerometer, gyroscope and magnetometer readings, and the pressure. See `INERTIAL_NOISE`.

    Args:
        state: The rigid body's state.
        field: The NED magnetic field in gauss, shape [3].
        ground_altitude_m: Above mean sea level.
        noise: Standard normal draws, shape [10].
    """
    specific_force = rotate_vector(
        state, state[ACCELERATION], state[ACCELERATION + 1], state[ACCELERATION + 2] - GRAVITY, -1.0
    )
    body_field = rotate_vector(state, field[0], field[1], field[2], -1.0)
    pressure = 1013.25 * (1 - 2.25577e-5 * (ground_altitude_m - state[POSITION + 2])) ** 5.25588
    return (
        specific_force[0] + INERTIAL_NOISE[0] * noise[0],
        specific_force[1] + INERTIAL_NOISE[1] * noise[1],
        specific_force[2] + INERTIAL_NOISE[2] * noise[2],
        state[RATES] + INERTIAL_NOISE[3] * noise[3],
        state[RATES + 1] + INERTIAL_NOISE[4] * noise[4],
        state[RATES + 2] + INERTIAL_NOISE[5] * noise[5],
        body_field[0] + INERTIAL_NOISE[6] * noise[6],
        body_field[1] + INERTIAL_NOISE[7] * noise[7],
        body_field[2] + INERTIAL_NOISE[8] * noise[8],
        pressure + INERTIAL_NOISE[9] * noise[9],
    )


class Gps:
    """A corrected (RTK float) receiver, read once per tick. Its position error is a Gauss-Markov process."""

    def __init__(self, frame: WorldFrame, rng: np.random.Generator) -> None:
        self._frame = frame
        self._rng = rng
        self._injected_north_m = 0.0
        self._drift = GPS_DRIFT_M * rng.standard_normal(3)

    def read_fix(self, truth: FloatArray, drift_mps: float) -> tuple[tuple[float, float, float], list[float]]:
        """Return latitude, longitude and altitude, and the NEU velocity in m/s.

        Args:
            truth: The true NEU position and velocity, shape [6].
            drift_mps: An injected northward velocity error, which accumulates in the position.
        """
        self._injected_north_m += drift_mps * TICK_S
        north, east, up, *velocity = _add_gps_errors(truth, self._drift, self._rng.standard_normal(6)).tolist()
        velocity[0] += drift_mps
        return self._frame.to_geodetic(north + self._injected_north_m, east, up), velocity


@jit_compile
def _add_gps_errors(truth: FloatArray, drift: FloatArray, noise: FloatArray) -> FloatArray:
    """Advance `drift` by one tick. Overwrite `noise` with the NEU position and velocity reading, and return it."""
    decay = math.exp(-TICK_S / GPS_DRIFT_TIME_S)
    for axis in range(3):
        drift[axis] = decay * drift[axis] + math.sqrt(1 - decay**2) * GPS_DRIFT_M[axis] * noise[axis]
        noise[axis] = truth[axis] + drift[axis]
        noise[3 + axis] = truth[3 + axis] + GPS_SPEED_NOISE_MPS * noise[3 + axis]
    return noise
