"""Link margins with shadowing, and their effect on reception, carrier sense and capture."""

import math

import numpy as np
from numpy.typing import ArrayLike

from firmware_bridge.arrays import BoolArray, FloatArray, RecordArray
from firmware_bridge.jit import jit_compile
from hil.draws import Stream, draw_smooth_normal, uniform
from hil.link.channel.path_loss import compute_path_losses_db, compute_wavelength_m
from hil.link.channel.records import DeliveryStatus
from hil.scenario.link_profile import LinkProfile
from hil.scenario.terrain import HeightGrid, Terrain

MIN_SENSED_MARGIN_DB = -3.0
"""Carrier sense detects a frame down to this margin, at which about one frame in ten is still received."""
_ERROR_RATE_AT_SENSITIVITY = 0.1
_ERROR_RATE_SCALE_DB = 0.7


def compute_link_margin_db(
    profile: LinkProfile, terrain: Terrain, senders: ArrayLike, receivers: ArrayLike
) -> FloatArray:
    """Return the median link margin, which has no shadowing. It is infinite if `profile` has no link budget.

    Args:
        profile: The link's profile.
        terrain: The ground between the antennas.
        senders: Antenna positions as north, east and up in metres, in the world frame, shape [..., 3 or more].
        receivers: Likewise. The leading axes are broadcast against those of `senders`.

    Returns:
        Decibels above the receiver's sensitivity, shape [...].
    """
    free_space_db, diffraction_db = compute_link_losses_db(profile, terrain, senders, receivers)
    return np.asarray(profile.max_path_loss_db - free_space_db - diffraction_db)


def compute_link_losses_db(
    profile: LinkProfile, terrain: Terrain, senders: ArrayLike, receivers: ArrayLike
) -> tuple[FloatArray, FloatArray]:
    """Return the free-space and diffraction losses, which are 0 without a link budget. See `compute_link_margin_db`."""
    endpoints = np.stack(np.broadcast_arrays(np.asarray(senders)[..., :3], np.asarray(receivers)[..., :3]), -2)
    losses_db = np.zeros((2, *endpoints.shape[:-2]))
    if profile.frequency_mhz:
        wavelength_m = compute_wavelength_m(profile.frequency_mhz)
        flat_endpoints = np.ascontiguousarray(endpoints, float).reshape(-1, 2, 3)
        _fill_losses(terrain.grid, flat_endpoints, wavelength_m, losses_db.reshape(2, -1))
    return losses_db[0], losses_db[1]


@jit_compile
def _fill_losses(grid: HeightGrid, endpoints: FloatArray, wavelength_m: float, losses_db: FloatArray) -> None:
    for index in range(len(endpoints)):
        losses_db[0, index], losses_db[1, index] = compute_path_losses_db(
            grid, endpoints[index, 0], endpoints[index, 1], wavelength_m
        )


@jit_compile
def compute_frame_error_rate(margin_db: float) -> float:
    """Return a logistic curve's value: 10% at the sensitivity, 1% at 1.7 dB above it and 50% at 1.5 dB below it."""
    return 1 / (1 + (1 / _ERROR_RATE_AT_SENSITIVITY - 1) * math.exp(min(margin_db / _ERROR_RATE_SCALE_DB, 100)))


@jit_compile
def _sample_shadowing_field(seed: int, position: FloatArray, correlation_distance_m: float) -> float:
    """Return a standard normal value that is continuous in north and east."""
    row_coordinate = position[0] / correlation_distance_m
    column_coordinate = position[1] / correlation_distance_m
    row = math.floor(row_coordinate)
    angle = (row_coordinate - row) * math.pi / 2
    southern = draw_smooth_normal(seed, Stream.SHADOWING, row, 0, column_coordinate)
    northern = draw_smooth_normal(seed, Stream.SHADOWING, row + 1, 0, column_coordinate)
    return math.cos(angle) * southern + math.sin(angle) * northern


@jit_compile
def _compute_shadowing_db(seed: int, radio: np.void, first: FloatArray, second: FloatArray) -> float:
    """Add one random field's values at both ends, so that shadowing is reciprocal and a property of the positions."""
    correlation_distance_m = radio["shadowing_distance_m"]
    # Ends that are too close for independent values have few obstacles between them, so shadowing tapers to 0.
    taper = min(math.hypot(second[0] - first[0], second[1] - first[1]) / (2 * correlation_distance_m), 1.0)
    if not (radio["shadowing_db"] and taper > 0):
        return 0.0
    first_value = _sample_shadowing_field(seed, first, correlation_distance_m)
    second_value = _sample_shadowing_field(seed, second, correlation_distance_m)
    return float(radio["shadowing_db"] * taper * (first_value + second_value) / math.sqrt(2))


@jit_compile
def update_path(
    paths: RecordArray,
    sender: int,
    receiver: int,
    now: int,
    seed: int,
    radio: np.void,
    grid: HeightGrid,
    positions: FloatArray,
) -> None:
    """Evaluate a pair's path in both directions, at most once for each `now`. `paths` is [sender, receiver]."""
    path = paths[sender, receiver]
    if now < path["expires"]:
        return
    first = positions[min(sender, receiver)]
    second = positions[max(sender, receiver)]
    free_space_db, diffraction_db = compute_path_losses_db(grid, first, second, radio["wavelength_m"])
    shadowing_db = _compute_shadowing_db(seed, radio, first, second)
    path["margin_db"] = radio["max_path_loss_db"] - free_space_db - diffraction_db - shadowing_db
    path["diffraction_db"] = diffraction_db
    path["expires"] = now + 1
    paths[receiver, sender] = path


@jit_compile
def attempt_reception(path: np.void, seed: int, sender: int, receiver: int, draw_key: int) -> int:
    """Return the `DeliveryStatus` that the margin gives. TERRAIN is a frame that would arrive without diffraction."""
    draw = uniform(seed, Stream.FRAME_ERROR, sender, receiver, draw_key)
    if draw >= compute_frame_error_rate(path["margin_db"]):
        return DeliveryStatus.DELIVERED.value
    if draw >= compute_frame_error_rate(path["margin_db"] + path["diffraction_db"]):
        return DeliveryStatus.TERRAIN.value
    return DeliveryStatus.OUT_OF_RANGE.value


@jit_compile
def is_captured(paths: RecordArray, overlapped: BoolArray, sender: int, receiver: int, capture_db: float) -> bool:
    """Whether a frame is at least `capture_db` above the total power of the `overlapped` senders, shape [node]."""
    relative_power = 0.0
    for other in range(len(overlapped)):
        if overlapped[other] and other != receiver:
            excess_db = paths[other, receiver]["margin_db"] + capture_db - paths[sender, receiver]["margin_db"]
            relative_power += 10 ** (excess_db / 10)
    return relative_power < 1
