"""Transmit queues and medium access: which node transmits when."""

import numpy as np
from numpy.typing import NDArray

from firmware_bridge.arrays import BoolArray, FloatArray, IntArray, RecordArray
from firmware_bridge.jit import jit_compile
from hil.draws import Stream, uniform
from hil.link.channel.link_budget import MIN_SENSED_MARGIN_DB, is_captured, update_path
from hil.link.channel.propagation import attempt_delivery, compute_distance, get_replayed_latency, schedule_arrival
from hil.link.channel.records import NEVER, SECOND, Access, DeliveryStatus
from hil.link.packet import BROADCAST
from hil.scenario.link_profile import OPPORTUNITY_BYTES
from hil.scenario.terrain import HeightGrid

_MAX_DOWNLINK_BACKLOG = 10 * SECOND


@jit_compile
def append_deliveries(
    frame: np.void, node_count: int, status: int, time: int, deliveries: RecordArray, count: int
) -> int:
    """Append one delivery for each of the frame's receivers after the first `count`, and return the new count."""
    for receiver in range(node_count):
        if frame["receivers"][receiver >> 6] >> np.uint64(receiver & 63) & np.uint64(1):
            delivery = deliveries[count]
            delivery["world"] = frame["world"]
            delivery["sender"] = frame["sender"]
            delivery["receiver"] = receiver
            delivery["packet_id"] = frame["packet_id"]
            delivery["draw_key"] = frame["draw_key"]
            delivery["sent"] = frame["sent"]
            delivery["due"] = time
            delivery["status"] = status
            delivery["attempts"] = 0
            delivery["corrupt_position"] = -1.0
            delivery["ordered"] = False
            delivery["persistent"] = False
            delivery["reliable"] = frame["reliable"]
            count += 1
    return count


@jit_compile
def fill_frames(
    frames: RecordArray,
    packets: RecordArray,
    now: int,
    broadcast_masks: NDArray[np.uint64],
    nodes: RecordArray,
    sent_counts: IntArray,
) -> tuple[int, int]:
    """Fill zeroed frames from their packets, and count them in `sent_counts`.

    Returns the number of deliveries that they will produce, and an upper bound on the frames of one sender.
    """
    world_count, node_count = nodes.shape
    for packet in packets:
        if not (0 <= packet["world"] < world_count and 0 <= packet["sender"] < node_count):
            raise ValueError("a packet's world or sender is not on the channel")
        if not BROADCAST <= packet["destination"] < node_count or packet["destination"] == packet["sender"]:
            raise ValueError("a packet's destination must be BROADCAST or another node of the channel")
        if packet["length"] < 0:
            raise ValueError("a packet's length must not be negative")
    now_us = now // 1000
    delivery_count = 0
    max_burst_length = 0
    for index in range(len(packets)):
        packet = packets[index]
        frame = frames[index]
        node = nodes[packet["world"], packet["sender"]]
        frame["world"] = packet["world"]
        frame["sender"] = packet["sender"]
        frame["packet_id"] = packet["id"]
        frame["length"] = packet["length"]
        frame["sent"] = now
        # Consecutive keys give a sender's simultaneous packets independent draws.
        frame["draw_key"] = max(now_us, node["next_draw_key"])
        node["next_draw_key"] = frame["draw_key"] + 1
        max_burst_length = max(max_burst_length, node["next_draw_key"] - now_us)
        destination = packet["destination"]
        if destination == BROADCAST or packet["hop_limit"] > 0:
            for word in range(broadcast_masks.shape[1]):
                frame["receivers"][word] = broadcast_masks[packet["sender"], word]
            delivery_count += node_count - 1
        else:
            frame["receivers"][destination >> 6] = np.uint64(1) << np.uint64(destination & 63)
            delivery_count += 1
        sent_counts[packet["world"]] += 1
    return delivery_count, max_burst_length


