"""The simulator's message codecs against pymavlink's."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from pymavlink.dialects.v20 import common as mavlink

from firmware_bridge.mavlink import frames
from firmware_bridge.sitl import wire

float32s = st.floats(-1e3, 1e3, width=32)


@given(st.integers(0, 2**50), st.tuples(*[float32s] * 10))
def test_sensor_frames_parse(stamp, values):
    frame = bytearray(wire.BLANK_SENSOR_FRAME)
    wire.fill_sensor_frame(np.frombuffer(frame, np.uint8), stamp, values, True)
    message = mavlink.MAVLink(None).decode(frame)
    assert (message.fields_updated, message.temperature) == (0x1BFF, 20)
    names = ("xacc", "yacc", "zacc", "xgyro", "ygyro", "zgyro", "xmag", "ymag", "zmag", "abs_pressure")
    assert (message.time_usec, *(getattr(message, name) for name in names)) == (stamp, *values)


def test_gps_frames_parse():
    message = mavlink.MAVLink(None).decode(bytearray(wire.pack_gps_frame(7, (-43.5, 172.6, 20.5), [3, -4, 1])))
    assert (message.lat, message.lon, message.alt) == (-435000000, 1726000000, 20500)
    assert (message.vn, message.ve, message.vd) == (300, -400, -100)
    assert (message.vel, message.cog, message.fix_type) == (500, 30687, 3)


@given(st.tuples(*[float32s] * 8), st.integers(1, 40))
def test_actuators_are_read_at_any_split(throttles, chunk_bytes):
    mav = mavlink.MAVLink(None)
    messages = (
        mav.hil_actuator_controls_encode(1, [0.5] * 16, 129, 1),
        mav.hil_actuator_controls_encode(2, [*throttles, *[0] * 8], 129, 1),
        mav.heartbeat_encode(0, 12, 0, 0, 0),
    )
    packed = [message.pack(mav) for message in messages]
    actuators = np.zeros(1, wire.ACTUATORS)[0]
    splitter = frames.FrameSplitter()
    split_frames = []
    stream = b"".join(packed)
    for start in range(0, len(stream), chunk_bytes):
        data = stream[start : start + chunk_bytes]
        split_frames += splitter.feed_bytes(data)
        actuators["buffer"][actuators["buffered_bytes"] :][: len(data)] = list(data)
        actuators["buffered_bytes"] += len(data)
        wire.read_actuators(actuators)
    assert (actuators["stamp_us"], tuple(actuators["throttles"]), actuators["buffered_bytes"]) == (2, throttles, 0)
    assert split_frames == packed


@given(st.integers(0, 2**32 - 1), st.integers(0, 255))
def test_field_is_read_from_a_truncated_payload(sequence, component):
    mav = mavlink.MAVLink(None)
    frame = mav.ping_encode(0, sequence, 0, component).pack(mav)
    assert frames.read_message_id(frame) == 4
    assert frames.read_field(frame, 8, 4) == sequence
    assert frames.read_field(frame, 13, 1) == component
