"""The goal options of each agent: the task's candidates, followed by the slots of its target table."""

import math

import numpy as np

from firmware_bridge.arrays import BoolArray, Float32Array, FloatArray, IntArray, RecordArray
from firmware_bridge.jit import jit_compile
from hil.geometry import compute_length
from hil.onboard import target_table
from hil.onboard.target_table import DECODED_MESSAGE
from hil.policy.hybrid.features import (
    OWN_FEATURE_COUNT,
    SAME_GOAL_HM,
    get_first_candidate,
    has_claim,
    is_eligible_goal,
    write_own_features,
    write_recency,
    write_values,
)
from hil.tasks.spec import Common

_CRUISE_SPEED_HMPS = 0.065
_PATH_FEATURE_COUNT = 6
_TARGET_FEATURE_COUNT = 11
_CONTENTION_FEATURE_COUNT = 8
_PEER_FEATURE_COUNT = 6


@jit_compile
def compute_actor_input(
    tables: RecordArray,
    agents: RecordArray,
    settings_array: RecordArray,
    observations: Float32Array,
    first_notice: int,
    tokens: Float32Array,
    scales: FloatArray,
    ages_s: Float32Array,
    mask: BoolArray,
    senior: BoolArray,
) -> tuple[
    Float32Array,
    Float32Array,
    Float32Array,
    BoolArray,
    Float32Array,
    Float32Array,
    Float32Array,
    BoolArray,
    Float32Array,
]:
    """Merge the received tokens into each agent's table, and compute the features of every option.

    `scales` maps a token's engineered fields to the range 0 to 1.

    Returns:
        The arrays named in `ACTOR_INPUT_FIELDS`, in that order. Their peer axis has an empty entry at index 0,
        followed by the neighbours.
    """
    agent_count, slot_count = tables.shape
    settings = settings_array[0]
    observation = np.empty(observations.shape[1])
    candidate_count = (len(observation) - get_first_candidate(first_notice)) // 3
    fleet_size = mask.shape[1] + 1
    option_count = candidate_count + slot_count
    fields = np.empty(len(scales))
    own_features = np.zeros((agent_count, first_notice + candidate_count + OWN_FEATURE_COUNT + 2), np.float32)
    feature_count = _PATH_FEATURE_COUNT + candidate_count + _TARGET_FEATURE_COUNT + _CONTENTION_FEATURE_COUNT
    options = np.zeros((agent_count, option_count, feature_count), np.float32)
    positions = np.zeros((agent_count, option_count, 2), np.float32)
    usable = np.zeros((agent_count, option_count), np.bool_)
    peers = np.zeros((agent_count, fleet_size, _PEER_FEATURE_COUNT), np.float32)
    option_peer_mask = np.zeros((agent_count, option_count, fleet_size), np.float32)
    peer_ages_s = np.zeros((agent_count, fleet_size), np.float32)
    peer_mask = np.zeros((agent_count, fleet_size), np.bool_)
    codes = np.zeros((agent_count, fleet_size, tokens.shape[2] - len(scales)), np.float32)
    all_messages = np.zeros((agent_count, fleet_size), DECODED_MESSAGE)
    for row in range(agent_count):
        slots = tables[row]
        agent = agents[row]
        messages = all_messages[row]
        claim_count = 0.0
        for column in range(len(observation)):
            observation[column] = observations[row, column]
        for peer in range(1, fleet_size):
            if mask[row, peer - 1]:
                message = messages[peer]
                token = tokens[row, peer - 1]
                for field in range(len(fields)):
                    fields[field] = min(max(token[field] * scales[field], 0.0), 1.0)
                for code in range(codes.shape[2]):
                    codes[row, peer, code] = token[len(fields) + code]
                message["received"] = 1
                message["age_s"] = ages_s[row, peer - 1]
                message["senior"] = senior[row, peer - 1]
                target_table.decode_message(fields, settings, message)
                peer_ages_s[row, peer] = message["age_s"]
                peer_mask[row, peer] = True
                claim_count += message["claims"]
                agent["since_received_s"] = min(agent["since_received_s"], message["age_s"])
                agent["has_received"] = 1
                end = write_values(peers[row, peer], 0, (message["claims"], message["has_target"], message["need"] / 2))
                write_values(peers[row, peer], end, (message["distance"], message["age_s"] / 10, message["senior"]))
        target_table.apply_messages(slots, observation, messages, settings)
        for peer in range(fleet_size):
            if messages[peer]["slot"] >= 0:
                option_peer_mask[row, candidate_count + int(messages[peer]["slot"]), peer] = 1

        _write_options(slots, observation, get_first_candidate(first_notice), settings, positions[row], usable[row])
        for index in range(option_count):
            if index < candidate_count and usable[row, index]:
                is_current_goal = (agent["candidate"] == index) * (1 - has_claim(slots))
                _write_path_features(positions[row], index, observation, is_current_goal, options[row, index])
                options[row, index, _PATH_FEATURE_COUNT + index] = 1
            elif usable[row, index]:
                _write_path_features(
                    positions[row], index, observation, slots[index - candidate_count]["claimed"], options[row, index]
                )
                _write_target_features(
                    slots,
                    index - candidate_count,
                    messages,
                    observation,
                    options[row, index, _PATH_FEATURE_COUNT + candidate_count :],
                )
        end = write_own_features(slots, agent, observation, first_notice, own_features[row])
        own_features[row, end] = math.log(fleet_size / 4)
        own_features[row, end + 1] = claim_count / 3
    return own_features, options, positions, usable, peers, option_peer_mask, peer_ages_s, peer_mask, codes


