"""SchedNet's predator and prey: on a walled grid, all four predators must see a randomly moving prey at once."""

import numpy as np

from firmware_bridge.arrays import BoolArray, Float32Array, FloatArray, IntArray
from firmware_bridge.jit import jit_compile
from hil.draws import Stream, uniform, uniforms
from hil.envs.games.game import Spaces

_GRID_SIZE = 7
_MAX_STEPS = 500
_STEP_COST = 0.1
_SIGHT_RADII = np.array([2, 1, 1, 1])
_PREY = len(_SIGHT_RADII)  # The prey's index in `cells`, which is also the number of predators.
_MOVES = np.array([(0, 0), (1, 0), (-1, 0), (0, 1), (0, -1)])
_SEES_PREY = 2
HAS_SEEN = 3
_LAST_OFFSET = 4
_IDENTITY = 6


class Predators:
    spaces = Spaces(len(_SIGHT_RADII), len(_MOVES), (2, 4, len(_SIGHT_RADII)))
    """The own cell; whether the prey is and was visible, and its last offset; and the one-hot predator index."""

    def __init__(self, world_count: int) -> None:
        self.cells = np.zeros((world_count, _PREY + 1, 2), np.int64)
        self.lost = np.zeros((world_count, _PREY), bool)
        """[world, predator]. A lost predator is off the grid, and is excluded from the capture condition."""
        self.observations = np.zeros((world_count, _PREY, self.spaces.features), np.float32)
        self._seeds, self._steps = np.zeros((2, world_count), np.int64)

    def reset(self, worlds: IntArray, seeds: IntArray) -> None:
        cell_indices = uniforms(seeds, Stream.PLACES, 1, _GRID_SIZE**2)[:, 0].argsort(1)[:, : _PREY + 1]
        self.cells[worlds] = np.stack(np.divmod(cell_indices, _GRID_SIZE), -1)
        self._seeds[worlds] = seeds
        self._steps[worlds] = 0
        self.observations[worlds, :, :_IDENTITY] = 0
        self.observations[worlds, :, _IDENTITY:] = np.eye(_PREY)
        _write_observations(self.cells, self.observations)

    def step(self, actions: IntArray) -> tuple[Float32Array, BoolArray, BoolArray]:
        _move_agents(self.cells, _MOVES[actions], self.lost, self._seeds, self._steps)
        _write_observations(self.cells, self.observations)
        self._steps += 1
        caught = np.all((self.observations[..., _SEES_PREY] > 0) | self.lost, axis=1)
        rewards = np.where(caught, 1, -_STEP_COST).astype(np.float32)[:, None].repeat(_PREY, 1)
        return rewards, caught, self._steps >= _MAX_STEPS

    def compute_metrics(self) -> dict[str, FloatArray]:
        return {}


@jit_compile
def _move_agents(cells: IntArray, moves: IntArray, lost: BoolArray, seeds: IntArray, steps: IntArray) -> None:
    """Move the predators in order, and then the prey. A wall or an occupied cell blocks a move."""
    for world in range(len(cells)):
        prey_move = _MOVES[int(len(_MOVES) * uniform(seeds[world], Stream.ROUTE, 0, 0, steps[world]))]
        for mover in range(_PREY + 1):
            move = prey_move if mover == _PREY else moves[world, mover]
            row = cells[world, mover, 0] + move[0]
            column = cells[world, mover, 1] + move[1]
            is_free = 0 <= row < _GRID_SIZE and 0 <= column < _GRID_SIZE
            for other in range(_PREY + 1):
                is_occupied = cells[world, other, 0] == row and cells[world, other, 1] == column
                is_free &= not is_occupied or (other < _PREY and lost[world, other])
            if is_free:
                cells[world, mover, 0] = row
                cells[world, mover, 1] = column


@jit_compile
def _write_observations(cells: IntArray, observations: Float32Array) -> None:
    for world in range(len(cells)):
        for predator in range(_PREY):
            observation = observations[world, predator]
            predator_cell = cells[world, predator]
            prey_cell = cells[world, _PREY]
            observation[_SEES_PREY] = (
                max(abs(prey_cell[0] - predator_cell[0]), abs(prey_cell[1] - predator_cell[1]))
                <= _SIGHT_RADII[predator]
            )
            for axis in range(2):
                observation[axis] = predator_cell[axis] / (_GRID_SIZE // 2) - 1
                if observation[_SEES_PREY]:
                    observation[HAS_SEEN] = 1
                    observation[_LAST_OFFSET + axis] = (prey_cell[axis] - predator_cell[axis]) / 2
