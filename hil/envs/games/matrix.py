"""QTRAN's single-step matrix games, in which two agents share the payoff of their joint action."""

import numpy as np

from firmware_bridge.arrays import BoolArray, Float32Array, FloatArray, IntArray
from hil.envs.games.game import Spaces

NARROW_PEAK = np.array([[8.0, -12, -12], [-12, 0, 0], [-12, 0, 0]])
"""The 3 by 3 game. Its optimum is surrounded by penalties, so it is not monotonic."""
_FIRST_ACTION, _SECOND_ACTION = np.mgrid[:21, :21]
BROAD_DECOY = np.maximum(
    5 - ((15 - _FIRST_ACTION) / 3) ** 2 - ((5 - _SECOND_ACTION) / 3) ** 2,
    10 - (5 - _FIRST_ACTION) ** 2 - (15 - _SECOND_ACTION) ** 2,
)
"""The 21 by 21 game: a narrow global maximum of 10 at (5, 15), and a broad local maximum of 5 at (15, 5)."""


class MatrixGame:
    def __init__(self, payoffs: FloatArray, world_count: int) -> None:
        self._payoffs = payoffs.astype(np.float32)
        self.spaces = Spaces(2, len(payoffs), (2,))
        self.observations = np.tile(np.eye(2, dtype=np.float32), (world_count, 1, 1))

    def reset(self, worlds: IntArray, seeds: IntArray) -> None:
        """The game has no state. An observation is the agent's one-hot index."""

    def step(self, actions: IntArray) -> tuple[Float32Array, BoolArray, BoolArray]:
        terminated = np.ones(len(actions), bool)
        return self._payoffs[actions[:, :1], actions[:, 1:]].repeat(2, 1), terminated, ~terminated

    def compute_metrics(self) -> dict[str, FloatArray]:
        return {}
