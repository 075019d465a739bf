"""Measuring a link to an autopilot."""

import asyncio
import contextlib
import math
import secrets
import statistics
import time
from collections import Counter, defaultdict
from collections.abc import AsyncIterator
from typing import NamedTuple

from pymavlink.dialects.v20 import common as mavlink

from firmware_bridge.mavlink.connection import Fields
from firmware_bridge.realtime.vehicle import RealtimeVehicle

_MEASUREMENT_S = 1.5
_PING_COUNT = 5
_LATE_RESPONSE_TIMEOUT_S = 0.3
_MAX_THROTTLE_ROUNDS = 13
_THROTTLE_ROUND_S = 0.4
_MIN_MESSAGES_TO_THROTTLE = 2
_MAX_RESPONSIVE_ROUND_TRIP_S = 0.12
_THROTTLED_INTERVAL_US = 2_000_000
_DEFAULT_INTERVAL = 0
_REQUIRED_MESSAGES = {"HEARTBEAT", "GLOBAL_POSITION_INT", "COMMAND_ACK", "PING", "STATUSTEXT", "HIL_ACTUATOR_CONTROLS"}


class LinkMeasurement(NamedTuple):
    positions_hz: float
    """The rate of received positions, at most the polling rate."""
    had_position: bool
    """Whether a position arrived before the measurement. An estimator that has not converged sends none."""
    round_trip_s: float
    """The median. Infinite when most pings got no answer."""
    responder_count: int
    """How many autopilots answer to this system id."""


async def measure_link(vehicle: RealtimeVehicle, rate_hz: float) -> LinkMeasurement:
    """Measure the position rate and round-trip time while polling at `rate_hz`, as a flight does."""
    sent_at: dict[int, float] = {}
    answered_at: defaultdict[int, list[float]] = defaultdict(list)

    def on_ping(fields: Fields) -> None:
        if fields["target_system"]:
            answered_at[fields["seq"]].append(time.monotonic())

    had_position = await vehicle.retry_until(
        vehicle.poll_telemetry, lambda: vehicle.positions_received, _LATE_RESPONSE_TIMEOUT_S
    )
    unsubscribe = vehicle.connection.subscribe_message("PING", on_ping)
    start_time = time.monotonic()
    initial_count = vehicle.positions_received
    poll_count = round(_MEASUREMENT_S * rate_hz)
    for index in range(poll_count):
        vehicle.poll_telemetry()
        if index * _PING_COUNT // poll_count == len(sent_at):
            sequence = secrets.randbits(31)  # Random, because other processes on this link also ping.
            sent_at[sequence] = time.monotonic()
            vehicle.send_ping(sequence)
        await asyncio.sleep(start_time + (index + 1) / rate_hz - time.monotonic())
    await asyncio.sleep(_LATE_RESPONSE_TIMEOUT_S)
    unsubscribe()
    return LinkMeasurement(
        min(vehicle.positions_received - initial_count, poll_count) / _MEASUREMENT_S,
        had_position,
        statistics.median(min(answered_at[sequence], default=math.inf) - sent for sequence, sent in sent_at.items()),
        statistics.median_high(len(answered_at[sequence]) for sequence in sent_at),
    )


async def is_responsive(vehicle: RealtimeVehicle) -> bool:
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(vehicle.flush(), _MAX_RESPONSIVE_ROUND_TRIP_S)
        return True
    return False


@contextlib.asynccontextmanager
async def throttle_streams(vehicle: RealtimeVehicle) -> AsyncIterator[None]:
    """Lower the rates of unneeded streams on this link, and restore their default rates on exit.

    A saturated link drops some streams and some commands, so this takes several rounds.
    """
    message_counts: Counter[str] = Counter()
    throttled_ids: set[int] = set()
    unsubscribe = vehicle.connection.subscribe_all(lambda name: message_counts.update([name]))
    try:
        for index in range(_MAX_THROTTLE_ROUNDS):
            is_link_responsive, _ = await asyncio.gather(is_responsive(vehicle), asyncio.sleep(_THROTTLE_ROUND_S))
            if is_link_responsive and index > 2:
                break
            for name in [
                name
                for name, count in message_counts.items()
                if count >= _MIN_MESSAGES_TO_THROTTLE and name not in _REQUIRED_MESSAGES
            ]:
                del message_counts[name]
                if message_id := getattr(mavlink, f"MAVLINK_MSG_ID_{name}", None):
                    throttled_ids.add(message_id)
                    vehicle.send_command(mavlink.MAV_CMD_SET_MESSAGE_INTERVAL, message_id, _THROTTLED_INTERVAL_US)
        unsubscribe()
        yield
    finally:
        for message_id in throttled_ids:
            vehicle.send_command(mavlink.MAV_CMD_SET_MESSAGE_INTERVAL, message_id, _DEFAULT_INTERVAL)
        await asyncio.sleep(_LATE_RESPONSE_TIMEOUT_S)


async def read_battery_fraction(vehicle: RealtimeVehicle) -> float | None:
    """Return the remaining charge from 0 to 1, or None if the autopilot does not report it."""
    percent: int = (await _read_system_status(vehicle)).get("battery_remaining", -1)
    return percent / 100 if 0 <= percent <= 100 else None


async def has_manual_control(vehicle: RealtimeVehicle) -> bool:
    """Return whether PX4 reports valid stick input, from an RC receiver or a joystick."""
    sensors = (await _read_system_status(vehicle)).get("onboard_control_sensors_present", 0)
    return bool(sensors & mavlink.MAV_SYS_STATUS_SENSOR_RC_RECEIVER)


async def _read_system_status(vehicle: RealtimeVehicle) -> Fields:
    """Return the fields of SYS_STATUS, or none after a timeout."""
    fields: Fields = {}
    unsubscribe = vehicle.connection.subscribe_message("SYS_STATUS", fields.update)
    await vehicle.retry_until(lambda: vehicle.request_message(mavlink.MAVLINK_MSG_ID_SYS_STATUS), lambda: fields, 2)
    unsubscribe()
    return fields
