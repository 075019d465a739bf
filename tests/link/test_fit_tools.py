"""Fits to the output of ping, iperf3 and PX4's logger."""

import json
import struct
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import hil

PING_FORMATS = {
    "linux": {
        "header": "PING 192.0.2.1 (192.0.2.1) 56(84) bytes of data.",
        "reply": "64 bytes from 192.0.2.1: icmp_seq={number} ttl=64 time=40.0 ms",
        "failure": "",
        "totals": "--- 192.0.2.1 ping statistics ---\n{sent} packets transmitted, {received} received, "
        "{percent}% packet loss, time 9000ms\nrtt min/avg/max/mdev = 40.0/40.0/40.0/0.0 ms",
    },
    "linux, German, IPv6, timestamps": {
        "header": "PING 2001:db8::1(2001:db8::1) 56 data bytes",
        "reply": "[17000000{index:02}.000000] 64 Bytes von 2001:db8::1: icmp_seq={number} ttl=64 Zeit=40,0 ms",
        "failure": "[17000000{index:02}.000000] no answer yet for icmp_seq={number}",
        "totals": "{sent} Pakete übertragen, {received} empfangen, +1 Fehler, {percent}% packet loss, time 9000ms",
    },
    "macos": {
        "header": "PING 192.0.2.1 (192.0.2.1): 56 data bytes",
        "reply": "64 bytes from 192.0.2.1: icmp_seq={index} ttl=64 time=40.000 ms",
        "failure": "Request timeout for icmp_seq {index}",
        "totals": "{sent} packets transmitted, {received} packets received, {percent}.0% packet loss",
    },
    "windows": {
        "header": "C:\\>ping -n 9 192.0.2.1\n\nPinging 192.0.2.1 with 32 bytes of data:",
        "reply": "Reply from 192.0.2.1: bytes=32 time=40ms TTL=64",
        "failure": "Request timed out.",
        "totals": "Ping statistics for 192.0.2.1:\n    Packets: Sent = {sent}, Received = {received}, Lost = {lost} "
        "({percent}% loss),\nApproximate round trip times in milli-seconds:\n"
        "    Minimum = 40ms, Maximum = 40ms, Average = 40ms",
    },
    "windows, German, unreachable": {
        "header": "Ping wird ausgeführt für 192.0.2.1 mit 32 Bytes Daten:",
        "reply": "Antwort von 192.0.2.1: Bytes=32 Zeit=40ms TTL=64",
        "failure": "Antwort von 192.0.2.9: Zielhost nicht erreichbar.",
        "totals": "Ping-Statistik für 192.0.2.1:\n    Pakete: Gesendet = {sent}, Empfangen = {sent}, Verloren = 0\n"
        "    (0% Verlust),",
    },
}


