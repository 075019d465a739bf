"""A burst-and-coast school simulator. Lengths are in median glides, and a tank is centred on the origin."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from hil.training.networks.layers import compute_length

FRAMES_PER_S = 25
TANK_RADIUS = 25 / 7
"""A tank of 25 cm, for glides of 7 cm."""
_KICK_DURATION_RANGE_S = (0.35, 0.65)
_MAX_RESAMPLES = 8
_WALL_CLEARANCE = 0.1


class FishObservation(NamedTuple):
    """A fish's observation. Each angle is a cosine and a sine, relative to the fish's heading."""

    last_glide: Tensor
    wall_distance: Tensor
    """Infinite in open water."""
    wall_angle: Tensor
    distances: Tensor
    """[fish, neighbour]."""
    viewing_angles: Tensor
    heading_differences: Tensor
    mask: Tensor


KickRule = Callable[[FishObservation], tuple[Tensor, Tensor]]
"""Samples each fish's glide length and turn angle."""


def to_unit_vector(angles: Tensor) -> Tensor:
    return torch.stack((angles.cos(), angles.sin()), -1)


def compute_observation(
    positions: Tensor, headings: Tensor, mask: Tensor, last_glide: Tensor, radius: Tensor
) -> FishObservation:
    """Return each focal fish's observation in its body frame.

    Args:
        positions: [fish, 1 + neighbour, 2], with the focal fish first.
        headings: Radians, [fish, 1 + neighbour].
        mask: True for the neighbours that are present, [fish, neighbour].
        last_glide: The length of the previous glide, [fish].
        radius: The tank's radius, [fish]. Infinite in open water.
    """
    forward = to_unit_vector(headings[:, :1])

    def to_body_frame(offsets: Tensor) -> tuple[Tensor, Tensor]:
        x, y = offsets.unbind(-1)
        cosine, sine = forward.unbind(-1)
        length = compute_length(x, y)
        return length, torch.stack((x * cosine + y * sine, y * cosine - x * sine), -1) / length[..., None]

    from_centre, outward = to_body_frame(positions[:, :1])
    distances, angles = to_body_frame(torch.where(mask[..., None], positions[:, 1:] - positions[:, :1], 0.0))
    differences = to_unit_vector(torch.where(mask, headings[:, 1:] - headings[:, :1], 0.0))
    return FishObservation(last_glide, radius - from_centre[:, 0], outward[:, 0], distances, angles, differences, mask)


def sample_burst_and_coast(observation: FishObservation) -> tuple[Tensor, Tensor]:
    """The model of Calovi et al. (2018) with our own constants. Only the two strongest interactions apply."""
    distance = observation.distances
    view_cos, view_sin = observation.viewing_angles.unbind(-1)
    heading_cos, heading_sin = observation.heading_differences.unbind(-1)
    attraction = (
        0.3 * (distance / 0.45 - 1) / (1 + (distance / 3) ** 2) * view_sin * (1 - view_cos / 3) * (1 - heading_cos / 2)
    )
    alignment = 0.12 * (distance / 0.9 + 1) * torch.exp(-((distance / 3) ** 2)) * heading_sin * (1 + view_cos / 2)
    interactions = (attraction + alignment) * observation.mask
    strongest = interactions.abs().topk(min(2, interactions.shape[1])).indices
    wall_proximity = torch.exp(-((observation.wall_distance / 0.9) ** 2))
    turns = interactions.gather(1, strongest).sum(1) - 0.4 * wall_proximity * observation.wall_angle[:, 1]
    lag = (torch.tanh(distance * view_cos / 2) * observation.mask).gather(1, strongest).mean(1)
    glides = (1 + 0.4 * lag + 0.2 * torch.randn_like(lag)).clamp(min=0.15)
    return glides, turns + 0.25 * (1 - wall_proximity / 2) * torch.randn_like(turns)


def sample_positions(school_count: int, fish_count: int, radius: float) -> Tensor:
    """Return [school, fish, 2], uniform over a disc."""
    return (
        radius
        * torch.rand(school_count, fish_count, 1).sqrt()
        * to_unit_vector(2 * math.pi * torch.rand(school_count, fish_count))
    )


@torch.no_grad()
def simulate_schools(rule: KickRule, positions: Tensor, radius: float, duration_s: float) -> Tensor:
    """Return tracks, [school, frame, fish, 2], from `positions`, [school, fish, 2]. A kick into the wall is
    resampled.
    """
    school_count, fish_count, _ = positions.shape
    frames = []
    starts = positions.clone()
    headings = 2 * math.pi * torch.rand(school_count, fish_count)
    glides = torch.zeros(school_count, fish_count)
    phase = torch.rand(school_count, fish_count)
    kick_durations_s = torch.full((school_count, fish_count), 0.5)
    for _ in range(round(duration_s * FRAMES_PER_S)):
        phase = (phase + 1 / (FRAMES_PER_S * kick_durations_s)).clamp(max=1)
        travelled = glides * _compute_glide_progress(phase) / _compute_glide_progress(torch.ones(()))
        positions = starts + travelled[..., None] * to_unit_vector(headings)
        frames.append(positions)
        school, fish = (phase >= 1).nonzero().unbind(1)
        neighbour_indices = school[:, None], (fish[:, None] + torch.arange(fish_count)) % fish_count
        mask = torch.ones(len(fish), fish_count - 1, dtype=torch.bool)
        radii = torch.full((len(fish),), radius)
        observation = compute_observation(
            positions[neighbour_indices], headings[neighbour_indices], mask, glides[school, fish], radii
        )
        starts[school, fish] = positions[school, fish]
        phase[school, fish] = 0
        kick = _sample_kick(rule, observation, positions[school, fish], headings[school, fish], radius)
        glides[school, fish], headings[school, fish] = kick
        kick_durations_s[school, fish] = torch.empty(len(fish)).uniform_(*_KICK_DURATION_RANGE_S)
    return torch.stack(frames, 1)


def _compute_glide_progress(phase: Tensor) -> Tensor:
    """Return the unnormalised distance at `phase`, from 0 to 1: a short burst, then a decaying speed."""
    return phase / 4 + 1 - (1 + 5 * phase) * torch.exp(-5 * phase)


def _sample_kick(
    rule: KickRule, observation: FishObservation, positions: Tensor, headings: Tensor, radius: float
) -> tuple[Tensor, Tensor]:
    glides, turns = rule(observation)
    for attempt in range(1, _MAX_RESAMPLES + 1):
        ends = positions + glides[:, None] * to_unit_vector(headings + turns)
        blocked = compute_length(*ends.unbind(1)) > radius - _WALL_CLEARANCE
        if not blocked.any():
            break
        avoidance_turn = torch.where(observation.wall_angle[:, 1] > 0, -1, 1) * attempt * math.pi / _MAX_RESAMPLES
        new_glides, new_turns = rule(observation)
        glides = torch.where(blocked, new_glides, glides)
        turns = torch.where(blocked, new_turns + avoidance_turn, turns)
    return glides, headings + turns
