"""PPO (Schulman et al., 2017), for every method that uses it: GAE, the clipped loss, the update and a rollout loop.

`PpoTrainer` runs all four for the methods with discrete actions. `DaggerPpoTrainer` collects whole episodes instead,
and calls `compute_gae` and `update_policy`.
"""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from hil.training.algorithms.env_trainer import ActionFunction, EnvTrainer
from hil.training.algorithms.settings import Ppo
from hil.training.batches import Batch, compute_batch_mean, sample_batch, stack_batches
from hil.training.distributed import DistributedContext
from hil.training.networks.critic import CentralCritic
from hil.training.networks.heads import evaluate_categorical, sample_categorical
from hil.training.recipe import Recipe
from hil.training.trainer import Metrics
from hil.training.vector_envs.base import VectorEnv
from hil.training.vector_envs.factory import EnvFactory

CLIP_COEF = 0.2
_VALUE_COEF = 0.5


class PolicyEvaluation(NamedTuple):
    """The current policy on a minibatch of stored actions."""

    log_prob: Tensor
    entropy: Tensor
    auxiliary_loss: Tensor | float = 0.0
    """Minimised in the same optimizer step, such as the value loss or the token codec's loss."""


class PolicyHead(NamedTuple):
    """One kind of action that PPO trains."""

    samples: Batch
    """Has the columns `log_prob`, of the policy that acted, and `advantages`, normalised. `weight` is optional."""
    evaluate: Callable[[Batch], PolicyEvaluation]
    metric_prefix: str = ""


def compute_discounted_cumsum(terms: Tensor, discounts: Tensor | float) -> Tensor:
    """Return `sums`, where `sums[t] = terms[t] + discounts[t] * sums[t + 1]` along the first axis."""
    sums = terms.clone()
    discounts = torch.as_tensor(discounts, device=terms.device).expand_as(terms)
    for step in reversed(range(len(terms) - 1)):
        sums[step] += discounts[step] * sums[step + 1]
    return sums


def compute_gae(
    rewards: Tensor,
    values: Tensor,
    next_values: Tensor,
    terminated: Tensor,
    ended: Tensor,
    gamma: float,
    gae_lambda: float,
) -> Tensor:
    """Return the generalised advantage estimates, [step, ...]. Adding `values` gives the critic's targets.

    Args:
        rewards: The reward of each step, [step, ...].
        values: The value of the state before each step.
        next_values: The value of the state after each step, before any reset.
        terminated: Whether the step reached a terminal state, whose value is 0. It broadcasts against `rewards`.
        ended: Whether the step terminated or truncated its episode. A truncation bootstraps from `next_values`.
        gamma: The discount for each step.
        gae_lambda: 0 gives the one-step TD error, and 1 the Monte Carlo return less the value.
    """
    td_errors = rewards + gamma * ~terminated * next_values - values
    return compute_discounted_cumsum(td_errors, gamma * gae_lambda * ~ended)


def normalize_advantages(advantages: Tensor, reference: Tensor) -> Tensor:
    """Divide `advantages` by the standard deviation of `reference`."""
    return advantages / (reference.std().nan_to_num() + 1e-8)


def compute_explained_variance(values: Tensor, returns: Tensor) -> float:
    """Return 1 for a perfect critic, and 0 for one as good as a constant. Constant `returns` also give 0."""
    return_variance = returns.var(correction=0)
    if return_variance == 0:
        return 0.0
    return (1 - (returns - values).var(correction=0) / return_variance).item()


def compute_ppo_loss(log_prob: Tensor, entropy: Tensor, batch: Batch, entropy_coef: float) -> tuple[Tensor, Batch]:
    """Return the clipped surrogate loss with its entropy bonus, and scalar diagnostics.

    Args:
        log_prob: The current policy's log-probability of each sample's action.
        entropy: The current policy's entropy at each sample, in nats.
        batch: A minibatch of `PolicyHead.samples`.
        entropy_coef: The weight of the entropy bonus.
    """
    log_ratio = log_prob - batch["log_prob"]
    ratio = log_ratio.exp()
    advantages = batch["advantages"]
    surrogate = torch.minimum(ratio * advantages, ratio.clamp(1 - CLIP_COEF, 1 + CLIP_COEF) * advantages)
    loss = -compute_batch_mean(surrogate + entropy_coef * entropy, batch)
    with torch.no_grad():
        diagnostics = {
            # An unbiased, non-negative estimator of KL(old policy, current policy).
            "approx_kl": compute_batch_mean(ratio - 1 - log_ratio, batch),
            "clip_fraction": compute_batch_mean(((ratio - 1).abs() > CLIP_COEF).float(), batch),
            "entropy": compute_batch_mean(entropy, batch),
        }
    return loss, diagnostics