def format_ping_output(name, is_received):
    templates = PING_FORMATS[name]
    lines = [templates["header"]]
    for index, has_reply in enumerate(is_received):
        lines.append(templates["reply" if has_reply else "failure"].format(index=index, number=index + 1))
    sent = len(is_received)
    received = sum(is_received)
    totals = {"sent": sent, "received": received, "lost": sent - received, "percent": 100 - 100 * received // sent}
    return "\n".join([*lines, "", templates["totals"].format(**totals), ""])


def fit_text(text, encoding="utf-8", **options):
    Path("recording.txt").write_text(text, encoding)
    return hil.fit_link("recording.txt", **options)


@given(
    st.sampled_from(list(PING_FORMATS)),
    st.lists(st.lists(st.booleans(), min_size=1, max_size=40).filter(any), min_size=1, max_size=2),
    st.sampled_from(["utf-8", "utf-16"]),
)
def test_ping_replay_matches_replies(name, runs, encoding):
    text = "".join(format_ping_output(name, run) for run in runs)
    profile = fit_text(text, encoding)
    assert profile.loss == pytest.approx(1 - sum(map(sum, runs)) / sum(map(len, runs)), abs=1e-6)
    assert profile.delay_ms == 20
    changes = [value for index, value in enumerate(runs[0]) if not index or value != runs[0][index - 1]]
    assert fit_text(text, replay=True).replay.latency_ms == [20 if value else None for value in changes]


@given(st.sampled_from(list(PING_FORMATS)), st.integers(0, 500), st.integers(0, 200), st.text("019 =.,:\n", max_size=4))
def test_damaged_ping_output_fits_or_raises_input_error(name, start, length, replacement):
    text = format_ping_output(name, [True, False, True, True])
    try:
        assert 0 <= fit_text(text[:start] + replacement + text[start + length :]).loss <= 1
    except hil.InputError as error:
        assert "recording.txt" in str(error)


def test_quiet_ping_uses_totals():
    lines = format_ping_output("linux", [True, False, True, True]).splitlines()
    profile = fit_text("\n".join(line for line in lines if "icmp_seq" not in line))
    assert (profile.loss, profile.delay_ms) == (0.25, 20)


def test_ping_without_totals_counts_wrap_late_reply_and_duplicate():
    reply = PING_FORMATS["macos"]["reply"]
    lines = [reply.format(index=65534), "Request timeout for icmp_seq 65535", reply.format(index=65535)]
    assert fit_text("\n".join([*lines, reply.format(index=1), reply.format(index=1) + " (DUP!)"])).loss == 0.25


def create_iperf_report(sent=1000, highest=1000, lost=100, protocol="UDP"):
    totals = {"seconds": 10, "bits_per_second": 1e6, "jitter_ms": 2.0, "lost_packets": lost, "packets": sent}
    end = {
        "sum": totals,
        "sum_sent": totals | {"lost_packets": 0, "jitter_ms": 0},
        "sum_received": totals | {"packets": highest},
    }
    return {"start": {"test_start": {"protocol": protocol}}, "intervals": [], "end": end}


@given(st.integers(1, 10**6), st.floats(0, 1), st.booleans())
def test_iperf_loss_matches_totals(sent, fraction, is_old_version):
    report = create_iperf_report(sent, sent, int(sent * fraction))
    if is_old_version:
        report["end"] = {"sum": report["end"]["sum"]}
    profile = fit_text(json.dumps(report))
    assert profile.loss == pytest.approx(int(sent * fraction) / sent, rel=1e-5)
    assert profile.jitter_ms == 1.772
    assert "delay_ms" in profile.assumed


@pytest.mark.parametrize(("highest", "expected"), [(500, 0.5), (998, 0)])
def test_iperf_counts_final_outage_but_not_packets_in_flight(highest, expected):
    assert fit_text(json.dumps(create_iperf_report(highest=highest, lost=0))).loss == expected


@pytest.mark.parametrize(
    ("report", "message"),
    [
        (create_iperf_report(protocol="TCP"), "'TCP', which hides loss"),
        (create_iperf_report(highest=0, lost=0), "no packet count from the receiver"),
        (create_iperf_report(lost="many"), "lost_packets"),
        ({"start": {}, "end": {}, "error": "unable to connect"}, "unable to connect"),
        ({"type": "FeatureCollection"}, "is JSON, but not an iperf3 report"),
    ],
)
def test_unusable_iperf_report_is_rejected(report, message):
    with pytest.raises(hil.InputError, match=message):
        fit_text(json.dumps(report))


def encode_ulog(links=(), radio_seconds=0):
    """Encode `links`, each a link type and the (received, lost) of each second, and radio reports at 1 Hz."""

    def encode_message(message_type, body):
        return struct.pack("<Hc", len(body), message_type) + body

    formats = (
        b"radio_status:uint64_t timestamp;uint16_t rxerrors;uint8_t rssi;uint8_t remote_rssi;",
        b"telemetry_status:uint64_t timestamp;uint32_t rx_message_count;uint32_t rx_message_lost_count;"
        b"uint8_t type;bool heartbeat_type_gcs;",
    )
    parts = [b"ULog\x01\x12\x35\x01" + bytes(8), *(encode_message(b"F", body) for body in formats)]
    parts.append(encode_message(b"A", struct.pack("<BH", 0, 9) + b"radio_status"))
    for second in range(radio_seconds):
        parts.append(encode_message(b"D", struct.pack("<HQHBB", 9, second * 10**6 + 500_000, second, 120, 110)))
    for instance, (link_type, increments) in enumerate(links):
        parts.append(encode_message(b"A", struct.pack("<BH", instance, instance) + b"telemetry_status"))
        received_count = 1000
        lost_count = 500
        for second, (received, lost) in enumerate([(0, 0), *increments]):
            received_count += received
            lost_count += lost
            body = struct.pack("<HQIIB?", instance, second * 10**6, received_count, lost_count, link_type, True)
            parts.append(encode_message(b"D", body))
    return b"".join(parts)


def fit_bytes(content):
    Path("flight.ulg").write_bytes(content)
    return hil.fit_link("flight.ulg")


def test_ulog_loss_excludes_usb_and_local_radio_reports():
    profile = fit_bytes(encode_ulog([(3, [(100, 0)] * 20), (0, [(5, 1)] * 20)], radio_seconds=20))
    assert profile.loss == 0.2
    assert "19 receive errors" in profile.description


def test_ulog_counts_outage_but_not_duplicate():
    assert fit_bytes(encode_ulog([(0, [(10, 0)] * 10 + [(0, 0)] * 9 + [(0, 100)])])).loss == 0.5
    assert fit_bytes(encode_ulog([(0, [(10, 0)] * 10 + [(10, 254)])])).loss == 0


def test_ulog_with_radio_status_only_leaves_loss_assumed():
    profile = fit_bytes(encode_ulog(radio_seconds=5))
    assert "loss" not in profile.model_fields_set
    assert "cannot show loss" in profile.assumed["loss"]


def test_ulog_without_radio_is_rejected():
    with pytest.raises(hil.InputError, match="no radio_status"):
        fit_bytes(encode_ulog([(3, [(100, 0)] * 5)]))


@given(st.integers(7, 450), st.integers(0, 500), st.binary(max_size=4))
def test_damaged_ulog_fits_or_raises_input_error(start, length, replacement):
    content = encode_ulog([(0, [(5, 1)] * 5)], radio_seconds=5)
    try:
        assert 0 <= fit_bytes(content[:start] + replacement + content[start + length :]).loss <= 1
    except hil.InputError as error:
        assert "flight.ulg" in str(error)
