"""Checks the latency and the telemetry rate of the link to the autopilot."""

import math
from contextlib import AsyncExitStack

from firmware_bridge.realtime.link_measurement import LinkMeasurement, is_responsive, measure_link, throttle_streams
from firmware_bridge.realtime.vehicle import RealtimeVehicle
from hil.backends.realtime.messages import Check, make_check

_MAX_ROUND_TRIP_S = 0.3
_MIN_RATE_FRACTION = 0.75
_FIX = "Raise the baud rate or MAV_n_RATE, use USB, or put fewer vehicles on it"


async def check_link(vehicle: RealtimeVehicle, name: str, rate_hz: int, stack: AsyncExitStack) -> list[Check]:
    """Measure the link. Streams that congest it are throttled until `stack` closes."""
    measurement = await measure_link(vehicle, rate_hz) if await is_responsive(vehicle) else None
    if (
        not measurement
        or measurement.round_trip_s > _MAX_ROUND_TRIP_S / 2
        or (measurement.had_position and not _meets_telemetry_rate(measurement, rate_hz))
    ):
        await stack.enter_async_context(throttle_streams(vehicle))
        measurement = await measure_link(vehicle, rate_hz)
    is_fast_enough = measurement.round_trip_s <= _MAX_ROUND_TRIP_S
    detail = (
        f"{1e3 * measurement.round_trip_s:.0f} ms" if math.isfinite(measurement.round_trip_s) else "most got no answer"
    )
    fix = f"{name} is too slow for the policy, which needs {1e3 * _MAX_ROUND_TRIP_S:.0f} ms or less. {_FIX}"
    checks = [make_check("round trip", is_fast_enough, detail, fix)]
    if measurement.responder_count:
        id_detail = f"{measurement.responder_count} on {name} with system id {vehicle.connection.system_id}"
        checks.append(
            make_check(
                "duplicate ids", measurement.responder_count == 1, id_detail, "Give each a MAV_SYS_ID of its own"
            )
        )
    if is_fast_enough and measurement.had_position:  # Else it is measured once the estimator has settled.
        checks.append(check_telemetry(measurement, name, rate_hz))
    return checks


def check_telemetry(measurement: LinkMeasurement, name: str, rate_hz: int) -> Check:
    fix = f"{name} is too slow for the policy, which needs {rate_hz}. {_FIX}"
    return make_check(
        "telemetry",
        _meets_telemetry_rate(measurement, rate_hz),
        f"{measurement.positions_hz:.1f} positions a second",
        fix,
    )


def _meets_telemetry_rate(measurement: LinkMeasurement, rate_hz: int) -> bool:
    return measurement.positions_hz >= _MIN_RATE_FRACTION * rate_hz
