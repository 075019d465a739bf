"""Recorded messages as arrays. Times are seconds since the take-off began, and vehicle indices are 0-based."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from firmware_bridge import TICK_S
from firmware_bridge.arrays import BoolArray, Float32Array, FloatArray, IntArray, RecordArray
from hil.link.channel.records import DELIVERY_STATUS_NAMES
from hil.recording.events import EventRecord
from hil.recording.sites import Site
from hil.recording.topics import get_decision_mask, get_goals

TOPICS = ("/truth", "/setpoints", "/decisions", "/link", "/hops", "/airtime", "/sites", "/events", "/phases")
_STATUS_CODES = {name: code for code, name in enumerate(DELIVERY_STATUS_NAMES)}
_DELIVERY_DTYPE = np.dtype(
    [
        *((name, "i2") for name in ("sender", "receiver", "status")),
        *((name, "f8") for name in ("sent_s", "due_s")),
        *((name, "i4") for name in ("task_tick", "tick")),
        ("corrupted", "?"),
    ]
)
_HOP_DTYPE = np.dtype([*((name, "i2") for name in ("sender", "receiver", "hop", "status")), ("due_s", "f8")])


@dataclass(frozen=True)
class Decisions:
    """Arrays of shape [decision, vehicle, ...]. The last axis of `stamps` and `attention` is the sender."""

    times_s: FloatArray
    decision_indices: IntArray
    sent: BoolArray
    transmit_probabilities: Float32Array
    tokens: Float32Array
    stamps: NDArray[np.int32]
    attention: Float32Array
    actions: Float32Array
    """Where each action leads: north and east in map units."""

    @property
    def held(self) -> BoolArray:
        return self.stamps >= 0

    @property
    def ages(self) -> NDArray[np.int32]:
        """Token ages in decision steps, and -1 where no token was held."""
        return np.where(self.held, self.decision_indices[:, None, None].astype(np.int32) - self.stamps, -1)


@dataclass(frozen=True)
class History:
    times_s: FloatArray
    positions: FloatArray
    """[tick, vehicle, 3]: metres north, east and up."""
    interventions: IntArray
    """[tick, vehicle]: bit mask of the safety filter's interventions."""
    decisions: Decisions
    deliveries: RecordArray
    """One record for each token and receiver."""
    hops: RecordArray
    """With relays or a ground station, one record for each transmission and receiver. The station is the last node."""
    airtime: FloatArray
    """[sample, 2]: time and cumulative airtime, in seconds."""
    sites: list[tuple[int, Site]]
    """(site id, new state) for each change."""
    events: list[tuple[float, EventRecord]]
    phases: dict[str, float]

    @property
    def task_start_s(self) -> float:
        """The origin of task time in pages and exports. It is the take-off if the run ended before the task."""
        return self.phases.get("task", 0.0)

    @property
    def end_s(self) -> float:
        return float(self.times_s[-1]) + TICK_S if len(self.times_s) else 0.0

    @property
    def task_end_s(self) -> float:
        return self.phases.get("return", self.end_s)


def index_by_sender(slots: NDArray[Any], diagonal_value: float) -> NDArray[Any]:
    """Expand [..., vehicle, neighbour] to [..., vehicle, sender], with `diagonal_value` on the diagonal."""
    vehicle_count = slots.shape[-2]
    square = np.full((*slots.shape[:-1], vehicle_count), diagonal_value, slots.dtype)
    square[..., ~np.eye(vehicle_count, dtype=bool)] = slots.reshape(
        *slots.shape[:-2], vehicle_count * (vehicle_count - 1)
    )
    return square


def parse_deliveries(tick: int, message: dict[str, Any], vehicle_count: int) -> RecordArray:
    """Convert a /link message to records with 0-based senders and receivers."""
    deliveries = np.empty(len(message["fate"]), _DELIVERY_DTYPE)
    deliveries["status"] = [_STATUS_CODES[status] for status in message["fate"]]
    deliveries["tick"] = tick
    for name in ("sent_s", "due_s", "task_tick", "corrupted"):
        deliveries[name] = message[name]
    _copy_node_indices(deliveries, message, vehicle_count)
    return deliveries


