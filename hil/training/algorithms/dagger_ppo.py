"""Trains the Transformer on a drone task: imitation of an expert (DAgger), and then PPO."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from hil.policy.interface import Policy
from hil.tasks.spec import Briefing
from hil.training.algorithms import ppo
from hil.training.batches import Batch, compute_batch_mean, concatenate_batches, count_rows, sample_batch
from hil.training.curriculum import ROLLOUTS_PER_SEED, Curriculum
from hil.training.distributed import DistributedContext
from hil.training.networks.actor import make_actor
from hil.training.networks.critic import TeamCritic
from hil.training.networks.heads import evaluate_categorical
from hil.training.networks.memory import ActorInput, MessageCandidates
from hil.training.networks.trigger import MAX_THRESHOLD, MIN_THRESHOLD
from hil.training.recipe import Recipe, Stage
from hil.training.rollout import Rollout, RolloutCollector
from hil.training.trainer import Metrics, Trainer

_ACTOR_GROUP = 0
_CRITIC_GROUP = 1

# By iteration, and 0 afterwards. Never 1: the expert's own episodes teach only to repeat the previous action.
_DAGGER_BETA = {0: 0.9, 1: 0.6, 2: 0.3}
_MAX_RETAINED_SAMPLES = 60_000

_CRITIC_LEARNING_RATE = 3e-3
_CRITIC_BATCH_SIZE = 256
_CRITIC_WARMUP_UPDATE_FACTOR = 4
_PPO_CODEC_LOSS_COEF = 0.1
# GAE's time constant. Choosing a target affects the reward for longer than a steering step does.
_DISCRETE_HORIZON_S = 20.0
_CONTINUOUS_HORIZON_S = 5.0

_INITIAL_TOKEN_PRICE = 3e-4
_TOKEN_PRICE_RANGE = 1e-5, 0.1
_TOKEN_COST_DISCOUNT = 0.85  # Later tokens count too, since not transmitting now may only postpone a token.
_MAX_BUDGET_LOG_STEP = 0.5


@dataclass(frozen=True)
class Expert:
    """A policy to imitate."""

    name: str | None
    """As `policy=` takes it. None for the planner, which needs the whole team's observations and cannot fly."""
    create_policy: Callable[[Briefing], Policy]
    identity: Any
    """Recorded in the manifest's provenance."""


class Experts(NamedTuple):
    """The experts of the episodes with communication and of those without."""

    comm: Expert
    no_comm: Expert