def update_policy(
    heads: Sequence[PolicyHead],
    apply_gradients: Callable[[Tensor], float],
    update_count: int,
    batch_size: int,
    entropy_coef: float,
) -> Metrics:
    """Take `update_count` optimizer steps, each on the summed losses of one minibatch from every head.

    Args:
        heads: The kinds of action to train.
        apply_gradients: Takes one optimizer step on a loss, and returns the loss's value.
        update_count: The number of optimizer steps.
        batch_size: The samples in a minibatch, drawn with replacement.
        entropy_coef: The weight of the entropy bonus.

    Returns:
        The means over the steps of `loss`, and of each head's `approx_kl`, `clip_fraction` and `entropy`.
    """
    totals: Metrics = defaultdict(float)
    for _ in range(update_count):
        losses = []
        for head in heads:
            batch = sample_batch(head.samples, batch_size)
            log_prob, entropy, auxiliary_loss = head.evaluate(batch)
            policy_loss, diagnostics = compute_ppo_loss(log_prob, entropy, batch, entropy_coef)
            losses.append(policy_loss + auxiliary_loss)
            for name, value in diagnostics.items():
                totals[head.metric_prefix + name] += value.item()
        totals["loss"] += apply_gradients(torch.stack(losses).sum())
    return {name: total / update_count for name, total in totals.items()}


class PpoTrainer(EnvTrainer):
    """PPO for discrete actions, with a critic that sees every agent (MAPPO). A subclass supplies the actor."""

    state_size = 0
    """The size of each agent's recurrent state, which starts as zeros."""

    def __init__(
        self,
        recipe: Recipe,
        settings: Ppo,
        env_factory: EnvFactory,
        distributed_context: DistributedContext,
        critic_output_size: int = 1,
    ) -> None:
        super().__init__(recipe, settings, env_factory, distributed_context)
        self.critic = CentralCritic(self.spaces.features, settings.hidden_size, critic_output_size)
        self._ppo_settings = settings
        self._recurrent_state: Tensor | None = None
        self._training_progress = 1.0

    def _collect_and_update(self, env: VectorEnv, training_progress: float) -> Metrics:
        settings = self._ppo_settings
        self._training_progress = training_progress
        rollout = self._collect_rollout(env)

        advantages = compute_gae(
            rollout["rewards"],
            rollout["values"],
            rollout.pop("next_values"),
            rollout["terminated"][..., None],
            rollout["ended"][..., None],
            settings.gamma,
            settings.gae_lambda,
        )
        rollout["returns"] = rollout["values"] + advantages
        rollout["advantages"] = normalize_advantages(advantages - advantages.mean(), advantages)

        samples = {name: column.flatten(0, 1) for name, column in rollout.items()}
        metrics = update_policy(
            [PolicyHead(samples, self._evaluate_batch)],
            partial(self._apply_gradients, 0),
            settings.updates,
            settings.batch,
            settings.entropy_coef * (1 - training_progress),
        )
        return metrics | {"explained_variance": compute_explained_variance(rollout["values"], rollout["returns"])}

    @torch.no_grad()
    def _collect_rollout(self, env: VectorEnv) -> Batch:
        """Return columns of [step, env, agent, ...]. Episodes continue from one rollout to the next."""
        state = self._make_initial_state(env) if self._recurrent_state is None else self._recurrent_state
        transitions = []
        for _ in range(self._ppo_settings.steps):
            logits, actor_inputs, state = self.run_actor(env, state, is_exploring=True)
            actions = sample_categorical(logits)
            log_prob, _ = evaluate_categorical(logits, actions)
            transition = self._step_env(env, actions)
            features = torch.stack((transition["features"], transition.pop("next_features")))
            values, next_values = self.critic(features)[..., 0]
            estimates = {"log_prob": log_prob, "values": values, "next_values": next_values}
            transitions.append(transition | actor_inputs | estimates)
            state = state * ~transition["ended"][:, None, None]
        self._recurrent_state = state
        return stack_batches(transitions)

    def _evaluate_batch(self, batch: Batch) -> PolicyEvaluation:
        logits, codec_loss = self._recompute_logits(batch)
        log_prob, entropy = evaluate_categorical(logits, batch["actions"])
        critic_outputs = self.critic(batch["features"])
        value_loss = functional.mse_loss(critic_outputs[..., 0], batch["returns"])
        auxiliary_loss = _VALUE_COEF * value_loss + codec_loss + self._compute_extra_loss(batch, critic_outputs)
        return PolicyEvaluation(log_prob, entropy, auxiliary_loss)

    def make_action_function(self, env: VectorEnv) -> ActionFunction:
        """Sample actions as in training, because the greedy policy gets stuck in cycles."""
        state = self._make_initial_state(env)

        def select_actions(env: VectorEnv) -> Tensor:
            nonlocal state
            logits, _, state = self.run_actor(env, state, is_exploring=False)
            return sample_categorical(logits)

        return select_actions

    def _make_initial_state(self, env: VectorEnv) -> Tensor:
        return env.features.new_zeros(env.num_envs, self.spaces.agents, self.state_size)

    @abstractmethod
    def run_actor(self, env: VectorEnv, state: Tensor, is_exploring: bool) -> tuple[Tensor, Batch, Tensor]:
        """Exchange one decision's messages through `env`, and compute the action logits.

        Args:
            env: The environment, whose `features` are the observations.
            state: The recurrent state, [env, agent, `state_size`].
            is_exploring: Whether this is a training rollout.

        Returns:
            The logits, [env, agent, action], the columns that `_recompute_logits` needs, and the next state.
        """

    @abstractmethod
    def _recompute_logits(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Return the logits and the codec's loss. Tokens are encoded again, so that their senders get a gradient."""

    def _compute_extra_loss(self, batch: Batch, critic_outputs: Tensor) -> Tensor | float:
        return 0.0
