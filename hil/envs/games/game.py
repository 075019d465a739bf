"""The interface between a game and a trainer."""

from typing import NamedTuple, Protocol

from firmware_bridge.arrays import BoolArray, Float32Array, FloatArray, IntArray


class Spaces(NamedTuple):
    """The number of agents, the number of discrete actions per agent, and the observation's layout."""

    agents: int
    actions: int
    slices: tuple[int, ...]
    """The sizes of the observation's consecutive slices."""

    @property
    def features(self) -> int:
        return sum(self.slices)


class Game(Protocol):
    """A batch of worlds, constructed with their number. Returned arrays can be overwritten by the next step."""

    spaces: Spaces
    observations: Float32Array
    """[world, agent, feature], updated in place by `reset` and `step`."""

    def reset(self, worlds: IntArray, seeds: IntArray) -> None:
        """Start a new episode in the worlds with the indices `worlds`, each with its element of `seeds`."""

    def step(self, actions: IntArray) -> tuple[Float32Array, BoolArray, BoolArray]:
        """Apply `actions`, [world, agent]. Return rewards, [world, agent], and terminated and truncated, [world]."""

    def compute_metrics(self) -> dict[str, FloatArray]:
        """Return the metrics of each world's current episode, [world]."""
