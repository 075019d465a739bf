"""The environment interface of the methods with discrete actions. Tensors are [env, agent, ...]."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from firmware_bridge.arrays import BoolArray, Float32Array, FloatArray, IntArray
from hil.envs.games.game import Spaces
from hil.link.codec import FLOAT_BITS, TokenFormat
from hil.onboard.inbox_view import Heard
from hil.policy.interface import Terms
from hil.training.batches import Batch

type SeedSource = Callable[[int], IntArray]
"""Returns the seeds of the given number of new episodes."""


@dataclass(frozen=True)
class MessageSpec:
    terms: Terms
    """The deployed token, which is what the link bills."""
    source_size: int = 0
    """The number of encoder inputs that follow the token unbilled, so that an update can encode it again."""

    @property
    def extended_terms(self) -> Terms:
        """The terms of the whole payload: the token's fields and the encoder's inputs, all as floats."""
        field_count = len(self.terms.token.bits) + self.source_size
        return replace(self.terms, token=TokenFormat((FLOAT_BITS,) * field_count))


class VectorEnv(ABC):
    """At each decision: read `features`, optionally call `exchange_messages`, and call `step`.

    An episode that ends is reset within the same `step`.
    """

    features: Tensor
    """The current observations, [env, agent, feature]."""

    def __init__(self, spaces: Spaces, num_envs: int, device: torch.device) -> None:
        self.spaces = spaces
        self.num_envs = num_envs
        self.device = device
        self.lost = torch.zeros(num_envs, spaces.agents, dtype=torch.bool, device=device)
        """The agents that have failed, and never transmit."""
        self._finished_episodes: list[dict[str, FloatArray]] = []
        self._episode_returns = np.zeros(num_envs)
        self._episode_steps = np.zeros(num_envs)

    def exchange_messages(self, sending: Tensor, tokens: Tensor) -> tuple[Tensor, ...]:
        """Transmit this decision's tokens.

        Args:
            sending: Whether each agent transmits, [env, agent].
            tokens: Each agent's payload, [env, agent, field], in the format of `MessageSpec.extended_terms`.

        Returns:
            The inbox, as the fields of `Heard`, [env * agent, neighbour, ...].
        """
        sending = sending & ~self.lost
        inbox = self._exchange_messages(sending.flatten().cpu().numpy(), tokens.flatten(0, 1).cpu().numpy())
        return tuple(map(self._to_tensor, inbox))

    def step(self, actions: Tensor) -> Batch:
        """Apply the action indices, [env, agent].

        Returns:
            The transition: `features`, `actions`, `rewards`, `next_features` (before any reset), and for each env
            `terminated` and `ended` (terminated or truncated).
        """
        rewards, terminated, truncated = self._step_envs(actions)
        ended = terminated | truncated
        transition = {
            "features": self.features,
            "actions": actions,
            "next_features": self._get_features(),
            "rewards": self._to_tensor(rewards.copy()),
            "terminated": self._to_tensor(terminated.copy()),
            "ended": self._to_tensor(ended),
        }
        self._episode_returns += rewards.mean(1)
        self._episode_steps += 1
        if ended.any():
            self._restart_episodes(np.flatnonzero(ended))
            self.features = self._get_features()
        else:
            self.features = transition["next_features"]
        return transition

    def take_episodes(self) -> dict[str, FloatArray]:
        """Return and clear the metrics of the finished episodes, [episode], with the `env_index` of each."""
        records = self._finished_episodes
        self._finished_episodes = []
        if not records:
            return {}
        return {name: np.concatenate([record[name] for record in records]) for name in records[0]}

    def _restart_episodes(self, env_indices: IntArray) -> None:
        metrics = {"return": self._episode_returns, "steps": self._episode_steps, **self._compute_metrics()}
        record = {name: values[env_indices] for name, values in metrics.items()}
        self._finished_episodes.append({"env_index": env_indices.astype(float), **record})
        self._episode_returns[env_indices] = 0
        self._episode_steps[env_indices] = 0
        self._reset_envs(env_indices)

    def _to_tensor(self, array: NDArray[Any]) -> Tensor:
        return torch.from_numpy(array).to(self.device)

    @abstractmethod
    def _exchange_messages(self, sending: BoolArray, tokens: Float32Array) -> Heard: ...

    @abstractmethod
    def _step_envs(self, actions: Tensor) -> tuple[Float32Array, BoolArray, BoolArray]:
        """Return the rewards, [env, agent], and whether each episode is terminated and truncated."""

    @abstractmethod
    def _get_features(self) -> Tensor: ...

    @abstractmethod
    def _compute_metrics(self) -> dict[str, FloatArray]: ...

    @abstractmethod
    def _reset_envs(self, env_indices: IntArray) -> None: ...
