"""`hil link budget`: the maximum token rate of each of N vehicles, and the tokens' age on arrival."""

import math
from typing import Any

import numpy as np

from hil.link.channel.model import Channel
from hil.link.channel.records import SECOND, DeliveryStatus
from hil.link.packet import create_packets
from hil.scenario.link_profile import OPPORTUNITY_BYTES, LinkProfile

_TARGET_DELIVERY_COUNT = 40_000
_PERIOD_COUNT = 50
_DRAIN_TIME_NS = 600 * SECOND


def compute_max_token_rate(link: LinkProfile, vehicles: int, size: int) -> float:
    """Return each vehicle's maximum tokens/s of `size` bytes when all send. With collisions, the throughput's peak."""
    airtime_s = link.compute_airtime_s(size) + link.gap_ms / 1e3
    bytes_on_air = size + link.overhead_bytes
    if link.access == "slots" and link.slot_ms and airtime_s:
        channel_s = vehicles * (link.slot_ms + link.guard_ms) / 1e3 / ((link.slot_ms + link.gap_ms) / 1e3 // airtime_s)
    else:
        channel_s = airtime_s * {"separate": 1, "collisions": max(2 * (vehicles - 1), 1)}.get(link.access, vehicles)
    min_intervals_s = [
        channel_s,
        link.compute_airtime_s(size) / (link.duty_limit or 1),
        link.compute_airtime_s(size) + link.sender_gap_ms / 1e3,
        8 * size / (link.serial_bps or math.inf),
        8 * bytes_on_air * (vehicles - 1) / (link.downlink_bps or math.inf),
    ]
    if link.replay and (opportunities_ms := link.replay.opportunities_ms):
        sender_count = 1 if link.access == "separate" else vehicles
        min_intervals_s.append(
            sender_count * bytes_on_air / OPPORTUNITY_BYTES * opportunities_ms[-1] / 1e3 / len(opportunities_ms)
        )
    return 1 / max(min_intervals_s) if max(min_intervals_s) else math.inf


def compute_budget(link: LinkProfile, vehicles: int, size: int, rate_hz: float) -> dict[str, Any]:
    """Simulate the channel with co-located vehicles that each send `size` bytes at `rate_hz`."""
    max_rate_hz = compute_max_token_rate(link, vehicles, size)
    env_count = min(max(_TARGET_DELIVERY_COUNT // (_PERIOD_COUNT * vehicles * (vehicles - 1)), 1), 100)
    worlds = np.arange(env_count)
    channel = Channel(link, worlds, vehicles)
    positions = np.zeros((env_count, vehicles, 6))
    period = SECOND / rate_hz
    outcomes = []
    # Independent clocks: each vehicle transmits at a random time in each period.
    send_times = period * (
        np.arange(_PERIOD_COUNT)[:, None] + np.random.default_rng(0).random((_PERIOD_COUNT, vehicles))
    )
    for index in send_times.argsort(axis=None).tolist():
        now = int(send_times.flat[index])
        outcomes.append(channel.advance_to(now, positions))
        origins = np.full(env_count, index % vehicles)
        channel.send_packets(create_packets(index * env_count + worlds, origins, size, worlds=worlds), now)
    outcomes.append(channel.advance_to(now + _DRAIN_TIME_NS, positions))
    ages_ms = (
        np.concatenate(
            [(batch["due"] - batch["sent"])[batch["status"] == DeliveryStatus.DELIVERED] for batch in outcomes]
        )
        / 1e6
    )
    median, p95 = np.percentile(ages_ms, [50, 95]).round(2).tolist() if len(ages_ms) else (None, None)
    expected_count = env_count * _PERIOD_COUNT * vehicles * (vehicles - 1)
    return {
        "link": link.name,
        "vehicles": vehicles,
        "token_bytes": size,
        "bytes_per_s": None if math.isinf(max_rate_hz) else round(max_rate_hz * size, 2),
        "tokens_per_s": None if math.isinf(max_rate_hz) else round(max_rate_hz, 3),
        "rate_hz": rate_hz,
        "fits": rate_hz <= max_rate_hz,
        "delivered_share": round(len(ages_ms) / expected_count, 4),
        "dropped_share": {cause: round(count / expected_count, 4) for cause, count in channel.count_drops().items()},
        "age_median_ms": median,
        "age_p95_ms": p95,
        "assumed": link.assumed,
    }
