"""The features of the agent itself, which the `speak` and `act` graphs both take."""

import math

import numpy as np

from firmware_bridge.arrays import Float32Array, FloatArray, RecordArray
from firmware_bridge.jit import jit_compile
from hil.onboard.target_table import make_float_dtype
from hil.tasks.spec import Common, Notice

SAME_GOAL_HM = 0.05  # Two goals within this many hectometres are the same goal.
AGENT_STATE = make_float_dtype(
    "elapsed_s",
    "quiet_s",  # Time since the agent last transmitted.
    "has_sent",
    "since_received_s",  # The age of the newest token that it has received.
    "has_received",
    "candidate",  # The index of the task's candidate goal that it last chose.
    "since_claim_s",  # Time since its claim changed.
)
OWN_FEATURE_COUNT = 9
_NOTICE_COLUMNS = len(Notice)


@jit_compile
def write_values(features: Float32Array, start: int, values: tuple[float, ...]) -> int:
    """Write `values` into `features` from index `start`, and return the next index."""
    for index in range(len(values)):
        features[start + index] = values[index]
    return start + len(values)


@jit_compile
def write_recency(features: Float32Array, start: int, seconds: tuple[float, ...]) -> int:
    """Like `write_values`, but map each duration to an exponential decay from 1 towards 0."""
    for index in range(len(seconds)):
        features[start + index] = math.exp(-0.25 * min(seconds[index], 60.0))
    return start + len(seconds)


@jit_compile
def is_eligible_goal(slot: np.void, settings: np.void) -> bool:
    """Whether the agent may fly to the slot. A fixed site, such as a depot, is eligible even when its need is 0."""
    return bool((slot["used"] if settings["uses_sites"] else slot["need"]) * (1 - slot["ineligible"]) > 0)


@jit_compile
def has_claim(slots: RecordArray) -> float:
    """Return 1.0 if the agent claims any slot, else 0.0."""
    claimed = 0.0
    for slot in slots:
        claimed = max(claimed, slot["claimed"])
    return claimed


@jit_compile
def get_first_candidate(first_notice: int) -> int:
    return first_notice + _NOTICE_COLUMNS


@jit_compile
def write_own_features(
    slots: RecordArray, agent: np.void, observation: FloatArray, first_notice: int, features: Float32Array
) -> int:
    """Write the agent's features, and return the next index.

    They are the symlog of the columns before `first_notice`, each candidate's availability flag, and
    `OWN_FEATURE_COUNT` values from the agent's state.
    """
    for column in range(first_notice):
        features[column] = math.copysign(math.log(1 + abs(observation[column])), observation[column])
    end = first_notice
    open_target_count = 0.0
    for column in range(get_first_candidate(first_notice), len(observation), 3):
        features[end] = observation[column]
        end += 1
    for slot in slots:
        open_target_count += min(slot["need"], 1.0) * (1 - slot["ineligible"]) / 2
    time_left_fraction = observation[Common.TIME_LEFT.value]
    remaining_s = agent["elapsed_s"] * time_left_fraction / max(1 - time_left_fraction, 1e-4)
    end = write_values(
        features, end, (agent["has_received"], min(remaining_s / 60, 3.0), has_claim(slots), open_target_count)
    )
    return write_recency(
        features,
        end,
        (agent["since_received_s"] / 4, agent["quiet_s"], agent["elapsed_s"], agent["since_claim_s"], remaining_s / 6),
    )
