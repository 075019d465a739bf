"""The channel model with relays and a ground station."""

import numpy as np
from numpy.typing import ArrayLike

from firmware_bridge.arrays import BoolArray, FloatArray, RecordArray
from hil.link.channel import propagation
from hil.link.channel.model import Channel
from hil.link.channel.records import DELIVERY, FRAME, NEVER
from hil.link.relay.floods import FloodTable, open_floods, receive_hops, update_floods
from hil.link.relay.rules import RelaySettings
from hil.scenario.link_profile import LinkProfile, Relay
from hil.scenario.terrain import LEVEL_TERRAIN, Terrain

HOP = np.dtype([(name, "i8") for name in ("origin", "sender", "receiver", "hop", "sent", "due", "status")])
"""One transmission at one receiver. `hop` is 0 for the origin's own, and `sent` is when the sender queued it."""


class RelayChannel(Channel):
    """A `Channel` on which each packet is flooded as its profile's `relay` says. Without `relay` it is sent once.

    Outcomes and their counts are end to end, with the origin as `sender`. Airtime and bytes count every hop.

    The model is also advanced at each slot boundary between two calls, with the positions of the earlier call. A
    world's outcomes thus do not depend on the other worlds of its batch.
    """

    def __init__(
        self,
        profile: LinkProfile,
        seeds: ArrayLike,
        vehicle_count: int,
        queue_frames: int = 1,
        terrain: Terrain = LEVEL_TERRAIN,
        station_position: FloatArray | None = None,
    ) -> None:
        """
        Args:
            profile: The link's profile.
            seeds: The seed of each world, shape [world], or one seed.
            vehicle_count: The number of radios whose positions `advance_to` is given.
            queue_frames: As for `Channel`.
            terrain: As for `Channel`.
            station_position: A ground station's antenna in the world frame, in metres, shape [3]. The station is
                the last node. It only receives, and its outcomes are returned but not counted.
        """
        super().__init__(profile, seeds, vehicle_count + (station_position is not None), queue_frames, terrain)
        self.vehicle_count = vehicle_count
        self.keeps_hops = False
        """Whether to keep the first world's hops for `pop_hops`."""
        self._seeds = self._media["seed"].copy()
        self._positions = np.zeros((self.world_count, self.nodes, 6))
        if station_position is not None:
            self._positions[:, -1, :3] = station_position
        self._can_relay = np.zeros((self.world_count, self.nodes), bool)
        self._can_relay[:, :vehicle_count] = True
        self._settings = RelaySettings.from_relay(profile.relay or Relay())
        self._table = FloodTable.allocate_rows(16, self.nodes)
        self._flood_count = 0
        self._time = 0
        self._hop_status_counts = np.zeros_like(self.status_counts)
        self._rebroadcasts = np.empty(0, FRAME)
        self._final_outcomes = np.empty(0, DELIVERY)
        self._final_outcome_count = 0
        self._hops = [np.empty(0, HOP)]

    def set_relays(self, can_relay: BoolArray) -> None:
        """Set which vehicles relay from now on, shape [world, vehicle]."""
        self._can_relay[:, : self.vehicle_count] = can_relay

    def set_profile(self, profile: LinkProfile) -> None:
        if profile is self.profile:
            return
        super().set_profile(profile)
        if profile.relay:
            self._settings = RelaySettings.from_relay(profile.relay)
        if self._flood_count:
            rows = self._table.rows[: self._flood_count]
            self._table.frames["airtime"][rows] = self._compute_airtimes(self._table.frames["length"][rows])

    def advance_to(self, now: int, positions: FloatArray) -> RecordArray:
        """As `Channel.advance_to`. `positions` has the vehicles alone."""
        self._advance_slots(now)
        self._positions[:, : self.vehicle_count, : positions.shape[2]] = positions
        if now >= self.next_event:
            self._route_hops(super().advance_to(now, self._positions), now)
        self._time = now
        return self._pop_outcomes()

    def drop_in_flight(self, now: int) -> RecordArray:
        self._route_hops(super().drop_in_flight(now), now, is_cut_off=True)
        return self._pop_outcomes()

    def get_oldest_packet_id(self, default: int) -> int:
        active_ids = self._table.frames["packet_id"][self._table.rows[: self._flood_count]]
        unreturned_ids = self._final_outcomes["packet_id"][: self._final_outcome_count]
        return int(min(active_ids.min(initial=default), unreturned_ids.min(initial=default)))

    def abandon_receiver(self, receiver: int) -> None:
        super().abandon_receiver(receiver)
        self._table.copies["is_retried"][:, receiver] = False

    def pop_hops(self, end_time: int = NEVER) -> RecordArray:
        """Remove and return the `HOP` records that ended by `end_time`. Needs `keeps_hops`."""
        hops = np.concatenate(self._hops)
        has_ended = hops["due"] <= end_time
        self._hops = [hops[~has_ended]]
        return hops[has_ended]

    def _enqueue_frames(self, frames: RecordArray, delivery_count: int, max_burst_length: int) -> None:
        """Start a flood for each of the caller's frames."""
        self._advance_slots(int(frames["sent"][0]))
        while self._flood_count + len(frames) > len(self._table.rows):
            self._table = self._table.double_capacity()
        max_hops = self._settings.max_hops if self.profile.relay else 0
        delivery_count = open_floods(*self._table, self._flood_count, frames, self._can_relay, max_hops)
        self._flood_count += len(frames)
        super()._enqueue_frames(frames, delivery_count, max_burst_length)

    def _count_outcomes(self, outcomes: RecordArray) -> RecordArray:
        self._pending_outcome_count -= propagation.count_outcomes(outcomes, self._hop_status_counts)
        return outcomes

    def _advance_slots(self, end_time: int) -> None:
        """Advance to each slot boundary before `end_time` by which something has happened."""
        slot = self._settings.slot
        while self.profile.relay:
            boundary = -(-max(self.next_event, self._time + 1) // slot) * slot
            if boundary >= end_time:
                return
            self._time = boundary
            self._route_hops(super().advance_to(boundary, self._positions), boundary)

    def _route_hops(self, hops: RecordArray, now: int, is_cut_off: bool = False) -> None:
        """Apply the outcomes of single hops, and queue the rebroadcasts that are due at `now`."""
        table = self._table
        self._reserve_buffers(len(hops))
        if len(hops):
            if self.keeps_hops:
                self._hops.append(self._describe_hops(hops[hops["world"] == 0]))
            outcomes = self._final_outcomes[self._final_outcome_count :]
            self._final_outcome_count += receive_hops(*table[1:], hops, self._settings, self._seeds, outcomes)
        self._flood_count, drop_count, frame_count, delivery_count, max_burst_length, next_due = update_floods(
            *table,
            self._flood_count,
            now,
            is_cut_off,
            round(self.profile.retry_ms * 1e6),
            self._can_relay,
            self._rebroadcasts,
            self._final_outcomes[self._final_outcome_count :],
        )
        self._final_outcome_count += drop_count
        self.next_event = min(self.next_event, next_due)
        if frame_count:
            super()._enqueue_frames(self._rebroadcasts[:frame_count], delivery_count, max_burst_length)

    def _reserve_buffers(self, hop_count: int) -> None:
        copy_count = self._flood_count * self.nodes
        if copy_count > len(self._rebroadcasts):
            self._rebroadcasts = np.empty(2 * copy_count, FRAME)
        outcome_count = self._final_outcome_count + hop_count + copy_count
        if outcome_count > len(self._final_outcomes):
            outcomes = np.empty(2 * outcome_count, DELIVERY)
            outcomes[: self._final_outcome_count] = self._final_outcomes[: self._final_outcome_count]
            self._final_outcomes = outcomes

    def _describe_hops(self, hops: RecordArray) -> RecordArray:
        table = self._table
        rows = hops["packet_id"]
        records = np.empty(len(hops), HOP)
        records["origin"] = table.frames["sender"][rows]
        records["hop"] = table.floods["max_hops"][rows] - table.entries["hop_limit"][rows, hops["sender"]]
        for name in ("sender", "receiver", "sent", "due", "status"):
            records[name] = hops[name]
        return records

    def _pop_outcomes(self) -> RecordArray:
        outcomes = self._final_outcomes[: self._final_outcome_count].copy()
        self._final_outcome_count = 0
        if len(outcomes):
            propagation.count_outcomes(outcomes.compress(outcomes["receiver"] < self.vehicle_count), self.status_counts)
        return outcomes
