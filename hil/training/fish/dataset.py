"""A dataset of kicks from a recipe's tracks. Lengths are in units of the median glide."""

import hashlib
import math
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from firmware_bridge.arrays import FloatArray, IntArray
from hil.config import names
from hil.errors import InputError
from hil.training.algorithms.settings import Fish, Tank
from hil.training.batches import Batch, concatenate_batches
from hil.training.fish.kicks import Kicks, segment_kicks
from hil.training.fish.simulation import (
    FRAMES_PER_S,
    TANK_RADIUS,
    compute_observation,
    sample_burst_and_coast,
    sample_positions,
    simulate_schools,
)
from hil.training.fish.tracks import read_tracks

_MIN_KICK_COUNT = 50
_SPLIT_FRACTIONS = 0.7, 0.8  # The fractions of each recording at which the validation and the test split start.
_OPEN_WATER_RADIUS = 8.0


class KickDataset(NamedTuple):
    training: Batch
    validation: Batch
    held_out: Batch
    identity: list[str] | str
    """The SHA-256 of each recording, or a label for simulated tracks. It is part of the provenance."""


def build_dataset(settings: Fish, recipe_path: Path) -> KickDataset:
    """Load or simulate the tracks. Each recording is split by time, because consecutive kicks are correlated."""
    if settings.tracks:
        paths = [
            names.resolve_path(name, {}, recipe_path.parent, f"{recipe_path}: fish.tracks") for name in settings.tracks
        ]
        recordings = [(read_tracks(path), settings.tank) for path in paths]
    else:
        recordings = _simulate_schools(settings.simulated_schools)
    frames_per_s = settings.frames_per_s if settings.tracks else FRAMES_PER_S
    kicks = [segment_kicks(tracks, frames_per_s) for tracks, _ in recordings]
    kick_count = sum(len(segmented.glides) for segmented in kicks)
    if kick_count < _MIN_KICK_COUNT:
        raise InputError(
            f"{recipe_path}: fish.tracks: hold {kick_count} kicks, and {_MIN_KICK_COUNT} are needed. "
            "Check frames_per_s, or add more tracks"
        )
    median_glide = float(np.median(np.concatenate([segmented.glides for segmented in kicks])))
    batch = concatenate_batches(
        [_build_batch(segmented, tank, median_glide) for segmented, (_, tank) in zip(kicks, recordings, strict=True)]
    )
    if (batch["wall_distance"] < 0).float().mean() > 0.5:
        raise InputError(f"{recipe_path}: fish.tank: most fish are outside it. Give it in the units of the tracks")
    split_indices = np.concatenate(
        [np.digitize(_compute_ranks(segmented.frames), _SPLIT_FRACTIONS) for segmented in kicks]
    )
    training, validation, held_out = (
        {name: column[split_indices == split] for name, column in batch.items()} for split in range(3)
    )
    digests = [hashlib.sha256(tracks.tobytes()).hexdigest() for tracks, _ in recordings if settings.tracks]
    return KickDataset(training, validation, held_out, digests or "synthetic tracks")


def _compute_ranks(frames: IntArray) -> FloatArray:
    return np.asarray(frames.argsort(kind="stable").argsort() / max(len(frames), 1))


def _simulate_schools(school_count: int) -> list[tuple[FloatArray, Tank | None]]:
    """An open-water minute is three scattered schools of 20 s each, so that large distances occur in the data."""
    in_tank = simulate_schools(
        sample_burst_and_coast, sample_positions(school_count // 2, 5, 0.9 * TANK_RADIUS), TANK_RADIUS, 60
    )
    in_open_water = simulate_schools(
        sample_burst_and_coast,
        sample_positions(3 * (school_count - school_count // 2), 5, _OPEN_WATER_RADIUS),
        math.inf,
        20,
    )
    groups = (in_tank, Tank(x=0, y=0, radius=TANK_RADIUS)), (in_open_water, None)
    return [(tracks.double().numpy(), tank) for group, tank in groups for tracks in group]


def _build_batch(kicks: Kicks, tank: Tank | None, median_glide: float) -> Batch:
    centre = (tank.x, tank.y) if tank else kicks.positions[:, :1]
    positions, headings, last_glides, glides, turns = (
        torch.from_numpy(array).float()
        for array in (
            (kicks.positions - centre) / median_glide,
            kicks.headings,
            kicks.last_glides / median_glide,
            kicks.glides / median_glide,
            kicks.turns,
        )
    )
    mask = ~(positions.sum(-1) + headings)[:, 1:].isnan()
    radius = torch.full_like(glides, tank.radius / median_glide if tank else math.inf)
    return {
        **compute_observation(positions, headings, mask, last_glides, radius)._asdict(),
        "glide": glides,
        "turn": turns,
    }
