"""Segmentation of tracks into kicks. A kick starts at a speed minimum, and is a turn followed by a straight glide."""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.signal import find_peaks
from scipy.spatial import KDTree

from firmware_bridge.arrays import FloatArray, IntArray

MAX_NEIGHBOURS = 16
"""Only this many nearest neighbours are kept."""
_SMOOTHING_S = 0.03
_MIN_KICK_S = 0.15
_MAX_KICK_S = 3.0
_PROMINENCE = 0.15  # As a fraction of the median speed.


class Kicks(NamedTuple):
    """Each kick, with the state at its start. Lengths are in the units of the tracks, and angles in radians."""

    frames: IntArray
    positions: FloatArray
    """[kick, fish, 2]. Index 0 is the focal fish. A missing fish is NaN."""
    headings: FloatArray
    last_glides: FloatArray
    glides: FloatArray
    turns: FloatArray


def wrap_angles(angles: FloatArray) -> FloatArray:
    return (angles + np.pi) % (2 * np.pi) - np.pi


def segment_kicks(tracks: FloatArray, frames_per_s: float) -> Kicks:
    """Return the kicks in `tracks`, [frame, fish, 2], that have no gap in them or in the preceding kick."""
    steps = np.diff(tracks, axis=0, append=np.nan)
    velocities = gaussian_filter1d(steps, _SMOOTHING_S * frames_per_s, axis=0, truncate=3)
    speeds = np.linalg.norm(velocities, axis=-1)
    kick_indices = []
    for fish, speed in enumerate(speeds.T):
        is_missing = np.isnan(speed)
        median_speed = np.median(speed[~is_missing]) if not is_missing.all() else 0
        spacing = max(_MIN_KICK_S * frames_per_s, 1)
        starts = find_peaks(
            np.where(is_missing, -np.inf, -speed), distance=spacing, prominence=_PROMINENCE * median_speed
        )[0]
        starts = starts[
            (starts > 0) & ~is_missing[starts - 1] & ~is_missing[np.minimum(starts + 1, len(is_missing) - 1)]
        ]
        is_complete = (np.diff(is_missing.cumsum()[starts]) == 0) & (np.diff(starts) <= _MAX_KICK_S * frames_per_s)
        usable = 1 + np.flatnonzero(is_complete[:-1] & is_complete[1:])
        kick_indices.append([np.full(len(usable), fish), *(starts[usable + offset] for offset in (-1, 0, 1))])
    fish, previous_frames, frames, next_frames = np.concatenate(kick_indices, 1)
    # One frame later, because a forward difference leads by half a frame and the minimum precedes the burst.
    last_glide, glide = (
        tracks[end + 1, fish] - tracks[start + 1, fish]
        for start, end in ((previous_frames, frames), (frames, next_frames))
    )
    neighbour_indices = _find_nearest_neighbours(tracks, frames, fish)
    padded = (np.pad(array, ((0, 0), (0, 1), (0, 0)), constant_values=np.nan) for array in (tracks[1:], velocities))
    positions, motions = (array[frames[:, None], neighbour_indices] for array in padded)
    motions[:, 0] = last_glide
    headings = np.arctan2(motions[..., 1], motions[..., 0])
    turns = wrap_angles(np.arctan2(glide[:, 1], glide[:, 0]) - headings[:, 0])
    return Kicks(frames, positions, headings, np.linalg.norm(last_glide, axis=1), np.linalg.norm(glide, axis=1), turns)


def _find_nearest_neighbours(tracks: FloatArray, frames: IntArray, fish: IntArray) -> IntArray:
    """Return the indices of the focal fish and its neighbours. The index `fish_count` is padding."""
    fish_count = tracks.shape[1]
    indices: IntArray = (fish[:, None] + np.arange(min(fish_count, MAX_NEIGHBOURS + 1))) % fish_count
    if fish_count <= MAX_NEIGHBOURS + 1:
        return indices
    for frame in np.unique(frames):
        rows = np.flatnonzero(frames == frame)
        present = np.flatnonzero(~np.isnan(tracks[frame + 1]).any(1))
        nearest = KDTree(tracks[frame + 1, present]).query(tracks[frame + 1, fish[rows]], MAX_NEIGHBOURS + 1)[1]
        indices[rows, 1:] = np.append(present, fish_count)[nearest[:, 1:]]
    return indices
