"""Managed flooding for one real radio, on bytes. It does no I/O."""

import struct
from collections import OrderedDict

import numpy as np

from firmware_bridge.arrays import RecordArray
from hil.link.channel.records import NEVER
from hil.link.relay.rules import ENTRY, RelaySettings, receive_copy
from hil.scenario.link_profile import Relay

HEADER = struct.Struct("!BHB")
"""The origin's index, the packet's id at that origin, and the hop limit."""
_MAX_REMEMBERED_PACKETS = 4096  # Far fewer than the ids of one origin, so that an id is forgotten before it recurs.

type _PacketKey = tuple[int, int]


class Router:
    """Adds and removes the relay header, suppresses duplicates and schedules rebroadcasts. Times are nanoseconds."""

    def __init__(self, relay: Relay, node: int, seed: int) -> None:
        """
        Args:
            relay: The profile's relay settings.
            node: This vehicle's index, from 0.
            seed: Seeds the waits.
        """
        self.can_relay = True
        self._settings = RelaySettings.from_relay(relay)
        self._node = node
        self._seed = seed
        self._sent_count = 0
        self._entries: OrderedDict[_PacketKey, RecordArray] = OrderedDict()
        self._scheduled: dict[_PacketKey, tuple[RecordArray, bytes]] = {}
        receive_copy(np.zeros(1, ENTRY), 0, 0, 0, self._settings, seed, node, 0)  # Compile before the flight.

    @property
    def next_rebroadcast(self) -> int:
        """The time at which `pop_rebroadcasts` next returns a packet, or NEVER."""
        return min((int(entry["due"][0]) for entry, _ in self._scheduled.values()), default=NEVER)

    def create_packet(self, payload: bytes, is_flooded: bool = True) -> bytes:
        """Return `payload` with a header. Without `is_flooded`, no node relays it."""
        self._sent_count += 1
        return HEADER.pack(self._node, self._sent_count % 2**16, self._settings.max_hops * is_flooded) + payload

    def receive_packet(self, packet: bytes, now: int) -> bytes | None:
        """Return the payload of the first copy of another node's packet, and None for any other `packet`."""
        if len(packet) < HEADER.size:
            return None
        origin, packet_id, hop_limit = HEADER.unpack_from(packet)
        if origin == self._node:
            return None
        key = origin, packet_id
        entry = self._entries.setdefault(key, np.zeros(1, ENTRY))
        if len(self._entries) > _MAX_REMEMBERED_PACKETS:
            self._scheduled.pop(self._entries.popitem(last=False)[0], None)
        hop_limit = min(hop_limit, self._settings.max_hops)
        if not receive_copy(entry, 0, hop_limit, now, self._settings, self._seed, self._node, origin << 16 | packet_id):
            return None
        payload = packet[HEADER.size :]
        if hop_limit:
            self._scheduled[key] = entry, HEADER.pack(origin, packet_id, int(entry["hop_limit"][0])) + payload
        return payload

    def pop_rebroadcasts(self, now: int) -> list[bytes]:
        """Return the packets to transmit at `now`."""
        packets = []
        for key, (entry, packet) in list(self._scheduled.items()):
            due = entry["due"][0]
            if due <= now and self.can_relay:
                packets.append(packet)
            if due <= now or due == NEVER:
                del self._scheduled[key]
        return packets
