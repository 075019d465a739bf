"""The MCAP recording. Messages are stamped with simulated time since the take-off began."""

import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import orjson

from firmware_bridge.arrays import Float32Array, FloatArray, RecordArray
from firmware_bridge.world_frame import WorldFrame
from hil.recording import foxglove_messages
from hil.recording.events import EventRecord, list_scripted_events
from hil.recording.mcap_writer import Entry, McapWriter
from hil.recording.sites import Site
from hil.recording.topics import TICK_NS, TOPICS
from hil.scenario.schema import Scenario

FLUSH_TICKS = 10
_FLUSH_INTERVAL_WALL_S = 0.2
MAX_RECORDED_BYTES = 1024
"""Of each payload that an agent program publishes. A topic is cut to as many characters."""


class PublishedMessage(NamedTuple):
    sender: int
    """The vehicle's number, from 1."""
    sent_s: float
    topic: str
    payload: bytes


class Recorder:
    """Writes a run's MCAP file. Call `record_vehicles` once for each tick, in order.

    Messages are buffered, and flushed after `flush_ticks` ticks or 0.2 s of wall time, whichever comes first.
    In every method, `tick` counts from the start of the take-off.

    Args:
        path: The file to create.
        status_names: The stored name of each delivery status, indexed by its code.
        scenario: Supplies the geodetic origin and the scripted events.
    """

    def __init__(self, path: Path, status_names: Sequence[str], scenario: Scenario) -> None:
        self.listener: Callable[[list[Entry]], None] | None = None
        """Called after each flush with the entries that it wrote."""
        self.flush_ticks = FLUSH_TICKS
        self._mcap_writer = McapWriter(path)
        self._status_names = status_names
        self._world = WorldFrame(**scenario.origin.model_dump())
        self._pending_events = deque(list_scripted_events(scenario))
        self._task_start_tick: int | None = None
        self._phase = ""
        self._sites: dict[int, Site] = {}
        self._recorded_dropouts: set[tuple[str, int]] = set()
        self._messages: list[Entry] = []
        self._buffered_ticks: list[tuple[int, FloatArray, Sequence[int]]] = []
        self._flush_deadline = 0.0

    def record_vehicles(
        self,
        tick: int,
        phase: str,
        truth: FloatArray,
        estimates: FloatArray,
        setpoints: FloatArray,
        guards: Sequence[int],
    ) -> None:
        """Record the vehicle states of one tick, any phase change, and the scripted events that are due.

        Args:
            tick: The current tick.
            phase: The name of the flight phase.
            truth: [vehicle, 6] true position (m) and velocity (m/s), north-east-up.
            estimates: [vehicle, 7] autopilot timestamp (s), then its position and velocity estimates.
            setpoints: [vehicle, 3] commanded velocity (m/s), north-east-up.
            guards: [vehicle] bit mask of the safety filter's interventions, stored as `/setpoints.guard`.
        """
        if self._buffered_ticks and (
            tick - self._buffered_ticks[0][0] >= self.flush_ticks or time.monotonic() > self._flush_deadline
        ):
            self.flush()
        if phase != self._phase:
            self._phase = phase
            self._write_message("/phases", tick, phase)
            if phase == "task":
                self._task_start_tick = tick
        while (
            self._pending_events
            and self._task_start_tick is not None
            and self._pending_events[0][0] <= tick - self._task_start_tick
        ):
            self.record_event(tick, self._pending_events.popleft()[1])
        self._buffered_ticks.append((tick, np.concatenate((truth, estimates, setpoints), 1), guards))

    def record_decisions(self, tick: int, parts: Sequence[Mapping[str, Any]]) -> None:
        """Record one decision step. Each of `parts` maps field names to the rows of consecutive vehicles.

        Floats are not rounded, so that the decision can be replayed exactly.
        """

        def concatenate_field(name: str) -> Any:
            if len(parts) == 1:
                return np.ascontiguousarray(parts[0][name])
            return np.ascontiguousarray(np.concatenate([part[name] for part in parts]))

        optional_fields = {name: concatenate_field(name) for name in ("goal", "speak_stamps") if name in parts[0]}
        if "speak_stamps" in optional_fields:
            held_tokens = concatenate_field("speak_heard")[optional_fields["speak_stamps"] >= 0]
            optional_fields["speak_choices"], optional_fields["speak_tokens"] = _deduplicate_tokens(held_tokens)
        self._write_message("/decisions", tick, *map(concatenate_field, TOPICS["/decisions"]), **optional_fields)
        mask = concatenate_field("mask")
        self._write_message(
            "/inboxes", tick, np.flatnonzero(mask), *_deduplicate_tokens(concatenate_field("heard")[mask])
        )

    def record_link(self, tick: int, outcomes: RecordArray, task_start_tick: int) -> None:
        """Record the channel's delivery records, whose times are nanoseconds since `task_start_tick`."""
        if len(outcomes):
            self._write_message(
                "/link",
                tick,
                outcomes["sender"] + 1,
                outcomes["receiver"] + 1,
                (outcomes["sent"] // TICK_NS).tolist(),
                *((outcomes[name] + task_start_tick * TICK_NS) / 1e9 for name in ("sent", "due")),
                [self._status_names[status] for status in outcomes["status"].tolist()],
                outcomes["corrupt_position"] >= 0,
            )

    def record_hops(self, tick: int, hops: RecordArray, start_tick: int) -> None:
        """Record a relay channel's `HOP` records, whose times are nanoseconds since `start_tick`."""
        if len(hops):
            self._write_message(
                "/hops",
                tick,
                *(hops[name] + 1 for name in ("origin", "sender", "receiver")),
                hops["hop"].tolist(),
                *((hops[name] + start_tick * TICK_NS) / 1e9 for name in ("sent", "due")),
                [self._status_names[status] for status in hops["status"].tolist()],
            )

    def record_messages(self, tick: int, messages: Sequence[PublishedMessage]) -> None:
        """Record what agent programs published. A payload is stored as text, with escapes for what is not UTF-8."""
        if messages:
            senders, times_s, topics, payloads = zip(*messages, strict=True)
            self._write_message(
                "/messages",
                tick,
                senders,
                times_s,
                [topic[:MAX_RECORDED_BYTES] for topic in topics],
                list(map(len, payloads)),
                [payload[:MAX_RECORDED_BYTES].decode(errors="backslashreplace") for payload in payloads],
            )

    def record_airtime(self, tick: int, total_s: float) -> None:
        """Record `total_s`, the cumulative airtime of all frames that have started."""
        self._write_message("/airtime", tick, total_s)

    def record_sites(self, tick: int, sites: Sequence[Site]) -> None:
        """Record the sites that changed. `sites` lists all of them, in the same order on every call."""
        changed = {site_id: site for site_id, site in enumerate(sites, 1) if self._sites.get(site_id) != site}
        if changed:
            self._sites |= changed
            self._write_message("/sites", tick, list(changed), *zip(*changed.values(), strict=True))

    def record_dropouts(
        self, tick: int, lost_control: Sequence[bool], low_battery_return: Sequence[bool], rotor_failed: Sequence[bool]
    ) -> None:
        """Record an event the first time that a vehicle loses control or turns home. The masks are [vehicle]."""
        reasons = (
            ("failsafe", "the agent lost control", lost_control),
            ("retired", "turned home with a failed rotor", np.logical_and(low_battery_return, rotor_failed)),
            ("retired", "turned home on low battery", low_battery_return),
        )
        for kind, text, flags in reasons:
            for vehicle, flag in enumerate(flags, 1):
                if flag and (kind, vehicle) not in self._recorded_dropouts:
                    self._recorded_dropouts.add((kind, vehicle))
                    self.record_event(tick, EventRecord(kind, vehicle, True, text))

    def record_event(self, tick: int, event_record: EventRecord) -> None:
        self._write_message("/events", tick, *event_record)
        self._messages.append(
            ("/foxglove/log", tick, foxglove_messages.encode_log(tick, event_record.kind, str(event_record)))
        )

    def flush(self) -> None:
        self._write_ticks()
        messages = self._messages
        self._messages = []
        messages.sort(key=lambda message: message[1])
        self._mcap_writer.write_chunk(messages)
        self._flush_deadline = time.monotonic() + _FLUSH_INTERVAL_WALL_S
        if self.listener:
            self.listener(messages)

    def close(self) -> None:
        try:
            self.flush()
        finally:
            self._mcap_writer.close()

    def _write_ticks(self) -> None:
        """Encode all buffered ticks in one batch, because NumPy's per-call overhead dominates on a single tick."""
        if not self._buffered_ticks:
            return
        ticks, rows, interventions = zip(*self._buffered_ticks, strict=True)
        self._buffered_ticks = []
        table = np.array(rows).round(3)
        columns = (np.ascontiguousarray(table[..., start : start + 3]) for start in (0, 3, 7, 10, 13))
        stamps = np.ascontiguousarray(table[..., 6])
        for row, (position, velocity, estimated_position, estimated_velocity, setpoint) in enumerate(
            zip(*columns, strict=True)
        ):
            tick = ticks[row]
            self._write_message("/truth", tick, position, velocity)
            self._write_message("/poses", tick, stamps[row], estimated_position, estimated_velocity)
            self._write_message("/setpoints", tick, setpoint, interventions[row])
            if tick % 5 == 0:
                self._messages.append(
                    ("/foxglove/poses", tick, foxglove_messages.encode_poses(tick, table[row, :, :6]))
                )
            if tick % 10 == 0:
                self._messages.append(
                    ("/foxglove/locations", tick, foxglove_messages.encode_locations(tick, table[row], self._world))
                )

    def _write_message(self, topic: str, tick: int, *values: object, **optional_fields: object) -> None:
        fields = dict(zip(TOPICS[topic], values, strict=True), **optional_fields)
        data = orjson.dumps(fields, option=orjson.OPT_SERIALIZE_NUMPY)
        self._messages.append((topic, tick, data))


def _deduplicate_tokens(tokens: Float32Array) -> tuple[list[int], Float32Array]:
    """Return each token's index into the unique tokens, and the unique tokens. Most inboxes hold the same few."""
    content = tokens.tobytes()
    size = tokens.itemsize * tokens.shape[1]
    rows: dict[bytes, int] = {}
    unique_indices = [
        rows.setdefault(content[size * index : size * (index + 1)], len(rows)) for index in range(len(tokens))
    ]
    return unique_indices, np.frombuffer(b"".join(rows), tokens.dtype).reshape(len(rows), tokens.shape[1])
