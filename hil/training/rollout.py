"""Runs the drone Transformer for whole episodes in `SwarmVectorEnv`, and stores its training samples.

The link carries each token together with its encoder's inputs, and bills only the token. The stored masks and ages
are therefore the link's own, and an update can encode the tokens again, which gives their senders a gradient.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from firmware_bridge.arrays import Float32Array, FloatArray
from hil.envs.vector_env import Arrays
from hil.onboard.inbox_view import Heard
from hil.policy.interface import Policy
from hil.training.batches import Batch, concatenate_batches
from hil.training.curriculum import RolloutConfig
from hil.training.expert_labeler import ExpertLabeler
from hil.training.networks.actor import Actor
from hil.training.networks.critic import compute_critic_features
from hil.training.networks.features import UNIT_HM
from hil.training.networks.heads import evaluate_categorical, sample_categorical
from hil.training.networks.layers import apply_symlog, prepend_empty_slot
from hil.training.networks.memory import ActorInput
from hil.training.trainer import Metrics
from hil.training.vector_envs.base import MessageSpec
from hil.training.vector_envs.drones import create_training_env

_MIN_KEEP_PROBABILITY = 0.02
_CONTINUOUS_KEEP_PROBABILITY = 0.15
_KEEP_PROBABILITY_PER_NAT = 4
_IMITATION_LOSS_FLOOR = 0.02  # Label smoothing keeps the loss of a correct choice near this value.
_OPENING_DECISION_COUNT = 6


@dataclass
class Rollout:
    """One batch of episodes. A sample's `step` and `row` columns are its decision index and its agent."""

    action_samples: Batch
    transmit_samples: Batch
    """Empty unless PPO trains a learned trigger."""
    critic_features: Tensor
    """[decision, env, vehicle, feature]. Empty under imitation."""
    measures: Tensor
    """[decision + 1, env, measure]: the accrued score, then the task's measures, scaled. Empty under imitation."""
    sent: Tensor
    """1 where the agent chose to transmit, [decision, agent]."""
    metrics: Metrics
    """Means over the episodes with communication."""


