"""Queries a DAgger expert on the states that the learner visits."""

import numpy as np

from firmware_bridge.arrays import BoolArray, Float32Array, IntArray
from hil.onboard.inbox import Inbox
from hil.onboard.inbox_view import call_speak
from hil.policy.interface import Policy
from hil.policy.scripted.parts import get_goal
from hil.training.planner import Planner


class ExpertLabeler:
    """Runs an expert with its own state and its own lossless link, so the expert can be any policy.

    Args:
        expert: A policy that has not begun.
        vehicles: Each row's vehicle index. The rows are whole teams, in vehicle order.
        fleet_size: The number of vehicles in a team.
    """

    def __init__(self, expert: Policy, vehicles: IntArray, fleet_size: int) -> None:
        terms = expert.terms
        self._expert = expert
        self._vehicles = vehicles
        self._fleet_size = fleet_size
        self._decision_index = 0
        self._inbox = Inbox(
            vehicles,
            fleet_size,
            len(terms.token.bits),
            terms.decision_s,
            terms.max_age_s,
            terms.token.destination_field,
        )
        self._goals: Float32Array | None = None
        expert.begin(vehicles)

    def compute_goals(self, observations: Float32Array) -> Float32Array:
        """Run one decision on the learner's observations, [row, column], and return goals in map units, [row, 2]."""
        if self._goals is not None and not isinstance(self._expert, Planner):
            # An expert tends to keep its previous goal. Given the learner's, it would not correct the learner's errors.
            observations = observations.copy()
            get_goal(observations)[:] = self._goals
        sending, tokens = call_speak(self._expert, observations, self._inbox.get_view(self._decision_index))
        self._deliver_messages(sending, self._expert.terms.token.clear_unsent_fields(tokens))
        self._goals = self._expert.act(observations, self._inbox.get_view(self._decision_index)).astype(np.float32)
        self._decision_index += 1
        return self._goals

    def _deliver_messages(self, sending: BoolArray, tokens: Float32Array) -> None:
        """Store each sent token in the inbox of every teammate."""
        sender_rows = np.flatnonzero(sending).repeat(self._fleet_size - 1)
        senders = self._vehicles[sender_rows]
        offsets = np.resize(np.arange(1, self._fleet_size), len(sender_rows))
        receiver_rows = sender_rows - senders + (senders + offsets) % self._fleet_size
        decision_indices = np.full(len(sender_rows), self._decision_index)
        self._inbox.store_messages(receiver_rows, senders, decision_indices, tokens[sender_rows])