@jit_compile
def enqueue_frames(
    frames: RecordArray,
    settings: RecordArray,
    media: RecordArray,
    nodes: RecordArray,
    queues: RecordArray,
    deliveries: RecordArray,
    count: int,
) -> tuple[int, int]:
    """Queue frames at their senders. A negative airtime marks a frame too large for the radio.

    Returns the new number of deliveries, and the maximum length of those senders' queues.
    """
    radio = settings[0]
    capacity = queues.shape[2]
    max_queue_length = 0
    for frame in frames:
        world = frame["world"]
        sender = frame["sender"]
        now = frame["sent"]
        node = nodes[world, sender]
        queue = queues[world, sender]
        if frame["airtime"] < 0:
            count = append_deliveries(frame, nodes.shape[1], DeliveryStatus.TOO_LARGE.value, now, deliveries, count)
            continue
        if node["queued_bytes"] + frame["length"] > radio["queue_bytes"] and not frame["reliable"]:
            count = append_deliveries(frame, nodes.shape[1], DeliveryStatus.QUEUE_FULL.value, now, deliveries, count)
            continue
        backoff = radio["backoff"] * uniform(media[world]["seed"], Stream.BACKOFF, sender, frame["draw_key"], 0)
        frame["ready"] = now + int(backoff)
        oldest = queue[node["head"]]
        is_full = node["queue_length"] >= radio["queue_frames"] and (radio["has_fixed_queue"] or oldest["sent"] < now)
        if is_full and not frame["reliable"]:
            evicted = frame if oldest["reliable"] else oldest
            count = append_deliveries(evicted, nodes.shape[1], DeliveryStatus.REPLACED.value, now, deliveries, count)
            if oldest["reliable"]:
                continue
            # Inherit the evicted frame's backoff, or a sender with a high rate would never transmit.
            evicted_ready = oldest["ready"]
            node["head"] = (node["head"] + 1) % capacity
            node["queue_length"] = node["queue_length"] - 1
            node["queued_bytes"] -= oldest["length"]
            successor = queue[node["head"]] if node["queue_length"] else frame
            successor["ready"] = min(successor["ready"], evicted_ready)
        queue[(node["head"] + node["queue_length"]) % capacity] = frame
        node["queue_length"] += 1
        node["queued_bytes"] += frame["length"]
        max_queue_length = max(max_queue_length, node["queue_length"])
    return count, max_queue_length


