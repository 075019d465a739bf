"""The rules of managed flooding for one packet at one node. Times are nanoseconds."""

from typing import NamedTuple, Self

import numpy as np

from firmware_bridge.arrays import RecordArray
from firmware_bridge.jit import jit_compile
from hil.draws import Stream, uniform
from hil.link.channel.records import NEVER
from hil.scenario.link_profile import Relay

# What one node knows of one packet. `hop_limit` is that of its own transmission, and `due` is that transmission's
# time, or NEVER if none is scheduled.
ENTRY = np.dtype([("due", "i8"), ("hop_limit", "i8"), ("is_seen", "?")], align=True)


class RelaySettings(NamedTuple):
    """A `Relay`, in a form that compiled code takes."""

    max_hops: int
    slot: int
    slot_count: int
    cancels: bool

    @classmethod
    def from_relay(cls, relay: Relay) -> Self:
        return cls(relay.max_hops, round(relay.slot_ms * 1e6), relay.slot_count, relay.cancel_on_overhearing)


@jit_compile
def receive_copy(
    entries: RecordArray, index: int, hop_limit: int, now: int, settings: RelaySettings, seed: int, node: int, key: int
) -> bool:
    """Schedule a rebroadcast for the first copy of a packet, and cancel it for a later one.

    Args:
        entries: `ENTRY` records.
        index: The index in `entries` of this packet at this node.
        hop_limit: How many more times the received copy may be relayed.
        now: The arrival time.
        settings: The profile's relay settings.
        seed: Seeds the wait.
        node: The receiver.
        key: Identifies the packet in the draw of the wait.

    Returns:
        Whether this is the first copy, which is the only one to deliver.
    """
    entry = entries[index]
    if entry["is_seen"]:
        if settings.cancels:
            entry["due"] = NEVER
        return False
    entry["is_seen"] = True
    entry["hop_limit"] = hop_limit - 1
    entry["due"] = NEVER
    if hop_limit > 0:
        skipped_slot_count = int(settings.slot_count * uniform(seed, Stream.RELAY_WAIT.value, node, key, 0))
        entry["due"] = (now // settings.slot + 1 + skipped_slot_count) * settings.slot
    return True
