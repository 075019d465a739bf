"""Compiled bookkeeping of the floods on a simulated channel. A flood is one packet with all its hops.

A flood's row indexes `floods`, `frames`, `entries` and `copies`, and is the packet id of each of its hops.
"""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from firmware_bridge.arrays import BoolArray, IntArray, RecordArray
from firmware_bridge.jit import jit_compile
from hil.link.channel.records import FRAME, NEVER, DeliveryStatus
from hil.link.relay.rules import ENTRY, RelaySettings, receive_copy

_MAX_RETRY_DOUBLINGS = 5

# `pending_count` counts the hops' outcomes that have not occurred yet, and `attempts` the repeats of a reliable flood.
FLOOD = np.dtype([("max_hops", "i8"), ("pending_count", "i8"), ("attempts", "i8")])
# One node's copy. `status` is that of the latest failed hop to a receiver that `is_awaited`.
COPY = np.dtype([("corrupt_position", "f8"), ("status", "i8"), ("is_awaited", "?"), ("is_retried", "?")], align=True)


class FloodTable(NamedTuple):
    rows: IntArray
    """A permutation of the rows. The active floods come first, in the order in which they were sent."""
    floods: RecordArray
    frames: RecordArray
    """Each flood's `FRAME` as the caller sent it, with the caller's packet id and the final receivers."""
    entries: RecordArray
    """[row, node]."""
    copies: RecordArray
    """[row, node]."""

    @classmethod
    def allocate_rows(cls, row_count: int, node_count: int) -> Self:
        return cls(
            np.arange(row_count),
            np.zeros(row_count, FLOOD),
            np.zeros(row_count, FRAME),
            np.zeros((row_count, node_count), ENTRY),
            np.zeros((row_count, node_count), COPY),
        )

    def double_capacity(self) -> FloodTable:
        rows = np.concatenate((self.rows, np.arange(len(self.rows), 2 * len(self.rows))))
        return FloodTable(rows, *(np.concatenate((column, column), dtype=column.dtype) for column in self[1:]))


@jit_compile
def _has_receiver(mask: NDArray[np.uint64], node: int) -> bool:
    return bool(mask[node >> 6] >> np.uint64(node & 63) & np.uint64(1))


@jit_compile
def _add_receiver(mask: NDArray[np.uint64], node: int) -> None:
    mask[node >> 6] |= np.uint64(1) << np.uint64(node & 63)


@jit_compile
def open_floods(
    rows: IntArray,
    floods: RecordArray,
    frames: RecordArray,
    entries: RecordArray,
    copies: RecordArray,
    active_count: int,
    first_hops: RecordArray,
    can_relay: BoolArray,
    max_hops: int,
) -> int:
    """Start a flood for each frame in `first_hops`, which is rewritten in place. Returns the number of deliveries."""
    delivery_count = 0
    for index in range(len(first_hops)):
        row = rows[active_count + index]
        frames[row] = first_hops[index]
        hop = first_hops[index]
        hop["packet_id"] = row
        receiver_count = 0
        for node in range(entries.shape[1]):
            is_origin = node == hop["sender"]
            is_receiver = _has_receiver(hop["receivers"], node)
            entries[row, node]["is_seen"] = is_origin
            entries[row, node]["hop_limit"] = max_hops
            entries[row, node]["due"] = NEVER
            copies[row, node]["is_awaited"] = is_receiver and max_hops > 0
            copies[row, node]["is_retried"] = hop["reliable"]
            copies[row, node]["status"] = DeliveryStatus.LOST.value
            copies[row, node]["corrupt_position"] = -1.0
            if is_receiver or (max_hops > 0 and can_relay[hop["world"], node] and not is_origin):
                _add_receiver(hop["receivers"], node)
                receiver_count += 1
        hop["reliable"] = hop["reliable"] and max_hops == 0  # Otherwise the whole flood is repeated.
        floods[row]["max_hops"] = max_hops
        floods[row]["pending_count"] = receiver_count
        floods[row]["attempts"] = 0
        delivery_count += receiver_count
    return delivery_count


@jit_compile
def _write_outcome(outcome: np.void, flood: np.void, frame: np.void, receiver: int, copy: np.void, due: int) -> None:
    outcome["world"] = frame["world"]
    outcome["sender"] = frame["sender"]
    outcome["receiver"] = receiver
    outcome["packet_id"] = frame["packet_id"]
    outcome["draw_key"] = frame["draw_key"]
    outcome["sent"] = frame["sent"]
    outcome["due"] = due
    outcome["status"] = copy["status"]
    outcome["attempts"] = flood["attempts"]
    outcome["corrupt_position"] = copy["corrupt_position"]
    outcome["ordered"] = False
    outcome["persistent"] = False
    outcome["reliable"] = frame["reliable"]
    copy["is_awaited"] = False


@jit_compile
def _compute_hop_key(flood: np.void, frame: np.void) -> int:
    """Return a draw key that differs from those of each node's own packets, and between floods and their repeats."""
    return int(frame["draw_key"] + ((flood["attempts"] & 0xFF) << 40) + ((frame["sender"] + 1) << 48))


