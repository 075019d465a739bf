"""Canopy cover, as a sum of plane waves drawn from the seed."""

import numpy as np

from firmware_bridge.arrays import FloatArray, IntArray
from hil.draws import Stream, uniforms

_WAVE_COUNT = 4
_WAVELENGTH_RANGE_M = (80.0, 300.0)


def compute_canopy_cover(seeds: IntArray, positions: FloatArray) -> FloatArray:
    """Return the cover, from 0 (open) to 1 (dense), at `positions` in metres, [world, target, 2]."""
    heading, wavelength_fraction, phase = np.moveaxis(uniforms(seeds, Stream.TERRAIN, _WAVE_COUNT, 3), -1, 0)
    wavelength_m = _WAVELENGTH_RANGE_M[0] + wavelength_fraction * (_WAVELENGTH_RANGE_M[1] - _WAVELENGTH_RANGE_M[0])
    wave_vectors = np.stack((np.cos(2 * np.pi * heading), np.sin(2 * np.pi * heading)), -1) / wavelength_m[..., None]
    cycles = (positions[:, :, None] * wave_vectors[:, None]).sum(-1) + phase[:, None]
    return np.asarray(np.clip(0.5 + np.sin(2 * np.pi * cycles).sum(-1) / _WAVE_COUNT, 0, 1))
