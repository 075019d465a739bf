"""The messages that each agent could send: one for each slot, and last a heartbeat, which shows that the link works."""

import math

import numpy as np

from firmware_bridge.arrays import BoolArray, Float32Array, FloatArray, IntArray, RecordArray
from firmware_bridge.jit import jit_compile
from hil.geometry import compute_length
from hil.onboard import target_table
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
from hil.policy.transmit_logits import IDLE_LOGIT, MASKED, MAX_REPEAT_LOGIT, MIN_WAIT_S, NEWS_LOGIT
from hil.tasks.spec import Common

_FRESH_S = 5.0
_CONTEXT_FEATURE_COUNT = 15


@jit_compile
def compute_message_candidates(
    tables: RecordArray,
    agents: RecordArray,
    settings_array: RecordArray,
    observations: Float32Array,
    first_notice: int,
    field_count: int,
) -> tuple[Float32Array, Float32Array, Float32Array, Float32Array]:
    """Advance each agent's table by one decision, and apply its own detection.

    Returns:
        The arrays named in `MESSAGE_CANDIDATE_FIELDS`, in that order.
    """
    agent_count, slot_count = tables.shape
    settings = settings_array[0]
    observation = np.empty(observations.shape[1])
    candidate_count = (len(observation) - get_first_candidate(first_notice)) // 3
    step_s = settings["decision_s"]
    features = np.zeros((agent_count, slot_count + 1, field_count + _CONTEXT_FEATURE_COUNT), np.float32)
    logits = np.zeros((agent_count, slot_count + 1), np.float32)
    quiet_s = np.zeros((agent_count, 1), np.float32)
    own_features = np.zeros((agent_count, first_notice + candidate_count + OWN_FEATURE_COUNT), np.float32)
    for row in range(agent_count):
        slots = tables[row]
        agent = agents[row]
        for column in range(len(observation)):
            observation[column] = observations[row, column]
        _update_claim(slots, agent, observation, settings)
        for slot in slots:
            if slot["used"]:
                target_table.age_slot(slot, observation, step_s)
        target_table.apply_detection(slots, observation, observation[first_notice:], settings)
        agent["elapsed_s"] += step_s
        agent["quiet_s"] += step_s
        agent["since_received_s"] += step_s
        agent["since_claim_s"] += step_s

        # While the agent claims one target, a token about another would replace that claim in every inbox.
        has_no_claim = 1 - has_claim(slots)
        for index in range(slot_count):
            logits[row, index] = MASKED
            if slots[index]["used"]:
                target_table.encode_slot(slots[index], observation, settings, features[row, index, :field_count])
                logits[row, index] = _write_candidate_features(
                    slots[index], agent, observation, has_no_claim, features[row, index, field_count:]
                )
        target_table.encode_heartbeat(observation, features[row, slot_count])
        if not agent["has_sent"]:
            logits[row, slot_count] = NEWS_LOGIT + 2.5
        elif has_no_claim:
            logits[row, slot_count] = _compute_repeat_logit(agent["quiet_s"]) - 2.5
        else:
            logits[row, slot_count] = IDLE_LOGIT - 0.5
        quiet_s[row, 0] = agent["quiet_s"]
        write_own_features(slots, agent, observation, first_notice, own_features[row])
    return features, logits, own_features, quiet_s


@jit_compile
def record_transmissions(tables: RecordArray, agents: RecordArray, sent: BoolArray, slot_indices: IntArray) -> None:
    """Record, for each agent that `sent`, what its token announced about the slot in `slot_indices`."""
    for row in range(len(tables)):
        if sent[row]:
            agents[row]["quiet_s"] = 0
            agents[row]["has_sent"] = 1
            for index in range(tables.shape[1]):
                slot = tables[row, index]
                if index == slot_indices[row]:
                    is_repeat = slot["need"] == slot["announced_need"] and slot["claimed"] == slot["announced_claim"]
                    slot["announced_need"] = slot["need"]
                    slot["quiet_s"] = 0
                    slot["announcement_count"] = slot["announcement_count"] + 1 if is_repeat else 1
                slot["announced_claim"] = slot["claimed"] * (index == slot_indices[row])


@jit_compile
def _update_claim(slots: RecordArray, agent: np.void, observation: FloatArray, settings: np.void) -> None:
    """Claim the eligible slot at the agent's last goal, and release every other slot."""
    goal_index = -1
    min_distance = SAME_GOAL_HM / observation[Common.MAP_UNIT_HM.value]
    for index in range(len(slots)):
        slot = slots[index]
        distance = compute_length(
            slot["north"] - observation[Common.GOAL_NORTH.value], slot["east"] - observation[Common.GOAL_EAST.value]
        )
        if distance <= min_distance and is_eligible_goal(slot, settings):
            goal_index = index
            min_distance = distance
    for index in range(len(slots)):
        if slots[index]["claimed"] != (index == goal_index):
            slots[index]["claimed"] = index == goal_index
            agent["since_claim_s"] = 0


@jit_compile
def _compute_repeat_logit(waited_s: float) -> float:
    return min(math.log(max(waited_s, MIN_WAIT_S)), MAX_REPEAT_LOGIT)


@jit_compile
def _write_candidate_features(
    slot: np.void, agent: np.void, observation: FloatArray, has_no_claim: float, features: Float32Array
) -> float:
    """Write the slot's context features, and return its heuristic transmit logit."""
    is_open = min(slot["need"], 1.0)
    is_fresh = 1.0 * (slot["stale_s"] <= _FRESH_S)
    claimed = slot["claimed"]
    need_change = np.sign(slot["need"] - slot["announced_need"]) * is_fresh
    claim_change = claimed - slot["announced_claim"]
    quiet_s = agent["quiet_s"] if claimed else slot["quiet_s"]
    shortfall = min(max(slot["need"] - slot["peer_claims"] - claimed, -2.0), 2.0)
    end = write_values(
        features,
        0,
        (need_change, claim_change, is_open, claimed, slot["observed_locally"], slot["ineligible"], slot["used"]),
    )
    end = write_values(
        features, end, (target_table.compute_distance_hm(slot, observation), slot["peer_claims"] / 2, shortfall / 2)
    )
    write_recency(
        features, end, (quiet_s, slot["stale_s"], slot["dwell_s"], slot["open_s"], 3 * slot["announcement_count"])
    )

    novelty = max(2 * need_change, -need_change, 1.5 * claim_change, -0.5 * claim_change * has_no_claim * is_open)
    if novelty > 0:
        return float(NEWS_LOGIT + novelty)
    if claimed + slot["announcement_count"] * has_no_claim * (is_open + is_fresh) > 0:
        repeat_logit = (
            _compute_repeat_logit(quiet_s / max(slot["announcement_count"], 1.0))
            - min(slot["peer_claims"], 1.0)
            - (1 - is_open) / 2
        )
        return float(max(repeat_logit, IDLE_LOGIT))
    return MASKED
