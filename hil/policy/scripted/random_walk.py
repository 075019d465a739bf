"""Random flight: the lower baseline of every task."""

import numpy as np

from firmware_bridge.arrays import Float32Array, IntArray
from hil.onboard.inbox_view import Heard
from hil.policy.scripted.parts import Script, position

_LEG_ROUNDS = 10


class RandomWalk(Script):
    """Draws a new goal every `_LEG_ROUNDS` decisions. The agent's position keys the draw, so a replay reproduces it."""

    def begin(self, vehicles: IntArray) -> None:
        super().begin(vehicles)
        self._decision_index = 0

    def act(self, observations: Float32Array, heard: Heard) -> Float32Array:
        from hil.draws import Stream, uniforms  # Deferred, so that listing policies does not import Numba.

        if self._decision_index % _LEG_ROUNDS == 0:
            keys = position(observations).copy().view(np.int64)[:, 0] ^ self._decision_index
            self._goals = (2 * uniforms(keys, Stream.ROUTE, 1, 2)[:, 0] - 1).astype(np.float32)
        self._decision_index += 1
        return self._goals
