"""Cooperative navigation: three agents cover three landmarks. It steps as `simple_spread` of the mpe2 package does."""

import math

import numpy as np

from firmware_bridge.arrays import BoolArray, Float32Array, FloatArray, IntArray
from firmware_bridge.jit import jit_compile
from hil.draws import Stream, uniforms
from hil.envs.games.game import Spaces

_AGENT_COUNT = 3
_EPISODE_STEPS = 25
_STEP_S = 0.1
_DAMPING = 0.25
_ACTION_IMPULSES = 5 * _STEP_S * np.array([(0.0, 0), (-1, 0), (1, 0), (0, -1), (0, 1)])
_CONTACT_DISTANCE = 0.3
_CONTACT_FORCE = 100.0
_CONTACT_MARGIN = 1e-3
_COVER_DISTANCE = 0.1
_CUTOFF_MARGINS = 30  # Beyond this many margins, the softplus term is below floating-point precision.
_CUTOFF_DISTANCE = _CONTACT_DISTANCE + _CUTOFF_MARGINS * _CONTACT_MARGIN
_LOCAL_REWARD_RATIO = 0.5
POSITIONS = 0
LANDMARKS = _AGENT_COUNT
VELOCITIES = 2 * _AGENT_COUNT
"""The first rows of each in `bodies`."""


class Navigation:
    spaces = Spaces(_AGENT_COUNT, len(_ACTION_IMPULSES), (2, 2, 2 * _AGENT_COUNT, 4 * (_AGENT_COUNT - 1)))
    """Velocity, position, landmarks, and teammates with their messages, which are always zero."""

    def __init__(self, world_count: int) -> None:
        # The world axis is contiguous in memory, so that the compiler can vectorise over it.
        self._bodies = np.zeros((3 * _AGENT_COUNT, 2, world_count))
        self._observations = np.zeros((_AGENT_COUNT, self.spaces.features, world_count), np.float32)
        self._rewards = np.zeros((_AGENT_COUNT, world_count), np.float32)
        self._terminated = np.zeros(world_count, bool)
        self._steps, self._collisions = np.zeros((2, world_count), np.int64)
        self.bodies = self._bodies.transpose(2, 0, 1)
        self.observations = self._observations.transpose(2, 0, 1)

    def reset(self, worlds: IntArray, seeds: IntArray) -> None:
        self.bodies[worlds, :VELOCITIES] = 2 * uniforms(seeds, Stream.PLACES.value, VELOCITIES, 2) - 1
        self.bodies[worlds, VELOCITIES:] = 0
        self._steps[worlds] = 0
        self._collisions[worlds] = 0
        _write_observations(self._bodies, self._observations)

    def step(self, actions: IntArray) -> tuple[Float32Array, BoolArray, BoolArray]:
        if actions.shape != self._rewards.T.shape or actions.view(np.uint64).max() >= len(_ACTION_IMPULSES):
            raise ValueError(f"actions should have the shape {self._rewards.T.shape}, and be from 0 to 4")
        _move_agents(self._bodies, actions)
        _compute_rewards(self._bodies, self._rewards, self._collisions)
        _write_observations(self._bodies, self._observations)
        self._steps += 1
        return self._rewards.T, self._terminated, self._steps >= _EPISODE_STEPS

    def compute_metrics(self) -> dict[str, FloatArray]:
        """A completion ends with an agent on every landmark. A collision is one pair touching in one step."""
        offsets = self.bodies[:, :LANDMARKS, None] - self.bodies[:, None, LANDMARKS:VELOCITIES]
        covered = np.linalg.norm(offsets, axis=-1).min(1) < _COVER_DISTANCE
        return {"completions": covered.all(1).astype(float), "collisions": self._collisions.astype(float)}


