"""Frames for radios that carry plain bytes: the payload and its CRC-16, stuffed with COBS, then a zero."""

import binascii

from cobs import cobs

MAX_PAYLOAD_BYTES = 1400
_CRC_BYTES = 2
_MAX_FRAME_BYTES = MAX_PAYLOAD_BYTES + 16


class Framer:
    """The CRC also covers `network`, which is not sent. Another run's frames thus fail it, at no cost in bytes."""

    def __init__(self, network: bytes = b"") -> None:
        self.damaged = 0
        self._initial_crc = binascii.crc_hqx(network, 0xFFFF)
        self._buffer = b""

    def encode_frame(self, payload: bytes) -> bytes:
        return bytes(cobs.encode(payload + self._compute_crc(payload))) + b"\0"

    def feed_bytes(self, data: bytes) -> list[bytes]:
        """Return the payloads of the valid frames that `data` completes. Invalid ones are counted in `damaged`."""
        *frames, remainder = (self._buffer + data).split(b"\0")
        self._buffer = remainder[-_MAX_FRAME_BYTES:]
        payloads = []
        for frame in filter(None, frames):
            try:
                body = cobs.decode(frame)
            except cobs.DecodeError:
                body = b""
            if body[-_CRC_BYTES:] == self._compute_crc(body[:-_CRC_BYTES]):
                payloads.append(body[:-_CRC_BYTES])
            else:
                self.damaged += 1
        return payloads

    def _compute_crc(self, payload: bytes) -> bytes:
        return binascii.crc_hqx(payload, self._initial_crc).to_bytes(_CRC_BYTES)
