"""Splits messages into frames, so that other radios can transmit between them, and reassembles the outcomes."""

import bisect
import itertools
import math
from collections import Counter, OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from firmware_bridge.arrays import FloatArray, RecordArray
from hil.link.channel.model import Channel
from hil.link.channel.records import DELIVERY, DeliveryStatus
from hil.scenario.link_profile import LinkProfile

QUEUE_FRAMES = 256
"""The length of a sender's queue, if the profile sets none."""
MAX_FRAGMENT_BYTES = 1500
MAX_FRAGMENT_COUNT = 8192
"""For each message. It bounds the work on a radio with very small frames, whose fragments then exceed a frame."""


def compute_fragment_bytes(profile: LinkProfile, payload_bytes: int) -> int:
    """Return the size of each fragment but the last. `payload_bytes` or more means that the message is one frame."""
    takes_time = profile.compute_airtime_s(payload_bytes) or (profile.replay and profile.replay.opportunities_ms)
    if profile.can_carry(payload_bytes) and (payload_bytes <= MAX_FRAGMENT_BYTES or not takes_time):
        return payload_bytes
    sizes = range(1, MAX_FRAGMENT_BYTES + 1)
    max_frame_bytes = bisect.bisect_left(sizes, True, key=lambda size: not profile.can_carry(size))
    return max(max_frame_bytes, math.ceil(payload_bytes / MAX_FRAGMENT_COUNT))


@dataclass(slots=True)
class OutgoingMessage:
    message_id: int
    """Not negative. Each outcome returns it as `packet_id`."""
    receivers: NDArray[np.uint64]
    payload_bytes: int
    is_reliable: bool
    is_abandoned: Callable[[], bool] = lambda: False
    """Whether all its receivers have disconnected."""


@dataclass(slots=True, eq=False)
class _Transfer:
    """A message that is fragmented, or that waits behind one."""

    message: OutgoingMessage
    sender: int
    sent: int
    sent_bytes: int = 0
    resolved_bytes: Counter[int] = field(default_factory=Counter)
    """By receiver, the bytes of the fragments that have an outcome."""
    outcomes: dict[int, np.void] = field(default_factory=dict)
    """By receiver, the message's outcome so far."""


class _Fragment(NamedTuple):
    transfer: _Transfer
    offset: int
    size_bytes: int


@dataclass(slots=True)
class _Backlog:
    transfers: OrderedDict[int, _Transfer] = field(default_factory=OrderedDict)
    replaceable: OrderedDict[int, _Transfer] = field(default_factory=OrderedDict)
    """Those at QoS 0 of which no fragment was sent."""


