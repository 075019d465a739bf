"""The base class of scripted policies, and functions that pack their tokens."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from firmware_bridge.arrays import BoolArray, Float32Array, FloatArray, IntArray
from hil.link.codec import MAX_CODE_BITS, TokenFormat
from hil.policy.interface import Terms
from hil.tasks.spec import Briefing, Common

RealArray = NDArray[np.floating]


@dataclass(frozen=True)
class Scale:
    """Uniform quantisation of a real value into one field of a token.

    Args:
        low: The value of code 0.
        high: The value of the largest code, 2**bits - 1.
        bits: The width of the field.
    """

    low: float
    high: float
    bits: int

    @property
    def step(self) -> float:
        """The difference between the values of two consecutive codes."""
        return float((self.high - self.low) / (2**self.bits - 1))

    def pack(self, values: RealArray) -> RealArray:
        """Return the nearest code of each value, as floats of the same shape. Values out of range are clipped."""
        return np.asarray(np.rint((np.clip(values, self.low, self.high) - self.low) / self.step))

    def unpack(self, codes: RealArray) -> FloatArray:
        """Return the value of each code, in the same shape."""
        return np.asarray(self.low + codes.astype(float) * self.step)


def count_bits(choices: int) -> int:
    """Return the width of a field that distinguishes `choices` values, at least 1."""
    return max((choices - 1).bit_length(), 1)


class Script:
    """Base class of hand-written policies. See `hil.policy.interface.Policy` for the methods' contract.

    A subclass defines `act`. It transmits nothing unless it also overrides `terms` and `speak`.

    Attributes:
        briefing: The task, scenario, area and rules.
        unit_m: Metres in one map unit.
        vehicles: The zero-based vehicle index of each row, [agent]. Set by `begin`.
        rows: The row indices, from 0, [agent]. Set by `begin`.
    """

    terms = Terms(TokenFormat(()))

    def __init__(self, briefing: Briefing) -> None:
        self.briefing = briefing
        self.unit_m = briefing.area.half_side_m

    def begin(self, vehicles: IntArray) -> None:
        self.vehicles = vehicles
        self.rows = np.arange(len(vehicles))

    def speak(self, observations: Float32Array) -> tuple[BoolArray, Float32Array]:
        return np.zeros(len(observations), bool), np.zeros((len(observations), 0), np.float32)

    def place_scale(self, resolution_m: float) -> Scale:
        """Return a `Scale` for north or east in map units, which covers the area in steps of about `resolution_m`.

        The step is larger where that would take more than `MAX_CODE_BITS` bits.
        """
        reach = self.briefing.area.map_reach
        return Scale(-reach, reach, min(count_bits(math.ceil(2 * reach * self.unit_m / resolution_m)), MAX_CODE_BITS))

    def get_time_s(self, observations: Float32Array) -> float:
        """Return the seconds since the task began, to 0.1 s, from the first row of `observations`."""
        return round(float(1 - observations[0, Common.TIME_LEFT]) * self.briefing.scenario.duration_s, 1)

    def candidates(self, observations: Float32Array) -> tuple[BoolArray, Float32Array]:
        """Extract the task's candidate goals from `observations`.

        Returns:
            Whether each is available, [agent, candidate], and its north and east in map units, [agent, candidate,
            2].
        """
        task = self.briefing.task
        columns = observations[:, task.first_candidate : task.observation_size].reshape(len(observations), -1, 3)
        return columns[..., 0] > 0, columns[..., 1:]

    def compute_distance_m(self, first: RealArray, second: RealArray) -> FloatArray:
        """Return the distance in metres between positions in map units, [..., 2], which are broadcast together."""
        offset = first - second
        return np.asarray(np.sqrt(offset[..., 0] ** 2 + offset[..., 1] ** 2) * self.unit_m)


def position(observations: Float32Array) -> Float32Array:
    """Return each agent's own north and east in map units, [..., 2]."""
    return observations[..., Common.NORTH : Common.EAST + 1]


def get_goal(observations: Float32Array) -> Float32Array:
    """Return each agent's previous goal in map units, [..., 2]."""
    return observations[..., Common.GOAL_NORTH : Common.GOAL_EAST + 1]


def token(*fields: RealArray | IntArray | BoolArray) -> Float32Array:
    """Concatenate field codes, each [agent] or [agent, field], into tokens, [agent, field]."""
    return np.column_stack(fields).astype(np.float32)
