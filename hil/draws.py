"""Random draws that depend only on their keys, never on the order of calls or the size of a batch."""

import math
from enum import IntEnum

import numpy as np

from firmware_bridge.arrays import FloatArray, IntArray
from firmware_bridge.jit import jit_compile


class Stream(IntEnum):
    """A key that makes unrelated draws independent. Renumbering changes the results of every seed."""

    LOSS = 1
    BURST_PHASE = 2
    BURST_CHANGE = 3
    BURST_STATE = 4
    RANGE = 5
    JITTER = 6
    BACKOFF = 7
    SLOT_PHASE = 8
    REORDER = 9
    DUPLICATE = 10
    CORRUPT = 11
    CORRUPT_BIT = 12
    FRAME_ERROR = 13
    SHADOWING = 14
    RELAY_WAIT = 15
    GUST = 20
    BABBLE = 21
    PLACES = 30
    TERRAIN = 31
    DETECTION = 32
    SIGHTING_NOISE = 33
    ORDERS = 34
    ROUTE = 35


@jit_compile
def _mix_key(state: np.uint64, key: int) -> np.uint64:
    """SplitMix64's finaliser."""
    mixed = (state ^ np.uint64(key)) + np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ (mixed >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ (mixed >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return mixed ^ (mixed >> np.uint64(31))


@jit_compile
def uniform(seed: int, stream: int, first: int, second: int, third: int) -> float:
    """Return a uniform draw from [0, 1) that depends only on the five integer keys.

    Args:
        seed: The episode's seed.
        stream: A `Stream` value, which separates this use from the others.
        first: A key of the caller's choice, such as a vehicle index.
        second: Another key, such as a target index.
        third: Another key, such as a tick.
    """
    state = _mix_key(_mix_key(_mix_key(_mix_key(_mix_key(np.uint64(0), seed), stream), first), second), third)
    return float(state >> np.uint64(11)) / 2.0**53


@jit_compile
def normal(seed: int, stream: int, first: int, second: int, third: int) -> float:
    """Return a standard normal draw, by the Box-Muller transform. The keys are those of `uniform`."""
    radius = math.sqrt(-2 * math.log(1 - uniform(seed, stream, first, second, 2 * third)))
    return radius * math.cos(2 * math.pi * uniform(seed, stream, first, second, 2 * third + 1))


@jit_compile
def draw_smooth_normal(seed: int, stream: int, first: int, second: int, time: float) -> float:
    """Return standard normal noise that is continuous in `time`, and independent at times 2 or more apart."""
    knot = math.floor(time)
    before = normal(seed, stream, first, second, knot)
    after = normal(seed, stream, first, second, knot + 1)
    return interpolate_normals(before, after, time - knot)


@jit_compile
def interpolate_normals(before: float, after: float, fraction: float) -> float:
    """Return a standard normal value `fraction` of the way between two independent ones."""
    angle = fraction * math.pi / 2
    return math.cos(angle) * before + math.sin(angle) * after


@jit_compile
def uniforms(seeds: IntArray, stream: int, rows: int, columns: int) -> FloatArray:
    """Return a table of uniform draws from [0, 1) for each world.

    Args:
        seeds: [world]: each world's seed.
        stream: A `Stream` value, which separates this use from the others.
        rows: The number of rows in each table.
        columns: The number of columns in each table.

    Returns:
        [world, row, column]. An entry depends only on its world's seed, `stream`, and its row and column.
    """
    draws = np.empty((len(seeds), rows, columns))
    for world in range(len(seeds)):
        for row in range(rows):
            for column in range(columns):
                draws[world, row, column] = uniform(seeds[world], stream, row, column, 0)
    return draws
