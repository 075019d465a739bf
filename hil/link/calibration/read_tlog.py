"""Read losses from the gaps in a MAVLink log's sequence numbers."""

from array import array
from collections import defaultdict
from pathlib import Path

import numpy as np

from firmware_bridge.arrays import FloatArray
from firmware_bridge.mavlink.tlog import read_frames
from hil.errors import InputError
from hil.link.calibration.samples import Samples, Stream, check_frame_count
from hil.link.calibration.sequence import build_stream
from hil.scenario.loading import read_bytes

MAX_TLOG_BYTES = 500_000_000
_MODULUS = 256
_RATE_WINDOW_S = 5.0
_REORDER_WINDOW = 8
_MAX_OUTAGE_S = 600.0  # Longer than this, the log was paused or the aircraft was off.
_AUTOPILOT_COMPONENT = 1
_GROUND_STATION_SYSTEM = 255


def read_tlog(path: Path) -> Samples:
    """Count only aircraft, since the radio and the ground station have their own counters."""
    frames_by_source: dict[tuple[int, int], array[float]] = defaultdict(lambda: array("d"))
    aircraft = set()
    other_sources = set()
    for frame in read_frames(read_bytes(path, MAX_TLOG_BYTES)):
        frames_by_source[frame.source].extend((frame.time_s, frame.sequence))
        if frame.is_aircraft:
            aircraft.add(frame.source)
        elif frame.is_aircraft is not None:
            other_sources.add(frame.source)
    aircraft = aircraft or {
        (system, component)
        for system, component in frames_by_source.keys() - other_sources
        if component == _AUTOPILOT_COMPONENT and system != _GROUND_STATION_SYSTEM
    }
    sources = sorted(source for source in aircraft if len(frames_by_source[source]) > 2)
    if not sources:
        raise InputError(f"{path}: holds no MAVLink messages from an aircraft. Give a ground station's .tlog")
    streams = []
    frame_count = 0
    for source in sources:
        streams.append(_build_source_stream(path, *np.array(frames_by_source[source]).reshape(-1, 2).T))
        frame_count += len(streams[-1].latency_ms)
        check_frame_count(path, frame_count)
    systems = ", ".join(str(system) for system, _ in sources)
    assumed = {"delay_ms": "a .tlog has no one-way latency", "rate_bps": "a .tlog does not show the link's capacity"}
    return Samples(f"{frame_count:,} messages of system {systems}", streams, assumed=assumed)


def _build_source_stream(path: Path, times_s: FloatArray, sequence: FloatArray) -> Stream:
    times_s = np.maximum.accumulate(times_s - times_s[0])
    kept = [0]
    for index in range(1, len(times_s)):  # A duplicate or a late frame would count as a whole wrap-around lost.
        backward_step = (sequence[kept[-1]] - sequence[index]) % _MODULUS
        if backward_step >= _REORDER_WINDOW or times_s[index] - times_s[kept[-1]] > 1:
            kept.append(index)
    times_s = times_s[kept]
    gaps = (np.diff(sequence[kept]) - 1) % _MODULUS
    intervals_s = np.diff(times_s)

    # The counter wraps unobserved in a long outage, and restarts when the aircraft does. The message rate on both
    # sides of the silence distinguishes the two.
    sent_count = np.concatenate(([0], np.cumsum(gaps * (gaps < _MODULUS / 2) + 1)))
    indices = np.arange(len(gaps))
    first = np.searchsorted(times_s, times_s[:-1] - _RATE_WINDOW_S)
    last = np.searchsorted(times_s, times_s[1:] + _RATE_WINDOW_S, "right") - 1
    with np.errstate(invalid="ignore", divide="ignore"):
        rate_before_hz = (sent_count[indices] - sent_count[first]) / (times_s[indices] - times_s[first])
        rate_after_hz = (sent_count[last] - sent_count[indices + 1]) / (times_s[last] - times_s[indices + 1])
    expected_count = np.nan_to_num(np.fmin(rate_before_hz, rate_after_hz), posinf=0) * intervals_s
    wrap_count = np.maximum(np.rint((expected_count - gaps) / _MODULUS), 0)
    # After an outage, all 256 gaps are equally likely. A gap that is usual for this link means that the sender paused.
    usual_gap = min(np.quantile(gaps, 0.99), _REORDER_WINDOW) if len(gaps) else 0
    wrap_count[gaps <= usual_gap] = 0
    is_restart = ((gaps >= _MODULUS / 2) & (gaps > 3 * expected_count + 32)) | (intervals_s > _MAX_OUTAGE_S)
    lost_count = np.where(is_restart, 0, gaps + _MODULUS * wrap_count).astype(np.int64)
    received_indices = np.concatenate(([0], np.cumsum(lost_count + 1)))
    return build_stream(path, received_indices, np.zeros(len(times_s)), times_s)
