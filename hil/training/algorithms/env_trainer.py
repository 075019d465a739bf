"""The base of the methods with discrete actions: their training environment, evaluation and export."""

import math
from abc import abstractmethod
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from firmware_bridge.arrays import FloatArray, IntArray
from hil.link.codec import TokenFormat
from hil.policy.interface import Terms
from hil.policy.manifest import BundleSpec
from hil.training.algorithms.settings import IterationSettings
from hil.training.batches import Batch
from hil.training.curriculum import sample_training_seeds
from hil.training.distributed import DistributedContext
from hil.training.recipe import Recipe
from hil.training.trainer import Metrics, Trainer
from hil.training.vector_envs.base import MessageSpec, VectorEnv
from hil.training.vector_envs.drones import DiscreteActionAdapter
from hil.training.vector_envs.factory import EnvFactory

type ActionFunction = Callable[[VectorEnv], Tensor]
"""Exchanges one decision's messages, if the policy has any, and returns the action indices, [env, agent]."""


class EnvTrainer(Trainer):
    """Trains in one `VectorEnv`, whose episodes continue from one iteration to the next.

    Args:
        recipe: Gives the seed and the decision period.
        settings: The recipe's section for this method.
        env_factory: Creates the training and evaluation environments.
        distributed_context: The processes, which divide `settings.num_envs` between them.
    """

    def __init__(
        self,
        recipe: Recipe,
        settings: IterationSettings,
        env_factory: EnvFactory,
        distributed_context: DistributedContext,
    ) -> None:
        super().__init__(recipe.seed, settings.rounds, distributed_context)
        self.env_factory = env_factory
        self.spaces = env_factory.spaces
        self.message_spec = MessageSpec(Terms(TokenFormat(()), recipe.decision_s, 0))
        """Empty, unless a method that communicates replaces it."""
        self.provenance = {"recipe": recipe.dump_provenance(), **env_factory.provenance}
        self._iteration_settings = settings
        self._env: VectorEnv | None = None

    @abstractmethod
    def make_action_function(self, env: VectorEnv) -> ActionFunction:
        """Return the trained policy, without exploration, and with any recurrent state sized for `env`."""

    @abstractmethod
    def _collect_and_update(self, env: VectorEnv, training_progress: float) -> Metrics:
        """Run one iteration. `training_progress` is the fraction of the iterations that have finished."""

    def build_export_module(self, action_adapter: DiscreteActionAdapter) -> tuple[nn.Module, BundleSpec]:
        """Return the module with `speak` and `act` to export, and its bundle's description."""
        raise NotImplementedError

    def finish_training(self) -> None:
        """Called after the last iteration, and before `make_action_function` or `build_export_module`."""

    def create_evaluation_env(self, episode_count: int, first_seed: int = 0) -> VectorEnv:
        def list_seeds(count: int) -> IntArray:
            return first_seed + np.arange(count)

        return self.env_factory.create_env(
            self.message_spec, episode_count, list_seeds, self.distributed_context.device
        )

    def _train_iteration(self, iteration: int, rng: np.random.Generator) -> Metrics:
        settings = self._iteration_settings
        self._rng = rng
        if self._env is None:
            num_envs = math.ceil(settings.num_envs / self.distributed_context.world_size)
            device = self.distributed_context.device
            self._env = self.env_factory.create_env(self.message_spec, num_envs, self._sample_seeds, device)
        training_progress = iteration / self.iteration_count
        self._set_learning_rate(settings.learning_rate, training_progress)
        metrics = self._collect_and_update(self._env, training_progress)
        episodes = self._env.take_episodes()
        return metrics | {name: float(values.mean()) for name, values in episodes.items() if name != "env_index"}

    def _sample_seeds(self, count: int) -> IntArray:
        return sample_training_seeds(self._rng, count)

    def _step_env(self, env: VectorEnv, actions: Tensor) -> Batch:
        transition = env.step(actions)
        return transition | {"rewards": transition["rewards"] * self._iteration_settings.reward_scale}


@torch.no_grad()
def evaluate_policy(env: VectorEnv, select_actions: ActionFunction) -> dict[str, FloatArray]:
    """Return the metrics of each environment's first episode. Counting later ones would favour short episodes."""
    has_ended = torch.zeros(env.num_envs, dtype=torch.bool, device=env.device)
    while not has_ended.all():
        has_ended |= env.step(select_actions(env))["ended"]
    episodes = env.take_episodes()
    _, first_indices = np.unique(episodes.pop("env_index"), return_index=True)
    return {name: values[first_indices] for name, values in episodes.items()}


def sample_random_actions(env: VectorEnv) -> Tensor:
    return torch.randint(env.spaces.actions, env.features.shape[:2], device=env.device)
