"""Recover lost frames from the gaps in sequence numbers."""

from pathlib import Path

import numpy as np

from firmware_bridge.arrays import FloatArray, IntArray
from hil.link.calibration.samples import Stream, check_frame_count

_COUNTER_MODULI = (2**8, 2**12, 2**16, 2**32)
_REORDER_WINDOW = 32


class AmbiguousSequenceError(ValueError):
    """A backward step that is no wrap-around, restart or reordering."""

    def __init__(self, index: int) -> None:
        super().__init__(index)
        self.index = index


def unwrap_sequence(sequence: IntArray, times_s: FloatArray | None = None) -> IntArray:
    """Return each frame's index in the order sent, from 0. Duplicates share an index, and a restart adds no gap.

    Args:
        sequence: Non-negative counter values in the order recorded, shape [frames].
        times_s: The frames' times, which reveal an outage longer than the counter's range.
    """
    modulus = next((modulus for modulus in _COUNTER_MODULI if sequence.max() < modulus), 2**62)
    steps = np.diff(sequence)
    is_resolved = np.zeros(len(steps), bool)
    if times_s is not None and (steps > 0).any():
        intervals_s = np.diff(times_s)
        period_s = np.median(intervals_s[steps > 0] / steps[steps > 0])
        if period_s > 0:
            expected = np.clip(intervals_s / period_s, 0, 2**40)
            nearest = steps + modulus * np.rint((expected - steps) / modulus).astype(np.int64)
            # A pause with no gap in the sequence is not loss, however long it is.
            is_resolved = (steps % modulus > 1) & (expected > _REORDER_WINDOW)
            is_resolved &= np.abs(nearest - expected) < np.minimum(0.05 * expected + 2, modulus / 16)
            steps = np.where(is_resolved, nearest, steps)
    has_duplicates = len(np.unique(sequence)) < len(sequence)
    if has_duplicates or is_resolved.any() or np.ptp(sequence) >= modulus // 2:
        is_late_across_wrap = (steps > modulus - _REORDER_WINDOW) & ~is_resolved & (steps < 0).any()
        steps[is_late_across_wrap] -= modulus
        largest_step = max(int(steps.max(initial=0)), 8)
        for index in np.flatnonzero((steps < 0) & ~is_late_across_wrap).tolist():
            steps[index] = _resolve_backward_step(sequence, index + 1, modulus, largest_step)
    indices = np.concatenate(([0], np.cumsum(steps)))
    return np.asarray(indices - indices.min(), np.int64)


def _resolve_backward_step(sequence: IntArray, index: int, modulus: int, largest_step: int) -> int:
    previous = int(sequence[index - 1])
    current = int(sequence[index])
    step = current - previous
    wrapped_step = step + modulus
    if wrapped_step <= min(largest_step, modulus // 2):
        return wrapped_step
    if (sequence[index + 1 : index + 4] > previous).any():
        return step  # A late frame: the counter continues from where it was.
    if current <= 1 and step < -3:
        return 1  # A restart.
    if step >= -_REORDER_WINDOW:
        return step
    if wrapped_step <= modulus // 2:
        return wrapped_step
    if current <= largest_step:
        return 1  # A restart whose first frames were lost.
    raise AmbiguousSequenceError(index)


def build_stream(
    path: Path, indices: IntArray, latency_ms: FloatArray, times_s: FloatArray | None, frame_count: int = 0
) -> Stream:
    """Insert a lost frame at each missing index.

    Args:
        path: The recording, for error messages.
        indices: Each recorded frame's index in the order sent. Of duplicates, the first delivered one counts.
        latency_ms: Each recorded frame's latency, or NaN.
        times_s: Each recorded frame's time. Those of missing frames are interpolated.
        frame_count: The number of frames sent, if frames were lost after the last recorded one.
    """
    frame_count = max(frame_count, int(indices.max(initial=-1)) + 1)
    check_frame_count(path, frame_count)
    order = np.argsort(np.isnan(latency_ms), kind="stable")
    unique_indices, first_rows = np.unique(indices[order], return_index=True)
    rows = order[first_rows]
    all_latency_ms = np.full(frame_count, np.nan)
    all_latency_ms[unique_indices] = latency_ms[rows]
    if times_s is None:
        return Stream(all_latency_ms)
    # A clock that steps back, as after a restart, adds no time.
    elapsed_s = np.concatenate(([0], np.cumsum(np.maximum(np.diff(times_s[rows]), 0))))
    return Stream(all_latency_ms, np.interp(np.arange(frame_count), unique_indices, elapsed_s))