@jit_compile
def _write_observations(bodies: FloatArray, observations: Float32Array) -> None:
    for agent in range(_AGENT_COUNT):
        for axis in range(2):
            position = bodies[agent, axis]
            velocity = bodies[VELOCITIES + agent, axis]
            observation = observations[agent]
            for world in range(len(position)):
                observation[axis, world] = velocity[world]
                observation[2 + axis, world] = position[world]
            for slot in range(2 * _AGENT_COUNT - 1):  # The landmarks, then the other agents.
                other = slot - _AGENT_COUNT
                other_position = bodies[LANDMARKS + slot if other < 0 else other + (other >= agent), axis]
                for world in range(len(position)):
                    observation[4 + 2 * slot + axis, world] = other_position[world] - position[world]


@jit_compile
def _compute_squared_distance(bodies: FloatArray, world: int, first: int, second: int) -> float:
    dx = bodies[first, 0, world] - bodies[second, 0, world]
    dy = bodies[first, 1, world] - bodies[second, 1, world]
    return float(dx * dx + dy * dy)


@jit_compile
def _compute_contact_impulse(distance: float) -> float:
    """Return the velocity change in one step, per unit of the offset between two agents at `distance`."""
    depth = abs(_CONTACT_DISTANCE - distance) / _CONTACT_MARGIN
    softplus = _CONTACT_MARGIN * math.log1p(math.exp(-depth)) if depth < _CUTOFF_MARGINS else 0.0
    return _CONTACT_FORCE * _STEP_S * (max(_CONTACT_DISTANCE - distance, 0.0) + softplus) / distance


@jit_compile
def _move_agents(bodies: FloatArray, actions: IntArray) -> None:
    world_count = len(actions)
    impulses = np.empty((_AGENT_COUNT, 2, world_count))
    for agent in range(_AGENT_COUNT):
        for world in range(world_count):
            action = np.uint64(actions[world, agent])
            impulses[agent, 0, world] = _ACTION_IMPULSES[action, 0]
            impulses[agent, 1, world] = _ACTION_IMPULSES[action, 1]
        for other in range(agent):
            for world in range(world_count):
                if _compute_squared_distance(bodies, world, agent, other) < _CUTOFF_DISTANCE * _CUTOFF_DISTANCE:
                    contact_impulse = _compute_contact_impulse(
                        math.sqrt(_compute_squared_distance(bodies, world, agent, other))
                    )
                    for axis in range(2):
                        impulse = contact_impulse * (bodies[agent, axis, world] - bodies[other, axis, world])
                        impulses[agent, axis, world] += impulse
                        impulses[other, axis, world] -= impulse
    for agent in range(_AGENT_COUNT):
        for axis in range(2):
            position = bodies[agent, axis]
            velocity = bodies[VELOCITIES + agent, axis]
            for world in range(world_count):
                position[world] += velocity[world] * _STEP_S
                velocity[world] = velocity[world] * (1 - _DAMPING) + impulses[agent, axis, world]


@jit_compile
def _compute_rewards(bodies: FloatArray, rewards: Float32Array, collisions: IntArray) -> None:
    shared_rewards = np.zeros(len(collisions))
    for landmark in range(LANDMARKS, VELOCITIES):
        for world in range(len(shared_rewards)):
            min_squared = min(
                _compute_squared_distance(bodies, world, 0, landmark),
                _compute_squared_distance(bodies, world, 1, landmark),
            )
            shared_rewards[world] -= (1 - _LOCAL_REWARD_RATIO) * math.sqrt(
                min(min_squared, _compute_squared_distance(bodies, world, 2, landmark))
            )
    for agent in range(_AGENT_COUNT):
        next_agent = (agent + 1) % _AGENT_COUNT
        previous_agent = (agent + 2) % _AGENT_COUNT
        for world in range(len(shared_rewards)):
            contact_count = 1 * (
                _compute_squared_distance(bodies, world, agent, next_agent) < _CONTACT_DISTANCE * _CONTACT_DISTANCE
            )
            collisions[world] += contact_count
            contact_count += (
                _compute_squared_distance(bodies, world, agent, previous_agent) < _CONTACT_DISTANCE * _CONTACT_DISTANCE
            )
            rewards[agent, world] = shared_rewards[world] - _LOCAL_REWARD_RATIO * contact_count
