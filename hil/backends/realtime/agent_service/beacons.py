"""The 21-byte radio encoding of a PeerState. It is authenticated, since safety filters act on it."""

import hmac
import struct

import numpy as np

from hil.backends.realtime.messages import PeerState

_TAG_BYTES = 4
_ABSENT_FLAG = 0x40
_PARKED_FLAG = 0x80
_SPEED_STEP_MPS = 0.2
_BODY = struct.Struct("!B3s2fh3b")  # Vehicle and flags, tenths of a second, north, east, up in dm, velocity.


def encode_beacon(peer_state: PeerState, key: bytes) -> bytes:
    north, east, up, *velocity = peer_state.state
    body = _BODY.pack(
        peer_state.vehicle | _ABSENT_FLAG * peer_state.absent | _PARKED_FLAG * peer_state.parked,
        round(10 * peer_state.at_s).to_bytes(3, signed=True),
        north,
        east,
        round(np.clip(10 * up, -32_000, 32_000)),
        *(round(np.clip(speed / _SPEED_STEP_MPS, -127, 127)) for speed in velocity),
    )
    return body + _compute_tag(body, key)


def decode_beacon(data: bytes, key: bytes) -> PeerState | None:
    """Return the peer state, or None if `data` is not a beacon that was authenticated with `key`."""
    body = data[: _BODY.size]
    tag = data[_BODY.size :]
    if not hmac.compare_digest(tag, _compute_tag(body, key)):
        return None
    vehicle_and_flags, time_ds, north, east, up, *velocity_steps = _BODY.unpack(body)
    return PeerState(
        vehicle=vehicle_and_flags % _ABSENT_FLAG,
        at_s=int.from_bytes(time_ds, signed=True) / 10,
        state=(north, east, up / 10, *(step * _SPEED_STEP_MPS for step in velocity_steps)),
        absent=bool(vehicle_and_flags & _ABSENT_FLAG),
        parked=bool(vehicle_and_flags & _PARKED_FLAG),
    )


def _compute_tag(body: bytes, key: bytes) -> bytes:
    return hmac.digest(key, body, "sha256")[:_TAG_BYTES]