class Fragmenter:
    """Passes fragments to the channel as its queues drain, because each queued frame costs memory for every radio.

    Each message ends as one `DELIVERY` record for each receiver: dropped if any fragment was, for the first one's
    cause. A duplicate of a message that is one frame adds a record. Times are nanoseconds and must not decrease.
    """

    def __init__(self, channel: Channel) -> None:
        self.backlogs: dict[int, _Backlog] = {}
        """For each sender that has any, the messages that are not wholly in the channel yet."""
        self._channel = channel
        self._time = 0
        self._frame_counts: Counter[int] = Counter()
        self._fragment_ids = itertools.count(-1, -1)  # Negative, so that they differ from message ids.
        self._fragments: dict[int, _Fragment] = {}
        self._pending_receiver_counts: dict[int, int] = {}
        self._outcomes: list[np.void] = []

    def send_message(self, sender: int, message: OutgoingMessage, now: int) -> None:
        self._time = now
        profile = self._channel.profile
        fits_one_frame = message.payload_bytes <= compute_fragment_bytes(profile, message.payload_bytes)
        if fits_one_frame and sender not in self.backlogs:
            self._send_frame(sender, message, message.payload_bytes, message.message_id)
            return
        backlog = self.backlogs.setdefault(sender, _Backlog())
        transfer = _Transfer(message, sender, now)
        backlog.transfers[message.message_id] = transfer
        if not message.is_reliable:
            backlog.replaceable[message.message_id] = transfer
        if len(backlog.replaceable) > (profile.queue_frames or QUEUE_FRAMES):
            oldest_id, oldest = backlog.replaceable.popitem(last=False)
            del backlog.transfers[oldest_id]
            self._drop_unsent_bytes(oldest, DeliveryStatus.REPLACED)
        self._fill_queues()

    def advance_to(self, now: int, positions: FloatArray) -> RecordArray:
        """As `Channel.advance_to`, with the outcomes of whole messages."""
        channel = self._channel
        while self.backlogs and channel.next_event <= now:
            self._time = max(self._time, channel.next_event)
            self._merge_outcomes(channel.advance_to(self._time, positions))
            self._fill_queues()
        self._time = now
        records = channel.advance_to(now, positions)
        if not (self._fragments or self._outcomes):
            return records
        self._merge_outcomes(records)
        return self._pop_outcomes()

    def drop_in_flight(self, now: int) -> RecordArray:
        """As `Channel.drop_in_flight`, with the outcomes of whole messages."""
        self._time = now
        self._merge_outcomes(self._channel.drop_in_flight(now))
        for backlog in self.backlogs.values():
            for transfer in backlog.transfers.values():
                self._drop_unsent_bytes(transfer, DeliveryStatus.CUT_OFF)
        self.backlogs.clear()
        return self._pop_outcomes()

    def _fill_queues(self) -> None:
        for sender, backlog in list(self.backlogs.items()):
            while backlog.transfers and not self._channel.is_full(sender):
                message_id, transfer = next(iter(backlog.transfers.items()))
                backlog.replaceable.pop(message_id, None)
                self._send_fragment(transfer)
                if transfer.sent_bytes == transfer.message.payload_bytes:
                    del backlog.transfers[message_id]
            if not backlog.transfers:
                del self.backlogs[sender]

    def _send_fragment(self, transfer: _Transfer) -> None:
        message = transfer.message
        size_bytes = message.payload_bytes - transfer.sent_bytes
        if message.is_abandoned():
            frame_bytes = 0  # An empty frame stands for the remainder, and still produces the message's outcomes.
        else:
            size_bytes = min(size_bytes, compute_fragment_bytes(self._channel.profile, message.payload_bytes))
            frame_bytes = size_bytes
        fragment_id = next(self._fragment_ids)
        if receiver_count := int(np.bitwise_count(message.receivers).sum()):
            self._fragments[fragment_id] = _Fragment(transfer, transfer.sent_bytes, size_bytes)
            self._pending_receiver_counts[fragment_id] = receiver_count
        transfer.sent_bytes += size_bytes
        self._send_frame(transfer.sender, message, frame_bytes, fragment_id)

    def _send_frame(self, sender: int, message: OutgoingMessage, frame_bytes: int, packet_id: int) -> None:
        self._frame_counts[sender] += 1  # The key of the random draws, so that a seed drops the same messages.
        draw_key = self._frame_counts[sender]
        self._channel.send_frame(
            sender, message.receivers, self._time, frame_bytes, packet_id, draw_key, message.is_reliable
        )

    def _drop_unsent_bytes(self, transfer: _Transfer, status: DeliveryStatus) -> None:
        message = transfer.message
        receivers = np.flatnonzero(np.unpackbits(message.receivers.view(np.uint8), bitorder="little"))
        records = np.zeros(len(receivers), DELIVERY)
        records["sender"] = transfer.sender
        records["receiver"] = receivers
        records["due"] = self._time
        records["status"] = status
        records["corrupt_position"] = -1
        remainder = _Fragment(transfer, transfer.sent_bytes, message.payload_bytes - transfer.sent_bytes)
        for record in records:
            self._merge_fragment_outcome(remainder, record)

    def _merge_outcomes(self, records: RecordArray) -> None:
        for packet_id, record in zip(records["packet_id"].tolist(), records, strict=True):
            if packet_id >= 0:
                self._outcomes.append(record)
            elif record["status"] != DeliveryStatus.DUPLICATED:
                self._merge_fragment_outcome(self._fragments[packet_id], record)
                self._pending_receiver_counts[packet_id] -= 1
                if not self._pending_receiver_counts[packet_id]:
                    del self._pending_receiver_counts[packet_id]
                    del self._fragments[packet_id]

    def _merge_fragment_outcome(self, fragment: _Fragment, record: np.void) -> None:
        transfer = fragment.transfer
        payload_bytes = transfer.message.payload_bytes
        receiver = int(record["receiver"])
        corrupt_position = record["corrupt_position"]
        outcome = transfer.outcomes.setdefault(receiver, record)
        if outcome["status"] == DeliveryStatus.DELIVERED:
            outcome["status"] = record["status"]
        if corrupt_position >= 0 and payload_bytes:
            outcome["corrupt_position"] = (fragment.offset + corrupt_position * fragment.size_bytes) / payload_bytes
        outcome["due"] = max(outcome["due"], record["due"])
        outcome["attempts"] = max(outcome["attempts"], record["attempts"])
        transfer.resolved_bytes[receiver] += fragment.size_bytes
        if transfer.resolved_bytes[receiver] == payload_bytes:
            outcome["packet_id"] = transfer.message.message_id
            outcome["sent"] = transfer.sent
            self._outcomes.append(outcome)

    def _pop_outcomes(self) -> RecordArray:
        outcomes = np.array(self._outcomes, DELIVERY)
        self._outcomes.clear()
        return outcomes
