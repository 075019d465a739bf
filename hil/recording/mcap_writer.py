"""An MCAP writer whose file is readable up to the last chunk, even if the process is killed."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import foxglove
import orjson
from foxglove.mcap import MCAPWriteOptions

from hil.recording import foxglove_messages
from hil.recording.topics import FORMAT_VERSION, TICK_NS, TOPICS, build_schema

type Entry = tuple[str, int, bytes]
"""(topic, tick, encoded message)."""


class McapWriter:
    """Uses Foxglove's native writer, which takes a fraction of the time of the `mcap` package's."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._failed = False
        context = foxglove.Context()
        # Only flush() ends a chunk, so a decision and its inbox share one. Without seeking, none is overwritten.
        options = MCAPWriteOptions(chunk_size=None, disable_seeking=True, compression_level=1, compression_threads=0)
        with self._wrap_write_errors():
            self._writer = foxglove.open_mcap(path, context=context, writer_options=options)
            self._writer.write_metadata("swarm-hil", {"format_version": str(FORMAT_VERSION)})
        schemas = {
            topic: foxglove.Schema(
                name=f"swarm_hil.{topic[1:]}", encoding="jsonschema", data=orjson.dumps(build_schema(topic))
            )
            for topic in TOPICS
        }
        self._context = context
        self._channels = {
            topic: foxglove.Channel(
                topic,
                schema=schema,
                message_encoding="json" if topic in TOPICS else schema.encoding,
                context=context,
            )
            for topic, schema in (schemas | foxglove_messages.SCHEMAS).items()
        }
        self.write_chunk([("/foxglove/frame", 0, foxglove_messages.encode_frame_transform())])

    def write_chunk(self, entries: list[Entry]) -> None:
        """Write `entries` as one chunk. After a write error, such as a full disk, later calls do nothing."""
        if self._failed:
            return
        for topic, tick, data in entries:
            self._channels[topic].log(data, log_time=tick * TICK_NS)
        with self._wrap_write_errors():
            self._writer.flush()

    def close(self) -> None:
        already_failed = self._failed
        try:
            with self._wrap_write_errors():
                self._writer.close()
        except OSError:
            if not already_failed:
                raise

    @contextlib.contextmanager
    def _wrap_write_errors(self) -> Iterator[None]:
        try:
            yield
        except (RuntimeError, OSError) as error:
            self._failed = True
            raise OSError(f"{self._path} cannot be written. Check that its disk has room ({error})") from error
