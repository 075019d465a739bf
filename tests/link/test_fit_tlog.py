from pathlib import Path

import numpy as np
import pytest
from helpers import public_data
from hypothesis import given
from hypothesis import strategies as st
from pymavlink.dialects.v20 import ardupilotmega as mavlink

import hil
from firmware_bridge.mavlink.tlog import read_frames


def encode_records(system, component, autopilot, times_s, sequence=None, version_1=False, mav_type=2):
    mav = mavlink.MAVLink(None, system, component)
    for index, time_s in enumerate(times_s):
        mav.seq = (index if sequence is None else sequence[index]) % 256
        message = (
            mav.heartbeat_encode(mav_type, autopilot, 0, 0, 0)
            if index % 50 == 0
            else mav.attitude_encode(index, *[0.1] * 6)
        )
        yield round((1.7e9 + time_s) * 1e6).to_bytes(8) + message.pack(mav, force_mavlink1=version_1)


def write_log(*sources):
    Path("flight.tlog").write_bytes(b"".join(sorted(record for source in sources for record in source)))
    return "flight.tlog"


def encode_aircraft(system, lost, total=10000):
    kept = np.setdiff1d(np.arange(total), lost)
    return encode_records(system, 1, 12, kept / 50, kept.tolist())


def test_real_flight_log():
    profile = hil.fit_link(public_data("links/sik-copter-dronekit/flight.tlog"))
    assert 0.003 <= profile.loss <= 0.006
    assert profile.burst_s < 0.2


@pytest.mark.parametrize("outage", [20, 200, 255, 257, 300, 1000])
def test_outage_with_counter_wrap_among_several_sources(outage):
    sparse_sequence = (np.arange(2000) * 7).tolist()
    log = write_log(
        encode_aircraft(1, range(4000, 4000 + outage)),
        encode_records(255, 190, 8, np.arange(2000) / 10, sparse_sequence),
        encode_records(51, 68, 8, np.arange(2000) / 10, sparse_sequence, version_1=True),
        encode_records(1, 154, 8, np.arange(2000) / 10, sparse_sequence),
    )
    profile = hil.fit_link(log)
    assert profile.loss == outage / 10000
    assert profile.burst_s == pytest.approx(outage / 50, rel=0.1)


def test_two_aircraft_are_counted_separately_and_pooled():
    random = np.random.default_rng(0)
    lost = [random.choice(np.arange(1, 9999), count, replace=False) for count in (500, 1500)]
    profile = hil.fit_link(write_log(encode_aircraft(1, lost[0]), encode_aircraft(2, lost[1])))
    assert (profile.loss, profile.burst_s) == (0.1, None)


def test_duplicates_and_restart_are_not_loss():
    sequence = [*range(300), 299, *range(300, 600), *range(500)]
    assert hil.fit_link(write_log(encode_records(1, 1, 3, np.arange(len(sequence)) / 50, sequence))).loss == 0


@given(st.binary(max_size=60), st.integers(1, 9), st.integers(0, 30))
def test_reader_skips_garbage_and_tolerates_truncation(garbage, index, truncated_bytes):
    records = list(encode_records(1, 1, 3, range(12)))
    log = b"".join(records[:index]) + garbage + b"".join(records[index:])
    sequence = [frame.sequence for frame in read_frames(log[: len(log) - truncated_bytes]) if frame.source == (1, 1)]
    assert sequence[:11] == list(range(11))


@pytest.mark.parametrize(("system", "component", "mav_type"), [(255, 190, 6), (200, 1, 6), (255, 190, 2), (1, 191, 18)])
def test_ground_station_that_names_an_autopilot_is_excluded(system, component, mav_type):
    station = encode_records(system, component, 3, np.arange(1000) / 50, mav_type=mav_type)
    assert hil.fit_link(write_log(encode_aircraft(1, range(5, 1000, 10), 1000), station)).loss == 0.1


@pytest.mark.parametrize("gap", [0, 1])
def test_pause_on_lossy_link_adds_no_loss(gap):
    sequence = np.setdiff1d(np.arange(1000), range(5, 1000, 10))
    times_s = sequence / 50 + 30 * (sequence >= (505 if gap else 502))
    assert hil.fit_link(write_log(encode_records(1, 1, 12, times_s, sequence.tolist()))).loss == 0.1


def test_format_comes_from_content_and_not_suffix():
    Path(write_log(encode_aircraft(1, range(5, 100, 10), 100))).rename("flight.bin")
    assert hil.fit_link("flight.bin").loss == 0.1
