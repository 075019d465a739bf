"""`SwarmVectorEnv` for trainers: tokens that carry their encoder inputs, tensors, and discrete actions."""

import math
from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor, nn

from firmware_bridge.arrays import BoolArray, Float32Array, FloatArray, IntArray
from hil.envs.games.game import Spaces
from hil.envs.vector_env import SwarmVectorEnv
from hil.onboard.inbox_view import Heard
from hil.policy.manifest import TermsFields
from hil.tasks.spec import Briefing, Common, Task
from hil.training.algorithms.settings import StepActions
from hil.training.networks.features import POSITION, UNIT_HM, compute_continuous_features, get_candidates
from hil.training.networks.layers import gather_rows
from hil.training.vector_envs.base import MessageSpec, SeedSource, VectorEnv


def create_training_env(briefing: Briefing, message_spec: MessageSpec, num_envs: int) -> SwarmVectorEnv:
    """Return an environment that carries the whole payload of `message_spec`, and bills only its token."""
    return SwarmVectorEnv(
        briefing,
        num_envs,
        billed_token_bytes=message_spec.terms.token.size,
        include_landing=False,
        **TermsFields.dump_terms(message_spec.extended_terms),
    )


class DiscreteActionAdapter(nn.Module):
    """Converts a task's observation to features, and a discrete action to a goal. It is exported in the bundle.

    The actions are the task's candidate goals, followed by a ring of steps. In a task without notices the steps start
    from the first candidate, and otherwise from the vehicle. A candidate that is not offered means holding position.
    """

    ring: Tensor
    """The steps, [direction, 2], north and east in hundreds of metres."""

    def __init__(self, task: Task, step_actions: StepActions) -> None:
        super().__init__()
        self.task = task
        angles = torch.arange(step_actions.directions) * (2 * math.pi / step_actions.directions)
        self.register_buffer("ring", torch.stack((angles.cos(), angles.sin()), 1) * step_actions.step_m / 100)

    def build_spaces(self, agent_count: int) -> Spaces:
        """The feature slices are position, velocity, the other common columns, the task's own, and the candidates."""
        candidate_count = len(self.task.candidates)
        slice_sizes = 2, 2, len(Common) - 4, len(self.task.columns), 3 * candidate_count
        return Spaces(agent_count, candidate_count + len(self.ring), tuple(size for size in slice_sizes if size))

    def compute_features(self, observations: Tensor) -> Tensor:
        return compute_continuous_features(self.task, observations)

    def compute_goals(self, observations: Tensor, actions: Tensor) -> Tensor:
        """Map observations, [agent, column], and action indices, [agent], to goals in map units, [agent, 2]."""
        is_offered, candidates = get_candidates(self.task, observations)
        position = observations[:, None, POSITION]
        candidates = torch.where(is_offered[..., None], candidates, position)
        ring_centre = candidates[:, :1] if self.task.candidates and not self.task.gives_notices else position
        ring_goals = ring_centre + self.ring / observations[:, None, UNIT_HM]
        return gather_rows(torch.cat((candidates, ring_goals), 1), actions)


class DroneVectorEnv(VectorEnv):
    """A drone task with discrete actions. The team's reward is the increase in a weighted sum of its measures.

    Args:
        briefing: The scenario.
        action_adapter: Converts observations and actions. Its device is the environment's.
        reward_weights: The weight of each of the task's measures.
        message_spec: The payload and the decision period.
        num_envs: The number of parallel episodes, which all start and end together.
        seed_source: Gives the seeds of new episodes.
    """

    def __init__(
        self,
        briefing: Briefing,
        action_adapter: DiscreteActionAdapter,
        reward_weights: Mapping[str, float],
        message_spec: MessageSpec,
        num_envs: int,
        seed_source: SeedSource,
    ) -> None:
        super().__init__(action_adapter.build_spaces(briefing.scenario.vehicles), num_envs, action_adapter.ring.device)
        self._env = create_training_env(briefing, message_spec, num_envs)
        self._action_adapter = action_adapter
        self._seed_source = seed_source
        # Scaled by the episode's length, so that one step's reward is near 1 for any duration.
        decision_count = briefing.scenario.duration_s / message_spec.terms.decision_s
        self._reward_weights = {name: weight * decision_count for name, weight in reward_weights.items()}
        self._reset_envs(np.arange(num_envs))
        self.features = self._get_features()

    def _reset_envs(self, env_indices: IntArray) -> None:
        self._observations, self._info = self._env.reset(seed=self._seed_source(self.num_envs))
        self._accrued_rewards: FloatArray = np.zeros(self.num_envs)

    def _exchange_messages(self, sending: BoolArray, tokens: Float32Array) -> Heard:
        env = self._env
        observations, _ = env.exchange_messages(env.unflatten_agents(sending), env.unflatten_agents(tokens))
        return Heard._make(env.flatten_agents(observations[key]) for key in Heard._fields)

    def _step_envs(self, actions: Tensor) -> tuple[Float32Array, BoolArray, BoolArray]:
        env = self._env
        goals = self._action_adapter.compute_goals(self._get_observation_rows(), actions.flatten()).cpu().numpy()
        self._observations, _, terminated, truncated, self._info = env.step({"goal": env.unflatten_agents(goals)})
        measures = env.compute_accrued_measure(np.nan_to_num([self._info[name] for name in self._reward_weights]))
        accrued_rewards = measures.T @ list(self._reward_weights.values())
        team_rewards = (accrued_rewards - self._accrued_rewards).astype(np.float32)
        self._accrued_rewards = accrued_rewards
        return team_rewards[:, None].repeat(self.spaces.agents, 1), terminated, truncated

    def _get_features(self) -> Tensor:
        features = self._action_adapter.compute_features(self._get_observation_rows())
        return features.view(self.num_envs, self.spaces.agents, -1)

    def _get_observation_rows(self) -> Tensor:
        return self._to_tensor(self._env.flatten_agents(self._observations["observation"]))

    def _compute_metrics(self) -> dict[str, FloatArray]:
        return {name: self._info[name] for name in ("score", "bytes_on_air", "collisions")}