def _parse_hops(message: dict[str, Any], node_count: int) -> RecordArray:
    hops = np.empty(len(message["fate"]), _HOP_DTYPE)
    hops["status"] = [_STATUS_CODES[status] for status in message["fate"]]
    for name in ("hop", "due_s"):
        hops[name] = message[name]
    _copy_node_indices(hops, message, node_count)
    return hops


def _copy_node_indices(records: RecordArray, message: dict[str, Any], node_count: int) -> None:
    for name in ("sender", "receiver"):
        if not 1 <= min(message[name]) <= max(message[name]) <= node_count:
            raise ValueError(f"{name} should be from 1 to {node_count}")
        records[name] = np.subtract(message[name], 1)


def build_history(messages: Iterable[tuple[str, int, Any]], vehicle_count: int, token_field_count: int) -> History:
    """Collect (topic, tick, message) tuples into arrays. Raises ValueError or KeyError on a malformed message."""
    shapes: dict[str, tuple[type, tuple[int, ...]]] = {
        "round": (np.int64, ()),
        "sent": (bool, ()),
        "speaking_weight": (np.float32, ()),
        "token": (np.float32, (token_field_count,)),
        "stamps": (np.int32, (vehicle_count - 1,)),
        "attention": (np.float32, (vehicle_count - 1,)),
        "action": (np.float32, (2,)),
        "position_m": (float, (3,)),
        "guard": (np.int64, ()),
    }
    collected: defaultdict[str, list[Any]] = defaultdict(list)

    def append_fields(message: dict[str, Any], *names: str) -> None:
        for name in names:
            dtype, shape = shapes[name]
            collected[name].append(np.array(message[name], dtype).reshape(vehicle_count, *shape))

    def stack_field(name: str) -> Any:
        dtype, shape = shapes[name]
        return np.array(collected[name], dtype).reshape(len(collected[name]), vehicle_count, *shape)

    for topic, tick, message in messages:
        time_s = round(tick * TICK_S, 3)
        collected[topic].append(time_s)
        if topic == "/truth":
            append_fields(message, "position_m")
        elif topic == "/setpoints":
            append_fields(message, "guard")
        elif topic == "/decisions":
            append_fields(message, "round", "sent", "speaking_weight", "token", "stamps", "attention")
            append_fields({"action": get_goals(message)}, "action")
            absent = np.logical_not(get_decision_mask(message))
            collected["speaking_weight"][-1][absent] = np.nan
            collected["action"][-1][absent] = np.nan
        elif topic == "/link":
            collected["deliveries"].append(parse_deliveries(tick, message, vehicle_count))
        elif topic == "/hops":
            collected["hops"].append(_parse_hops(message, vehicle_count + 1))
        elif topic == "/airtime":
            collected["airtime"].append((time_s, float(message["total_s"])))
        elif topic == "/sites":
            columns = (message[name] for name in ("number", *Site._fields))
            for site_id, kind, (north, east), state, task_tick in zip(*columns, strict=True):
                collected["sites"].append(
                    (int(site_id), Site(str(kind), (float(north), float(east)), str(state), int(task_tick)))
                )
        elif topic == "/events":
            kind, vehicle, begins, text = (message[name] for name in EventRecord._fields)
            collected["events"].append((time_s, EventRecord(str(kind), int(vehicle), bool(begins), str(text))))
        elif topic == "/phases":
            collected["phases"].append((str(message["phase"]), time_s))
    if collected["/truth"] != collected["/setpoints"]:
        raise ValueError("/truth and /setpoints should have the same ticks")

    decisions = Decisions(
        np.array(collected["/decisions"]),
        stack_field("round").max(1),
        stack_field("sent"),
        stack_field("speaking_weight"),
        stack_field("token"),
        index_by_sender(stack_field("stamps"), -1),
        index_by_sender(np.nan_to_num(stack_field("attention")), 0),
        stack_field("action"),
    )
    return History(
        np.array(collected["/truth"]),
        stack_field("position_m"),
        stack_field("guard"),
        decisions,
        np.concatenate([np.empty(0, _DELIVERY_DTYPE), *collected["deliveries"]]),
        np.concatenate([np.empty(0, _HOP_DTYPE), *collected["hops"]]),
        np.array(collected["airtime"]).reshape(-1, 2),
        collected["sites"],
        collected["events"],
        dict(collected["phases"]),
    )
