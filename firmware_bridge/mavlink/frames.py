"""Packing and parsing of the MAVLink 2 frames that lockstep exchanges.

They are sent at every tick for each vehicle, so they use pymavlink's layouts without its message objects.
"""

from typing import Any

from pymavlink.dialects.v20 import common as mavlink

HEADER_BYTES = 10
CHECKSUM_BYTES = 2
_MAGIC = 0xFD


class FramePacker:
    def __init__(self, message_class: Any, system_id: int, component_id: int) -> None:
        self._pack = message_class.unpacker.pack
        self._header = bytes(
            [message_class.unpacker.size, 0, 0, 0, system_id, component_id]
        ) + message_class.id.to_bytes(3, "little")
        self._crc_extra = bytes([message_class.crc_extra])

    def __call__(self, *fields_in_wire_order: float) -> bytes:
        body: bytes = self._header + self._pack(*fields_in_wire_order)
        checksum: int = mavlink.x25crc(body + self._crc_extra).crc
        return b"\xfd" + body + checksum.to_bytes(2, "little")


class FrameSplitter:
    """Splits a byte stream into frames. It skips bytes between frames, and does not verify checksums."""

    def __init__(self) -> None:
        self._buffer = b""

    def feed_bytes(self, data: bytes) -> list[bytes]:
        buffer = self._buffer + data
        frames = []
        while len(buffer) > 1:
            if buffer[0] != _MAGIC:
                start = buffer.find(_MAGIC)
                buffer = buffer[start:] if start > 0 else b""
                continue
            frame_bytes = HEADER_BYTES + buffer[1] + CHECKSUM_BYTES
            if len(buffer) < frame_bytes:
                break
            frames.append(buffer[:frame_bytes])
            buffer = buffer[frame_bytes:]
        self._buffer = buffer
        return frames


def read_message_id(frame: bytes) -> int:
    return int.from_bytes(frame[7:HEADER_BYTES], "little")


def read_source(frame: bytes) -> tuple[int, int]:
    """Return the sender's system id and component id."""
    return frame[5], frame[6]


def read_field(frame: bytes, offset: int, size: int) -> int:
    """Read an unsigned integer at a payload offset. MAVLink 2 truncates a payload's trailing zeros."""
    return int.from_bytes(frame[HEADER_BYTES:-CHECKSUM_BYTES][offset : offset + size], "little")
