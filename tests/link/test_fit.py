import json
import os
import socket
import threading
from pathlib import Path

import pytest
from helpers import public_data, write_scenario
from helpers import run_hil as run_cli

import hil
from hil.link.address import parse_host_port
from hil.link.calibration.probe import HEADER, serve_probes
from hil.link.calibration.probe_transport import open_transport

RECORDINGS = Path(__file__).parent / "recordings"


@pytest.mark.parametrize(
    ("name", "column", "expected"),
    [
        ("gaps-in-seq.csv", None, {"loss": 0.25}),
        ("minus-one-is-lost.csv", None, {"loss": 0.2, "delay_ms": 4}),
        ("batches.csv", "ping_avg", {"loss": 0.1, "delay_ms": 40}),
        ("ping-is-a-round-trip.csv", "ping_ms", {"delay_ms": 40}),
        ("epoch-milliseconds.csv", None, {"loss": 0.2, "burst_s": pytest.approx(1, rel=0.1)}),
        ("spaces.txt", None, {"delay_ms": 21}),
        ("ping.txt", None, {"loss": 0.2, "delay_ms": pytest.approx(20, abs=0.1)}),
        ("pause-without-gap.tlog", None, {"loss": 0}),
        ("station-names-an-autopilot.tlog", None, {"loss": pytest.approx(0.198, abs=1e-4)}),
    ],
)
def test_recording_gives_expected_values(name, column, expected):
    profile = hil.fit_link(RECORDINGS / name, column=column).model_dump(exclude_unset=True)
    assert {key: profile[key] for key in expected} == expected


@pytest.mark.parametrize(("name", "delay_ms"), [("sik", 63.7), ("espnow", 5.623)])
def test_real_bench_latencies(name, delay_ms):
    profile = hil.fit_link(public_data(f"links/bench-latency-rapson/{name}-test-data.csv"))
    assert profile.delay_ms == delay_ms
    assert "loss" in profile.assumed


def test_cli_options_override_interpretation():
    options = ("--round-trip", "--latency-unit", "us", "--time-unit", "s", "--json")
    profile = json.loads(run_cli("link", "fit", str(RECORDINGS / "spaces.txt"), *options).stdout)
    assert profile["delay_ms"] == pytest.approx(0.0105, abs=0.0006)
    assert "round trips in us; sent_ms read in s" in profile["description"]
    assert "loss" not in profile
    assert hil.fit_link(RECORDINGS / "ping-is-a-round-trip.csv", round_trip=False).delay_ms == 80


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("ping.txt", {"round_trip": False}, "apply only to tables"),
        ("spaces.txt", {"time_unit": "min"}, "`time_unit=`: should be one of"),
        ("batches.csv", {"replay": True}, "cannot be replayed"),
    ],
)
def test_inapplicable_option_is_rejected(name, options, message):
    with pytest.raises(hil.InputError, match=message):
        hil.fit_link(RECORDINGS / name, **options)


@pytest.mark.parametrize(
    ("name", "header", "limit_mb"),
    [
        ("a.csv", b"seq", 100),
        ("a.json", b"{", 100),
        ("a.tlog", b"", 500),
        ("a.ulg", b"ULog\x01\x12\x35", 2000),
        ("a.mcap", b"\x89MCAP0", 4000),
    ],
)
def test_oversized_recording_is_rejected(name, header, limit_mb):
    Path(name).write_bytes(header)
    os.truncate(name, limit_mb * 10**6 + 1)
    with pytest.raises(hil.InputError, match=f"limit of {limit_mb} MB"):
        hil.fit_link(name)


@pytest.mark.parametrize("name", ["dem.tif", "dem.tlog", "dem.mcap"])
def test_error_names_unsupported_format(name):
    Path(name).write_bytes(b"II*\x00" + bytes(20))
    with pytest.raises(hil.InputError, match="is a TIFF or GeoTIFF image, not a "):
        hil.fit_link(name)


def test_fitted_replay_runs_as_link():
    Path("table.csv").write_text("sent_s,latency_ms\n0,10.5\n1,\n2,20.5\n3,30.5\n")
    assert run_cli("link", "fit", "table.csv", "--replay", "--out", "mine.yaml").returncode == 0
    assert hil.check("mine.yaml")["replay"]["latency_ms"] == [10.5, None, 20.5, 30.5]
    assert run_cli("link", "fit", "table.csv", "--out", "mine.yaml").returncode == 2
    assert hil.run(write_scenario(link="mine.yaml", policy="teacher"), backend="fast").link.dropped == 5 * 6


def test_fit_to_run_recovers_its_link():
    scenario = write_scenario(
        vehicles=8, duration_s=400, policy="teacher", link={"loss": 0.2, "burst_s": 2, "delay_ms": 40}
    )
    profile = hil.fit_link(hil.run(scenario, backend="fast").folder)
    assert profile.delay_ms == pytest.approx(40)
    assert profile.loss == pytest.approx(0.2, rel=0.1)
    assert profile.burst_s == pytest.approx(2, rel=0.15)


def test_probe_counts_only_outbound_loss():
    transport = open_transport("0", "--listen", listening=True)
    stop = threading.Event()
    threading.Thread(target=serve_probes, args=(transport, stop), daemon=True).start()
    remote = parse_host_port(transport.name, "")

    def relay_packets(link):
        while not stop.is_set():
            try:
                data, source = link.recvfrom(2000)
            except TimeoutError:
                continue
            packet_type, _, index = HEADER.unpack_from(data)
            if source != remote:
                local = source
            if not ((packet_type == b"P" and index % 10 == 3) or (packet_type == b"E" and index % 2)):
                link.sendto(data, local if source == remote else remote)

    with socket.socket(type=socket.SOCK_DGRAM) as link:
        link.bind(("127.0.0.1", 0))
        link.settimeout(0.1)
        (relay_thread := threading.Thread(target=relay_packets, args=(link,))).start()
        try:
            summary = hil.link_probe(f"127.0.0.1:{link.getsockname()[1]}", "probe.csv", count=100, rate_hz=200)
        finally:
            stop.set()
            relay_thread.join()
    assert summary["loss"] == hil.fit_link("probe.csv").loss == 0.1
