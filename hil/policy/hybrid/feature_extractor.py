"""Maintains the agents' target tables, and builds the network's inputs from them."""

from typing import Any

import numpy as np

from firmware_bridge.arrays import BoolArray, Float32Array, IntArray
from hil.onboard.inbox_view import Heard
from hil.onboard.target_table import POSITION_SPAN, SETTINGS, SLOT
from hil.policy.hybrid.features import AGENT_STATE
from hil.policy.hybrid.message_candidates import compute_message_candidates, record_transmissions
from hil.policy.hybrid.options import compute_actor_input, record_choices
from hil.policy.manifest import TargetTableSpec
from hil.tasks.spec import Task

# These are ONNX input names of stored bundles.
MESSAGE_CANDIDATE_FIELDS = ("features", "urges", "own", "quiet_s")
ACTOR_INPUT_FIELDS = ("own", "options", "places", "usable", "peers", "about", "ages_s", "mask", "codes")


class TargetFeatureExtractor:
    """One target table for each agent.

    At each decision, call `build_message_candidates`, `record_transmission`, `build_actor_input` and
    `record_actions`, in that order.

    Args:
        task: A task that gives notices.
        table_spec: The slot count and the token's engineered fields.
        decision_s: Seconds between two decisions.
        agent_count: The number of rows in every array.
    """

    def __init__(self, task: Task, table_spec: TargetTableSpec, decision_s: float, agent_count: int) -> None:
        fields = table_spec.fields
        self._first_notice = task.first_notice
        self._candidate_count = len(task.candidates)
        self._slots = np.zeros((agent_count, table_spec.places), SLOT)
        self._agents = np.zeros(agent_count, AGENT_STATE)
        max_need = 2.0**fields.need - 1
        max_staleness_code = 2.0**fields.staleness - 1
        position_step = POSITION_SPAN / (2**fields.place - 1)
        self._settings = np.array(
            [(decision_s, max_need, max_staleness_code, position_step, task.uses_sites)], SETTINGS
        )
        self._scales = np.array([1 / (2**bits - 1) if fields.sent == "packed" else 1.0 for bits in fields.bits])

    def build_message_candidates(self, observations: Float32Array) -> dict[str, Any]:
        """Advance the tables by one decision, and return the inputs of the `speak` graph by name."""
        arrays = compute_message_candidates(
            self._slots, self._agents, self._settings, observations, self._first_notice, len(self._scales)
        )
        return dict(zip(MESSAGE_CANDIDATE_FIELDS, arrays, strict=True))

    def record_transmission(self, sent: BoolArray, slot_indices: IntArray) -> None:
        """Record which agents transmitted, [agent], and the message candidate that each chose, [agent]."""
        record_transmissions(self._slots, self._agents, sent, slot_indices)

    def build_actor_input(self, observations: Float32Array, heard: Heard) -> dict[str, Any]:
        """Merge `heard`, whose tokens start with the engineered fields, and return the `act` graph's inputs by name."""
        arrays = compute_actor_input(
            self._slots,
            self._agents,
            self._settings,
            observations,
            self._first_notice,
            heard.tokens,
            self._scales,
            heard.ages_s,
            heard.mask,
            heard.senior,
        )
        inputs: dict[str, Any] = dict(zip(ACTOR_INPUT_FIELDS, arrays, strict=True))
        self._option_positions = inputs["places"]
        return inputs

    def record_actions(self, choices: IntArray) -> Float32Array:
        """Record each agent's option index, [agent], and return the goals in map units, [agent, 2]."""
        return record_choices(self._agents, self._option_positions, choices, self._candidate_count)