class RolloutCollector:
    """Collects one rollout: expert labels for DAgger if it has experts, and otherwise sampled actions for PPO.

    Args:
        actor: The policy being trained.
        config: The scenario and the seeds.
        experts: Empty, or the experts of the episodes with communication and of those without.
        dagger_beta: The probability that a decision follows the expert.
        opening_weight: The weight of the labels in each episode's first decisions.
    """

    def __init__(
        self, actor: Actor, config: RolloutConfig, experts: list[Policy], dagger_beta: float, opening_weight: float
    ) -> None:
        self._actor = actor
        self._config = config
        self._is_imitating = bool(experts)
        self._dagger_beta = dagger_beta
        self._opening_weight = opening_weight
        self._device = actor.trigger.threshold.device
        self._token_field_count = len(actor.bundle_spec.token_bits)

        env_count = len(config.seeds)
        fleet_size = config.briefing.scenario.vehicles
        message_spec = MessageSpec(actor.bundle_spec.terms, actor.coder.source_size)
        self._env = create_training_env(config.briefing, message_spec, env_count)
        self._batch_shape = env_count, fleet_size
        self._memory = actor.create_memory(env_count * fleet_size)
        self._comm_env_count = env_count - config.no_comm_env_count

        vehicles = np.tile(np.arange(fleet_size), env_count)
        comm_row_count = self._comm_env_count * fleet_size
        self._labelers = [
            (rows, ExpertLabeler(expert, vehicles[rows], fleet_size))
            for rows, expert in zip((slice(comm_row_count), slice(comm_row_count, None)), experts, strict=False)
            if len(vehicles[rows])
        ]

        self._step_index = 0
        self._action_samples: list[Batch] = []
        self._transmit_samples: list[Batch] = []
        self._critic_features: list[Tensor] = []
        self._measures: list[list[FloatArray]] = []
        self._sent: list[Tensor] = []
        self._total_token_age_s = 0.0
        self._held_token_count = 0

    @torch.no_grad()
    def collect_rollout(self) -> Rollout:
        env = self._env
        observations, info = env.reset(seed=self._config.seeds)
        self._record_measures(info)
        is_terminated = False
        while not is_terminated:
            send, token = self._select_messages(observations)
            observations, _ = env.exchange_messages(self._to_env_array(send), self._to_env_array(token))
            goals = self._select_goals(observations)
            observations, _, terminations, _, info = env.step({"goal": self._to_env_array(goals)})
            self._record_measures(info)
            self._step_index += 1
            is_terminated = bool(terminations.all())

        sent = torch.stack(self._sent).float()
        return Rollout(
            action_samples=concatenate_batches(self._action_samples),
            transmit_samples=concatenate_batches(self._transmit_samples),
            critic_features=torch.zeros(0) if self._is_imitating else torch.stack(self._critic_features),
            measures=torch.zeros(0) if self._is_imitating else self._stack_measures(),
            sent=sent,
            metrics=self._compute_metrics(info, sent),
        )

    def _select_messages(self, observations: Arrays) -> tuple[Tensor, Tensor]:
        """Return each agent's transmit flag, and its token followed by the encoder's inputs."""
        actor = self._actor
        candidates = self._memory.build_message_candidates(self._to_tensor_rows(observations["observation"]))
        logits = actor.trigger(candidates)
        if actor.trigger.kind == "learned" and not self._is_imitating:
            choices = sample_categorical(logits)
            log_prob, _ = evaluate_categorical(logits, choices)
            columns = {**candidates._asdict(), "action": choices, "log_prob": log_prob}
            self._transmit_samples.append(self._subsample_rows(columns, -_KEEP_PROBABILITY_PER_NAT * log_prob))
        else:
            choices = logits.argmax(1)
        messages = actor.encode_messages(candidates, logits, choices)
        self._memory.record_transmission(messages)
        self._sent.append(messages.sending)
        return messages.sending, torch.cat((messages.tokens, messages.sources), 1)

    def _select_goals(self, observations: Arrays) -> Tensor:
        actor = self._actor
        observations["mask"][self._comm_env_count :] = False
        observations["ages_s"][self._comm_env_count :] = 0
        self._total_token_age_s += float(observations["ages_s"].sum())
        self._held_token_count += int(observations["mask"].sum())

        own, payloads, ages_s, mask, senior = (
            self._to_tensor_rows(observations[key]) for key in ("observation", *Heard._fields)
        )
        tokens, sources = payloads.tensor_split([self._token_field_count], -1)
        actor_input = self._memory.build_actor_input(own, tokens, ages_s, mask, senior)
        parameters, _ = actor.compute_action_parameters(actor_input, actor.coder.decode_values(actor_input.codes))
        columns = {**actor_input._asdict(), "sources": prepend_empty_slot(sources)}
        if self._is_imitating:
            labels = self._compute_labels(self._env.flatten_agents(observations["observation"]), own, actor_input)
            keep_probability = actor.head.compute_imitation_loss(parameters, labels) - _IMITATION_LOSS_FLOOR
            actions = actor.head.select_greedy_action(parameters)
            follows_expert = torch.rand_like(keep_probability) < self._dagger_beta
            actions[follows_expert] = actor.head.get_expert_action(parameters, labels)[follows_expert]
            columns["label"] = labels
        else:
            actions = actor.head.sample_action(parameters)
            log_prob, _ = actor.head.evaluate_actions(parameters, actions)
            keep_probability = -_KEEP_PROBABILITY_PER_NAT * log_prob
            columns |= {"action": actions, "log_prob": log_prob}
            self._critic_features.append(torch.unflatten(compute_critic_features(actor_input), 0, self._batch_shape))
        if not actor.head.is_discrete:
            keep_probability = torch.full_like(keep_probability, _CONTINUOUS_KEEP_PROBABILITY)
        self._action_samples.append(self._subsample_rows(columns, keep_probability))
        return self._memory.record_actions(actions)

    def _compute_labels(self, observation_rows: Float32Array, own: Tensor, actor_input: ActorInput) -> Tensor:
        goals = np.concatenate([labeler.compute_goals(observation_rows[rows]) for rows, labeler in self._labelers])
        return self._actor.head.compute_labels(self._to_tensor(goals), own[:, UNIT_HM], actor_input)

    def _subsample_rows(self, columns: Batch, keep_probability: Tensor) -> Batch:
        """Keep each row at random, with the inverse probability as its weight.

        Most decisions are nearly deterministic and have almost no gradient, so few of those are stored.
        """
        is_opening = self._is_imitating and self._step_index < _OPENING_DECISION_COUNT
        weight = self._opening_weight if is_opening else 1
        keep_probability = (weight * keep_probability.clamp(min=_MIN_KEEP_PROBABILITY)).clamp(max=1)
        rows = (torch.rand_like(keep_probability) < keep_probability).nonzero()[:, 0]
        columns = {**columns, "weight": weight / keep_probability}
        samples = {name: column.index_select(0, rows) for name, column in columns.items()}
        return {**samples, "row": rows, "step": torch.full_like(rows, self._step_index)}

    def _record_measures(self, info: Arrays) -> None:
        if self._is_imitating:
            return
        task_measures = [values for name, values in info.items() if name in self._config.briefing.task.measures]
        self._measures.append([self._env.compute_accrued_measure(info["score"]), *task_measures])

    def _stack_measures(self) -> Tensor:
        measures = self._to_tensor(np.nan_to_num(self._measures).astype(np.float32)).transpose(1, 2)
        return torch.cat((measures[..., :1], apply_symlog(measures[..., 1:]) / 2), -1)

    def _compute_metrics(self, final_info: Arrays, sent: Tensor) -> Metrics:
        comm_envs = slice(self._comm_env_count)
        token_counts = sent.sum(0).view(self._batch_shape)[comm_envs].mean(0).tolist()
        return {
            "score": float(final_info["score"][comm_envs].mean()),
            "bytes_on_air": float(final_info["bytes_on_air"][comm_envs].mean()),
            "token_age_s": self._total_token_age_s / max(self._held_token_count, 1),
            **{f"tokens_sent/vehicle_{vehicle_id}": count for vehicle_id, count in enumerate(token_counts, 1)},
        }

    def _to_tensor(self, array: NDArray[Any]) -> Tensor:
        return torch.from_numpy(array).to(self._device)

    def _to_tensor_rows(self, array: NDArray[Any]) -> Tensor:
        return self._to_tensor(self._env.flatten_agents(array))

    def _to_env_array(self, rows: Tensor) -> NDArray[Any]:
        return self._env.unflatten_agents(rows.cpu().numpy())
