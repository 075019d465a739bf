"""Unit tests of the real-time components, without a complete flight."""

import asyncio
import contextlib
import threading
from dataclasses import replace
from pathlib import Path

import pytest
import yaml
from boards import FRAME, open_terminal, start_board, start_radios
from helpers import find_free_port, write_scenario
from hypothesis import given
from hypothesis import strategies as st

import hil
from firmware_bridge.mavlink.modes import Mode
from firmware_bridge.realtime import hub
from firmware_bridge.realtime.ports import open_port
from firmware_bridge.realtime.urls import Url
from firmware_bridge.realtime.vehicle import RealtimeVehicle
from hil.backends.phases import Phase
from hil.backends.realtime.agent_log import AgentLogReader, LogHeader, TickRecord
from hil.backends.realtime.agent_service.beacons import decode_beacon, encode_beacon
from hil.backends.realtime.agent_service.phase_machine import PhaseInputs, PhaseStateMachine
from hil.backends.realtime.messages import PeerState
from hil.backends.realtime.preflight.computer import check_bundle, check_disk, check_radio_rate, compute_fingerprint
from hil.backends.realtime.schedule import Schedule
from hil.config.run_config import load_run_config
from hil.link.calibration.probe import serve_probes
from hil.link.calibration.probe_transport import open_transport
from hil.link.transports.framing import Framer

BOARD = {"system_id": 1, "url": "serial:///dev/none:57600"}
RADIO = {"radio": "serial:///dev/radio:57600"}


def write_fleet(*vehicle_configs):
    Path("fleet.yaml").write_text(yaml.safe_dump({"vehicles": list(vehicle_configs)}))
    return "fleet.yaml"


@given(st.lists(st.binary(max_size=300), max_size=5), st.binary(max_size=50), st.integers(1, 64))
def test_framer_decodes_any_chunking_after_any_noise(payloads, noise, chunk):
    framer = Framer(b"run")
    framer.feed_bytes(noise + b"\0")
    stream = b"".join(map(framer.encode_frame, payloads))
    assert [
        payload
        for offset in range(0, len(stream), chunk)
        for payload in framer.feed_bytes(stream[offset : offset + chunk])
    ] == payloads


@given(st.binary(min_size=2, max_size=200), st.data())
def test_framer_rejects_a_flipped_bit_and_another_run_id(payload, data):
    frame = Framer(b"run").encode_frame(payload)
    assert len(frame) == len(payload) + 4
    assert Framer(b"other").feed_bytes(frame) == []
    damaged = (int.from_bytes(frame) ^ 1 << data.draw(st.integers(8, 8 * len(frame) - 1))).to_bytes(len(frame))
    assert Framer(b"run").feed_bytes(damaged) == []


@given(
    st.integers(0, 20),
    st.integers(-10, 90_000),
    st.tuples(*[st.floats(-2e4, 2e4)] * 2, st.floats(-50, 200), *[st.floats(-20, 20)] * 3),
    st.booleans(),
    st.booleans(),
)
def test_beacon_round_trips_and_requires_the_key(vehicle, tick, state, absent, parked):
    sent = PeerState(vehicle=vehicle, at_s=tick / 10, state=state, absent=absent, parked=parked)
    data = encode_beacon(sent, b"key")
    decoded = decode_beacon(data, b"key")
    assert len(data) == 21
    assert decoded.state == pytest.approx(state, abs=0.101)
    assert decoded.model_dump(exclude={"state"}) == sent.model_dump(exclude={"state"})
    assert decode_beacon(data, b"other") is decode_beacon(data[1:], b"key") is None


@given(
    st.builds(
        Url,
        st.sampled_from(["serial", "serial_flowcontrol"]),
        st.text("aZ09/:._- é", max_size=20).map("/dev/".__add__),
        st.integers(1, 12_000_000),
    )
    | st.builds(
        Url,
        st.sampled_from(["udpin", "udpout", "tcpin", "tcpout"]),
        st.text("aZ09.-", min_size=1, max_size=20),
        st.integers(1, 65535),
    )
)
def test_valid_url_round_trips(url):
    text = f"{url.scheme}://{url.host_or_device}:{url.port_or_baud}"
    assert Url.parse(text) == url
    assert str(url) == text


