"""A scenario as a PettingZoo parallel environment: one episode of `SwarmVectorEnv`, with values keyed by agent."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from gymnasium import spaces
from pettingzoo import ParallelEnv

from firmware_bridge.arrays import Float32Array
from hil.envs.spaces import build_action_space, build_observation_space
from hil.envs.vector_env import Arrays, SwarmVectorEnv
from hil.errors import InputError
from hil.recording.result import serialize_metrics

type ByAgent = dict[str, Any]

# PettingZoo's `parallel_api_test` requires `reset` to accept these options.
_API_TEST_OPTIONS = {"options": 1}


class SwarmEnv(ParallelEnv):  # type: ignore[misc]
    """One step is one decision, timed as in `SwarmVectorEnv`. All agents share the reward, which adds up to the score.

    Args:
        scenario: A built-in name or the path of a scenario file. Its policy is not loaded.
        token_bits: The width of each token field: 1 to 16 for an unsigned integer, or 32 for a float.
        decision_s: The decision period, in seconds.
        max_age_s: The age at which a token leaves the inbox, in seconds.
        overrides: Scenario keys to replace, such as `link` and `vehicles`, and the other terms of `SwarmVectorEnv`.
    """

    metadata = {"name": "swarm_hil_v2", "render_modes": []}
    render_mode = None

    def __init__(
        self,
        scenario: str | Path,
        *,
        token_bits: Sequence[int] = (8, 8, 8, 8),
        decision_s: float = 1.0,
        max_age_s: float = 6.0,
        **overrides: Any,
    ) -> None:
        env = SwarmVectorEnv(scenario, token_bits=token_bits, decision_s=decision_s, max_age_s=max_age_s, **overrides)
        self._env = env
        self.possible_agents = [f"vehicle_{vehicle_id}" for vehicle_id in range(1, env.agent_count + 1)]
        self.agents: list[str] = []
        self.observation_spaces = {
            agent: build_observation_space(env.briefing, env.terms) for agent in self.possible_agents
        }
        self.action_spaces = {agent: build_action_space(env.briefing, env.terms) for agent in self.possible_agents}
        self.state_space = env.single_state_space

    def observation_space(self, agent: str) -> spaces.Dict:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> spaces.Dict:
        return self.action_spaces[agent]

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[ByAgent, ByAgent]:
        """Start an episode.

        Args:
            seed: The episode's seed. By default it is the previous one plus 1, starting at the scenario's.
            options: Scenario keys to replace in this episode. They must leave the spaces unchanged.
        """
        observations, info = self._env.reset(seed=seed, options=None if options == _API_TEST_OPTIONS else options)
        self.agents = list(self.possible_agents)
        return self._split_observations(observations), self._split_info(info)

    def exchange_messages(self, messages: ByAgent) -> tuple[ByAgent, ByAgent]:
        """Transmit this decision's tokens, before a `step` whose actions hold only `goal`.

        Args:
            messages: For each agent, a dict of `send` and `token`.

        Returns:
            The observations with the inbox that a flight's `act` receives, and infos that hold `source_steps`.
        """
        observations, info = self._env.exchange_messages(**self._stack_actions(messages, ("send", "token")))
        return self._split_observations(observations), self._split_info(info)

    def step(self, actions: ByAgent) -> tuple[ByAgent, ByAgent, ByAgent, ByAgent, ByAgent]:
        """Fly to the next decision. The task's end is a termination, since the remaining time is observed.

        Args:
            actions: For each agent, a dict of `goal`, and optionally `send` and `token` for the next decision.

        Returns:
            Observations, rewards, terminations, truncations and infos. An info holds each measure so far, with None
            where one is undefined, and `source_steps` as in `SwarmVectorEnv.step`.
        """
        has_messages = any("send" in action or "token" in action for action in actions.values())
        batched_actions = self._stack_actions(actions, ("goal", "send", "token") if has_messages else ("goal",))
        observations, rewards, terminations, _, info = self._env.step(batched_actions)
        if terminations[0]:
            self.agents = []
        return (
            self._split_observations(observations),
            dict.fromkeys(self.possible_agents, float(rewards[0])),
            dict.fromkeys(self.possible_agents, bool(terminations[0])),
            dict.fromkeys(self.possible_agents, False),
            self._split_info(info),
        )

    def state(self) -> Float32Array:
        """Return the global state for a central critic, [feature], as in `SwarmVectorEnv.state`."""
        state: Float32Array = self._env.state()[0]
        return state

    def _stack_actions(self, actions: ByAgent, keys: Iterable[str]) -> dict[str, Any]:
        if not self.agents:
            raise InputError("SwarmEnv: no episode is under way. Call reset")
        try:
            return {key: [[actions[agent][key] for agent in self.agents]] for key in keys}
        except KeyError as error:
            raise InputError(f"SwarmEnv: actions: {error} is missing") from error

    def _split_observations(self, observations: Arrays) -> ByAgent:
        return {
            agent: {key: array[0, index] for key, array in observations.items()}
            for index, agent in enumerate(self.possible_agents)
        }

    def _split_info(self, info: Arrays) -> ByAgent:
        measures = serialize_metrics(
            {name: float(array[0]) for name, array in info.items() if name != "source_steps" and name[0] != "_"}
        )
        return {
            agent: {**measures, "source_steps": info["source_steps"][0, index]}
            for index, agent in enumerate(self.possible_agents)
        }
