"""Loss, delay, reordering, duplication and corruption of a transmitted frame at one receiver."""

import math

import numpy as np

from firmware_bridge.arrays import BoolArray, FloatArray, IntArray, RecordArray
from firmware_bridge.jit import jit_compile
from hil.draws import Stream, draw_smooth_normal, uniform
from hil.link.channel.link_budget import attempt_reception, update_path
from hil.link.channel.records import NEVER, SECOND, DeliveryStatus
from hil.scenario.terrain import HeightGrid

RETRY_TIMEOUT = 120 * SECOND  # A stalled frame is dropped after this time, as TCP would drop it.
_SLOTS_PER_CHANGE = 16
_JITTER_KNOT_SIGMAS = 8  # Jitter varies too slowly to reorder frames, which would bias the mean delay.


@jit_compile
def is_in_outage(seed: int, sender: int, receiver: int, time: int, loss: float, burst: int) -> bool:
    """Sample a two-state (Gilbert) chain, whose outages have mean length `burst` and cover the fraction `loss`.

    The state is redrawn at random slots. Searching backwards for the latest one makes the function stateless.
    """
    slot_length = burst * (1 - loss) / _SLOTS_PER_CHANGE
    slot = int(time / slot_length + uniform(seed, Stream.BURST_PHASE, sender, receiver, 0))
    while uniform(seed, Stream.BURST_CHANGE, sender, receiver, slot) * _SLOTS_PER_CHANGE >= 1:
        slot -= 1
    return uniform(seed, Stream.BURST_STATE, sender, receiver, slot) < loss


@jit_compile
def compute_distance(positions: FloatArray, first: int, second: int) -> float:
    squared_distance = 0.0
    for axis in range(3):
        squared_distance += (positions[first, axis] - positions[second, axis]) ** 2
    return math.sqrt(squared_distance)


@jit_compile
def attempt_delivery(
    delivery: np.void,
    time: int,
    seed: int,
    radio: np.void,
    connected: BoolArray,
    loss_by_distance: FloatArray,
    positions: FloatArray,
    path: np.void,
) -> int:
    """Return the `DeliveryStatus` of one transmission attempt at `time`. `path` is the pair's updated PATH record."""
    sender = delivery["sender"]
    receiver = delivery["receiver"]
    loss = radio["loss"]
    draw_key = delivery["draw_key"] + (delivery["attempts"] << 40)
    if not connected[sender, receiver]:
        return DeliveryStatus.BLOCKED.value
    distance_m = compute_distance(positions, sender, receiver)
    if distance_m > radio["range_m"]:
        return DeliveryStatus.OUT_OF_RANGE.value
    if loss_by_distance.size:
        range_loss = _interpolate_loss(loss_by_distance, distance_m)
        if uniform(seed, Stream.RANGE, sender, receiver, draw_key) < range_loss:
            return DeliveryStatus.OUT_OF_RANGE.value
    if radio["has_link_budget"]:
        status = attempt_reception(path, seed, sender, receiver, draw_key)
        if status != DeliveryStatus.DELIVERED:
            return status
    if radio["burst"] and 0 < loss < 1:
        is_lost = is_in_outage(seed, sender, receiver, time, loss, radio["burst"])
    else:
        is_lost = uniform(seed, Stream.LOSS, sender, receiver, draw_key) < loss
    return DeliveryStatus.LOST.value if is_lost else DeliveryStatus.DELIVERED.value


@jit_compile
def _interpolate_loss(curve: FloatArray, distance_m: float) -> float:
    """Equivalent to `np.interp`, which takes seconds to compile."""
    for upper in range(curve.shape[1]):
        if distance_m <= curve[0, upper]:
            lower = max(upper - 1, 0)
            fraction = (distance_m - curve[0, lower]) / (curve[0, upper] - curve[0, lower]) if upper else 0.0
            return float(curve[1, lower] + fraction * (curve[1, upper] - curve[1, lower]))
    return float(curve[1, -1])


@jit_compile
def get_replayed_latency(times: IntArray, latencies: IntArray, sent: int, frame_index: int) -> int:
    """Return the recorded latency in nanoseconds: negative for a loss, and 0 without a replay."""
    if not len(latencies):
        return 0
    if not len(times):
        return int(latencies[frame_index % len(latencies)])
    return int(latencies[np.searchsorted(times, sent % times[-1] + 1) - 1])