@jit_compile
def _find_slot_start(earliest: int, airtime: int, sender: int, radio: np.void, medium: np.void) -> tuple[int, int]:
    """Return a frame's start time and the index of its window.

    A radio starts a burst only at the start of a window, and continues while it has frames. With two radios, one
    may use the window that the other leaves idle, as SiK does. With more, each has a fixed slot.
    """
    period = radio["slot"] + radio["guard"]
    radio_count = radio["radio_count"]
    phase = int(period * radio_count * uniform(medium["seed"], Stream.SLOT_PHASE, 0, 0, 0))
    window = medium["window"]
    if (
        medium["window_owner"] == sender
        and earliest <= medium["free_at"] + radio["guard"]
        and earliest + airtime + phase <= window * period + radio["slot"]
    ):
        return earliest, window
    window = max(-(-(earliest + phase) // period), window + 1)
    if radio_count > 2:
        window += (sender - window) % radio_count
    return window * period - phase, window


@jit_compile
def _consume_opportunities(node: np.void, start: int, frame_bytes: int, opportunities: IntArray) -> int:
    """Return a frame's end time on a replayed trace. An opportunity's unused bytes serve a frame already queued."""
    count = len(opportunities)
    period = opportunities[-1]
    cycle = max(start - 1, 0) // period
    first = cycle * count + np.searchsorted(opportunities, start - cycle * period)
    if first >= node["opportunity"]:
        node["opportunity"] = first
        node["opportunity_bytes_left"] = 0
    required_count = max(0, -(-(frame_bytes - node["opportunity_bytes_left"]) // OPPORTUNITY_BYTES))
    node["opportunity"] += required_count
    node["opportunity_bytes_left"] += required_count * OPPORTUNITY_BYTES - frame_bytes
    last = node["opportunity"] - 1
    return int(max(start, last // count * period + opportunities[last % count]))


@jit_compile
def _find_next_event(radio: np.void, medium: np.void, nodes: RecordArray, queues: RecordArray) -> tuple[int, int, int]:
    """Return the time, node and window of a world's next frame start or end. Ties: ends, then the longest wait."""
    time = NEVER
    next_node = -1
    next_window = 0
    rank = 0
    for sender in range(len(nodes)):
        node = nodes[sender]
        window = 0
        if node["on_air"]:
            candidate = node["on_air_until"]
            candidate_rank = -1
        elif node["queue_length"]:
            frame = queues[sender, node["head"]]
            candidate_rank = max(frame["ready"], node["free_at"], node["serial_free_at"])
            candidate = max(candidate_rank, frame["sent"])
            if radio["access"] == Access.CARRIER_SENSE and radio["has_link_budget"]:
                candidate = max(candidate, node["carrier_until"])
            elif radio["access"] <= Access.SLOTS:
                candidate = max(candidate, medium["free_at"])
            if radio["access"] == Access.SLOTS:
                candidate, window = _find_slot_start(candidate, frame["airtime"], sender, radio, medium)
        else:
            continue
        if candidate < time or (candidate == time and candidate_rank < rank):
            time = candidate
            next_node = sender
            next_window = window
            rank = candidate_rank
    return time, next_node, next_window


@jit_compile
def _has_collision(
    radio: np.void, overlapped: BoolArray, sender: int, receiver: int, positions: FloatArray, paths: RecordArray
) -> bool:
    if radio["half_duplex"] and overlapped[receiver]:
        return True
    if radio["has_link_budget"]:
        is_shared = radio["access"] != Access.SEPARATE
        return is_shared and not is_captured(paths, overlapped, sender, receiver, radio["capture_db"])
    if radio["access"] == Access.COLLISIONS:
        for other in range(len(overlapped)):
            if (
                overlapped[other]
                and other != receiver
                and compute_distance(positions, other, receiver) <= radio["range_m"]
            ):
                return True
    return False


@jit_compile
def transmit_frames(
    now: int,
    settings: RecordArray,
    connected: BoolArray,
    loss_by_distance: FloatArray,
    replay_times: IntArray,
    replay_latencies: IntArray,
    opportunities: IntArray,
    media: RecordArray,
    nodes: RecordArray,
    queues: RecordArray,
    on_air: RecordArray,
    overlaps: BoolArray,
    paths: RecordArray,
    grid: HeightGrid,
    positions: FloatArray,
    deliveries: RecordArray,
    count: int,
) -> tuple[int, int, int]:
    """Process every frame start and end up to `now`.

    Returns the new number of deliveries, the number of frames queued or on air, and the time of the next event.
    """
    radio = settings[0]
    node_count = nodes.shape[1]
    unsent_count = 0
    next_time = NEVER
    for world in range(len(media)):
        medium = media[world]
        while True:
            time, sender, window = _find_next_event(radio, medium, nodes[world], queues[world])
            if time > now:
                break
            node = nodes[world, sender]
            if radio["has_link_budget"]:
                for receiver in range(node_count):
                    update_path(paths[world], sender, receiver, now, medium["seed"], radio, grid, positions[world])
            if not node["on_air"]:
                on_air[world, sender] = queues[world, sender, node["head"]]
                node["head"] = (node["head"] + 1) % queues.shape[2]
                node["queue_length"] = node["queue_length"] - 1
                node["queued_bytes"] -= on_air[world, sender]["length"]
                _start_transmission(
                    on_air[world, sender], time, radio, medium, nodes[world], overlaps[world], opportunities
                )
                if radio["has_link_budget"]:
                    _sense_carrier(nodes[world], paths[world, sender], medium["free_at"])
                medium["window"] = window
                medium["window_owner"] = sender
                continue

            frame = on_air[world, sender]
            first = count
            node["on_air"] = False
            count = append_deliveries(frame, node_count, DeliveryStatus.DELIVERED.value, time, deliveries, count)
            latency = get_replayed_latency(replay_times, replay_latencies, frame["sent"], node["frames_sent"])
            node["frames_sent"] += 1
            for delivery in deliveries[first:count]:
                receiver = delivery["receiver"]
                path = paths[world, sender, receiver]
                status = attempt_delivery(
                    delivery, time, medium["seed"], radio, connected, loss_by_distance, positions[world], path
                )
                # A frame that would not have arrived alone keeps its own cause, if the link has a budget.
                can_collide = status == DeliveryStatus.DELIVERED or not radio["has_link_budget"]
                if latency < 0:
                    status = DeliveryStatus.LOST.value
                elif can_collide and _has_collision(
                    radio, overlaps[world, sender], sender, receiver, positions[world], paths[world]
                ):
                    status = DeliveryStatus.COLLIDED.value
                delivery["status"] = status
                _enqueue_downlink(delivery, frame, time + max(latency, 0), radio, medium, nodes[world, receiver])
                delivery["ordered"] &= delivery["persistent"] or not len(replay_latencies)
        next_time = min(next_time, time)
        for node in nodes[world]:
            unsent_count += node["queue_length"] + node["on_air"]
    return count, unsent_count, next_time


@jit_compile
def _sense_carrier(nodes: RecordArray, sender_paths: RecordArray, busy_until: int) -> None:
    for receiver in range(len(nodes)):
        if sender_paths[receiver]["margin_db"] >= MIN_SENSED_MARGIN_DB:
            nodes[receiver]["carrier_until"] = max(nodes[receiver]["carrier_until"], busy_until)


@jit_compile
def _start_transmission(
    frame: np.void,
    time: int,
    radio: np.void,
    medium: np.void,
    nodes: RecordArray,
    overlaps: BoolArray,
    opportunities: IntArray,
) -> None:
    sender = frame["sender"]
    frame_bytes = frame["length"] + radio["framing_bytes"]
    node = nodes[sender]
    end = time + frame["airtime"]
    if len(opportunities):
        end = _consume_opportunities(node, end, frame_bytes, opportunities)
    for other in range(len(nodes)):
        overlaps[sender, other] = nodes[other]["on_air"]
        overlaps[other, sender] |= nodes[other]["on_air"]
    node["on_air"] = True
    node["on_air_until"] = end
    node["free_at"] = max(
        end + max(radio["gap"], radio["sender_gap"]), time + int(frame["airtime"] / radio["duty_limit"])
    )
    # The serial port fills the radio's buffer while the frame waits, so it limits the rate and adds no delay here.
    serial_time = int(frame["length"] * radio["serial_ns_per_byte"])
    node["serial_free_at"] = max(node["serial_free_at"], frame["sent"]) + serial_time
    medium["free_at"] = end + radio["gap"]
    medium["bytes_on_air"] += frame_bytes
    medium["airtime"] += frame["airtime"]


@jit_compile
def _enqueue_downlink(
    delivery: np.void, frame: np.void, time: int, radio: np.void, medium: np.void, receiver: np.void
) -> None:
    """Apply the receiver's downlink queue, its serial port and the propagation delay."""
    delivery["persistent"] = radio["stalls"] or frame["reliable"]
    if delivery["status"] != DeliveryStatus.DELIVERED:
        if not delivery["persistent"]:
            return
        time += radio["retry"]
    if radio["downlink_ns_per_byte"]:
        if receiver["downlink_free_at"] > time + _MAX_DOWNLINK_BACKLOG and not frame["reliable"]:
            delivery["status"] = DeliveryStatus.REPLACED
            delivery["persistent"] = False
            return
        frame_bytes = frame["length"] + radio["framing_bytes"]
        medium["bytes_on_air"] += frame_bytes
        receiver["downlink_free_at"] = max(delivery["due"], receiver["downlink_free_at"]) + int(
            frame_bytes * radio["downlink_ns_per_byte"]
        )
        time += receiver["downlink_free_at"] - delivery["due"]
    delivery["ordered"] = True
    schedule_arrival(delivery, time + int(frame["length"] * radio["serial_ns_per_byte"]), medium["seed"], radio)
