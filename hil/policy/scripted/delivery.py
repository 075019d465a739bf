"""Scripted policies for the delivery task."""

import numpy as np

from firmware_bridge.arrays import BoolArray, Float32Array, IntArray
from hil.link.codec import TokenFormat
from hil.onboard.inbox_view import Heard
from hil.policy.interface import Terms
from hil.policy.scripted.auction import AuctionScript
from hil.policy.scripted.parts import Scale, Script, position, token
from hil.tasks.delivery import Candidate, Column, locate_depots
from hil.tasks.spec import Briefing

_MAX_ORDERS = 15


class Auction(AuctionScript):
    """Agents report the orders that they observe. The nearest free vehicles that can meet the deadline claim them."""

    trip_fraction = 0.7
    """The trip length that a bidder assumes, as a fraction of `range_m`. The destination is unknown until pick-up."""
    patrols = False

    def __init__(self, briefing: Briefing) -> None:
        super().__init__(briefing)
        self._depots = briefing.area.to_map(locate_depots(briefing))
        self._deadline_scale = Scale(0, briefing.rules.deadline_s, 5)
        self.terms = Terms(
            TokenFormat((*self.init_common_fields(len(self._depots), _MAX_ORDERS), self._deadline_scale.bits))
        )

    def begin(self, vehicles: IntArray) -> None:
        super().begin(vehicles)
        self.target_positions[:] = self._depots
        self._due_s = np.zeros(self.needs.shape)

    def speak(self, observations: Float32Array) -> tuple[BoolArray, Float32Array]:
        now_s = self.get_time_s(observations)
        rows = np.flatnonzero(observations[:, Column.DEPOT] >= 0)
        targets = observations[rows, Column.DEPOT].astype(int)
        orders = observations[rows, Column.ORDERS].astype(int)
        self.needs[self._due_s < now_s] = 0
        self.record_observed_needs(rows, targets, np.minimum(orders, _MAX_ORDERS), now_s)
        self._due_s[rows, targets] = now_s + observations[rows, Column.DEADLINE_S]
        sending, reported_targets, common_fields = self.build_announcement(observations, now_s)
        return sending, token(
            common_fields, self._deadline_scale.pack(self._due_s[self.rows, reported_targets] - now_s)
        )

    def act(self, observations: Float32Array, heard: Heard) -> Float32Array:
        now_s = self.get_time_s(observations)
        scenario = self.briefing.scenario
        _, (rows, neighbours, targets) = self.process_messages(heard, now_s, assume_moving=False)
        sent_at_s = now_s - heard.ages_s[rows, neighbours]
        # A report that raises the need must be newer by `report_repeat_s`.
        is_newer = sent_at_s > self.updated_at_s[rows, targets] + self.report_repeat_s * (
            self.needs[rows, targets] < heard.tokens[rows, neighbours, 4]
        )
        indices = (rows[is_newer], targets[is_newer])
        reports = heard.tokens[rows[is_newer], neighbours[is_newer]]
        self.needs[indices] = reports[:, 4]
        self.updated_at_s[indices] = sent_at_s[is_newer]
        self._due_s[indices] = sent_at_s[is_newer] + self._deadline_scale.unpack(reports[:, 5])

        offered, positions = self.candidates(observations)
        carrying = offered[:, [Candidate.DESTINATION]]
        distances_m = self.compute_distance_m(self.target_positions, position(observations)[:, None])
        in_time = (
            now_s + (distances_m + self.trip_fraction * self.briefing.rules.range_m) / scenario.top_speed_mps
            < self._due_s
        )
        self.update_claims(heard, in_time & ~carrying, distances_m)
        idle_goals = positions[
            :, Candidate.NEXT_DEPOT if self.patrols or scenario.vehicles < self.target_count else Candidate.HOME_DEPOT
        ]
        return np.where(carrying, positions[:, Candidate.DESTINATION], self.get_claimed_goals(idle_goals))


class Patrol(Auction):
    """`Auction` without messages: each agent patrols the depots, and uses only its own observations."""

    trip_fraction = 0.3
    patrols = True

    def __init__(self, briefing: Briefing) -> None:
        super().__init__(briefing)
        self._field_count = len(self.terms.token.bits)
        self.terms = Script.terms

    def speak(self, observations: Float32Array) -> tuple[BoolArray, Float32Array]:
        super().speak(observations)
        return Script.speak(self, observations)

    def act(self, observations: Float32Array, heard: Heard) -> Float32Array:
        return super().act(
            observations, heard._replace(tokens=np.zeros((*heard.mask.shape, self._field_count), np.float32))
        )