@jit_compile
def record_choices(
    agents: RecordArray, positions: Float32Array, choices: IntArray, candidate_count: int
) -> Float32Array:
    """Record the chosen options, and return their positions. An index out of range gives a NaN goal."""
    goals = np.empty((len(agents), 2), np.float32)
    for row in range(len(agents)):
        if 0 <= choices[row] < candidate_count:
            agents[row]["candidate"] = choices[row]
        for axis in range(2):
            goals[row, axis] = (
                positions[row, choices[row], axis] if 0 <= choices[row] < positions.shape[1] else math.nan
            )
    return goals


@jit_compile
def _write_options(
    slots: RecordArray,
    observation: FloatArray,
    first_candidate: int,
    settings: np.void,
    positions: Float32Array,
    usable: BoolArray,
) -> None:
    candidate_count = len(usable) - len(slots)
    for candidate in range(candidate_count):
        usable[candidate] = observation[first_candidate + 3 * candidate] > 0
        positions[candidate, 0] = observation[first_candidate + 3 * candidate + 1]
        positions[candidate, 1] = observation[first_candidate + 3 * candidate + 2]
    for index in range(len(slots)):
        slot = slots[index]
        positions[candidate_count + index, 0] = slot["north"]
        positions[candidate_count + index, 1] = slot["east"]
        usable[candidate_count + index] = is_eligible_goal(slot, settings)
        if not usable[candidate_count + index]:
            continue
        for candidate in range(1, candidate_count):
            # A candidate at the same position as a slot would only split that goal's probability.
            distance = compute_length(positions[candidate, 0] - slot["north"], positions[candidate, 1] - slot["east"])
            usable[candidate] &= distance * observation[Common.MAP_UNIT_HM.value] > SAME_GOAL_HM


@jit_compile
def _write_path_features(
    positions: Float32Array, index: int, observation: FloatArray, is_current_goal: float, features: Float32Array
) -> None:
    """Write the distance to option `index`, its distance from option 0, and the closing speed."""
    map_unit_hm = observation[Common.MAP_UNIT_HM.value]
    north = (positions[index, 0] - observation[Common.NORTH.value]) * map_unit_hm
    east = (positions[index, 1] - observation[Common.EAST.value]) * map_unit_hm
    distance_hm = compute_length(north, east)
    closing = north * observation[Common.VELOCITY_NORTH.value] + east * observation[Common.VELOCITY_EAST.value]
    # The factor 1.0 promotes float32 to float64 before the subtraction.
    detour_hm = (
        compute_length(1.0 * positions[index, 0] - positions[0, 0], 1.0 * positions[index, 1] - positions[0, 1])
        * map_unit_hm
    )
    end = write_values(features, 0, (distance_hm, math.sqrt(distance_hm), math.exp(-8 * distance_hm)))
    write_values(features, end, (detour_hm, closing / (distance_hm + 0.02), is_current_goal))


@jit_compile
def _compute_sigmoid(value: float) -> float:
    return 1 / (1 + math.exp(-value))


@jit_compile
def _write_target_features(
    slots: RecordArray, index: int, messages: RecordArray, observation: FloatArray, features: Float32Array
) -> None:
    """Write the slot's need and timing, the peers' claims on it, and the proximity of peers that claim no slot."""
    slot = slots[index]
    map_unit_hm = observation[Common.MAP_UNIT_HM.value]
    need = slot["need"]
    due_s = slot["due_s"]
    own_distance_hm = target_table.compute_distance_hm(slot, observation)
    slack = (due_s - own_distance_hm / _CRUISE_SPEED_HMPS) / 20 * np.sign(due_s)
    end = write_values(
        features,
        0,
        (slot["used"], min(need, 1.0), need / 2, slot["observed_locally"], slot["announced_claim"], due_s / 40, slack),
    )
    end = write_recency(features, end, (slot["stale_s"] / 4, slot["dwell_s"], slot["open_s"], slot["open_s"] / 6))

    # The two counts are soft. The two nearest distances are offset to be negative, so that 0 means no such peer.
    nearer_claimants = 0.0
    nearer_idle_peers = 0.0
    has_senior_claim = 0.0
    nearest_claim = 0.0
    nearest_idle = 0.0
    for message in messages:
        if message["claims"] and message["slot"] == index:
            peer_distance_hm = message["distance"] * map_unit_hm - _CRUISE_SPEED_HMPS * message["age_s"]
            nearer_claimants += _compute_sigmoid(
                20 * (own_distance_hm - max(peer_distance_hm, 0.0) + 0.1 * (message["senior"] - 0.5))
            )
            nearest_claim = min(nearest_claim, peer_distance_hm - 2)
            has_senior_claim = max(has_senior_claim, message["senior"])
        elif message["received"] and not (message["claims"] and message["slot"] >= 0):
            idle_distance_hm = (
                compute_length(slot["north"] - message["north"], slot["east"] - message["east"]) * map_unit_hm
            )
            nearer_idle_peers += _compute_sigmoid(
                (own_distance_hm - idle_distance_hm) / (0.05 + 0.03 * message["age_s"])
            )
            nearest_idle = min(nearest_idle, idle_distance_hm - 3)
    end = write_values(
        features,
        end,
        (
            slot["peer_claims"] / 2,
            nearer_claimants / 2,
            min(max(need - nearer_claimants, -1.0), 2.0),
            min(max(need - slot["peer_claims"], -1.0), 2.0),
        ),
    )
    write_values(
        features, end, (max(nearest_claim, -3.0) / 2, has_senior_claim, min(nearer_idle_peers, 3.0), nearest_idle / 2)
    )