@pytest.mark.parametrize(
    "text",
    [
        "",
        "udp://host:1",
        "udpin://:1",
        "udpin://host",
        "udpin://host:0",
        "udpin://host:65536",
        "udpin://host:²",
        "udpin://user@host:1",
        "udpin://two words:1",
        "udpin://hôte:1",
        "serial://dev/tty:57600",
        "serial:///dev/t\0y:57600",
        "serial:///dev/tty:12000001",
        pytest.param("serial:///dev/tty:" + "9" * 5000, id="5000 digits"),
    ],
)
def test_invalid_url_error_lists_the_valid_forms(text):
    with pytest.raises(ValueError, match="should be one of serial:///dev/NAME:BAUD"):
        Url.parse(text)


@pytest.mark.parametrize(
    ("vehicle_configs", "expected_error"),
    [
        ([BOARD, BOARD], r"vehicles\[2\].system_id: 1 is also"),
        ([{**BOARD, "url": "/dev/ttyACM0"}], r"vehicles\[1\].url: should be one of serial:///dev/NAME:BAUD"),
        ([{**BOARD, "url": "udp://:14540"}], "udpin://HOST:PORT"),
        ([{"system_id": 1}], "either url or simulated"),
        ([{**BOARD, "raido": "x"}], "Did you mean radio"),
        ([{**BOARD, "radio": "lora"}], r"radio: should be one of .*mqtt://"),
        ([{**BOARD, "radio": "mqtt://me:hunter2@host"}], r"radio: holds a password(?!.*hunter2)"),
        ([{**BOARD, "radio": BOARD["url"]}], "already used"),
        ([{**BOARD, **RADIO}, {"system_id": 2, "simulated": "builtin"}], r"vehicles\[2\].radio: is missing"),
        ([{**BOARD, "agent": "host:7700"}], "radio: is missing"),
        ([{**BOARD, **RADIO, "agent": "host"}], "agent: should be HOST:PORT"),
        ([{"system_id": system_id, "simulated": "builtin"} for system_id in range(1, 23)], "at most 21"),
    ],
)
def test_invalid_fleet_error_names_file_field_and_fix(vehicle_configs, expected_error):
    with pytest.raises(hil.InputError, match=f"fleet.yaml: .*{expected_error}"):
        hil.check(write_fleet(*vehicle_configs))


def test_built_in_fleets_are_valid_and_can_be_copied():
    for name in hil.built_in()["fleets"]:
        assert hil.check(hil.init(name)) == hil.check(name)


FIELD = {"backend": "field", "consent": hil.Consent(real_flight=True, upload_fence=True)}


@pytest.mark.parametrize(
    ("options", "event", "expected_error"),
    [
        ({"backend": "bench"}, None, "`props_off=`"),
        ({"backend": "bench", "consent": hil.Consent(ask=lambda _: False)}, None, "`props_off=`"),
        ({"backend": "field", "consent": hil.Consent(props_off=True)}, None, "`real_flight=`"),
        ({"backend": "field", "consent": hil.Consent(real_flight=True)}, None, "`upload_fence=`"),
        ({"backend": "bench", "shadow": True}, None, "`shadow=`"),
        ({}, None, "bench or field"),
        ({"backend": "field", "fleet": None}, None, "--fleet"),
        (FIELD, {"vehicle": 1, "fault": "agent_hang"}, "never injected in the field"),
        ({"backend": "bench"}, {"vehicle": 1, "fault": "gps_off"}, "needs simulated physics"),
        ({**FIELD, "vehicles": 2}, None, "`vehicles=`"),
    ],
)
def test_missing_consent_and_unsupported_options_are_rejected_before_start(options, event, expected_error):
    scenario = write_scenario(events=[{"at_s": 1, **event}] if event else [])
    with pytest.raises(hil.InputError, match=expected_error):
        hil.run(scenario, **{"fleet": write_fleet(BOARD), **options})
    assert not Path("runs").exists()


def test_bundle_mismatch_full_disk_and_slow_radio_are_no_go():
    run_config = load_run_config("rescue", {"policy": "teacher"})
    other = replace(run_config, policy=replace(run_config.policy, sha256={**run_config.policy.sha256, "act.onnx": "0"}))
    assert check_bundle(run_config, compute_fingerprint(run_config)).result == "go"
    assert "differs from the ground's in act.onnx" in check_bundle(other, compute_fingerprint(run_config)).detail
    assert [check_disk(Path("not/yet"), seconds).result for seconds in (0, 1e12)] == ["go", "no-go"]
    assert [check_radio_rate(Url("serial", "/dev/x", baud), run_config).result for baud in (921600, 2400)] == [
        "go",
        "no-go",
    ]