@jit_compile
def schedule_arrival(delivery: np.void, time: int, seed: int, radio: np.void) -> None:
    """Apply delay, reordering and corruption to a delivery whose transmission ends at `time`."""
    sender = delivery["sender"]
    receiver = delivery["receiver"]
    draw_key = delivery["draw_key"]
    delay = radio["delay"]
    if radio["jitter"]:
        knots = time / (_JITTER_KNOT_SIGMAS * radio["jitter"])
        delay = max(0, delay + int(radio["jitter"] * draw_smooth_normal(seed, Stream.JITTER, sender, receiver, knots)))
    delivery["due"] = time + delay
    if delivery["persistent"]:
        return
    if radio["reorder"] and uniform(seed, Stream.REORDER, sender, receiver, draw_key) < radio["reorder"]:
        delivery["due"] += radio["reorder_delay"]
        delivery["ordered"] = False
    if radio["corrupt"] and uniform(seed, Stream.CORRUPT, sender, receiver, draw_key) < radio["corrupt"]:
        delivery["corrupt_position"] = uniform(seed, Stream.CORRUPT_BIT, sender, receiver, draw_key)


@jit_compile
def collect_arrivals(
    deliveries: RecordArray,
    now: int,
    settings: RecordArray,
    connected: BoolArray,
    loss_by_distance: FloatArray,
    media: RecordArray,
    positions: FloatArray,
    grid: HeightGrid,
    paths: RecordArray,
    has_pending: BoolArray,
    outcomes: RecordArray,
) -> tuple[int, int, int]:
    """Move the completed deliveries to `outcomes`, and compact `deliveries`.

    Returns the number of remaining deliveries, the number of outcomes, and the next arrival time.
    `has_pending` is [world, sender, receiver] scratch space, all false between calls.
    """
    radio = settings[0]
    remaining_count = 0
    outcome_count = 0
    next_due = NEVER
    for index in range(len(deliveries)):
        delivery = deliveries[index]
        world = delivery["world"]
        sender = delivery["sender"]
        receiver = delivery["receiver"]
        seed = media[world]["seed"]
        while delivery["persistent"] and delivery["status"] != DeliveryStatus.DELIVERED and delivery["due"] <= now:
            if not delivery["reliable"] and delivery["due"] - delivery["sent"] > RETRY_TIMEOUT:
                delivery["persistent"] = False
                delivery["ordered"] = False
            else:
                delivery["attempts"] += 1
                if radio["has_link_budget"]:
                    update_path(paths[world], sender, receiver, now, seed, radio, grid, positions[world])
                path = paths[world, sender, receiver]
                delivery["status"] = attempt_delivery(
                    delivery, delivery["due"], seed, radio, connected, loss_by_distance, positions[world], path
                )
                if delivery["status"] != DeliveryStatus.DELIVERED:
                    delivery["due"] += radio["retry"]

        is_blocked_by_earlier = delivery["ordered"] and has_pending[world, sender, receiver]
        if is_blocked_by_earlier or delivery["due"] > now:
            if not is_blocked_by_earlier:
                next_due = min(next_due, delivery["due"])
            has_pending[world, sender, receiver] |= delivery["ordered"]
            deliveries[remaining_count] = delivery
            remaining_count += 1
            continue
        outcomes[outcome_count] = delivery
        outcome_count += 1
        if (
            delivery["status"] == DeliveryStatus.DELIVERED
            and not delivery["persistent"]
            and uniform(seed, Stream.DUPLICATE, sender, receiver, delivery["draw_key"]) < radio["duplicate"]
        ):
            outcomes[outcome_count] = delivery
            outcomes[outcome_count]["status"] = DeliveryStatus.DUPLICATED
            outcome_count += 1
    for delivery in deliveries[:remaining_count]:
        has_pending[delivery["world"], delivery["sender"], delivery["receiver"]] = False
    return remaining_count, outcome_count, next_due


@jit_compile
def count_outcomes(outcomes: RecordArray, status_counts: IntArray) -> int:
    """Add outcomes to `status_counts` [world, status]. Returns the number that are not duplicates."""
    original_count = 0
    for outcome in outcomes:
        status_counts[outcome["world"], outcome["status"]] += 1
        original_count += outcome["status"] != DeliveryStatus.DUPLICATED
    return original_count
