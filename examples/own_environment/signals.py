"""A PettingZoo environment in which only the scout sees a light, and both must name its colour."""

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv


class Signals(ParallelEnv):
    possible_agents = ["scout", "runner"]

    def observation_space(self, agent):
        return spaces.Box(-1, 1, (1,))

    def action_space(self, agent):
        return spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        self.rng = np.random.default_rng(seed)
        self.step_count = 0
        return self.draw_observations(), {agent: {} for agent in self.agents}

    def step(self, actions):
        reward = sum(action == self.colour for action in actions.values()) / 2
        self.step_count += 1
        rewards = dict.fromkeys(self.agents, reward)
        terminations = dict.fromkeys(self.agents, False)
        truncations = dict.fromkeys(self.agents, self.step_count == 10)
        self.agents = [agent for agent in self.agents if not truncations[agent]]
        return self.draw_observations(), rewards, terminations, truncations, {agent: {} for agent in rewards}

    def draw_observations(self):
        self.colour = self.rng.integers(2)
        return {"scout": np.float32([2 * self.colour - 1]), "runner": np.float32([0])}