class DaggerPpoTrainer(Trainer):
    """Trains one stage's actor. Each iteration collects whole episodes, and then updates on them."""

    token_price: Tensor
    """The Lagrange multiplier of the byte budget, in score for each token."""

    def __init__(
        self,
        recipe: Recipe,
        stage: Stage,
        curriculum: Curriculum,
        experts: Experts,
        distributed_context: DistributedContext,
    ) -> None:
        super().__init__(recipe.seed, stage.rounds, distributed_context)
        task = curriculum.briefing.task
        self._decision_s = recipe.decision_s
        self._stage = stage
        self._curriculum = curriculum
        self._experts = experts
        self._retained_samples: Batch = {}
        self.actor = make_actor(task, recipe, stage)
        self.critic = TeamCritic(self.actor.example, len(task.measures) + 1)
        self.register_buffer("token_price", torch.tensor(_INITIAL_TOKEN_PRICE))
        self._create_optimizer(_CRITIC_LEARNING_RATE, self.actor.parameters(), self.critic.parameters())

    def _train_iteration(self, iteration: int, rng: np.random.Generator) -> Metrics:
        stage = self._stage
        is_imitating = iteration < stage.imitation_rounds
        rollouts = []
        for config in self._curriculum.sample_rollout_configs(iteration, rng, self.distributed_context.world_size):
            experts = [expert.create_policy(config.briefing) for expert in self._experts] if is_imitating else []
            dagger_beta = _DAGGER_BETA.get(iteration, 0)
            collector = RolloutCollector(self.actor, config, experts, dagger_beta, stage.opening_weight)
            rollouts.append(collector.collect_rollout())

        metrics = rollouts[0].metrics  # The first rollout is of the scenario without randomisation.
        if is_imitating:
            metrics |= self._update_by_imitation(rollouts, iteration)
        else:
            metrics |= self._update_by_ppo(rollouts, iteration - stage.imitation_rounds)
        if stage.budget_bytes:
            bytes_on_air = self.distributed_context.average_scalar(metrics["bytes_on_air"])
            self._enforce_byte_budget(bytes_on_air / stage.budget_bytes, is_imitating)
        return metrics | {"threshold": self.actor.trigger.threshold.item(), "token_price": self.token_price.item()}

    def _update_by_imitation(self, rollouts: list[Rollout], iteration: int) -> Metrics:
        stage = self._stage
        dataset = concatenate_batches([self._retained_samples, *(rollout.action_samples for rollout in rollouts)])
        self._retained_samples = sample_batch(dataset, min(count_rows(dataset) * 2 // 3, _MAX_RETAINED_SAMPLES))
        self._set_learning_rate(stage.imitation_rate, iteration / stage.imitation_rounds)
        losses = []
        for _ in range(stage.imitation_updates):
            batch = sample_batch(dataset, stage.imitation_batch)
            parameters, codec_loss = self._recompute_action_parameters(batch)
            errors = self.actor.head.compute_imitation_loss(parameters, batch["label"], stage.positive_class_weight)
            losses.append(self._apply_gradients(_ACTOR_GROUP, compute_batch_mean(errors, batch) + codec_loss))
        return {"imitation_loss": fmean(losses)}

    def _update_by_ppo(self, rollouts: list[Rollout], ppo_iteration: int) -> Metrics:
        if ppo_iteration == 0:
            # An untrained critic's advantages are noise, so this iteration fits only the critic, to whole returns.
            self.optimizer.state.clear()  # Adam's moments are those of the imitation loss.
            critic_samples = [self._assign_advantages(rollout, gae_lambda=1) for rollout in rollouts]
            return self._update_critic(critic_samples, self._stage.ppo_updates * _CRITIC_WARMUP_UPDATE_FACTOR)
        horizon_s = _DISCRETE_HORIZON_S if self.actor.head.is_discrete else _CONTINUOUS_HORIZON_S
        gae_lambda = max(1 - self._decision_s / horizon_s, 0)
        critic_samples = [self._assign_advantages(rollout, gae_lambda) for rollout in rollouts]
        actor_metrics = self._update_actor(rollouts, ppo_iteration / self._stage.ppo_rounds)
        return actor_metrics | self._update_critic(critic_samples, self._stage.ppo_updates)

    @torch.no_grad()
    def _assign_advantages(self, rollout: Rollout, gae_lambda: float) -> Batch:
        """Add the column `advantages` to the rollout's samples, and return the critic's training samples.

        The reward is the increase in score, undiscounted. The task's end is a termination, since the remaining time
        is observed. A transmit decision also pays `token_price` for each of its agent's tokens.
        """
        measures = rollout.measures[:-1]
        values = self.critic(rollout.critic_features, measures)
        rewards = rollout.measures[..., 0].diff(dim=0)
        terminated = torch.zeros_like(values, dtype=torch.bool)
        terminated[-1] = True
        advantages = ppo.compute_gae(rewards, values, values.roll(-1, 0), terminated, terminated, 1, gae_lambda)

        fleet_size = rollout.critic_features.shape[2]
        action_advantages = _subtract_seed_baseline(advantages).repeat_interleave(fleet_size, 1)
        token_counts = ppo.compute_discounted_cumsum(rollout.sent, _TOKEN_COST_DISCOUNT)
        excess_tokens = _subtract_seed_baseline(torch.unflatten(token_counts, 1, (-1, fleet_size))).flatten(1)
        for samples, agent_advantages in (
            (rollout.action_samples, action_advantages),
            (rollout.transmit_samples, action_advantages - self.token_price * excess_tokens),
        ):
            if samples:
                samples["advantages"] = agent_advantages[samples["step"], samples["row"]]
        return {
            "features": rollout.critic_features.flatten(0, 1),
            "measures": measures.flatten(0, 1),
            "values": values.flatten(),
            "returns": (values + advantages).flatten(),
        }

    def _update_actor(self, rollouts: list[Rollout], training_progress: float) -> Metrics:
        stage = self._stage
        action_samples = concatenate_batches([rollout.action_samples for rollout in rollouts])
        heads = [ppo.PolicyHead(action_samples, self._evaluate_actions)]
        if transmit_samples := concatenate_batches([rollout.transmit_samples for rollout in rollouts]):
            heads.append(ppo.PolicyHead(transmit_samples, self._evaluate_transmissions, "transmit/"))
        # Both heads' advantages are in units of score, so they share one scale.
        reference = action_samples["advantages"]
        for head in heads:
            head.samples["advantages"] = ppo.normalize_advantages(head.samples["advantages"], reference)

        self._set_learning_rate(stage.ppo_rate, training_progress)
        metrics = ppo.update_policy(
            heads,
            partial(self._apply_gradients, _ACTOR_GROUP),
            stage.ppo_updates,
            stage.ppo_batch,
            stage.entropy_coef * (1 - training_progress),
        )
        metrics["ppo_loss"] = metrics.pop("loss")
        return metrics

    def _update_critic(self, rollout_samples: list[Batch], update_count: int) -> Metrics:
        """Alternate between the rollouts, whose fleet sizes differ."""
        losses = []
        for _ in range(update_count):
            for samples in rollout_samples:
                batch = sample_batch(samples, _CRITIC_BATCH_SIZE)
                loss = functional.mse_loss(self.critic(batch["features"], batch["measures"]), batch["returns"])
                losses.append(self._apply_gradients(_CRITIC_GROUP, loss))
        values, returns = (torch.cat([samples[name] for samples in rollout_samples]) for name in ("values", "returns"))
        return {"critic_loss": fmean(losses), "explained_variance": ppo.compute_explained_variance(values, returns)}

    def _evaluate_actions(self, batch: Batch) -> ppo.PolicyEvaluation:
        parameters, codec_loss = self._recompute_action_parameters(batch)
        log_prob, entropy = self.actor.head.evaluate_actions(parameters, batch["action"])
        return ppo.PolicyEvaluation(log_prob, entropy, _PPO_CODEC_LOSS_COEF * codec_loss)

    def _evaluate_transmissions(self, batch: Batch) -> ppo.PolicyEvaluation:
        logits = self.actor.trigger(MessageCandidates._make(batch[name] for name in MessageCandidates._fields))
        return ppo.PolicyEvaluation(*evaluate_categorical(logits, batch["action"]))

    def _recompute_action_parameters(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Return the head's parameters and the codec's loss, with the received tokens encoded again."""
        actor_input = ActorInput._make(batch[name] for name in ActorInput._fields)
        token_values, codec_loss = self.actor.coder.encode_straight_through(batch["sources"], actor_input.mask)
        parameters, _ = self.actor.compute_action_parameters(actor_input, token_values)
        return parameters, codec_loss

    def _enforce_byte_budget(self, budget_fraction: float, is_imitating: bool) -> None:
        """Raise the trigger's threshold while over budget. Under PPO, also raise a learned trigger's token price."""
        log_excess = min(max(math.log(max(budget_fraction, 1e-3)), -_MAX_BUDGET_LOG_STEP), _MAX_BUDGET_LOG_STEP)
        self.actor.trigger.threshold.add_(log_excess).clamp_(MIN_THRESHOLD, MAX_THRESHOLD)
        if self.actor.trigger.kind == "learned" and not is_imitating:
            self.token_price.mul_(math.exp(log_excess)).clamp_(*_TOKEN_PRICE_RANGE)


def _subtract_seed_baseline(values: Tensor) -> Tensor:
    """From `values`, [decision, env, ...], subtract the mean of the other episodes with the same seed."""
    by_seed = torch.unflatten(values, 1, (-1, ROLLOUTS_PER_SEED))
    return (by_seed - by_seed.mean(2, keepdim=True)).flatten(1, 2) * (ROLLOUTS_PER_SEED / (ROLLOUTS_PER_SEED - 1))
