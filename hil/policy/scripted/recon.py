"""Scripted policies for the recon task."""

import numpy as np

from firmware_bridge.arrays import BoolArray, Float32Array, IntArray
from hil.link.codec import TokenFormat
from hil.onboard.inbox_view import Heard
from hil.onboard.voting import ABSTAIN, weighted_vote
from hil.policy.interface import Terms
from hil.policy.scripted.auction import AuctionScript
from hil.policy.scripted.parts import Script, count_bits, position, token
from hil.policy.scripted.search_map import SearchMap
from hil.tasks.partitions import SURVEY_LANE_SPACING, WIDE_LANE_SPACING
from hil.tasks.recon import RECON, Column, Report
from hil.tasks.spec import Briefing, Notice

_PROGRESS_BITS = 4
_NOTICE_POSITION = slice(RECON.first_notice + Notice.NORTH, RECON.first_notice + Notice.EAST + 1)


class SweepTwice(Script):
    """Without messages, each agent sweeps its own partition and then a neighbour's, which confirms some points."""

    lane_spacing = WIDE_LANE_SPACING

    def begin(self, vehicles: IntArray) -> None:
        super().begin(vehicles)
        self._search_map = SearchMap(self, 1, self.lane_spacing)

    def act(self, observations: Float32Array, heard: Heard) -> Float32Array:
        return self._search_map.compute_goals(position(observations)).astype(np.float32)


class SweepAndReassign(AuctionScript):
    """Partition and sweep. Confirmations are auctioned, and the partition of a vehicle voted failed is reassigned.

    After the common fields, a token holds the reported target's north and east, the sender's sweep progress, and
    the index of a vehicle that it suspects has failed, plus 1.
    """

    lane_spacing = SURVEY_LANE_SPACING
    heartbeat_s = 10.0
    detour_m = 50.0
    """While an agent has ground to cover, it only claims points within this distance."""
    endgame_s = 70.0
    """With less time left than this, an agent whose own partition is complete claims points at any distance."""

    def __init__(self, briefing: Briefing) -> None:
        super().__init__(briefing)
        common_fields = self.init_common_fields(briefing.rules.points_of_interest + briefing.rules.decoys, 1)
        suspect_bits = count_bits(briefing.scenario.vehicles + 1)
        self.terms = Terms(
            TokenFormat(
                (*common_fields, self.position_scale.bits, self.position_scale.bits, _PROGRESS_BITS, suspect_bits)
            )
        )

    def begin(self, vehicles: IntArray) -> None:
        super().begin(vehicles)
        self._search_map = SearchMap(self, _PROGRESS_BITS, self.lane_spacing)
        self._found_locally = np.zeros(self.needs.shape, bool)
        self._confirmed = np.zeros(self.needs.shape, bool)
        self._suspects = np.full(self._search_map.senders.shape, -1)
        self._own_suspect = np.full(len(vehicles), -1)

    def speak(self, observations: Float32Array) -> tuple[BoolArray, Float32Array]:
        now_s = self.get_time_s(observations)
        rows = np.flatnonzero(observations[:, Column.REPORT])
        targets = observations[rows, Column.TRACK].astype(int)
        found = observations[rows, Column.REPORT] == Report.FOUND
        self._found_locally[rows, targets] |= found
        self._confirmed[rows, targets] |= ~found
        self.target_positions[rows[found], targets[found]] = observations[rows[found], _NOTICE_POSITION]
        self.record_observed_needs(rows, targets, (~self._confirmed[rows, targets]).astype(int), now_s)
        sending, reported_targets, common_fields = self.build_announcement(observations, now_s)
        position_codes = self.position_scale.pack(self.target_positions[self.rows, reported_targets])
        return sending, token(common_fields, position_codes, self._search_map.encode_progress(), self._own_suspect + 1)

    def act(self, observations: Float32Array, heard: Heard) -> Float32Array:
        now_s = self.get_time_s(observations)
        fresh, (rows, neighbours, targets) = self.process_messages(heard, now_s, assume_moving=True)
        is_open = heard.tokens[rows, neighbours, 4] > 0
        self._confirmed[rows[~is_open], targets[~is_open]] = True
        self.needs[rows, targets] = ~self._confirmed[rows, targets]
        self.target_positions[rows[is_open], targets[is_open]] = self.position_scale.unpack(
            heard.tokens[rows, neighbours, 5:7]
        )[is_open]
        self._search_map.update_peer_progress(heard.tokens[..., 7], fresh)
        self._suspects[fresh] = heard.tokens[..., 8][fresh] - 1

        failed_vehicles = self._vote_on_failed_peers(now_s)
        sweep_goals = self._search_map.compute_goals(position(observations), failed_vehicles)
        is_covering = ~self._search_map.own_partition_done | self._search_map.has_inherited(failed_vehicles)
        is_covering &= now_s < self.briefing.scenario.duration_s - self.endgame_s * self._search_map.own_partition_done
        distances_m = self.compute_distance_m(self.target_positions, position(observations)[:, None])
        self.update_claims(
            heard, ~self._found_locally & (~is_covering[:, None] | (distances_m < self.detour_m)), distances_m
        )
        return self.get_claimed_goals(sweep_goals)

    def _vote_on_failed_peers(self, now_s: float) -> BoolArray:
        """Return the vehicles voted failed, [agent, vehicle]. Healthy peers vote too, since one link may be down."""
        failed = self.health.failed
        senders = self._search_map.senders
        failed_vehicles = np.zeros((len(failed), failed.shape[1] + 1), bool)
        self._own_suspect[:] = -1
        rows, neighbours = np.nonzero(failed)
        if len(rows):
            suspects = senders[rows, neighbours]
            self._own_suspect[rows] = suspects
            ballots = np.where(failed[rows], ABSTAIN, self._find_agreeing_peers(rows).astype(int))
            ballots = np.column_stack((np.ones(len(rows), int), ballots))
            ages_s = np.column_stack((np.zeros(len(rows)), now_s - self.health.heard_at[rows]))
            failed_vehicles[rows, suspects] = (
                weighted_vote(ballots, 1, ages_s, quorum=1, elapsed_s=0, deadline_s=np.inf) == 1
            )
        return failed_vehicles

    def _find_agreeing_peers(self, rows: IntArray) -> BoolArray:
        """A token names one suspect. A peer agrees with an agent if that agent suspects the same vehicle."""
        is_suspected: BoolArray = np.zeros((len(rows), self.briefing.scenario.vehicles + 1), np.bool_)
        np.put_along_axis(is_suspected, self._search_map.senders[rows], self.health.failed[rows], 1)
        return np.take_along_axis(is_suspected, np.minimum(self._suspects[rows], is_suspected.shape[1] - 1), 1)
