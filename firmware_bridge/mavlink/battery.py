"""A simulated battery as a MAVLink message."""

from typing import Any

from pymavlink.dialects.v20 import common as mavlink

from firmware_bridge.dynamics.battery import Battery

_EMPTY_CELL_V = 3.5
_NOMINAL_CELL_V = 3.7
_FULL_CELL_V = 4.2
_VOLTAGE_FIELD_COUNT = 10
_UINT16_MAX = 2**16 - 1
_INT16_MAX = 2**15 - 1


def make_battery_status(battery: Battery) -> Any:
    """Return BATTERY_STATUS for the first row of `battery`. The voltage is linear in the charge."""
    cell_count = battery.airframe.battery_cell_count
    fraction = float(battery.remaining_fraction[0])
    used_wh = float(battery.used_wh[0])
    cell_v = _EMPTY_CELL_V + (_FULL_CELL_V - _EMPTY_CELL_V) * fraction
    return mavlink.MAVLink_battery_status_message(
        id=0,
        battery_function=mavlink.MAV_BATTERY_FUNCTION_ALL,
        type=mavlink.MAV_BATTERY_TYPE_LIPO,
        temperature=_INT16_MAX,
        voltages=[round(1000 * cell_v)] * cell_count + [_UINT16_MAX] * (_VOLTAGE_FIELD_COUNT - cell_count),
        current_battery=min(round(100 * float(battery.power_w[0]) / (cell_v * cell_count)), _INT16_MAX),
        current_consumed=round(1000 * used_wh / (_NOMINAL_CELL_V * cell_count)),
        energy_consumed=round(36 * used_wh),  # In hectojoules.
        battery_remaining=round(100 * fraction),
    )
