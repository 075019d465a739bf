"""SchedNet's predator and prey, and its evaluation in four parts: overhead, weights, usefulness and robustness."""

import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from hil.config.links import load_link
from hil.envs.games.predators import HAS_SEEN, Predators
from hil.policy.bundle import OnnxGraph
from hil.report.figures.style import Figure, build_axis, build_layout
from hil.training.algorithms.env_trainer import EnvTrainer, evaluate_policy
from hil.training.algorithms.schednet import SchedNetTrainer
from hil.training.export import ExportableMethod
from hil.training.reproductions.experiment import (
    Experiment,
    TrialResult,
    TrialResults,
    build_line_traces,
    plot_learning_curves,
)
from hil.training.vector_envs.factory import GameEnvFactory
from hil.training.vector_envs.games import GameVectorEnv

_EPISODES = 4000
_DIAGNOSTIC_STEPS = 30
_BIN_COUNT = 20
_TRAINING = {"updates": 40, "batch": 384, "rate": 0.004}
# Each baseline has the best settings that were found for it, on seeds kept for tuning.
_BASELINE = {"updates": 30, "batch": 512, "entropy": 0.02}


def _create_env(trainer: EnvTrainer, episodes: int = _EPISODES // 8, **perturbations: object) -> GameVectorEnv:
    env_factory = trainer.env_factory
    assert isinstance(env_factory, GameEnvFactory)
    overrides = replace(env_factory.perturbations, **perturbations)  # type: ignore[arg-type]
    return env_factory.create_env(
        trainer.message_spec, episodes, np.arange, trainer.distributed_context.device, overrides
    )


def _measure_mean_steps(trainer: EnvTrainer, env: GameVectorEnv) -> float:
    return float(evaluate_policy(env, trainer.make_action_function(env))["steps"].mean())


def _evaluate_trainer(trainer: EnvTrainer) -> TrialResult:
    metrics = {"steps": _measure_mean_steps(trainer, _create_env(trainer, _EPISODES))}
    if not isinstance(trainer, SchedNetTrainer):
        return TrialResult(metrics, {})
    diagnostics = trainer.collect_diagnostics(_create_env(trainer), _DIAGNOSTIC_STEPS)
    broadcasts = diagnostics["sent"].sum(-1).mean().item()
    has_not_seen_prey = diagnostics["own"][..., HAS_SEEN] == 0
    predator_lost_env = _create_env(trainer)
    assert isinstance(predator_lost_env.game, Predators)
    predator_lost_env.lost[:, 0] = True
    predator_lost_env.game.lost[:, 0] = True
    metrics |= {
        "broadcasts_per_step": broadcasts,
        "bytes_per_step": broadcasts * trainer.message_spec.terms.token.size,
        "wasted_slot_share": (
            (diagnostics["sent"] * has_not_seen_prey * ~has_not_seen_prey.all(-1, True)).sum()
            / diagnostics["sent"].sum()
        ).item(),
        "steps_shuffled": _measure_mean_steps(trainer, _create_env(trainer, messages="shuffled")),
        "steps_random_messages": _measure_mean_steps(trainer, _create_env(trainer, messages="random")),
        "steps_sensor_noise": _measure_mean_steps(trainer, _create_env(trainer, sensor_noise=0.1)),
        "steps_predator_0_lost": _measure_mean_steps(trainer, predator_lost_env),
        "steps_20%_loss": _measure_mean_steps(
            trainer, _create_env(trainer, link=load_link("ideal").model_copy(update={"loss": 0.2}))
        ),
    }
    if not trainer.agent.is_learned:
        return TrialResult(metrics, {})
    trainer.agent.weight_generator = _OnnxWeightGenerator(trainer.fit_tree(5), diagnostics["own"][0, 0])
    fractions = np.histogram(diagnostics["weights"].cpu(), _BIN_COUNT, (0, 1))[0] / diagnostics["weights"].numel()
    return TrialResult(
        metrics | {"steps_onnx_tree": _measure_mean_steps(trainer, _create_env(trainer))},
        {"weights": fractions.tolist()},
    )


class _OnnxWeightGenerator(nn.Module):
    """Exports `weight_generator`, and runs it in ONNX Runtime."""

    def __init__(self, weight_generator: nn.Module, example: Tensor) -> None:
        super().__init__()
        self.weight_generator = weight_generator.cpu()
        method = ExportableMethod(self, "compute_weight").eval()
        method.run_step({"own": example.cpu().numpy()})
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory) / "tree.onnx"
            method.export_onnx(path)
            self._graph = OnnxGraph(path)

    def compute_weight(self, own: Tensor) -> dict[str, Tensor]:
        return {"weight": self.weight_generator(own)}

    def forward(self, own: Tensor) -> Tensor:
        return torch.from_numpy(self._graph({"own": own.cpu().numpy()})["weight"]).to(own.device)


def _compare_schedulers(results: TrialResults) -> dict[tuple[str, str], list[float]]:
    pairs = zip(results.get("top", ()), results.get("round-robin", ()), strict=False)
    savings = [1 - top.metrics["steps"] / round_robin.metrics["steps"] for top, round_robin in pairs]
    return {("top", "share_saved_on_round_robin"): savings} if savings else {}


def _plot_results(results: TrialResults) -> list[Figure]:
    bin_centres = ((np.arange(_BIN_COUNT) + 0.5) / _BIN_COUNT).tolist()
    weights = {
        name: (bin_centres, np.mean([result.plot_data["weights"] for result in seed_results], 0).tolist())
        for name, seed_results in results.items()
        if seed_results[0].plot_data
    }
    axes = build_layout(build_axis("Weight"), build_axis("Share of decisions"))
    return [
        plot_learning_curves(results, "steps", "Steps to finish"),
        Figure(
            "weights",
            "Weights",
            "A trained scheduler's weights are bimodal.",
            build_line_traces(weights, shape="hvh"),
            axes,
        ),
    ]


SCHEDNET = Experiment(
    title="SchedNet on predator and prey (Kim et al., 2019)",
    recipe={
        "method": "schednet",
        "environment": "predator-prey",
        "schednet": {"token_values": 2, "arbitration": "central", "stale_s": 0, "rounds": 98} | _TRAINING,
    },
    section="schednet",
    variants={
        "full": _BASELINE | {"scheduler": "full", "entropy": 0.05, "trace": 0.5},
        **{name: {"scheduler": name} for name in ("top", "softmax", "gumbel")},
        "round-robin": _BASELINE | {"scheduler": "round-robin"},
        "top-exchange": {"scheduler": "top", "arbitration": "exchange"},
    },
    quick={"rounds": 50},
    evaluate=_evaluate_trainer,
    plot=_plot_results,
    compare=_compare_schedulers,
    published={
        **{
            (name, "steps"): steps
            for name, steps in (("full", 28), ("top", 60), ("softmax", 103), ("round-robin", 117))
        },
        ("top", "share_saved_on_round_robin"): 0.43,
    },
)
