"""A PettingZoo parallel environment as a `Game`. Its worlds are stepped sequentially."""

from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

from firmware_bridge.arrays import BoolArray, Float32Array, FloatArray, IntArray
from hil.envs.games.game import Spaces
from hil.errors import InputError

MAX_AGENTS = 64
MAX_FEATURES = 4096
MAX_ACTIONS = 1024
MAX_STEPS = 10_000


class PettingZooAdapter:
    """Converts between an environment's dicts and arrays. Agents share weights, so each also observes its index.

    Args:
        environment: A `ParallelEnv` with discrete actions and observations of a fixed size.
        error_context: The prefix of error messages: the file and field that name the environment.
    """

    def __init__(self, environment: Any, error_context: str) -> None:
        if not isinstance(environment, ParallelEnv):
            raise InputError(f"{error_context}: should give a PettingZoo ParallelEnv, not {type(environment).__name__}")
        self.names = list(environment.possible_agents)
        self._observation_spaces = [environment.observation_space(name) for name in self.names]
        self._action_spaces = [environment.action_space(name) for name in self.names]
        if unsupported := next(
            (space for space in self._action_spaces if not isinstance(space, spaces.Discrete)), None
        ):
            raise InputError(
                f"{error_context}: has the action space {unsupported}, and these methods need Discrete. Wrap it"
            )
        if not all(space.is_np_flattenable for space in self._observation_spaces):
            raise InputError(f"{error_context}: has observations of no fixed size. Wrap it")
        largest_space = max(self._observation_spaces, key=spaces.flatdim)
        parts = largest_space.values() if isinstance(largest_space, spaces.Dict) else [largest_space]
        slices = *map(spaces.flatdim, parts), len(self.names)
        self.spaces = Spaces(len(self.names), max(int(space.n) for space in self._action_spaces), slices)
        limits = {"agents": MAX_AGENTS, "features": MAX_FEATURES, "actions": MAX_ACTIONS}
        for dimension, limit in limits.items():
            if getattr(self.spaces, dimension) > limit:
                raise InputError(
                    f"{error_context}: has {getattr(self.spaces, dimension):,} {dimension}, and the limit is {limit:,}"
                )

    def encode_observations(self, observations: dict[Any, Any]) -> Float32Array:
        """Return [agent, feature]. The row of an agent that is not in `observations` is zero."""
        rows = np.zeros((self.spaces.agents, self.spaces.features), np.float32)
        for row, (name, space) in enumerate(zip(self.names, self._observation_spaces, strict=True)):
            if name in observations:
                rows[row, : spaces.flatdim(space)] = np.asarray(spaces.flatten(space, observations[name]))
                rows[row, row - len(self.names)] = 1
        return rows

    def decode_actions(self, choices: IntArray, observations: dict[Any, Any]) -> dict[Any, int]:
        """Return actions by agent name. A choice out of range or outside `action_mask` becomes the first legal
        action.
        """
        actions = {}
        for name, space, choice in zip(self.names, self._action_spaces, choices.tolist(), strict=True):
            if name in observations:
                observation = observations[name]
                action_mask = np.ones(space.n)
                if isinstance(observation, dict):
                    action_mask = observation.get("action_mask", action_mask)
                is_legal = choice < space.n and action_mask[choice]
                actions[name] = int(space.start + (choice if is_legal else np.argmax(action_mask)))
        return actions


class PettingZooGame:
    def __init__(self, make_environment: Callable[[], Any], error_context: str, world_count: int) -> None:
        self._environments = [make_environment() for _ in range(world_count)]
        self._error_context = error_context
        self._adapter = PettingZooAdapter(self._environments[0], error_context)
        self.spaces = self._adapter.spaces
        self.observations = np.zeros((world_count, self.spaces.agents, self.spaces.features), np.float32)
        self._last_observations: list[dict[Any, Any]] = [{} for _ in range(world_count)]
        self._steps = np.zeros(world_count, np.int64)

    def reset(self, worlds: IntArray, seeds: IntArray) -> None:
        for world, seed in zip(worlds.tolist(), seeds.tolist(), strict=True):
            self._store_observations(world, self._environments[world].reset(seed=seed % 2**32)[0])
        self._steps[worlds] = 0

    def step(self, actions: IntArray) -> tuple[Float32Array, BoolArray, BoolArray]:
        rewards = np.zeros(actions.shape, np.float32)
        ended, truncated = np.zeros((2, len(actions)), bool)
        for world, environment in enumerate(self._environments):
            live_observations = {name: self._last_observations[world][name] for name in environment.agents}
            observations, agent_rewards, _, truncations, _ = environment.step(
                self._adapter.decode_actions(actions[world], live_observations)
            )
            self._store_observations(world, observations)
            rewards[world] = [agent_rewards.get(name, 0) for name in self._adapter.names]
            ended[world] = not environment.agents
            truncated[world] = any(truncations.values())
        if not (np.isfinite(rewards).all() and np.isfinite(self.observations).all()):
            raise InputError(f"{self._error_context}: gave a reward or an observation that is not finite")
        self._steps += 1
        return rewards, ended & ~truncated, (ended & truncated) | (self._steps >= MAX_STEPS)

    def compute_metrics(self) -> dict[str, FloatArray]:
        return {}

    def _store_observations(self, world: int, observations: dict[Any, Any]) -> None:
        self._last_observations[world] = observations
        self.observations[world] = self._adapter.encode_observations(observations)


class StubEnv:
    """A `Game` of one world with no dynamics, for an environment that the caller steps."""

    def __init__(self, spaces: Spaces) -> None:
        self.spaces = spaces
        self.observations = np.zeros((1, spaces.agents, spaces.features), np.float32)

    def reset(self, worlds: IntArray, seeds: IntArray) -> None:
        """The stub has no state, and its episode never ends."""

    def step(self, actions: IntArray) -> tuple[Float32Array, BoolArray, BoolArray]:
        return np.zeros(actions.shape, np.float32), np.zeros(1, bool), np.zeros(1, bool)

    def compute_metrics(self) -> dict[str, FloatArray]:
        return {}