def test_phase_transitions_with_silent_teammates_and_a_late_climb():
    schedule = Schedule(100, 200, 50, 300)
    flying = PhaseInputs(True, True, True, False, False, False)

    def get_transition_ticks(inputs):
        phase_machine = PhaseStateMachine(schedule, shadow=False)
        first_ticks = {}
        for tick in range(260):
            phase_machine.update_phase(tick, inputs)
            first_ticks.setdefault(phase_machine.phase, tick)
        return list(first_ticks.values())[1:]

    assert get_transition_ticks(flying) == [100, 200, 250]
    assert get_transition_ticks(flying._replace(all_parked=True)) == [100, 200, 201]
    assert get_transition_ticks(flying._replace(in_layer=False)) == [100]


@given(st.integers(0, 700))
def test_truncated_agent_log_yields_its_complete_records(size):
    fields = {
        "stamp_s": 0,
        "state": None,
        "setpoint": (0, 0, 0),
        "interventions": 0,
        "lost_control": False,
        "low_battery_return": False,
    }
    header = LogHeader(run_id="r", vehicle=0, firmware="", shadow=False, state=(0,) * 6)
    lines = [header, *(TickRecord(tick=tick, phase=Phase.TASK, **fields) for tick in range(3))]
    content = "".join(line.model_dump_json() + "\n" for line in lines).encode()[:size]
    path = Path("agent.jsonl")
    path.write_bytes(content)
    assert list(AgentLogReader(path, "r", 0).read_tick_records(9)) == lines[1 : content.count(b"\n")]
    if b"\n" in content:
        with pytest.raises(hil.InputError, match=r"agent\.jsonl: line 1"):
            list(AgentLogReader(path, "another run", 0).read_tick_records(9))


@pytest.mark.parametrize("protocol", ["tcp", "udp"])
def test_inbound_and_outbound_socket_urls_exchange_data(protocol):
    port = find_free_port()
    with (
        hub.join_url(Url(f"{protocol}in", "127.0.0.1", port)) as near,
        hub.join_url(Url(f"{protocol}out", "127.0.0.1", port)) as far,
    ):
        for sender, receiver in ((far, near), (near, far)):
            sender.send(b"hello")
            receiver.settimeout(10)
            assert receiver.recv(99) == b"hello"


def test_probe_measures_loss_on_noisy_radios():
    stop = threading.Event()
    with (
        start_radios(2, byte_error_rate=0.005) as ((near, far), _),
        contextlib.closing(open_transport(far, "", True)) as transport,
    ):
        server_thread = threading.Thread(target=serve_probes, args=(transport, stop))
        server_thread.start()
        try:
            summary = hil.link_probe(near, "probe.csv", count=100, rate_hz=200)
        finally:
            stop.set()
            server_thread.join()
    assert 0.02 < summary["loss"] < 0.3  # 20 bytes a frame: about a tenth.


@pytest.fixture
def cable():
    with start_board("builtin") as board_cable:
        yield board_cable


async def test_reconnection_does_not_resume_offboard_and_stop_opens_a_held_port(cable):
    async def send_setpoints(seconds, until=lambda: False):
        for _ in range(round(10 * seconds)):
            vehicle.poll_telemetry()
            await asyncio.sleep(0.1)
            vehicle.set_velocity(0, 0, 2)
            if until():
                return

    async with RealtimeVehicle.attach_link(hub.join_url(Url.parse(cable.url)), cable.url, 1, FRAME) as vehicle:
        await vehicle.read_identity()
        await send_setpoints(10, lambda: vehicle.set_mode(Mode.OFFBOARD) or vehicle.telemetry.mode is Mode.OFFBOARD)
        await send_setpoints(10, lambda: vehicle.arm() or vehicle.telemetry.armed)
        cable.is_unplugged = True
        await send_setpoints(1.3)
        cable.is_unplugged = False
        await send_setpoints(1)
        assert (vehicle.link_failed, vehicle.telemetry.mode) == (True, Mode.HOLD)
    # As a frozen process would: it holds the port's name, and forwards nothing.
    with (
        open_terminal() as (_, unused_device),
        hub.join_port(cable.url[9:].split(":")[0], lambda: open_port(Url("serial", unused_device, 9600))),
    ):
        report = await asyncio.to_thread(hil.stop, write_fleet(cable.vehicle_config), "land")
    assert (report["confirmed"], cable.modes[-1][1]) == (True, Mode.LAND)
    assert not hil.stop(write_fleet(BOARD))["confirmed"]
