"""Read a ground station's telemetry log: records of a time in microseconds and one MAVLink frame."""

from collections.abc import Iterator
from typing import NamedTuple

from pymavlink.dialects.v20 import ardupilotmega as mavlink

_TIMESTAMP_BYTES = 8
_MAGIC_V1 = 0xFE
_MAGIC_V2 = 0xFD
_SIGNATURE_BYTES = 13
_MAX_GARBAGE_BYTES = 1_000_000
_HEARTBEAT_TYPE_OFFSET = 4
_HEARTBEAT_AUTOPILOT_OFFSET = 5
# Some of these name an autopilot in their heartbeat, although the protocol asks for MAV_AUTOPILOT_INVALID.
_NON_AIRCRAFT_TYPES = {
    mavlink.MAV_TYPE_GCS,
    mavlink.MAV_TYPE_ANTENNA_TRACKER,
    mavlink.MAV_TYPE_ONBOARD_CONTROLLER,
    mavlink.MAV_TYPE_GIMBAL,
    mavlink.MAV_TYPE_ADSB,
    mavlink.MAV_TYPE_CAMERA,
    mavlink.MAV_TYPE_CHARGING_STATION,
    mavlink.MAV_TYPE_FLARM,
    mavlink.MAV_TYPE_ODID,
}
_NON_AIRCRAFT_COMPONENTS = {mavlink.MAV_COMP_ID_MISSIONPLANNER, mavlink.MAV_COMP_ID_TELEMETRY_RADIO}


class Frame(NamedTuple):
    time_s: float
    source: tuple[int, int]
    """System and component."""
    sequence: int
    is_aircraft: bool | None
    """For a heartbeat, whether its sender is an aircraft's autopilot. None for other messages."""


def read_frames(log: bytes) -> Iterator[Frame]:
    """Skip frames that fail their checksum. A message of an unknown dialect counts if it follows a valid frame."""
    start = 0
    last_valid_end = 0
    while start + _TIMESTAMP_BYTES + 8 <= len(log) and start - last_valid_end < _MAX_GARBAGE_BYTES:
        header_start = start + _TIMESTAMP_BYTES
        magic = log[header_start]
        if magic not in (_MAGIC_V1, _MAGIC_V2):
            start += 1
            continue
        payload_start = header_start + (6 if magic == _MAGIC_V1 else 10)
        payload_end = payload_start + log[header_start + 1]
        end = payload_end + 2 + (_SIGNATURE_BYTES if magic == _MAGIC_V2 and log[header_start + 2] & 1 else 0)
        if end > len(log):
            start += 1
            continue
        sequence, system, component, *id_bytes = log[header_start + (2 if magic == _MAGIC_V1 else 4) : payload_start]
        message_id = int.from_bytes(bytes(id_bytes), "little")
        if message_class := mavlink.mavlink_map.get(message_id):
            expected = mavlink.x25crc(log[header_start + 1 : payload_end] + bytes([message_class.crc_extra])).crc
            is_valid = expected == int.from_bytes(log[payload_end : payload_end + 2], "little")
        else:
            is_valid = start == last_valid_end and start > 0
        if not is_valid:
            start += 1
            continue
        is_aircraft = None
        if message_id == mavlink.MAVLINK_MSG_ID_HEARTBEAT:
            is_aircraft = _is_aircraft_heartbeat(log[payload_start:payload_end], component)
        yield Frame(int.from_bytes(log[start:header_start]) / 1e6, (system, component), sequence, is_aircraft)
        start = end
        last_valid_end = end


def _is_aircraft_heartbeat(payload: bytes, component: int) -> bool:
    payload = payload.ljust(_HEARTBEAT_AUTOPILOT_OFFSET + 1, b"\0")  # MAVLink 2 truncates trailing zeros.
    return (
        payload[_HEARTBEAT_AUTOPILOT_OFFSET] != mavlink.MAV_AUTOPILOT_INVALID
        and payload[_HEARTBEAT_TYPE_OFFSET] not in _NON_AIRCRAFT_TYPES
        and component not in _NON_AIRCRAFT_COMPONENTS
    )
