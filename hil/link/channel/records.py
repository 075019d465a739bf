"""The records that the channel's compiled kernels operate on. Times are integer nanoseconds."""

from enum import IntEnum

import numpy as np

NEVER = 2**62
SECOND = 10**9
MASK_WORDS = 4
"""The number of 64-bit words in the bit mask of a frame's receivers."""


class Access(IntEnum):
    """The medium access method."""

    CARRIER_SENSE = 0
    SLOTS = 1
    COLLISIONS = 2
    SEPARATE = 3


class DeliveryStatus(IntEnum):
    """The outcome of a frame at one receiver. The names are stored in recordings."""

    DELIVERED = 0
    DUPLICATED = 1
    """An additional copy of a delivered frame."""
    LOST = 2
    OUT_OF_RANGE = 3
    BLOCKED = 4
    COLLIDED = 5
    REPLACED = 6
    """Evicted from a full queue by a newer frame."""
    TOO_LARGE = 7
    CUT_OFF = 8
    """In flight when the broker or the task ended."""
    TERRAIN = 9
    """Too weak because of diffraction loss. Without the ground in its path, the frame would have been in range."""
    QUEUE_FULL = 10
    """Did not fit in the sender's `queue_bytes`."""


DELIVERY_STATUS_NAMES = [status.name.lower() for status in DeliveryStatus]


def _make_record_dtype(integers: str, floats: str = "", flags: str = "") -> np.dtype[np.void]:
    names_by_dtype = {"i8": integers, "f8": floats, "?": flags}
    return np.dtype([(name, dtype) for dtype, names in names_by_dtype.items() for name in names.split()], align=True)


# A link profile's scalar settings. `has_fixed_queue` is whether the profile itself limits the queue.
RADIO = _make_record_dtype(
    integers="access radio_count slot guard gap backoff delay jitter burst retry reorder_delay framing_bytes "
    "queue_frames queue_bytes sender_gap",
    floats="serial_ns_per_byte downlink_ns_per_byte duty_limit loss range_m reorder duplicate corrupt wavelength_m "
    "max_path_loss_db shadowing_db shadowing_distance_m capture_db",
    flags="half_duplex stalls has_fixed_queue has_link_budget",
)

# One transmission of a packet. `draw_key` keys its random draws, and `ready` is the end of its backoff.
FRAME = np.dtype(
    [
        *((name, "i8") for name in ("world", "sender", "packet_id", "draw_key", "length", "airtime", "sent", "ready")),
        ("receivers", "u8", (MASK_WORDS,)),
        ("reliable", "?"),
    ],
    align=True,
)

# One radio's state. `head` and `queue_length` describe its transmit queue, which is a ring buffer.
# With a link budget, `carrier_until` is the time until which this radio senses the channel as busy.
NODE = _make_record_dtype(
    integers="head queue_length on_air_until free_at serial_free_at downlink_free_at frames_sent next_draw_key "
    "opportunity opportunity_bytes_left queued_bytes carrier_until",
    flags="on_air",
)

# The latest evaluation of the link budget between two radios, which is reused at times before `expires`.
PATH = _make_record_dtype(integers="expires", floats="margin_db diffraction_db")

# One world's shared medium.
MEDIUM = _make_record_dtype(integers="seed free_at window window_owner bytes_on_air airtime")

# One frame for one receiver: in flight, or as an outcome. `sent` and `due` are its send and arrival times.
# `corrupt_position` is the position of a flipped bit as a fraction of the payload, and is negative for none.
# An `ordered` delivery cannot overtake an earlier one, and a `persistent` one is retried after a loss.
DELIVERY = _make_record_dtype(
    integers="world sender receiver packet_id draw_key sent due status attempts",
    floats="corrupt_position",
    flags="ordered persistent reliable",
)
