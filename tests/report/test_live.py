"""Monitoring of a run: the live page, its server, a ground station, and PX4's own logs."""

import contextlib
import http.client
import json
import queue
import socket
import threading
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import psutil
import pytest
from helpers import FLIGHT_BACKENDS, write_scenario
from playwright.sync_api import expect
from pymavlink.dialects.v20 import common as mavlink
from pyulog import ULog
from report_helpers import BROWSER_TIMEOUT_MS, INJECTION_TEXT

import hil
from hil.config.run_config import load_run_config
from hil.recording.reader import read_topic
from hil.report.live.server import serve_live_view
from hil.report.live.view import LiveView


def test_live_page_shows_flight_and_applies_overrides(open_page):
    """The run blocks twice until the browser is ready, so the test does not depend on timing."""
    scenario = write_scenario(duration_s=40, link="ideal", area={"north_m": 100, "east_m": 100})
    scenario.write_text(scenario.read_text() + f"name: {json.dumps(INJECTION_TEXT)}\n")
    addresses = queue.Queue()
    started = threading.Event()
    resumed = threading.Event()

    def wait_for_browser(status):
        gate = started if status.task_fraction < 0.5 else resumed
        assert gate.wait(BROWSER_TIMEOUT_MS / 1000)

    def select_override(selector, value):
        with page.expect_response("**/override"):
            page.select_option(selector, value)

    with ThreadPoolExecutor(1) as executor:
        options = {"live": addresses.put, "progress": wait_for_browser, "speed": 1000}
        run = executor.submit(hil.run, scenario, backend="builtin", out="run", **options)
        page = open_page(addresses.get(timeout=60))
        assert page.locator("h1").inner_text() == INJECTION_TEXT
        select_override("#transmit-override", "mute")
        page.click("#vehicles button:nth-child(2)")
        expect(page.locator("#transmit-override")).to_have_value("policy")
        select_override("#transmit-override", "speak")
        started.set()
        expect(page.locator("#token-log .pass").first).to_be_visible()
        expect(page.locator("#verdict")).to_have_text("live")
        select_override("#link", "blackout")
        resumed.set()
        expect(page.locator("#verdict")).to_have_text("pass")
        result = run.result().model_dump()
    expect(page.locator("#clock")).to_contain_text("landing")
    assert page.locator("#map .vehicle").count() == 3
    assert page.locator("#tokens_sent").inner_text() == str(result["link"]["sent"])

    recording = Path("run/flight.mcap")
    event_times = {event["text"]: time for time, event in read_topic(recording, "/events")}
    assert [line.split(", ")[1] for line in result["steered"]] == [
        "vehicle 1: muted",
        "vehicle 2: made to speak",
        "link blackout",
    ]
    sent = np.array(
        [
            message["sent"]
            for time, message in read_topic(recording, "/decisions")
            if time >= event_times["made to speak"]
        ]
    )
    assert (sent[:, 0].any(), sent[:, 1].all(), 0 < sent[:, 2].mean() < 1) == (False, True, True)
    statuses = {
        (time >= event_times["link blackout"], status)
        for time, message in read_topic(recording, "/link")
        for status in message["fate"]
    }
    assert statuses == {(False, "delivered"), (True, "lost")}
    assert hil.replay("run")["verdict"] == "pass"
    assert "Operator overrides changed this run" in hil.write_report("run").read_text()


