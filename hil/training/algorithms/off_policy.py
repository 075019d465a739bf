"""The training loop of the off-policy methods: a replay buffer, and a target network updated by Polyak averaging."""

import copy
from abc import abstractmethod

import numpy as np
import torch
from torch import Tensor, nn

from hil.policy.manifest import BundleSpec, TermsFields
from hil.training.algorithms.env_trainer import ActionFunction, EnvTrainer
from hil.training.algorithms.settings import OffPolicySettings
from hil.training.batches import Batch, ReplayBuffer
from hil.training.distributed import DistributedContext
from hil.training.recipe import Recipe
from hil.training.trainer import Metrics
from hil.training.vector_envs.base import VectorEnv
from hil.training.vector_envs.drones import DiscreteActionAdapter
from hil.training.vector_envs.factory import EnvFactory


class OffPolicyTrainer(EnvTrainer):
    def __init__(
        self,
        recipe: Recipe,
        settings: OffPolicySettings,
        env_factory: EnvFactory,
        distributed_context: DistributedContext,
    ) -> None:
        super().__init__(recipe, settings, env_factory, distributed_context)
        self._replay_buffer = ReplayBuffer(settings.replay)
        self._target_rate = settings.target_rate

    @abstractmethod
    def select_greedy_actions(self, features: Tensor) -> Tensor:
        """Map `features`, [..., feature], to actions, [...]. Each agent uses only its own features."""

    def make_action_function(self, env: VectorEnv) -> ActionFunction:
        return lambda env: self.select_greedy_actions(env.features)

    def build_export_module(self, action_adapter: DiscreteActionAdapter) -> tuple[nn.Module, BundleSpec]:
        return _DeployedSilentActor(self, action_adapter), BundleSpec(**TermsFields.dump_terms(self.message_spec.terms))

    @abstractmethod
    def _select_exploratory_actions(self, features: Tensor, training_progress: float) -> Tensor: ...

    @abstractmethod
    def _compute_loss(self, batch: Batch) -> Tensor: ...

    def _create_target_network[Network: nn.Module](self, network: Network) -> Network:
        """Return a frozen copy of `network`, which moves towards it by `target_rate` after each update."""
        target = copy.deepcopy(network).requires_grad_(False)
        self._online_and_target = network, target
        return target

    def _collect_and_update(self, env: VectorEnv, training_progress: float) -> Metrics:
        settings = self._iteration_settings
        losses = list[float]()
        weights = [parameter.data for parameter in self._online_and_target[0].parameters()]
        target_weights = [parameter.data for parameter in self._online_and_target[1].parameters()]
        for step in range(1, settings.steps + 1):
            with torch.no_grad():
                self._replay_buffer.add_batch(
                    self._step_env(env, self._select_exploratory_actions(env.features, training_progress))
                )
            while len(losses) < settings.updates * step // settings.steps:
                losses.append(
                    self._apply_gradients(0, self._compute_loss(self._replay_buffer.sample_batch(settings.batch)))
                )
                for target_weight, weight in zip(target_weights, weights, strict=True):
                    target_weight.lerp_(weight, self._target_rate)
        return {"loss": float(np.mean(losses))}


class _DeployedSilentActor(nn.Module):
    def __init__(self, trainer: OffPolicyTrainer, action_adapter: DiscreteActionAdapter) -> None:
        super().__init__()
        self.trainer = trainer
        self.action_adapter = action_adapter

    def speak(self, observation: Tensor) -> dict[str, Tensor]:
        return {"send": torch.zeros_like(observation[:, 0]) > 0, "token": observation[:, :0]}

    def act(self, observation: Tensor) -> dict[str, Tensor]:
        actions = self.trainer.select_greedy_actions(self.action_adapter.compute_features(observation))
        return {"goal": self.action_adapter.compute_goals(observation, actions)}
