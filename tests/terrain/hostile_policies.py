"""Policies that try to reach the ground, the ceiling and each other."""

import numpy as np

from hil.link.codec import TokenFormat
from hil.policy.interface import Terms


class Swerver:
    """Changes between distant goals and the area's centre at random times."""

    terms = Terms(TokenFormat((8,)))

    def __init__(self, briefing):
        self._rng = np.random.default_rng(0)

    def begin(self, vehicles):
        self._directions = np.zeros((len(vehicles), 3), np.float32)

    def speak(self, observations):
        return np.zeros(len(observations), bool), np.zeros((len(observations), 1), np.float32)

    def act(self, observations, heard):
        is_changed = self._rng.random(len(observations)) < 0.15
        self._directions[is_changed] = self._rng.integers(-1, 2, (is_changed.sum(), 3))
        return 5 * self._directions[:, :2]


class Diver(Swerver):
    """The same with 3D velocities. Even rows always descend, and odd rows mostly climb."""

    terms = Terms(TokenFormat((8,)), action="velocity_3d")

    def act(self, observations, heard):
        horizontal_mps = 10 * super().act(observations, heard)
        up_mps = np.where(np.arange(len(observations)) % 2, 50 * self._directions[:, 2] + 25, -50)
        return np.column_stack((horizontal_mps, up_mps)).astype(np.float32)
