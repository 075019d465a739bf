"""The three messages of PX4's simulator port. The two that are sent at every step have compiled codecs."""

import math

import numpy as np
from pymavlink.dialects.v20 import common as mavlink

from firmware_bridge.arrays import ByteArray, Record
from firmware_bridge.dynamics.airframe import MAX_ROTOR_COUNT
from firmware_bridge.jit import jit_compile
from firmware_bridge.mavlink.frames import CHECKSUM_BYTES, HEADER_BYTES, FramePacker

_SIMULATOR_SOURCE = 1, 200
_ALL_BUT_AIRSPEED = 0b1_1011_1111_1111
_ONLY_IMU = 0b11_1111
_SENSOR_CRC_EXTRA = mavlink.MAVLink_hil_sensor_message.crc_extra
_ACTUATORS_ID = mavlink.MAVLINK_MSG_ID_HIL_ACTUATOR_CONTROLS
_ARMED = mavlink.MAV_MODE_FLAG_SAFETY_ARMED
_pack_gps = FramePacker(mavlink.MAVLink_hil_gps_message, *_SIMULATOR_SOURCE)

BLANK_SENSOR_FRAME = FramePacker(mavlink.MAVLink_hil_sensor_message, *_SIMULATOR_SOURCE)(0, *[0.0] * 12, 20.0, 0, 0)
_SENSOR_FIELDS = np.dtype([("stamp_us", "<u8"), ("inertial", "<f4", 10), ("air", "<f4", 3), ("updated", "<u4")])
_SENSOR_END = HEADER_BYTES + _SENSOR_FIELDS.itemsize
_ACTUATOR_FIELDS = np.dtype([("stamp_us", "<u8"), ("flags", "<u8"), ("controls", "<f4", 16), ("mode", "u1")])
_ACTUATOR_END = HEADER_BYTES + _ACTUATOR_FIELDS.itemsize

ACTUATORS = np.dtype(
    [
        ("stamp_us", "i8"),
        ("throttles", "f8", MAX_ROTOR_COUNT),
        ("armed", "i8"),
        ("buffered_bytes", "i8"),
        ("buffer", "u1", 1024),
    ]
)
"""A stream's latest HIL_ACTUATOR_CONTROLS, and its bytes that are not yet parsed."""


@jit_compile
def fill_sensor_frame(frame: ByteArray, stamp_us: int, inertial: tuple[float, ...], with_slow_sensors: bool) -> None:
    """Write the result of `sensors.read_inertial` and the checksum into a copy of `BLANK_SENSOR_FRAME`."""
    fields = frame[HEADER_BYTES:_SENSOR_END].view(_SENSOR_FIELDS)[0]
    fields["stamp_us"] = stamp_us
    fields["updated"] = _ALL_BUT_AIRSPEED if with_slow_sensors else _ONLY_IMU
    for index, value in enumerate(inertial):
        fields["inertial"][index] = value
    frame[-2] = _SENSOR_CRC_EXTRA
    checksum = 0xFFFF
    for byte in frame[1:-1]:
        mixed = (byte ^ checksum) & 0xFF
        mixed = (mixed ^ mixed << 4) & 0xFF
        checksum = checksum >> 8 ^ mixed << 8 ^ mixed << 3 ^ mixed >> 4
    frame[-2] = checksum & 0xFF
    frame[-1] = checksum >> 8


def pack_gps_frame(stamp_us: int, fix: tuple[float, float, float], velocity: list[float]) -> bytes:
    """Pack HIL_GPS. `fix` is latitude, longitude and altitude, and `velocity` is NEU in m/s."""
    latitude, longitude, altitude = fix
    north, east, up = (round(100 * speed) for speed in velocity)
    position = round(latitude * 1e7), round(longitude * 1e7), round(altitude * 1e3)
    course = round(100 * math.degrees(math.atan2(east, north))) % 36000
    accuracy_cm = (30, 40)
    fix_3d = 3
    satellites = 14
    motion = round(math.hypot(north, east)), north, east, -up, course
    return _pack_gps(stamp_us, *position, *accuracy_cm, *motion, fix_3d, satellites, 0, 0)


@jit_compile
def read_actuators(actuators: Record) -> None:
    """Parse and remove the complete frames in an `ACTUATORS` record's buffer."""
    buffer = actuators["buffer"]
    buffered_bytes = actuators["buffered_bytes"]
    start = 0
    while buffered_bytes - start > 1:
        end = start + HEADER_BYTES + buffer[start + 1] + CHECKSUM_BYTES
        if end > buffered_bytes:
            break
        if buffer[start + 7] == _ACTUATORS_ID and buffer[start + 8] == 0 and end > start + _ACTUATOR_END:
            fields = buffer[start + HEADER_BYTES : start + _ACTUATOR_END].view(_ACTUATOR_FIELDS)[0]
            actuators["stamp_us"] = fields["stamp_us"]
            actuators["armed"] = fields["mode"] & _ARMED
            for rotor in range(MAX_ROTOR_COUNT):
                actuators["throttles"][rotor] = fields["controls"][rotor]
        start = end
    for index in range(start, buffered_bytes):
        buffer[index - start] = buffer[index]
    actuators["buffered_bytes"] = buffered_bytes - start
