"""Reading of complete and truncated recordings."""

import os
import struct
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, BinaryIO

import orjson
from mcap.exceptions import McapError
from mcap.records import Channel, Chunk, Message, Metadata
from mcap.stream_reader import StreamReader, breakup_chunk
from mcap.writer import MCAP0_MAGIC
from zstandard import ZstdError

from hil.errors import InputError
from hil.recording.topics import FORMAT_VERSION, TICK_NS

MAX_CHUNK_BYTES = 1_000_000_000
_CORRUPTION_ERRORS = McapError, ZstdError, ValueError, struct.error, MemoryError, OverflowError


def is_complete(path: Path) -> bool:
    """Return whether the file has its closing magic bytes. They are missing after a kill or a full disk."""
    with path.open("rb") as file:
        size = file.seek(0, os.SEEK_END)
        file.seek(max(size - len(MCAP0_MAGIC), 0))
        return size > len(MCAP0_MAGIC) and bool(file.read() == MCAP0_MAGIC)


def read_messages(path: Path, topics: Collection[str]) -> Iterator[tuple[str, int, Any]]:
    """Yield (topic, tick, decoded JSON) for each message of `topics`, in time order within each topic."""
    try:
        with path.open("rb") as file:
            topics_by_channel = {}
            for record in _read_records(path, file):
                if isinstance(record, Channel) and record.topic in topics:
                    topics_by_channel[record.id] = record.topic
                elif isinstance(record, Message) and record.channel_id in topics_by_channel:
                    yield topics_by_channel[record.channel_id], record.log_time // TICK_NS, orjson.loads(record.data)
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}. Name the directory of a recorded run") from error
    except _CORRUPTION_ERRORS as error:
        raise InputError(f"{path}: is damaged, or is not a recording ({error}). Copy it again") from error


def read_topic(path: Path, topic: str) -> Iterator[tuple[float, dict[str, Any]]]:
    """Read one JSON topic of a recording. A truncated file is read up to its last complete chunk.

    Args:
        path: The run's `flight.mcap`.
        topic: A key of `hil.recording.topics.TOPICS`, such as "/truth".

    Returns:
        An iterator of (simulated seconds since take-off began, decoded message). It raises InputError if the file
        is unreadable or corrupt.
    """
    return ((tick * TICK_NS / 1e9, content) for _, tick, content in read_messages(path, [topic]))


def _read_records(path: Path, file: BinaryIO) -> Iterator[object]:
    size = path.stat().st_size
    version = None
    try:
        for record in StreamReader(file, emit_chunks=True, record_size_limit=MAX_CHUNK_BYTES).records:
            if isinstance(record, Metadata) and record.name == "swarm-hil":
                version = record.metadata.get("format_version")
            elif isinstance(record, Chunk):
                if version != str(FORMAT_VERSION) or record.uncompressed_size > MAX_CHUNK_BYTES:
                    raise InputError(f"{path}: is not a swarm-hil recording of format version {FORMAT_VERSION}")
                yield from breakup_chunk(record, validate_crc=True)
    except _CORRUPTION_ERRORS:
        # Only the last record of a truncated file may fail to parse.
        if version is None or file.tell() < size or is_complete(path):
            raise