@jit_compile
def receive_hops(
    floods: RecordArray,
    frames: RecordArray,
    entries: RecordArray,
    copies: RecordArray,
    hops: RecordArray,
    settings: RelaySettings,
    seeds: IntArray,
    outcomes: RecordArray,
) -> int:
    """Apply the `DELIVERY` records of single hops. Writes the first arrivals to `outcomes`, and returns their count."""
    outcome_count = 0
    for hop in hops:
        row = hop["packet_id"]
        flood = floods[row]
        frame = frames[row]
        node = hop["receiver"]
        copy = copies[row, node]
        is_duplicate = hop["status"] == DeliveryStatus.DUPLICATED
        flood["pending_count"] -= not is_duplicate
        if flood["max_hops"] == 0:
            outcomes[outcome_count] = hop
            outcomes[outcome_count]["packet_id"] = frame["packet_id"]
            outcome_count += 1
            continue
        if is_duplicate:  # The radio's own repeat is no evidence that another node has relayed.
            continue
        copy["status"] = hop["status"]
        if hop["status"] != DeliveryStatus.DELIVERED:
            continue
        hop_limit = entries[row, hop["sender"]]["hop_limit"]
        key = _compute_hop_key(flood, frame)
        if receive_copy(entries[row], node, hop_limit, hop["due"], settings, seeds[hop["world"]], node, key):
            corrupt_position = max(hop["corrupt_position"], copies[row, hop["sender"]]["corrupt_position"])
            copy["corrupt_position"] = -1.0 if frame["reliable"] else corrupt_position
        if copy["is_awaited"]:
            _write_outcome(outcomes[outcome_count], flood, frame, node, copy, hop["due"])
            outcome_count += 1
    return outcome_count


@jit_compile
def _address_rebroadcast(hop: np.void, entries: RecordArray, copies: RecordArray, can_relay: BoolArray) -> int:
    """Set the receivers of `hop` to the nodes on which it can have an effect, and return their count."""
    for word in range(len(hop["receivers"])):
        hop["receivers"][word] = 0
    receiver_count = 0
    for node in range(len(entries)):
        is_listening = can_relay[node] and (not entries[node]["is_seen"] or entries[node]["due"] != NEVER)
        if copies[node]["is_awaited"] or (is_listening and node != hop["sender"]):
            _add_receiver(hop["receivers"], node)
            receiver_count += 1
    return receiver_count


@jit_compile
def _schedule_retry(
    flood: np.void, frame: np.void, entries: RecordArray, copies: RecordArray, now: int, retry: int
) -> int:
    """Repeat a finished flood if a reliable receiver lacks it. Returns the time of the repeat, or NEVER."""
    must_retry = False
    for copy in copies:
        must_retry |= copy["is_awaited"] and copy["is_retried"] and copy["status"] != DeliveryStatus.TOO_LARGE
    if not must_retry:
        return NEVER
    for node in range(len(entries)):
        entries[node]["is_seen"] = node == frame["sender"]
    due = now + (retry << min(flood["attempts"], _MAX_RETRY_DOUBLINGS))
    entries[frame["sender"]]["due"] = due
    flood["attempts"] += 1
    return int(due)


@jit_compile
def update_floods(
    rows: IntArray,
    floods: RecordArray,
    frames: RecordArray,
    entries: RecordArray,
    copies: RecordArray,
    active_count: int,
    now: int,
    is_cut_off: bool,
    retry: int,
    can_relay: BoolArray,
    rebroadcasts: RecordArray,
    outcomes: RecordArray,
) -> tuple[int, int, int, int, int, int]:
    """Write the due `rebroadcasts`. Close each flood that has ended, and write its drops to `outcomes`.

    With `is_cut_off` every flood is closed, and nothing is rebroadcast.

    Returns:
        The numbers of active floods, of outcomes, of rebroadcasts and of their deliveries, the maximum number of
        rebroadcasts by one node, and the time of the next rebroadcast.
    """
    node_count = entries.shape[1]
    burst_lengths = np.zeros(can_relay.shape, np.int64)
    remaining_count = 0
    outcome_count = 0
    rebroadcast_count = 0
    delivery_count = 0
    max_burst_length = 0
    next_due = NEVER
    for index in range(active_count):
        row = rows[index]
        flood = floods[row]
        frame = frames[row]
        world = frame["world"]
        flood_due = NEVER
        for node in range(node_count):
            entry = entries[row, node]
            if entry["due"] == NEVER:
                continue
            if is_cut_off or not (can_relay[world, node] or node == frame["sender"]):
                entry["due"] = NEVER
            elif entry["due"] > now:
                flood_due = min(flood_due, entry["due"])
            else:
                entry["due"] = NEVER
                rebroadcasts[rebroadcast_count] = frame
                hop = rebroadcasts[rebroadcast_count]
                rebroadcast_count += 1
                hop["sender"] = node
                hop["packet_id"] = row
                hop["draw_key"] = _compute_hop_key(flood, frame)
                hop["sent"] = now
                hop["reliable"] = False
                receiver_count = _address_rebroadcast(hop, entries[row], copies[row], can_relay[world])
                flood["pending_count"] += receiver_count
                delivery_count += receiver_count
                burst_lengths[world, node] += 1
                max_burst_length = max(max_burst_length, burst_lengths[world, node])
        if flood_due == NEVER and not (flood["pending_count"] or is_cut_off):
            flood_due = _schedule_retry(flood, frame, entries[row], copies[row], now, retry)
        next_due = min(next_due, flood_due)
        if flood["pending_count"] or flood_due != NEVER:
            rows[index] = rows[remaining_count]
            rows[remaining_count] = row
            remaining_count += 1
            continue
        for node in range(node_count):
            copy = copies[row, node]
            if copy["is_awaited"]:
                if is_cut_off:
                    copy["status"] = DeliveryStatus.CUT_OFF.value
                _write_outcome(outcomes[outcome_count], flood, frame, node, copy, now)
                outcome_count += 1
    return remaining_count, outcome_count, rebroadcast_count, delivery_count, max_burst_length, next_due
