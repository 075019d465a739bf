"""One agent's fixed-size table of targets, updated from its own detections and from received tokens.

A token describes one target: its position, how many vehicles it needs, the age of that information, its deadline,
and whether the sender claims it. The newest information wins. Peers' claims are counted from the inbox at each
decision, so they expire with their tokens, which releases the targets of a failed peer. A token with neither
target information nor a claim is a heartbeat, and carries the sender's own position.

Positions are in map units, and `_hm` means hectometres. `observation` is one agent's observation row.

Bundles are trained on these values. Any change in them needs a new `TargetTableSpec.version`.
"""

import math

import numpy as np

from firmware_bridge.arrays import Float32Array, FloatArray, RecordArray
from firmware_bridge.jit import jit_compile
from hil.geometry import compute_length
from hil.tasks.spec import Common, Notice

POSITION_SPAN = 2.5  # The range of a position field in map units, centred on 0.
_SAME_TARGET_HM = 0.07  # Two positions this close are one target.
_OVERHEAD_HM = 0.1  # A vehicle this close is over the target.
_MAX_CLAIM_DISTANCE = 2.5  # Map units.
_MIN_CLAIM_VALUE = 1 / 7  # The claim field at distance 0. The value 0 means no claim.
_MAX_STALENESS_S = 45.0
_UNKNOWN_STALENESS_S = 1000.0
_MAX_DUE_S = 70.0
_ABSENCE_TIMEOUT_S = 6.0
# One new target is admitted at each decision. An older token would reinsert a target that was evicted.
_MAX_ADMISSION_AGE_ROUNDS = 4
_TIME_TOLERANCE_S = 0.01


def make_float_dtype(*names: str) -> np.dtype[np.void]:
    return np.dtype([(name, "f8") for name in names])


SETTINGS = make_float_dtype(
    "decision_s",
    "max_need",  # The largest code of the need field.
    "max_staleness_code",
    "position_step",  # The resolution of a position field, in map units.
    "uses_sites",  # `Task.uses_sites`.
)
SLOT = make_float_dtype(
    "used",
    "north",
    "east",
    "need",  # Vehicles required, or 0 once the target is complete.
    "due_s",  # Time to the deadline, or 0 for none.
    "stale_s",  # Time since any vehicle observed the target.
    "open_s",  # Time for which `need` has been positive.
    "ineligible",  # `Notice.BARRED`.
    "observed_locally",  # 1 once this agent's own sensor has detected the target.
    "dwell_s",  # Time for which this agent has been over the target.
    "claimed",  # 1 while the target is this agent's goal.
    "peer_claims",  # Tokens in the inbox that claim the target.
    "announced_need",  # The need in the last token about the target, sent or received.
    "announced_claim",  # 1 if this agent's last token claimed the target.
    "quiet_s",  # Time since the last token about the target, sent or received.
    "announcement_count",  # This agent's tokens about the target since its need or claim changed.
)
DECODED_MESSAGE = make_float_dtype(
    "received",
    "north",
    "east",
    "need",
    "claims",  # 1 if the sender claims the target.
    "distance",  # From the sender to its claimed target, in map units.
    "stale_s",
    "due_s",
    "has_target",  # 0 for a heartbeat.
    "age_s",
    "senior",  # `Heard.senior`.
    "slot",  # The index of the target's slot, or -1.
)


@jit_compile
def compute_distance_hm(slot: np.void, observation: FloatArray) -> float:
    return float(
        compute_length(slot["north"] - observation[Common.NORTH.value], slot["east"] - observation[Common.EAST.value])
        * observation[Common.MAP_UNIT_HM.value]
    )


