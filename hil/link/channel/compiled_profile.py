"""A link profile as arrays, for the channel's compiled code."""

from typing import NamedTuple

import numpy as np

from firmware_bridge.arrays import BoolArray, FloatArray, IntArray, RecordArray
from hil.link.channel.path_loss import compute_wavelength_m
from hil.link.channel.records import NEVER, RADIO, SECOND, Access
from hil.scenario.link_profile import MAX_QUEUE_FRAMES, LinkProfile, Replay

_RELAY_QUEUE_FRAMES = 16  # With the default of 1, a rebroadcast would replace the node's own token.


class CompiledProfile(NamedTuple):
    settings: RecordArray
    """One RADIO record."""
    connected: BoolArray
    """[sender, receiver]."""
    loss_by_distance: FloatArray
    """[2, point]: distances, then losses."""
    replay_times: IntArray
    replay_latencies: IntArray
    """In nanoseconds, and negative for a loss."""
    opportunities: IntArray


def _convert_ms_to_ns(milliseconds: float | None) -> int:
    return round((milliseconds or 0) * 1e6)


def _compute_ns_per_byte(bits_per_s: float | None) -> float:
    return 8 * SECOND / bits_per_s if bits_per_s else 0.0


def compute_connectivity(profile: LinkProfile, node_count: int) -> BoolArray:
    """Return which pairs the profile's `partition` and `blocked` leave connected, shape [sender, receiver]."""
    node_ids = np.arange(1, node_count + 1)
    groups = np.zeros(node_count, np.int64)
    for group_id, group in enumerate(profile.partition, 1):
        groups[np.isin(node_ids, group)] += group_id
    connected: BoolArray = groups[:, None] == groups
    for sender, receiver in profile.blocked:
        if max(sender, receiver) <= node_count:
            connected[sender - 1, receiver - 1] = False
    return connected


def compile_profile(profile: LinkProfile, node_count: int, queue_frames: int) -> CompiledProfile:
    if profile.relay:
        queue_frames = max(queue_frames, _RELAY_QUEUE_FRAMES)
    values = {
        "access": Access[profile.access.upper()],
        "radio_count": node_count,
        "slot": _convert_ms_to_ns(profile.slot_ms),
        "guard": _convert_ms_to_ns(profile.guard_ms),
        "gap": _convert_ms_to_ns(profile.gap_ms),
        "sender_gap": _convert_ms_to_ns(profile.sender_gap_ms),
        "backoff": _convert_ms_to_ns(profile.backoff_ms),
        "delay": _convert_ms_to_ns(profile.delay_ms),
        "jitter": _convert_ms_to_ns(profile.jitter_ms),
        "burst": round((profile.burst_s or 0) * SECOND),
        "retry": _convert_ms_to_ns(profile.retry_ms),
        "reorder_delay": _convert_ms_to_ns(profile.reorder_ms),
        "framing_bytes": profile.overhead_bytes,
        "queue_frames": profile.queue_frames or (MAX_QUEUE_FRAMES if profile.queue_bytes else queue_frames),
        "queue_bytes": profile.queue_bytes or NEVER,
        "serial_ns_per_byte": _compute_ns_per_byte(profile.serial_bps),
        "downlink_ns_per_byte": _compute_ns_per_byte(profile.downlink_bps),
        "duty_limit": profile.duty_limit or 1.0,
        "loss": profile.loss,
        "range_m": profile.range_m or np.inf,
        "reorder": profile.reorder,
        "duplicate": profile.duplicate,
        "corrupt": profile.corrupt,
        "half_duplex": profile.half_duplex,
        "stalls": profile.on_loss == "stall",
        "has_fixed_queue": bool(profile.queue_frames or profile.queue_bytes),
        "has_link_budget": profile.has_link_budget,
        "wavelength_m": compute_wavelength_m(profile.frequency_mhz or np.inf),
        "max_path_loss_db": profile.max_path_loss_db,
        "shadowing_db": profile.shadowing_db,
        "shadowing_distance_m": profile.shadowing_distance_m,
        "capture_db": profile.capture_db,
    }
    settings = np.zeros(1, RADIO)
    for name, value in values.items():
        settings[name] = value

    replay = profile.replay or Replay.model_construct()
    return CompiledProfile(
        settings,
        compute_connectivity(profile, node_count),
        np.array(profile.loss_by_distance_m, float).reshape(-1, 2).T.copy(),
        np.array([round(time * SECOND) for time in replay.times_s], np.int64),
        np.array([-1 if latency is None else _convert_ms_to_ns(latency) for latency in replay.latency_ms], np.int64),
        np.array(replay.opportunities_ms, np.int64) * 10**6,
    )
