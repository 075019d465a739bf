"""The wind model: a steady wind with seeded gusts, the same for all vehicles of a world."""

import math
from functools import lru_cache

import numpy as np

from firmware_bridge import TICK_S
from firmware_bridge.arrays import FloatArray, IntArray
from firmware_bridge.jit import jit_compile
from hil.draws import Stream, interpolate_normals, normal
from hil.scenario.events import Wind

GUST_TIME_S = 3.0
"""Gusts are independent at twice this interval."""


def compute_wind(seeds: IntArray, task_tick: int, wind: Wind) -> FloatArray:
    """The air's velocity in m/s, north, east and up, [world, 3], with one world for each of `seeds`."""
    gust_time = task_tick * TICK_S / GUST_TIME_S
    knot = math.floor(gust_time)
    gusts = _get_gusts(seeds.astype(np.int64, copy=False).tobytes(), knot)
    return _add_gusts(gusts, *wind.velocity_mps, float(wind.gust_mps), gust_time - knot)


@lru_cache(maxsize=8)
def _get_gusts(seed_bytes: bytes, knot: int) -> FloatArray:
    """The same draws serve every tick of one GUST_TIME_S, so they are cached."""
    return _draw_gusts(np.frombuffer(seed_bytes, np.int64), knot)


@jit_compile
def _draw_gusts(seeds: IntArray, knot: int) -> FloatArray:
    """Standard normal draws at `knot` and at the next knot, [world, axis, 2]."""
    gusts = np.empty((len(seeds), 2, 2))
    for world in range(len(seeds)):
        for axis in range(2):
            for offset in range(2):
                gusts[world, axis, offset] = normal(seeds[world], Stream.GUST, axis, 0, knot + offset)
    return gusts


@jit_compile
def _add_gusts(gusts: FloatArray, north_mps: float, east_mps: float, gust_mps: float, fraction: float) -> FloatArray:
    winds = np.zeros((len(gusts), 3))
    for world in range(len(gusts)):
        winds[world, 0] = north_mps
        winds[world, 1] = east_mps
        for axis in range(2):
            winds[world, axis] += gust_mps * interpolate_normals(gusts[world, axis, 0], gusts[world, axis, 1], fraction)
    return winds
