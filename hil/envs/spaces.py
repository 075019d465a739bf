"""The Gymnasium spaces of one agent."""

import numpy as np
from gymnasium import spaces

from firmware_bridge.arrays import IntArray
from hil.link.codec import FLOAT_BITS, TokenFormat
from hil.onboard.action_types import ACTION_COLUMNS, ActionType, count_extra_observations, is_velocity_action
from hil.onboard.altitude_layers import CLIMB_MPS, DESCENT_MPS, MAX_ACTION_HEIGHT_M, MIN_ACTION_HEIGHT_M
from hil.policy.interface import Terms
from hil.tasks.spec import Briefing

_AGE_TOLERANCE_S = 1e-3  # Ages are float32 multiples of decision_s, so the oldest can round above max_age_s.


def build_observation_space(briefing: Briefing, terms: Terms, batch_shape: tuple[int, ...] = ()) -> spaces.Dict:
    """Return the space of an agent's own observation and its inbox, with `batch_shape` as the leading axes."""
    inbox_shape = *batch_shape, briefing.scenario.vehicles - 1
    observation_size = briefing.task.observation_size + count_extra_observations(terms.action)
    return spaces.Dict(
        {
            "observation": spaces.Box(-np.inf, np.inf, (*batch_shape, observation_size)),
            "tokens": _build_token_box(briefing, terms.token, inbox_shape),
            "ages_s": spaces.Box(0, terms.max_age_s + _AGE_TOLERANCE_S, inbox_shape),
            "mask": spaces.Box(0, 1, inbox_shape, np.bool_),
            "senior": spaces.Box(0, 1, inbox_shape, np.bool_),
        }
    )


def build_action_space(briefing: Briefing, terms: Terms, batch_shape: tuple[int, ...] = ()) -> spaces.Dict:
    """Return the space of an agent's action, transmit flag and token, with `batch_shape` as the leading axes."""
    bits = terms.token.bits
    token_space: spaces.Box | spaces.MultiDiscrete
    if bits and FLOAT_BITS not in bits:
        token_space = spaces.MultiDiscrete(np.tile(_count_field_values(briefing, terms.token), (*batch_shape, 1)))
    else:
        token_space = _build_token_box(briefing, terms.token, batch_shape)
    return spaces.Dict(
        {
            "goal": _build_action_box(briefing, terms.action, batch_shape),
            "send": spaces.MultiDiscrete(np.full(batch_shape, 2)) if batch_shape else spaces.Discrete(2),
            "token": token_space,
        }
    )


def _build_action_box(briefing: Briefing, action: ActionType, batch_shape: tuple[int, ...]) -> spaces.Box:
    if is_velocity_action(action):
        limit = briefing.scenario.top_speed_mps
        vertical_bounds = -DESCENT_MPS, CLIMB_MPS
    else:
        limit = briefing.area.map_reach
        vertical_bounds = MIN_ACTION_HEIGHT_M, MAX_ACTION_HEIGHT_M
    bounds = np.array([(-limit, limit), (-limit, limit), vertical_bounds], np.float32)
    low, high = bounds[: len(ACTION_COLUMNS[action])].T
    return spaces.Box(np.tile(low, (*batch_shape, 1)), np.tile(high, (*batch_shape, 1)))


def _count_field_values(briefing: Briefing, token_format: TokenFormat) -> IntArray:
    """The number of valid values of each integer field, [field]."""
    counts = token_format.limits.astype(np.int64)
    if (field := token_format.destination_field) is not None:
        counts[field] = min(counts[field], briefing.scenario.vehicles + 1)
    return counts


def _build_token_box(briefing: Briefing, token_format: TokenFormat, batch_shape: tuple[int, ...]) -> spaces.Box:
    is_float = np.array(token_format.bits) == FLOAT_BITS
    low = np.where(is_float, -np.inf, 0).astype(np.float32)
    high = np.where(is_float, np.inf, _count_field_values(briefing, token_format) - 1).astype(np.float32)
    return spaces.Box(np.tile(low, (*batch_shape, 1)), np.tile(high, (*batch_shape, 1)))
