"""Packets: what a node hands to the channel, as batched records.

A node is one radio of a world, and need not be a vehicle. Vehicles are the first nodes, in vehicle order.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from firmware_bridge.arrays import IntArray, RecordArray

BROADCAST = -1
"""The `destination` of a packet that is for every other node."""

PACKET = np.dtype(
    [
        ("id", "i8"),  # Unique on its channel. Each outcome returns it as `packet_id`.
        ("world", "i8"),
        ("origin", "i8"),  # The node that created the packet.
        ("sender", "i8"),  # The node that transmits this hop.
        ("destination", "i8"),  # A node, or BROADCAST.
        ("hop_limit", "i8"),  # How many more times it may be relayed.
        ("length", "i8"),  # In bytes, without the radio's framing.
    ]
)


def create_packets(
    ids: ArrayLike,
    origins: ArrayLike,
    lengths: ArrayLike,
    *,
    worlds: ArrayLike = 0,
    destinations: ArrayLike = BROADCAST,
    hop_limits: ArrayLike = 0,
) -> RecordArray:
    """Create packets for their first hop. Each argument but `origins` is one value for all, or has shape [packet].

    Args:
        ids: Identifiers that are unique on the channel.
        origins: The nodes that create and transmit the packets, shape [packet]. A node may occur several times.
        lengths: Payload lengths in bytes.
        worlds: World indices.
        destinations: Destination nodes, or `BROADCAST`.
        hop_limits: How many times each packet may be relayed.

    Returns:
        `PACKET` records, shape [packet].
    """
    packets = np.empty(np.size(origins), PACKET)
    packets["id"] = ids
    packets["world"] = worlds
    packets["origin"] = origins
    packets["sender"] = origins
    packets["destination"] = destinations
    packets["hop_limit"] = hop_limits
    packets["length"] = lengths
    return packets


class PacketBuffer:
    """A ring buffer of the packets in flight and their payloads, by packet id. The channel carries no payload."""

    def __init__(self, payload_dtype: DTypeLike, get_oldest_id: Callable[[int], int]) -> None:
        """
        Args:
            payload_dtype: The dtype of one payload.
            get_oldest_id: Returns the lowest id that is still in flight, or its argument if there is none.
        """
        self.packets: RecordArray = np.zeros(1, PACKET)
        self.payloads: RecordArray = np.zeros(1, payload_dtype)
        self._get_oldest_id = get_oldest_id
        self._oldest_id = 0
        self._next_id = 0

    def allocate_ids(self, count: int) -> IntArray:
        """Return `count` new ids, and reserve their rows. Send them before the next call, which may reuse the rows."""
        first_id = self._next_id
        self._next_id += count
        if self._next_id - self._oldest_id > len(self.packets):
            self._oldest_id = self._get_oldest_id(first_id)
            # Twice the need, so that the search for the oldest id is rare. Tiling keeps each id's row valid.
            while 2 * (self._next_id - self._oldest_id) > len(self.packets):
                self.packets = np.tile(self.packets, 2)
                self.payloads = np.tile(self.payloads, 2)
        return np.arange(first_id, self._next_id)

    def get_rows(self, ids: IntArray) -> IntArray:
        """Return the indices into `packets` and `payloads` of these packet ids."""
        return ids & (len(self.packets) - 1)  # The capacity is a power of two.