@jit_compile
def encode_slot(slot: np.void, observation: FloatArray, settings: np.void, fields: Float32Array) -> None:
    """Write the slot into `fields`, each from 0 to 1: north, east, need, claim, staleness and, if present, deadline.

    Staleness rounds up, so that relayed information never appears newer than its source.
    """
    distance = compute_distance_hm(slot, observation) / (observation[Common.MAP_UNIT_HM.value] * _MAX_CLAIM_DISTANCE)
    values = (
        slot["north"] / POSITION_SPAN + 0.5,
        slot["east"] / POSITION_SPAN + 0.5,
        slot["need"] / settings["max_need"],
        slot["claimed"] * (_MIN_CLAIM_VALUE + (1 - _MIN_CLAIM_VALUE) * math.sqrt(distance)),
        np.ceil(math.sqrt(slot["stale_s"] / _MAX_STALENESS_S) * settings["max_staleness_code"] - 0.01)
        / settings["max_staleness_code"],
        slot["due_s"] / _MAX_DUE_S,
    )
    for field in range(len(fields)):
        fields[field] = min(max(values[field], 0.0), 1.0)


@jit_compile
def encode_heartbeat(observation: FloatArray, fields: Float32Array) -> None:
    """Write the agent's own position and the maximum staleness into `fields`, which must be zero."""
    for axis in range(2):
        fields[axis] = min(max(observation[Common.NORTH.value + axis] / POSITION_SPAN + 0.5, 0.0), 1.0)
    fields[4] = 1


@jit_compile
def decode_message(fields: FloatArray, settings: np.void, message: np.void) -> None:
    """Invert `encode_slot` into `message`, whose `age_s` must already be set."""
    staleness = np.rint(fields[4] * settings["max_staleness_code"]) / settings["max_staleness_code"]
    claims = fields[3] > _MIN_CLAIM_VALUE / 2
    is_known = staleness < 0.999
    message["north"] = (fields[0] - 0.5) * POSITION_SPAN
    message["east"] = (fields[1] - 0.5) * POSITION_SPAN
    message["need"] = np.rint(fields[2] * settings["max_need"])
    message["claims"] = claims
    message["distance"] = ((fields[3] - _MIN_CLAIM_VALUE) / (1 - _MIN_CLAIM_VALUE)) ** 2 * _MAX_CLAIM_DISTANCE * claims
    message["stale_s"] = (staleness**2 * _MAX_STALENESS_S if is_known else _UNKNOWN_STALENESS_S) + message["age_s"]
    if len(fields) > 5 and fields[5] > 0:
        message["due_s"] = max(fields[5] * _MAX_DUE_S - message["age_s"], 0.01)
    message["has_target"] = claims or is_known or message["need"] > 0


@jit_compile
def age_slot(slot: np.void, observation: FloatArray, step_s: float) -> None:
    """Advance the slot's timers. Its need expires at the deadline, or after a dwell without a detection."""
    slot["dwell_s"] = (slot["dwell_s"] + step_s) * (compute_distance_hm(slot, observation) < _OVERHEAD_HM)
    slot["open_s"] = (slot["open_s"] + step_s) * (slot["need"] > 0)
    if 0 < slot["due_s"] <= step_s or min(slot["dwell_s"], slot["stale_s"]) > _ABSENCE_TIMEOUT_S:
        slot["need"] = 0
        slot["announced_need"] = 0
    slot["due_s"] = max(slot["due_s"] - step_s, 0.0)
    slot["stale_s"] += step_s
    slot["quiet_s"] += step_s


@jit_compile
def apply_detection(slots: RecordArray, observation: FloatArray, notice: FloatArray, settings: np.void) -> None:
    """Store the agent's own detection. `notice` is the observation from `Task.first_notice` on."""
    if notice[Notice.GIVEN.value] > 0:
        north = notice[Notice.NORTH.value]
        east = notice[Notice.EAST.value]
        index = _find_slot(slots, north, east, observation, settings)
        slot = slots[index if index >= 0 else _allocate_slot(slots)]
        slot["north"] = north
        slot["east"] = east
        slot["need"] = min(notice[Notice.NEED.value], settings["max_need"])
        slot["due_s"] = notice[Notice.DUE_S.value]
        slot["ineligible"] = notice[Notice.BARRED.value]
        slot["stale_s"] = 0
        slot["observed_locally"] = 1


