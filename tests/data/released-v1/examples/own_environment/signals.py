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
        self.agents, self.random, self.steps = list(self.possible_agents), np.random.default_rng(seed), 0
        return self.shine(), {agent: {} for agent in self.agents}

    def step(self, actions):
        reward, self.steps = sum(action == self.colour for action in actions.values()) / 2, self.steps + 1
        rewards, ended, timed_out = (dict.fromkeys(self.agents, each) for each in (reward, False, self.steps == 10))
        self.agents = [agent for agent in self.agents if not timed_out[agent]]
        return self.shine(), rewards, ended, timed_out, {agent: {} for agent in rewards}

    def shine(self):
        self.colour = self.random.integers(2)
        return {"scout": np.float32([2 * self.colour - 1]), "runner": np.float32([0])}
