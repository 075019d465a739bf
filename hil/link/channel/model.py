"""The channel model, shared by every backend and by `hil proxy`. It does no I/O."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike, NDArray

from firmware_bridge import TICK_S
from firmware_bridge.arrays import FloatArray, IntArray, RecordArray
from hil.link.channel import medium, propagation
from hil.link.channel.compiled_profile import compile_profile
from hil.link.channel.records import (
    DELIVERY,
    DELIVERY_STATUS_NAMES,
    FRAME,
    MASK_WORDS,
    MEDIUM,
    NEVER,
    NODE,
    PATH,
    SECOND,
    DeliveryStatus,
)
from hil.scenario.link_profile import OPPORTUNITY_BYTES, LinkProfile
from hil.scenario.terrain import LEVEL_TERRAIN, Terrain

TICK = round(TICK_S * SECOND)
"""In nanoseconds. An outcome's task tick is `outcome["sent"] // TICK`."""
_NO_OUTCOMES = np.empty(0, DELIVERY)


def make_receiver_mask(receivers: Iterable[int]) -> NDArray[np.uint64]:
    bits = sum(1 << receiver for receiver in receivers)
    return np.frombuffer(bits.to_bytes(8 * MASK_WORDS, "little"), "<u8")


class Channel:
    """A batch of independent radio channels, one for each world. Times are nanoseconds and must not decrease.

    Each packet ends as exactly one outcome, a `DELIVERY` record, for each of its receivers. A duplicate adds one.
    """

    def __init__(
        self,
        profile: LinkProfile,
        seeds: ArrayLike,
        nodes: int,
        queue_frames: int = 1,
        terrain: Terrain = LEVEL_TERRAIN,
    ) -> None:
        """
        Args:
            profile: The link's profile.
            seeds: The seed of each world, shape [world], or one seed.
            nodes: The number of radios in each world.
            queue_frames: The length of each transmit queue, if the profile sets none. That queue also takes all
                packets that a node sends at one instant.
            terrain: The ground of every world, for a profile with a link budget.
        """
        self.world_count = np.size(seeds)
        self.nodes = nodes
        self.vehicle_count = nodes
        """The first nodes. A subclass may add others."""
        self.profile = profile
        self.next_event = NEVER
        """No outcome occurs before this time."""
        self.status_counts = np.zeros((self.world_count, len(DeliveryStatus)), np.int64)
        """The number of outcomes, shape [world, status]."""
        self.sent = np.zeros(self.world_count, np.int64)
        """The number of packets sent, shape [world]."""
        self._default_queue_frames = queue_frames
        self._compiled_profile = compile_profile(profile, nodes, queue_frames)
        self._media = np.zeros(self.world_count, MEDIUM)
        self._media["seed"] = seeds
        self._media["window"] = -1
        self._media["window_owner"] = -1
        self._nodes = np.zeros((self.world_count, nodes), NODE)
        self._queues = np.zeros((self.world_count, nodes, 1), FRAME)
        self._on_air = np.zeros((self.world_count, nodes), FRAME)
        self._overlaps = np.zeros((self.world_count, nodes, nodes), bool)
        self._paths = np.zeros((self.world_count, nodes, nodes), PATH)
        self._grid = terrain.grid
        self._has_pending = np.zeros((self.world_count, nodes, nodes), bool)
        self._broadcast_masks = np.array([make_receiver_mask(set(range(nodes)) - {node}) for node in range(nodes)])
        self._deliveries = _NO_OUTCOMES
        self._outcomes = _NO_OUTCOMES
        self._delivery_count = 0
        self._pending_outcome_count = 0
        self._unsent_count = 0
        self._max_queue_length = 0

    def compute_metrics(self) -> dict[str, FloatArray]:
        """Return the link's metrics, each of shape [world]. Deliveries and drops count once for each receiver."""
        return {
            "tokens_sent": self.sent.astype(float),
            "tokens_delivered": self.status_counts[:, DeliveryStatus.DELIVERED].astype(float),
            "tokens_dropped": self.status_counts[:, DeliveryStatus.LOST :].sum(1, float),
            "bytes_on_air": self._media["bytes_on_air"].astype(float),
        }

    def count_drops(self) -> dict[str, int]:
        """Return the number of drops by cause, over all worlds."""
        counts = self.status_counts.sum(0)
        return {
            DELIVERY_STATUS_NAMES[status]: int(counts[status])
            for status in DeliveryStatus
            if status >= DeliveryStatus.LOST and counts[status]
        }

    @property
    def airtime_s(self) -> FloatArray:
        """The total transmission time, shape [world]."""
        return np.asarray(self._media["airtime"] / SECOND)

    @property
    def margins_db(self) -> FloatArray:
        """With a link budget, the margin at each pair's latest frame, shape [world, sender, receiver]."""
        return self._paths["margin_db"]

    def set_profile(self, profile: LinkProfile) -> None:
        """Replace the profile. Frames that were already transmitted keep their status."""
        if profile is not self.profile:
            self.profile = profile
            self._compiled_profile = compile_profile(profile, self.nodes, self._default_queue_frames)
            self.next_event = 0

    def set_radio_count(self, radio_count: int) -> None:
        """Set how many radios share the time slots, if that is fewer than `nodes`."""
        self._compiled_profile.settings["radio_count"] = max(radio_count, 2)

    def send_packets(self, packets: RecordArray, now: int) -> None:
        """Queue packets at their senders, in order.

        An addressed packet with `hop_limit` 0 has one receiver. Any other has all nodes but its sender, since each
        may relay it. Random draws are keyed by the send time and the sender's order, never by the packet id.

        Args:
            packets: `PACKET` records, shape [packet].
            now: The send time in nanoseconds.
        """
        if not len(packets):
            return
        frames = np.zeros(len(packets), FRAME)
        frames["airtime"] = self._compute_airtimes(packets["length"])
        delivery_count, max_burst_length = medium.fill_frames(
            frames, packets, now, self._broadcast_masks, self._nodes, self.sent
        )
        self._enqueue_frames(frames, delivery_count, max_burst_length)

    def send_frame(
        self,
        sender: int,
        receivers: NDArray[np.uint64],
        now: int,
        length: int,
        packet_id: int,
        draw_key: int,
        reliable: bool,
    ) -> None:
        """Queue one frame for any set of receivers in world 0, as the subscribers of an MQTT topic need.

        Args:
            sender: The transmitting node.
            receivers: The result of `make_receiver_mask`.
            now: The send time in nanoseconds.
            length: The payload length in bytes.
            packet_id: Returned in each outcome.
            draw_key: The key of the frame's random draws.
            reliable: Whether the frame is retried, and so delayed, where it would otherwise be dropped.
        """
        airtime = self._compute_airtime(length, reliable)
        self.sent[0] += 1
        frames = np.array([(0, sender, packet_id, draw_key, length, airtime, now, 0, receivers, reliable)], FRAME)
        self._enqueue_frames(frames, int(np.bitwise_count(receivers).sum()), max_burst_length=1)

    def advance_to(self, now: int, positions: FloatArray) -> RecordArray:
        """Simulate the channel up to `now`.

        Args:
            now: The time in nanoseconds.
            positions: The nodes' world-frame positions in metres, shape [world, node, 3 or more].

        Returns:
            The new outcomes as `DELIVERY` records, in arrival order for each sender and receiver.
        """
        if now < self.next_event:
            return _NO_OUTCOMES
        profile = self._compiled_profile
        state = self._media, self._nodes, self._queues, self._on_air, self._overlaps, self._paths
        delivery_count, self._unsent_count, next_start = medium.transmit_frames(
            now, *profile, *state, self._grid, positions, self._deliveries, self._delivery_count
        )
        self._delivery_count, outcome_count, next_due = propagation.collect_arrivals(
            self._deliveries[:delivery_count],
            now,
            profile.settings,
            profile.connected,
            profile.loss_by_distance,
            self._media,
            positions,
            self._grid,
            self._paths,
            self._has_pending,
            self._outcomes,
        )
        self.next_event = min(next_start, next_due)
        return self._count_outcomes(self._outcomes[:outcome_count].copy())

    def get_oldest_packet_id(self, default: int) -> int:
        """Return the lowest id of a packet that may still have an outcome, or `default` if that is lower."""
        transmitted_ids = self._deliveries["packet_id"][: self._delivery_count]
        unsent_ids = self._get_unsent_frames()["packet_id"]
        return int(min(transmitted_ids.min(initial=default), unsent_ids.min(initial=default)))

    def is_full(self, sender: int) -> bool:
        """Whether another frame from `sender` in world 0 could evict one from its queue, or not fit in it."""
        if self.profile.queue_bytes:
            node = self._nodes[0, sender]
            required_bytes = node["queued_bytes"] + (self.profile.max_frame_bytes or OPPORTUNITY_BYTES)
            max_queue_length = self._compiled_profile.settings["queue_frames"][0]
            is_buffer_full = node["queue_length"] and required_bytes > self.profile.queue_bytes
            return bool(is_buffer_full or node["queue_length"] >= max_queue_length)
        queue_limit = self.profile.queue_frames or self._default_queue_frames
        return self._unsent_count >= queue_limit and bool(self._nodes["queue_length"][0, sender] >= queue_limit)

    def abandon_receiver(self, receiver: int) -> None:
        """Stop the retries to a receiver that has disconnected."""
        deliveries = self._deliveries[: self._delivery_count]
        for flag in ("persistent", "ordered"):
            deliveries[flag] &= deliveries["receiver"] != receiver
        self.next_event = 0

    def drop_in_flight(self, now: int) -> RecordArray:
        """Drop every frame that is queued or in flight, and return the outcomes."""
        delivery_count = self._delivery_count
        for frame in self._get_unsent_frames():
            delivery_count = medium.append_deliveries(
                frame, self.nodes, DeliveryStatus.CUT_OFF.value, now, self._deliveries, delivery_count
            )
        outcomes = self._deliveries[:delivery_count].copy()
        outcomes["status"][outcomes["status"] == DeliveryStatus.DELIVERED] = DeliveryStatus.CUT_OFF
        self._nodes["on_air"] = False
        self._nodes["queue_length"] = 0
        self._nodes["queued_bytes"] = 0
        self._delivery_count = 0
        self._unsent_count = 0
        return self._count_outcomes(outcomes)

    def _compute_airtime(self, length: int, reliable: bool = False) -> int:
        """Return nanoseconds, or -1 for a frame that is too large for the radio."""
        if not (reliable or self.profile.can_carry(length)):
            return -1
        return round(self.profile.compute_airtime_s(length) * SECOND)

    def _compute_airtimes(self, lengths: IntArray) -> IntArray | int:
        if (lengths == lengths[0]).all():
            return self._compute_airtime(int(lengths[0]))
        unique_lengths, indices = np.unique_inverse(lengths)
        return np.array([self._compute_airtime(length) for length in unique_lengths.tolist()])[indices]

    def _count_outcomes(self, outcomes: RecordArray) -> RecordArray:
        self._pending_outcome_count -= propagation.count_outcomes(outcomes, self.status_counts)
        return outcomes

    def _get_unsent_frames(self) -> RecordArray:
        if not self._unsent_count:
            return np.empty(0, FRAME)
        is_queued = np.arange(self._queues.shape[2]) < self._nodes["queue_length"][..., None]
        return np.concatenate((self._on_air[self._nodes["on_air"]], self._unroll_queues()[is_queued]), dtype=FRAME)

    def _unroll_queues(self) -> RecordArray:
        """Return the queues with each head at index 0."""
        indices = (self._nodes["head"][..., None] + np.arange(self._queues.shape[2])) % self._queues.shape[2]
        return np.take_along_axis(self._queues, indices, 2)

    def _enqueue_frames(self, frames: RecordArray, delivery_count: int, max_burst_length: int) -> None:
        """`max_burst_length` bounds the frames of one sender. Buffers grow here, so that no kernel allocates."""
        self._unsent_count += len(frames)
        self._pending_outcome_count += delivery_count
        if self._pending_outcome_count > len(self._deliveries):
            deliveries = np.empty(2 * self._pending_outcome_count, DELIVERY)
            deliveries[: self._delivery_count] = self._deliveries[: self._delivery_count]
            self._deliveries = deliveries
            self._outcomes = np.empty(2 * len(deliveries), DELIVERY)  # Each delivery may be duplicated.
        while self._max_queue_length + max_burst_length > self._queues.shape[2]:
            self._queues = np.concatenate([self._unroll_queues()] * 2, 2)
            self._nodes["head"] = 0
        settings = self._compiled_profile.settings
        self._delivery_count, max_queue_length = medium.enqueue_frames(
            frames, settings, self._media, self._nodes, self._queues, self._deliveries, self._delivery_count
        )
        self._max_queue_length = max(self._max_queue_length, max_queue_length)
        self.next_event = 0