@jit_compile
def apply_messages(slots: RecordArray, observation: FloatArray, messages: RecordArray, settings: np.void) -> None:
    """Merge `messages` into the table, and set the `slot` of each. The result does not depend on their order."""
    best_rank = 0.0
    north = 0.0
    east = 0.0
    for message in messages:
        is_recent = message["has_target"] and message["age_s"] <= _MAX_ADMISSION_AGE_ROUNDS * settings["decision_s"]
        # Open targets rank first, and the position breaks ties.
        rank = 9 + 3 * min(message["need"], 1.0) + message["north"] + message["east"] / 997
        if (
            is_recent
            and rank > best_rank
            and _find_slot(slots, message["north"], message["east"], observation, settings) < 0
        ):
            best_rank = rank
            north = message["north"]
            east = message["east"]
    if best_rank > 0:
        slot = slots[_allocate_slot(slots)]
        slot["north"] = north
        slot["east"] = east
        slot["stale_s"] = 2 * _UNKNOWN_STALENESS_S
        slot["quiet_s"] = _UNKNOWN_STALENESS_S
    for message in messages:
        message["slot"] = (
            _find_slot(slots, message["north"], message["east"], observation, settings) if message["has_target"] else -1
        )
    for index in range(len(slots)):
        _update_slot(slots[index], index, messages)


@jit_compile
def _update_slot(slot: np.void, index: int, messages: RecordArray) -> None:
    """Adopt the newest information about slot `index`. Among equally recent messages, the smallest need wins."""
    stale_s = math.inf
    age_s = math.inf
    need = math.inf
    due_s = math.inf
    announced_need = math.inf
    slot["peer_claims"] = 0
    for message in messages:
        if message["slot"] == index:
            stale_s = min(stale_s, message["stale_s"])
            age_s = min(age_s, message["age_s"])
            slot["peer_claims"] += message["claims"]
    for message in messages:
        if message["slot"] == index and message["stale_s"] <= stale_s + _TIME_TOLERANCE_S:
            need = min(need, message["need"])
            due_s = min(due_s, message["due_s"])
        if message["slot"] == index and message["age_s"] <= age_s + _TIME_TOLERANCE_S:
            announced_need = min(announced_need, message["need"])
    if stale_s < slot["stale_s"] - _TIME_TOLERANCE_S:
        slot["need"] = need
        slot["due_s"] = due_s
        slot["stale_s"] = stale_s
    if age_s < slot["quiet_s"] - _TIME_TOLERANCE_S:
        slot["announced_need"] = announced_need
        slot["quiet_s"] = age_s


@jit_compile
def _find_slot(slots: RecordArray, north: float, east: float, observation: FloatArray, settings: np.void) -> int:
    """Return the index of the nearest used slot that matches the position within a token's resolution, or -1."""
    best_index = -1
    min_distance = max(_SAME_TARGET_HM / observation[Common.MAP_UNIT_HM.value], 1.1 * settings["position_step"])
    for index in range(len(slots)):
        distance = compute_length(slots[index]["north"] - north, slots[index]["east"] - east)
        if slots[index]["used"] and distance < min_distance:
            best_index = index
            min_distance = distance
    return best_index


@jit_compile
def _allocate_slot(slots: RecordArray) -> int:
    """Clear a slot and return its index. Prefer an empty one, then a complete or unclaimed one, then the stalest."""
    best_index = 0
    best_score = -math.inf
    for index in range(len(slots)):
        slot = slots[index]
        score = 4 * (1 - slot["used"]) - 2 * min(slot["need"], 1.0) - 2 * slot["claimed"] + index / 997
        score += slot["stale_s"] / (slot["stale_s"] + 50)
        if score > best_score:
            best_index = index
            best_score = score
    slots[best_index : best_index + 1].view(np.float64)[:] = 0
    slots[best_index]["used"] = 1
    return best_index
