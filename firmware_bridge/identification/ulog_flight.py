"""Extracts velocity setpoints and estimated velocities from a multicopter's ULog."""

from typing import Any

import numpy as np
from scipy.signal import lfilter

from firmware_bridge import TICK_S
from firmware_bridge.arrays import FloatArray
from firmware_bridge.identification import FlightSegment, RecordedFlight

_VELOCITY_FIELDS = ("vx", "vy", "vz")
_ACCELERATION_FIELDS = tuple(f"acceleration[{axis}]" for axis in range(3))
_FIELDS_BY_TOPIC = {
    "vehicle_local_position": _VELOCITY_FIELDS,
    "vehicle_local_position_setpoint": _VELOCITY_FIELDS,
    "trajectory_setpoint": _ACCELERATION_FIELDS,
    "vehicle_land_detected": ("landed", "maybe_landed", "ground_contact"),
}
TOPICS = list(_FIELDS_BY_TOPIC)
_NED_TO_NEU = np.array([1, 1, -1])
_MAX_SAMPLE_GAP_S = 0.35
_GROUND_MARGIN_TICKS = round(3 / TICK_S)  # The take-off ramp and the touchdown are not velocity control.
_MIN_SEGMENT_TICKS = round(10 / TICK_S)
_MIN_FLIGHT_S = 30
_MAX_FLIGHT_S = 1200
_MAX_LOG_S = 86_400
_MIN_SETPOINT_DEVIATION_MPS = 1.0


def extract_flight(ulog: Any) -> RecordedFlight:
    """Return the first 20 minutes that were flown under velocity control.

    Args:
        ulog: A `pyulog.ULog` with `TOPICS` loaded.

    Raises:
        ValueError: The log lacks a topic, or has too little manoeuvring. The message says which.
    """
    estimate, setpoint, trajectory, ground = (_read_topic(ulog, name) for name in TOPICS)
    start_s = estimate[0][0]
    times_s = np.arange(start_s, min(estimate[0][-1], start_s + _MAX_LOG_S), TICK_S)
    velocities = _resample_topic(*estimate, times_s + TICK_S) * _NED_TO_NEU
    setpoints = _resample_topic(*setpoint, times_s + TICK_S / 2) * _NED_TO_NEU
    accelerations = np.nan_to_num(_resample_topic(*trajectory, times_s + TICK_S / 2)) * _NED_TO_NEU
    is_on_ground = ground[1].any(axis=1)[np.maximum(np.searchsorted(ground[0], times_s, "right") - 1, 0)]
    is_near_ground = np.convolve(is_on_ground, np.ones(2 * _GROUND_MARGIN_TICKS + 1))[_GROUND_MARGIN_TICKS:] > 0
    is_usable = np.isfinite(velocities + setpoints).all(axis=1) & ~is_near_ground[: len(times_s)]
    is_usable &= np.cumsum(is_usable) <= _MAX_FLIGHT_S / TICK_S
    parameters = dict(ulog.initial_parameters)
    segments = [
        FlightSegment(
            setpoints[start:end] + _convert_feed_forward(accelerations[start:end], parameters), velocities[start:end]
        )
        for start, end in np.flatnonzero(np.diff(is_usable, prepend=False, append=False)).reshape(-1, 2)
        if end - start >= _MIN_SEGMENT_TICKS
    ]
    flight_s = sum(len(segment.setpoints) for segment in segments) * TICK_S
    if flight_s < _MIN_FLIGHT_S:
        raise ValueError(
            f"has {flight_s:.0f} s of flight in Position, Mission or Offboard mode, and the fit needs {_MIN_FLIGHT_S} s"
        )
    deviation_mps = max(np.linalg.norm(segment.setpoints[:, :2].std(axis=0)) for segment in segments)
    if deviation_mps < _MIN_SETPOINT_DEVIATION_MPS:
        raise ValueError(
            f"its horizontal velocity setpoint varies by {deviation_mps:.1f} m/s, and the fit needs "
            f"{_MIN_SETPOINT_DEVIATION_MPS:g}. Give a flight that starts, stops and turns"
        )
    version = ".".join(map(str, (ulog.get_version_info() or ())[:3]))
    firmware = f"PX4 {version} {str(ulog.msg_info_dict.get('ver_sw', ''))[:10]}"
    return RecordedFlight(segments, " ".join(firmware.split()), parameters)


def _read_topic(ulog: Any, name: str) -> tuple[FloatArray, FloatArray]:
    """Return the times in seconds, [sample], and the topic's `_FIELDS_BY_TOPIC`, [sample, 3]."""
    fields = _FIELDS_BY_TOPIC[name]
    for topic in ulog.data_list:
        if topic.name == name and topic.multi_id == 0 and {"timestamp", *fields} <= topic.data.keys():
            return topic.data["timestamp"] / 1e6, np.column_stack([topic.data[field] for field in fields]).astype(float)
    raise ValueError(f"has no {name}. Give the log of a multicopter's flight on PX4 1.14 or later")


def _resample_topic(sample_times_s: FloatArray, values: FloatArray, times_s: FloatArray) -> FloatArray:
    """Interpolate `values` at `times_s`, with NaN where the log has a gap."""
    gaps_s = np.diff(sample_times_s, prepend=-np.inf, append=np.inf)[np.searchsorted(sample_times_s, times_s)]
    resampled = np.column_stack([np.interp(times_s, sample_times_s, column) for column in values.T])
    resampled[gaps_s > _MAX_SAMPLE_GAP_S] = np.nan
    return resampled


def _convert_feed_forward(accelerations: FloatArray, parameters: dict[str, float]) -> FloatArray:
    """Return the velocity error for which PX4's PI loop would command these feed-forward `accelerations`.

    Position and Mission modes add them to the loop's output. Without this term, the vehicle would appear to follow a
    bare velocity setpoint much faster than it does.
    """
    errors = np.empty_like(accelerations)
    for group, axes in (("XY", slice(0, 2)), ("Z", slice(2, 3))):
        proportional = parameters.get(f"MPC_{group}_VEL_P_ACC", 0)
        integral = parameters.get(f"MPC_{group}_VEL_I_ACC", 0)
        if not proportional > 0:
            raise ValueError(f"has no positive MPC_{group}_VEL_P_ACC. Give the log of a multicopter")
        # The inverse of the discrete PI loop.
        denominator = proportional, integral * TICK_S - proportional
        errors[:, axes] = lfilter((1, -1), denominator, accelerations[:, axes], axis=0)
    return errors
