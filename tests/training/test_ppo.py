"""GAE and the PPO loss, against values worked out by hand or from their definitions."""

import math
from pathlib import Path

import pytest
import torch

from hil.training.algorithms import ppo
from hil.training.algorithms.registry import make_env_trainer
from hil.training.distributed import DistributedContext
from hil.training.networks.heads import GaussianHead
from hil.training.recipe import Recipe

NEVER = [False, False, False]
LAST_STEP = [False, False, True]
MIDDLE_STEP = [False, True, False]


@pytest.mark.parametrize(
    ("terminated", "ended", "gae_lambda", "expected"),
    [
        # With gamma 0.5 the TD errors are 1 + 1 - 4 = -2, 2 + 4 - 2 = 4 and 3 + 3 - 8 = -2.
        (NEVER, NEVER, 0, [-2, 4, -2]),
        (NEVER, NEVER, 0.5, [-2 + 3.5 / 4, 4 - 2 / 4, -2]),
        # The discounted returns are 2.75, 3.5 and 3.
        (LAST_STEP, LAST_STEP, 1, [2.75 - 4, 3.5 - 2, 3 - 8]),
        # A termination drops the next value, and a truncation keeps it. Neither sees the following episode.
        (MIDDLE_STEP, MIDDLE_STEP, 0.5, [-2, 0, -2]),
        (NEVER, MIDDLE_STEP, 0.5, [-1, 4, -2]),
    ],
)
def test_gae_matches_hand_computed_values(terminated, ended, gae_lambda, expected):
    rewards = torch.tensor([1.0, 2, 3])
    values = torch.tensor([4.0, 2, 8])
    next_values = torch.tensor([2.0, 8, 6])
    advantages = ppo.compute_gae(
        rewards, values, next_values, torch.tensor(terminated), torch.tensor(ended), 0.5, gae_lambda
    )
    assert advantages.tolist() == pytest.approx(expected)


def test_gae_is_the_lambda_weighted_mean_of_n_step_advantages():
    step_count = 7
    gamma = 0.9
    gae_lambda = 0.8
    generator = torch.Generator().manual_seed(0)
    rewards = torch.randn(step_count, 4, 3, generator=generator)
    values = torch.randn(step_count + 1, 4, 3, generator=generator)
    flags = torch.zeros(step_count, 4, 1, dtype=torch.bool)
    advantages = ppo.compute_gae(rewards, values[:-1], values[1:], flags, flags, gamma, gae_lambda)
    for start in range(step_count):
        max_length = step_count - start
        expected = -values[start]
        for length in range(1, max_length + 1):
            discounted_rewards = sum(gamma**offset * rewards[start + offset] for offset in range(length))
            weight = gae_lambda ** (length - 1) * (1 if length == max_length else 1 - gae_lambda)
            expected = expected + weight * (discounted_rewards + gamma**length * values[start + length])
        torch.testing.assert_close(advantages[start], expected)


@pytest.mark.parametrize(
    ("ratio", "advantage", "expected_loss", "expected_gradient"),
    [
        (1.1, 2.0, -2.2, -2.2),
        (0.9, -2.0, 1.8, 1.8),
        # Clipping stops a ratio that has moved in the advantage's direction, but not one that has moved against it.
        (1.5, 2.0, -2.4, 0),
        (0.5, -2.0, 1.6, 0),
        (0.5, 2.0, -1.0, -1.0),
        (1.5, -2.0, 3.0, 3.0),
    ],
)
def test_clipped_loss_and_gradient_match_hand_computed_values(ratio, advantage, expected_loss, expected_gradient):
    log_prob = torch.tensor([0.4 * ratio]).log().requires_grad_()
    batch = {"log_prob": torch.tensor([0.4]).log(), "advantages": torch.tensor([advantage])}
    loss, _ = ppo.compute_ppo_loss(log_prob, torch.zeros(1), batch, entropy_coef=0)
    loss.backward()
    assert loss.item() == pytest.approx(expected_loss, abs=1e-5)
    assert log_prob.grad.item() == pytest.approx(expected_gradient, abs=1e-5)


def test_weighted_loss_and_diagnostics_match_hand_computed_values():
    # Weighted by the old policy (0.75, 0.25), the estimator equals the exact KL to the new one (0.625, 0.375).
    batch = {
        "log_prob": torch.tensor([0.75, 0.25]).log(),
        "advantages": torch.tensor([-0.6, 2.0]),
        "weight": torch.tensor([3.0, 1.0]),
    }
    loss, diagnostics = ppo.compute_ppo_loss(torch.tensor([0.625, 0.375]).log(), torch.tensor([1.0, 0.2]), batch, 0.1)
    assert loss.item() == pytest.approx(-((3 * -0.5 + 2.4) / 4 + 0.1 * 0.8), abs=1e-6)
    exact_kl = 0.75 * math.log(0.75 / 0.625) + 0.25 * math.log(0.25 / 0.375)
    assert {name: value.item() for name, value in diagnostics.items()} == pytest.approx(
        {"approx_kl": exact_kl, "clip_fraction": 0.25, "entropy": 0.8}, abs=1e-6
    )


@pytest.mark.parametrize(
    ("values", "returns", "expected"),
    [([0, 4], [0, 4], 1), ([7, 7], [0, 4], 0), ([1, 3], [0, 4], 0.75), ([4, 0], [0, 4], -3), ([0, 4], [2, 2], 0)],
)
def test_explained_variance_matches_hand_computed_values(values, returns, expected):
    assert ppo.compute_explained_variance(torch.tensor(values).float(), torch.tensor(returns).float()) == expected


@pytest.mark.parametrize(("method", "section"), [("transformer", "ppo"), ("schednet", "schednet")])
def test_first_update_recomputes_the_rollout_policy(method, section):
    settings = {"rounds": 1, "worlds": 4, "steps": 8, "updates": 1, "batch": 16, "width": 16}
    recipe = Recipe(method=method, environment="predator-prey", **{section: settings})
    trainer = make_env_trainer(recipe, Path(), DistributedContext())
    metrics = trainer.run_iteration()
    assert metrics["approx_kl"] == pytest.approx(0, abs=1e-6)
    assert metrics["clip_fraction"] == 0
    assert metrics["entropy"] == pytest.approx(math.log(5), abs=0.1)  # A nearly uniform choice among 5 actions.
    assert metrics["explained_variance"] < 1


def test_gaussian_head_matches_torchs_normal_distribution():
    head = GaussianHead(8)
    means, actions = torch.randn(2, 5, 2, generator=torch.Generator().manual_seed(0))
    normal = torch.distributions.Normal(means, head.log_std.exp())
    expected = normal.log_prob(actions).sum(1), normal.entropy().sum(1)
    torch.testing.assert_close(head.evaluate_actions(means, actions), expected)