def test_live_server_rejects_wrong_secret_host_origin_and_body():
    view = LiveView(load_run_config(write_scenario()), "builtin")
    with serve_live_view(view, 0) as address:
        url = urlsplit(address)
        listening = [entry.laddr.ip for entry in psutil.Process().net_connections() if entry.laddr.port == url.port]
        assert listening == ["127.0.0.1"]

        def send_request(path, override=None, **headers):
            with contextlib.closing(http.client.HTTPConnection(url.netloc)) as connection:
                body = override if override is None or isinstance(override, bytes) else json.dumps(override)
                connection.request(
                    "GET" if override is None else "POST", path, body, {"Content-Type": "application/json"} | headers
                )
                response = connection.getresponse()
                assert response.getheader("Access-Control-Allow-Origin") is None
                assert response.getheader("Content-Security-Policy") == "frame-ancestors 'none'"
                return response.status

        override_path = f"{url.path}override"
        override = {"link": "blackout"}
        initial_settings = view.overrides.requested
        forbidden_statuses = [
            send_request("/"),
            send_request("/guess/updates?after=0"),
            send_request("/guess/override", override),
            send_request(url.path, Host=f"other.example:{url.port}"),
            send_request(override_path, override, Origin="http://other.example"),
            send_request(override_path, override, Origin="null"),
            send_request(override_path, override, **{"Content-Type": "text/plain"}),
            send_request(override_path),
        ]
        assert forbidden_statuses == [403] * len(forbidden_statuses)
        invalid_bodies = [
            {"link": "./short.yaml"},
            {"vehicle": 4, "voice": "mute"},
            {"voice": "mute"},
            {"x": 1},
            [],
            b"{",
            b" " * 1001,
        ]
        assert [send_request(override_path, body) for body in invalid_bodies] == [400] * len(invalid_bodies)
        assert view.overrides.requested == initial_settings
        assert (send_request(url.path), send_request(override_path, override, Origin=f"http://{url.netloc}")) == (
            200,
            200,
        )
        assert view.overrides.requested.link == "blackout"
        with pytest.raises(hil.InputError, match="`live_port=`"):
            hil.run(write_scenario(), backend="builtin", live=True, live_port=url.port)


@pytest.mark.parametrize(
    ("option", "backend"),
    [({"live": True}, "fast"), ({"qgc": "1"}, "fast"), ({"ulog": True}, "builtin"), ({"qgc": "x"}, "builtin")],
)
def test_unsupported_option_is_rejected_before_directory_is_created(option, backend):
    with pytest.raises(hil.InputError, match=f"`{next(iter(option))}=`: "):
        hil.run(write_scenario(), backend=backend, out="run", **option)
    assert not Path("run").exists()


@pytest.mark.parametrize("backend", FLIGHT_BACKENDS)
def test_ground_station_receives_all_telemetry_and_its_commands_are_ignored(backend):
    received = defaultdict(list)
    parser = mavlink.MAVLink(None, 255)
    with socket.socket(type=socket.SOCK_DGRAM) as station:
        station.bind(("127.0.0.1", 0))

        def receive_telemetry():
            while True:
                datagram, sender_address = station.recvfrom(300)
                if not datagram:
                    return
                message = parser.decode(bytearray(datagram))
                received[message.get_srcSystem(), message.get_type()].append(message)
                if message.get_type() == "HEARTBEAT":
                    disarm = parser.command_long_encode(
                        0, 0, mavlink.MAV_CMD_COMPONENT_ARM_DISARM, 0, 0, 21196, *[0] * 5
                    )
                    station.sendto(disarm.pack(parser), sender_address)

        listener = threading.Thread(target=receive_telemetry, daemon=True)
        listener.start()
        scenario = write_scenario(vehicles=2, duration_s=2)
        address = station.getsockname()
        result = hil.run(scenario, backend=backend, qgc=f"127.0.0.1:{address[1]}", speed=1000, ulog=backend == "sitl")
        station.sendto(b"", address)
        listener.join(5)
    assert result.verdict == "pass"
    for vehicle, height_m in ((1, 15), (2, 20)):
        assert any(message.base_mode & mavlink.MAV_MODE_FLAG_SAFETY_ARMED for message in received[vehicle, "HEARTBEAT"])
        assert max(message.alt for message in received[vehicle, "GLOBAL_POSITION_INT"]) / 1000 == pytest.approx(
            488 + height_m, abs=1
        )
        assert bool(received[vehicle, "ATTITUDE"]) == (backend == "sitl")
        if backend == "sitl":
            (path,) = Path(result.folder).glob(f"ulog/px4-{vehicle}/*/*.ulg")
            down_m = ULog(str(path), ["vehicle_local_position"]).get_dataset("vehicle_local_position").data["z"]
            assert (down_m.min(), down_m[-1]) == pytest.approx((-height_m, 0), abs=1)
