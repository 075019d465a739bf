"""A consensus auction. Each agent bids its distance to a target, and releases it on receiving enough better bids."""

import numpy as np

from firmware_bridge.arrays import BoolArray, Float32Array, FloatArray, IntArray
from hil.onboard.health import PeerHealth
from hil.onboard.inbox_view import Heard
from hil.policy.scripted.parts import RealArray, Script, count_bits, position, token

NO_TARGET = -1


class AuctionScript(Script):
    """Base class of scripts that allocate targets by auction.

    A token starts with five common fields: the sender's north and east, its claimed target plus 1, a reported
    target plus 1, and the vehicles which that target needs. 0 stands for no target.

    A claim expires with its token, and a failed peer's claim is ignored, so other agents take over its target.
    """

    claim_repeat_s = 3.0
    report_repeat_s = 2.0
    report_count = 3
    heartbeat_s = np.inf
    margin_m = 6.0
    """Between two bids that differ by less than this, the lower vehicle index wins."""
    hysteresis_m = 15.0
    """The claimed target counts as this much nearer, so that an agent does not oscillate between two."""

    def init_common_fields(self, target_count: int, max_need: int) -> tuple[int, ...]:
        """Set the target count and the position scale, and return the bit widths of the common fields."""
        self.target_count = target_count
        self.position_scale = self.place_scale(4.0)
        return (
            self.position_scale.bits,
            self.position_scale.bits,
            count_bits(target_count + 1),
            count_bits(target_count + 1),
            count_bits(max_need + 1),
        )

    def begin(self, vehicles: IntArray) -> None:
        super().begin(vehicles)
        scenario = self.briefing.scenario
        shape = (len(vehicles), self.target_count)
        self.needs = np.zeros(shape, int)
        self._reports_left = np.zeros(shape, int)
        self.updated_at_s = np.full(shape, -1.0)
        self._next_report_at_s = np.full(shape, -1.0)
        self.target_positions = np.zeros((*shape, 2))
        self.claims = np.full(len(vehicles), NO_TARGET)
        self._announced_claims = np.full(len(vehicles), NO_TARGET)
        self._last_sent_at_s = np.zeros(len(vehicles))
        peer_shape = (len(vehicles), scenario.vehicles - 1)
        resolution_m = self.position_scale.step * self.unit_m
        self.health = PeerHealth(
            peer_shape, scenario.top_speed_mps, resolution_m, silent_after_s=3.5 * self.heartbeat_s
        )
        self._newest_token_at_s = np.full(peer_shape, -1.0)

    def record_observed_needs(self, rows: IntArray, targets: IntArray, needs: IntArray, now_s: float) -> None:
        """Store the agents' own observations, and schedule `report_count` reports of each need that changed."""
        changed = self.needs[rows, targets] != needs
        self._reports_left[rows[changed], targets[changed]] = self.report_count
        self._next_report_at_s[rows[changed], targets[changed]] = now_s
        self.needs[rows, targets] = needs
        self.updated_at_s[rows, targets] = now_s

    def build_announcement(self, observations: Float32Array, now_s: float) -> tuple[BoolArray, IntArray, Float32Array]:
        """Return whether each agent transmits, the target that it reports, and the token's common fields."""
        is_due = (self._reports_left > 0) & (self._next_report_at_s <= now_s)
        targets = (is_due * self._reports_left).argmax(1)
        is_reporting = is_due.any(1)
        since_sent_s = now_s - self._last_sent_at_s
        self._reports_left[self.rows, targets] -= is_reporting
        self._next_report_at_s[self.rows[is_reporting], targets[is_reporting]] = now_s + self.report_repeat_s
        sending = is_reporting | (self.claims != self._announced_claims)
        sending |= since_sent_s >= np.where(self.claims == NO_TARGET, self.heartbeat_s, self.claim_repeat_s)
        self._announced_claims = self.claims
        self._last_sent_at_s[sending] = now_s
        fields = (
            self.position_scale.pack(position(observations)),
            self.claims + 1,
            (targets + 1) * is_reporting,
            self.needs[self.rows, targets] * is_reporting,
        )
        return sending, targets, token(*fields)

    def process_messages(
        self, heard: Heard, now_s: float, assume_moving: bool
    ) -> tuple[BoolArray, tuple[IntArray, IntArray, IntArray]]:
        """Update the peers' health from the inbox.

        Returns:
            A mask of the new tokens from plausible peers, [agent, neighbour], and the row, neighbour and target
            indices of the reports among them.
        """
        sent_at_s = now_s - heard.ages_s.astype(float)
        fresh = heard.mask & (sent_at_s > self._newest_token_at_s + 0.01)
        self._newest_token_at_s[fresh] = sent_at_s[fresh]
        positions = self.position_scale.unpack(heard.tokens[..., :2]) * self.unit_m
        self.health.update(now_s, fresh, sent_at_s, positions, (heard.tokens[..., 2] > 0) | assume_moving)
        fresh &= ~self.health.implausible
        targets = heard.tokens[..., 3].astype(int) - 1
        rows, neighbours = np.nonzero(fresh & (targets >= 0) & (targets < self.target_count))
        return fresh, (rows, neighbours, targets[rows, neighbours])

    def update_claims(self, heard: Heard, eligible: BoolArray, own_distances_m: FloatArray) -> None:
        """Claim the nearest `eligible` target, [agent, target], that has fewer better bids than it needs vehicles."""
        claims = heard.tokens[..., 2].astype(int) - 1
        rows, neighbours = np.nonzero(heard.mask & ~self.health.failed & (claims >= 0) & (claims < self.target_count))
        targets = claims[rows, neighbours]
        peer_distances_m = self.compute_distance_m(
            self.position_scale.unpack(heard.tokens[rows, neighbours, :2]), self.target_positions[rows, targets]
        )
        # Assume that the peer has approached at 80% of top speed since it sent the token.
        peer_distances_m = np.maximum(
            peer_distances_m - 0.8 * self.briefing.scenario.top_speed_mps * heard.ages_s[rows, neighbours], 0
        )
        margin_m = np.where(heard.senior[rows, neighbours], self.margin_m, -self.margin_m)
        better_bids = np.zeros_like(self.needs)
        np.add.at(better_bids, (rows, targets), peer_distances_m < own_distances_m[rows, targets] + margin_m)

        cost = np.where(eligible & (better_bids < self.needs), own_distances_m, np.inf)
        cost[self.rows, self.claims] -= self.hysteresis_m * (self.claims != NO_TARGET)
        self.claims = np.where(np.isfinite(cost.min(1)), cost.argmin(1), NO_TARGET)

    def get_claimed_goals(self, default_goals: RealArray) -> Float32Array:
        goals = np.where(
            (self.claims == NO_TARGET)[:, None], default_goals, self.target_positions[self.rows, self.claims]
        )
        return goals.astype(np.float32)
