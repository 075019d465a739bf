"""QTRAN's two single-step matrix games, under uniform exploration."""

from functools import partial

import numpy as np
import torch

from firmware_bridge.arrays import FloatArray
from hil.envs.games.matrix import BROAD_DECOY, NARROW_PEAK
from hil.report.figures.style import Figure
from hil.training.algorithms.qtran import FACTORISATIONS, QtranTrainer
from hil.training.networks.layers import gather_values
from hil.training.reproductions.experiment import Experiment, TrialResult, TrialResults, plot_heatmap

_VARIANTS = {name: {"method": name} for name in FACTORISATIONS}
_SETTINGS = {"last_exploration": 1, "width": 32, "steps": 10, "worlds": 256}


def _evaluate_trainer(payoffs: FloatArray, trainer: QtranTrainer) -> TrialResult:
    joint_actions = torch.cartesian_prod(*[torch.arange(len(payoffs))] * 2)
    hidden, individual_q = trainer.network(torch.eye(2).expand(len(joint_actions), 2, 2))
    joint_q = trainer.network.compute_joint_q(hidden, individual_q, joint_actions).mean(1).view(payoffs.shape).numpy()
    first_action, second_action = individual_q[0].argmax(1).tolist()
    metrics = {
        "greedy_payoff": payoffs[first_action, second_action],
        "first_action": first_action,
        "second_action": second_action,
    }
    summed_q = gather_values(individual_q, joint_actions).sum(1).view(payoffs.shape)
    plot_data = {"joint": joint_q.tolist(), "summed": summed_q.tolist(), "payoffs": payoffs.tolist()}
    return TrialResult(metrics | {"worst_joint_error": np.abs(joint_q - payoffs).max()}, plot_data)


def _plot_results(results: TrialResults) -> list[Figure]:
    plot_matrix = partial(plot_heatmap, x_title="Second agent's action", y_title="First agent's action")
    figures = [plot_matrix("payoffs", "The game", "", next(iter(results.values()))[0].plot_data["payoffs"])]
    for name, (first_result, *_) in results.items():
        figures.append(
            plot_matrix(f"{name}-joint", f"{name}: Q_jt", "Of the first seed.", first_result.plot_data["joint"])
        )
        if name.startswith("qtran"):
            caption = "The sum of the individual Q-values. Its maximum is the greedy joint action."
            figures.append(
                plot_matrix(f"{name}-summed", f"{name}: Q\N{PRIME}", caption, first_result.plot_data["summed"])
            )
    return figures


MATRIX = Experiment(
    title="QTRAN's 3 by 3 game (Son et al., 2019)",
    recipe={"environment": "matrix-3", "qtran": _SETTINGS | {"rounds": 10, "updates": 100, "batch": 128}},
    section="qtran",
    variants=_VARIANTS,
    quick={},
    evaluate=partial(_evaluate_trainer, NARROW_PEAK),
    plot=_plot_results,
    published={(name, "greedy_payoff"): 8 if name.startswith("qtran") else 0 for name in _VARIANTS},
)
DECOY = Experiment(
    title="QTRAN's game of 21 actions (Son et al., 2019)",
    recipe={"environment": "matrix-21", "qtran": _SETTINGS | {"rounds": 30, "width": 64}},
    section="qtran",
    # A wrong maximum violates QTRAN-base's constraint on only 1 of 441 joint actions, so it converges more slowly.
    variants=_VARIANTS | {"qtran-base": {"method": "qtran-base", "rounds": 75}},
    quick={},
    evaluate=partial(_evaluate_trainer, BROAD_DECOY),
    plot=_plot_results,
    published={
        (name, metric): value
        for name in ("qtran-base", "qtran-alt")
        for metric, value in (("greedy_payoff", 10), ("first_action", 5), ("second_action", 15))
    },
)
