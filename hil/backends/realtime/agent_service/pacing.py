"""Paces the control loop in time slots, and measures the lateness of its setpoints."""

import asyncio
import time

import numpy as np

from firmware_bridge import TICK_S

SLOTS_PER_TICK = 5
_SLOT_S = TICK_S / SLOTS_PER_TICK
_BINS_PER_MS = 10
_MAX_LATENESS_MS = 1000


class Pacer:
    def __init__(self, start_at_s: float) -> None:
        self._start_at_s = self._due_at = start_at_s
        self._lateness_histogram = np.zeros(_BINS_PER_MS * _MAX_LATENESS_MS + 1, np.int64)

    @property
    def late_s(self) -> float:
        return time.monotonic() - self._due_at

    def get_elapsed_s(self, monotonic_s: float) -> float:
        return monotonic_s - self._start_at_s

    async def wait_for_slot(self, tick: int, slot: int) -> None:
        self._due_at = self._start_at_s + tick * TICK_S + slot * _SLOT_S
        await asyncio.sleep(-self.late_s)

    def count_setpoint(self) -> None:
        self._lateness_histogram[
            min(max(int(1e3 * _BINS_PER_MS * self.late_s), 0), len(self._lateness_histogram) - 1)
        ] += 1

    def compute_lateness_ms(self, quantile: float) -> float:
        """Return the `quantile` (0 to 1) of the lateness, rounded up to the histogram's resolution."""
        cumulative_counts = self._lateness_histogram.cumsum()
        return (int(np.searchsorted(cumulative_counts, quantile * cumulative_counts[-1])) + 1) / _BINS_PER_MS
