"""Evaluation of the fish-school network on synthetic tracks."""

import math
from typing import Any

import numpy as np
import torch
from scipy.sparse.csgraph import connected_components
from scipy.stats import ks_2samp
from torch import Tensor

from firmware_bridge.arrays import FloatArray
from hil.backends.batch.simulator import BatchSimulator
from hil.policy.scripted.random_walk import RandomWalk
from hil.report.figures.style import Figure, build_axis, build_layout
from hil.training.algorithms.fish import FishTrainer, KickNetwork
from hil.training.export import create_torch_policy
from hil.training.fish.kicks import segment_kicks
from hil.training.fish.simulation import (
    FRAMES_PER_S,
    TANK_RADIUS,
    KickRule,
    compute_observation,
    sample_burst_and_coast,
    sample_positions,
    simulate_schools,
)
from hil.training.reproductions.experiment import (
    Experiment,
    TrialResult,
    TrialResults,
    build_line_traces,
    plot_learning_curves,
)

_SCHOOL_COUNT = 50
_INITIAL_RADIUS = 7.0
_COHESION_RADIUS = 2.0
_GROUP_DISTANCE = 3.0
_BINS = {"glide": np.linspace(0, 2.5, 41), "turn": np.linspace(-2, 2, 41)}
_EVALUATION_EPISODES = 100


def _evaluate_trainer(trainer: FishTrainer) -> TrialResult:
    held_out = trainer.evaluate_held_out()
    network = trainer.full_network
    metrics = {name: held_out[name] for name in ("surprise", "blind_surprise")}
    plot_data = dict[str, Any]()
    kicks = {"data": _simulate_tank_kicks(sample_burst_and_coast), "network": _simulate_tank_kicks(network.sample_kick)}
    for name, bins in _BINS.items():
        metrics[f"{name}_ks_distance"] = ks_2samp(*(samples[name] for samples in kicks.values())).statistic
        plot_data[name] = {
            source: np.histogram(samples[name], bins, density=True)[0].tolist() for source, samples in kicks.items()
        }

    start = sample_positions(_SCHOOL_COUNT, 5, _INITIAL_RADIUS)
    schools = {
        name: simulate_schools(rule.sample_kick, start, math.inf, 60)
        for name, rule in (("network", network), ("blind", trainer.ablated_network))
    }
    radii = {name: (tracks - tracks.mean(2, True)).norm(dim=-1).mean(2) for name, tracks in schools.items()}
    for metric, radius in (("gathered_in_a_minute", radii["network"]), ("blind_gathered_in_a_minute", radii["blind"])):
        metrics[metric] = (radius[:, -5 * FRAMES_PER_S :].mean(1) < _COHESION_RADIUS).float().mean().item()
    plot_data["radius"] = {name: radius.median(0).values[::FRAMES_PER_S].tolist() for name, radius in radii.items()}
    plot_data["attention"] = _compute_attention(network, schools["network"][0, : 20 * FRAMES_PER_S]).T.tolist()
    large_schools = simulate_schools(network.sample_kick, sample_positions(5, 50, _INITIAL_RADIUS), math.inf, 120)[
        :, -1
    ]
    metrics["largest_group_of_50"] = float(np.mean([_count_largest_group(school) for school in large_schools]))

    assert trainer.env_factory
    briefing = trainer.env_factory.briefing
    actor, bundle_spec = trainer.build_export_module(trainer.env_factory.action_adapter)
    for name, policy in (
        ("formation_score", create_torch_policy(actor, briefing.task, bundle_spec)),
        ("random_score", RandomWalk(briefing)),
    ):
        metrics[name] = BatchSimulator(briefing, policy, np.arange(_EVALUATION_EPISODES)).run_episodes()["score"].mean()
    return TrialResult(metrics, plot_data)


def _simulate_tank_kicks(rule: KickRule) -> dict[str, FloatArray]:
    """Simulate new schools and segment them like a recording. The rollout is closed-loop, so errors accumulate."""
    schools = simulate_schools(rule, sample_positions(10, 5, 0.9 * TANK_RADIUS), TANK_RADIUS, 60).double().numpy()
    kicks = [segment_kicks(tracks, FRAMES_PER_S) for tracks in schools]
    turns = np.concatenate([segmented.turns for segmented in kicks])
    # A school circles the tank in its initial direction, so the turn distribution is symmetrised.
    return {"glide": np.concatenate([segmented.glides for segmented in kicks]), "turn": np.concatenate((turns, -turns))}


def _compute_attention(network: KickNetwork, tracks: Tensor) -> Tensor:
    """Return the first fish's attention weights, [frame, neighbour]."""
    steps = tracks.diff(dim=0)
    ones = torch.ones(len(tracks) - 1)
    headings = torch.atan2(steps[..., 1], steps[..., 0])
    observation = compute_observation(tracks[1:], headings, headings[:, 1:].isfinite(), ones, math.inf * ones)
    return network.compute_mean_kick(observation)[2]


def _count_largest_group(positions: Tensor) -> int:
    return int(
        np.bincount(connected_components((torch.cdist(positions, positions) < _GROUP_DISTANCE).numpy())[1]).max()
    )


def _plot_results(results: TrialResults) -> list[Figure]:
    plot_data = results["fish"][0].plot_data
    figures = []
    for (name, bins), unit in zip(_BINS.items(), ("typical glides", "radians"), strict=True):
        series = {source: (((bins[1:] + bins[:-1]) / 2).tolist(), values) for source, values in plot_data[name].items()}
        axes = build_layout(build_axis(f"{name.title()}, {unit}"), build_axis("Density"))
        figures.append(Figure(name, f"{name.title()}s", "Five fish in the tank.", build_line_traces(series), axes))
    radii = build_line_traces({name: (range(len(values)), values) for name, values in plot_data["radius"].items()})
    weights = {
        f"neighbour {index}": ((np.arange(len(values)) / FRAMES_PER_S).tolist(), values)
        for index, values in enumerate(plot_data["attention"], 1)
    }
    return [
        *figures,
        Figure(
            "radius",
            "Gathering",
            "Five scattered fish in open water.",
            radii,
            build_layout(build_axis("s"), build_axis("Radius, glides")),
        ),
        Figure(
            "attention",
            "Attention",
            "Of one of those fish.",
            build_line_traces(weights),
            build_layout(build_axis("s"), build_axis("Weight")),
        ),
        plot_learning_curves(results, "surprise", "Nats for each kick"),
    ]


FISH = Experiment(
    title="The fish-school network, on synthetic tracks",
    recipe={"method": "fish", "scenario": "formation"},
    section="fish",
    variants={"fish": {}},
    quick={"rounds": 10},
    evaluate=_evaluate_trainer,
    plot=_plot_results,
)
