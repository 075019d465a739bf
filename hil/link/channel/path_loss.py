"""Free-space loss, and diffraction loss by Bullington's method (ITU-R P.526, as P.1812 uses it)."""

import math

import numpy as np

from firmware_bridge.arrays import FloatArray
from firmware_bridge.jit import jit_compile
from hil.scenario.terrain import HeightGrid
from hil.scenario.terrain_lookup import interpolate_height

EFFECTIVE_EARTH_RADIUS_M = 8.5e6
"""4/3 of the true radius, for the refraction of a standard atmosphere."""
_SPEED_OF_LIGHT_MPS = 299_792_458.0
_MIN_DISTANCE_M = 1.0  # The free-space formula does not hold in the near field, and has a pole at 0.
_SAMPLE_SPACING_M = 10.0  # Independent of the grid's spacing, so that a flat grid and no grid give equal losses.
_MAX_SAMPLE_COUNT = 512
_MIN_FRESNEL_PARAMETER = -0.78


def compute_wavelength_m(frequency_mhz: float) -> float:
    return _SPEED_OF_LIGHT_MPS / (frequency_mhz * 1e6)


@jit_compile
def compute_free_space_loss_db(distance_m: float, wavelength_m: float) -> float:
    return 20 * math.log10(4 * math.pi * max(distance_m, _MIN_DISTANCE_M) / wavelength_m)


@jit_compile
def compute_diffraction_loss_db(distances_m: FloatArray, heights_m: FloatArray, wavelength_m: float) -> float:
    """Return the diffraction loss over a terrain profile.

    Args:
        distances_m: Increasing horizontal distances from the transmitter, from 0, shape [point].
        heights_m: Heights above one datum, shape [point]. The first and last are those of the antennas.
        wavelength_m: The carrier's wavelength.
    """
    length_m = distances_m[-1]
    path_slope = (heights_m[-1] - heights_m[0]) / length_m
    # Slopes are relative to the straight path, and the Fresnel parameter is sqrt(2 * length / wavelength * product).
    max_tx_slope = -math.inf
    max_rx_slope = -math.inf
    min_slope_product = math.inf
    for index in range(1, len(distances_m) - 1):
        tx_distance_m = distances_m[index]
        rx_distance_m = length_m - tx_distance_m
        bulge_m = tx_distance_m * rx_distance_m * (0.5 / EFFECTIVE_EARTH_RADIUS_M)
        obstruction_m = heights_m[index] + bulge_m - heights_m[0] - path_slope * tx_distance_m
        tx_slope = obstruction_m / tx_distance_m
        rx_slope = obstruction_m / rx_distance_m
        max_tx_slope = max(max_tx_slope, tx_slope)
        max_rx_slope = max(max_rx_slope, rx_slope)
        min_slope_product = min(min_slope_product, tx_slope * rx_slope)
    if max_tx_slope < 0:  # Line of sight: the edge is the point that is deepest in the Fresnel zone.
        fresnel_parameter = -math.sqrt(2 * length_m / wavelength_m * min_slope_product)
    else:  # The edge is where the steepest rays from both antennas meet.
        fresnel_parameter = math.sqrt(2 * length_m / wavelength_m * max_tx_slope * max_rx_slope)
    if not fresnel_parameter > _MIN_FRESNEL_PARAMETER:
        return 0.0
    knife_edge_db = 6.9 + 20 * math.log10(math.hypot(fresnel_parameter - 0.1, 1) + fresnel_parameter - 0.1)
    return float(knife_edge_db + (1 - math.exp(-knife_edge_db / 6)) * (10 + 0.02 * length_m / 1000))


@jit_compile
def compute_path_losses_db(
    grid: HeightGrid, first: FloatArray, second: FloatArray, wavelength_m: float
) -> tuple[float, float]:
    """Return the free-space and diffraction losses between two antennas, each given as north, east and up."""
    north_offset_m = second[0] - first[0]
    east_offset_m = second[1] - first[1]
    length_m = math.sqrt(north_offset_m**2 + east_offset_m**2)
    free_space_db = compute_free_space_loss_db(math.sqrt(length_m**2 + (second[2] - first[2]) ** 2), wavelength_m)
    if not length_m > _SAMPLE_SPACING_M:  # Negated, so that NaN does not become an array size.
        return free_space_db, 0.0
    interval_count = math.ceil(min(length_m / _SAMPLE_SPACING_M, _MAX_SAMPLE_COUNT))
    distances_m = np.empty(interval_count + 1)
    heights_m = np.empty(interval_count + 1)
    for index in range(interval_count + 1):
        fraction = index / interval_count
        distances_m[index] = fraction * length_m
        heights_m[index] = interpolate_height(
            grid, first[0] + fraction * north_offset_m, first[1] + fraction * east_offset_m
        )
    heights_m[0] = first[2]
    heights_m[-1] = second[2]
    return free_space_db, compute_diffraction_loss_db(distances_m, heights_m, wavelength_m)
