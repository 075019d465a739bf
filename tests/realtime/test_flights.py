"""Complete flights, from preflight to verdict."""

import contextlib
import json
import sys
from pathlib import Path

import numpy as np
import pytest
import pyulog
from boards import FRAME, start_board, start_px4, start_radios
from cli_driver import (
    TIMEOUT_S,
    read_result,
    read_tracks,
    run_cli,
    start_cli,
    start_run,
    wait_while_running,
    write_files,
)
from helpers import ROOT, WALL_CLOCK_BACKENDS, find_free_port, is_slow, run_mosquitto, wait_until
from pymavlink.dialects.v20 import common as mavlink

import hil
from hil.link.codec import TokenFormat
from hil.link.transports.framing import Framer
from hil.recording.reader import read_topic

RESCUE_SETTINGS = {"rules": {"people": 20}, "expect": {"found_share": {"min": 0.05}, "min_separation_m": {"min": 3}}}
HIL_WITH_CLOCK_OFFSET = [
    sys.executable,
    "-c",
    "import time; now = time.monotonic; time.monotonic = lambda: now() + 3600; from hil.cli.app import main; main()",
]


def check_serial_udp_and_simulated_vehicles(firmware, directory):
    port = find_free_port()
    is_px4 = firmware == "sitl"
    over_udp = (
        start_px4(2, udp_port=port, SDLOG_BACKEND=1, SDLOG_PROFILE=1)
        if is_px4
        else start_board(firmware, 2, udp_port=port)
    )
    with start_board(firmware, 7, baud=57600, streams="onboard", RTL_RETURN_ALT=42) as cable, over_udp:
        other_configs = {"system_id": 2, "url": f"udpin://127.0.0.1:{port}"}, {"system_id": 3, "simulated": firmware}
        write_files(
            directory, [cable.vehicle_config, *other_configs], link="ideal", policy="student", **RESCUE_SETTINGS
        )
        with start_run(directory, "--set-parameters") as run:
            if is_px4:
                wait_while_running(run, lambda: cable.height_m > 14)
                assert cable.read_parameter("RTL_RETURN_ALT", np.float32) == 15
                latitude, longitude, _ = FRAME.to_geodetic(300, -200, 0)
                origin = round(1e7 * latitude), round(1e7 * longitude), 450_000
                cable.send_as_pilot(mavlink.MAVLink_set_gps_global_origin_message(7, *origin))
            result = read_result(run)
        assert not cable.armed
        if is_px4:
            assert cable.read_parameter("RTL_RETURN_ALT", np.float32) == 42
            assert cable.from_autopilot["LOCAL_POSITION_NED"][-1][1].x == pytest.approx(-300, abs=30)
            assert pyulog.ULog(str(directory / "run" / "ulog" / "vehicle-2.ulg")).get_dataset("vehicle_local_position")
    assert result["firmware"].startswith("PX4" if is_px4 else "swarm-hil stand-in")
    if is_px4:
        assert len(result["firmware_git_hash"]) == 10
        assert [result["parameters"][vehicle_id]["RTL_RETURN_ALT"] for vehicle_id in "123"] == [15, 20, 25]
        assert result["parameters"]["3"]["MAV_SYS_ID"] == 3
    else:
        assert (result["firmware_git_hash"], result["parameters"]) == (None, {})
    assert result["link"]["delivered"] >= 1.5 * result["link"]["sent"] > 0
    assert len(list((directory / "run" / "logs").glob("agent-*.log"))) == 3
    positions = read_tracks(directory)
    assert positions[..., 2].max(0) == pytest.approx([15, 20, 25], abs=1.5)
    # The origin was reset while vehicle 1 waited over its pad for the others to climb.
    assert np.linalg.norm(positions[:200, 0, :2] - positions[0, 0, :2], axis=1).max() < 1.5
    assert hil.write_report(directory / "run").stat().st_size


def check_sensor_feed_on_the_command_port(firmware, directory):
    with start_board(firmware, fed=True) as cable:
        write_files(directory, [{**cable.vehicle_config, "feed_sensors": True}], {"ulog_limit_s": 0}, **RESCUE_SETTINGS)
        with start_run(directory) as run:
            read_result(run)
    assert read_tracks(directory)[..., 2].max() == pytest.approx(15, abs=1.5)
    assert np.linalg.norm(read_tracks(directory, "velocity_mps"), axis=-1).max() > 4


def check_field_flight_over_noisy_radios_after_ground_loss(firmware, directory):
    with contextlib.ExitStack() as stack:
        cables = [
            stack.enter_context(
                start_board(firmware, vehicle_id, (2, 4 + 10 * vehicle_id), SDLOG_BACKEND=1, SDLOG_PROFILE=1)
            )
            for vehicle_id in (1, 2)
        ]
        urls, on_air = stack.enter_context(start_radios(2, byte_error_rate=0.02))
        vehicle_configs = [
            {**cable.vehicle_config, "radio": url, "agent": f"127.0.0.1:{find_free_port()}"}
            for cable, url in zip(cables, urls, strict=True)
        ]
        write_files(directory, vehicle_configs, {"beacon_hz": 5, "ulog_limit_s": 1}, **RESCUE_SETTINGS)
        stack.enter_context(start_cli(directory, "agent", "fleet.yaml", "--vehicle", 1, "--out", "one"))
        stack.enter_context(
            start_cli(directory, "agent", "fleet.yaml", "--vehicle", 2, "--out", "two", command=HIL_WITH_CLOCK_OFFSET)
        )
        wait_until(lambda: (directory / "stderr.log").read_text().count("waits for the ground") == 2)
        with start_run(directory, "--set-parameters", backend="field") as run:
            wait_while_running(run, lambda: all(cable.height_m > 3 for cable in cables))
        agent_logs = [*directory.glob("one/*/*.jsonl"), *directory.glob("two/*/*.jsonl")]
        wait_until(lambda: all('"foot"' in agent_log.read_text() for agent_log in agent_logs), TIMEOUT_S)
        result = run_cli(directory, "merge", "run")

        arm_commands = [cable.get_commands(mavlink.MAV_CMD_COMPONENT_ARM_DISARM) for cable in cables]
        assert {(command.param1, command.param2) for _, command in arm_commands[0] + arm_commands[1]} == {(1, 0)}
        starts = [cable.from_host["SET_POSITION_TARGET_LOCAL_NED"][0][0] for cable in cables]
        assert abs(starts[0] - starts[1]) < 0.3
        if firmware == "sitl":
            assert sum("no ULog" in note and "would take over 1 s" in note for note in result["notes"]) == 2
            fence = cables[0].from_host["MISSION_ITEM_INT"][:4]
            corners = sorted(np.round(FRAME.to_world(item.x / 1e7, item.y / 1e7, 0)[:2]).tolist() for _, item in fence)
            assert corners == [[-25, -25], [-25, 65], [65, -25], [65, 65]]
            assert fence[-1][0] < cables[0].from_autopilot["MISSION_ITEM_INT"][3][0] < arm_commands[0][0][0]
            assert (
                cables[0].from_autopilot["MISSION_COUNT"][-1][1].count == cables[0].read_parameter("NAV_DLL_ACT") == 0
            )

    link = result["link"]
    measures = result["measures"]
    assert result["broker"] is None
    assert link["delivered"] + link["dropped"] == link["sent"]
    assert min(link["delivered"], measures["damaged_frames"], measures["beacon_bytes_on_air"]) > 0
    run_id = json.loads((directory / "run" / "preflight.json").read_text())["run_id"]
    tokens = [payload for payload in Framer(run_id.encode()).feed_bytes(b"".join(on_air)) if len(payload) < 20]
    assert link["bytes_on_air"] == sum(len(token) + 4 for token in tokens)
    assert read_tracks(directory)[-1, :, :2] == pytest.approx(np.array([[2, 14], [2, 24]]), abs=1.5)


def check_shadow_mode_over_udp_broadcast(firmware, directory):
    radio = {"radio": f"udp://127.255.255.255:{find_free_port()}"}
    with start_board(firmware, 1) as first, start_board(firmware, 2, (0, 10)) as second:
        blackout = [{"at_s": 4, "link": "blackout"}]
        write_files(
            directory,
            [{**first.vehicle_config, **radio}, {**second.vehicle_config, **radio}],
            policy="hostile",
            events=blackout,
        )
        options = "--backend", "field", "--fleet", "fleet.yaml", "--shadow", "--out", "run"
        result = run_cli(directory, "run", "scenario.yaml", *options, exit_code=1)
    assert [expectation["measure"] for expectation in result["expectations"] if not expectation["held"]] == [
        "non_finite_actions"
    ]
    assert (result["link"]["delivered"], result["link"]["dropped_by_cause"]) == (8, {"blocked": 8})
    assert result["measures"]["guard_interventions"] > 0
    for cable in (first, second):
        assert "SET_POSITION_TARGET_LOCAL_NED" not in cable.from_host
        assert {command.command for _, command in cable.from_host["COMMAND_LONG"]} <= {
            511,
            512,
        }  # Requests for messages.


def check_return_on_ground_loss_with_mqtt_radio(firmware, directory):
    with start_board(firmware) as cable, run_mosquitto(directory) as broker, hil.Proxy(broker.url, "ideal") as proxy:
        vehicle_config = {
            **cable.vehicle_config,
            "radio": f"mqtt://127.0.0.1:{proxy.port}",
            "agent": f"127.0.0.1:{find_free_port()}",
        }
        write_files(directory, [vehicle_config], {"on_ground_loss": "return"}, duration_s=600)
        with start_cli(directory, "agent", "fleet.yaml", "--vehicle", 1):
            wait_until(lambda: "waits for the ground" in (directory / "stderr.log").read_text())
            with start_run(directory) as run:
                wait_while_running(run, lambda: cable.armed)
            wait_until(lambda: not cable.armed)
            assert run_cli(directory, "stop", "fleet.yaml")["vehicles"][0]["answer"] == "disarmed"
            wait_until(lambda: '"foot"' in next(directory.glob("agent-runs/*/*.jsonl")).read_text())
        assert proxy.counters()["sent"] > 0
    assert "having lost the ground" in run_cli(directory, "merge", "run", "agent-runs", exit_code=3)["error"]
    assert read_tracks(directory)[-1, 0, 2] < 0.5 < read_tracks(directory)[..., 2].max()


def check_scripted_faults_on_simulated_vehicles(firmware, directory):
    events = [
        {"at_s": 1, "fault": "broker_restart", "for_s": 2},
        {"at_s": 1, "wind": {"speed_mps": 5}},
        {"at_s": 2, "vehicle": 1, "fault": "gps_off"},
        {"at_s": 5, "vehicle": 2, "fault": "agent_hang"},
    ]
    write_files(
        directory,
        [{"system_id": system_id, "simulated": firmware} for system_id in (1, 2)],
        events=events,
        duration_s=30,
        expect={"score": {"min": 0}, "fence_breaches": {"min": 1, "max": 1}},  # Vehicle 1 drifts without GPS.
    )
    with start_run(directory) as run:
        assert read_result(run)["measures"]["failsafes"] == 2


@pytest.mark.usefixtures("faulty_policy_plugins")
def test_bench_delivers_after_the_link_delay_and_needs_no_home_directory(monkeypatch):
    monkeypatch.delenv("XDG_STATE_HOME")
    monkeypatch.setenv("HOME", "/dev/null")
    Path("link.yaml").write_text("delay_ms: 20\n")
    vehicle_configs = [{"system_id": system_id, "simulated": "builtin"} for system_id in (1, 2)]
    write_files(Path(), vehicle_configs, link="link.yaml", policy="flooding", duration_s=3)
    with start_run(Path()) as run:
        assert read_result(run)["link"]["delivered"] >= 50

    messages = [message for _, message in read_topic(Path("run/flight.mcap"), "/link")]
    sent_s, due_s, statuses = (
        np.concatenate([message[name] for message in messages]) for name in ("sent_s", "due_s", "fate")
    )
    delays_s = (due_s - sent_s)[statuses == "delivered"]
    assert delays_s.min() >= 0.0199
    assert np.median(delays_s) < 0.03
    # The agents publish at the start of each 100 ms tick, and log each arrival by their own clocks.
    assert 0 < np.median(sent_s % 0.1) < 0.02
    lines = [
        json.loads(line) for path in Path("run/agents").glob("*/*.jsonl") for line in path.read_text().splitlines()
    ]
    arrivals_s = np.array([arrival["at_s"] for line in lines for arrival in line.get("heard", ())])
    print(f"median delay {1e3 * np.median(delays_s):.1f} ms, arrival {1e3 * np.median(arrivals_s % 0.1):.1f} ms")
    assert 0.02 < np.median(arrivals_s % 0.1) < 0.05


@is_slow
def test_task_file_and_3d_policy_fly_over_radios(tmp_path):
    task = f"{ROOT}/examples/own_task/beacon.py:BEACON"
    policy = f"{ROOT}/examples/own_policy/chain.py:Chain"
    with start_radios(3, byte_error_rate=0) as (urls, _):
        vehicle_configs = [
            {"system_id": system_id, "simulated": "builtin", "radio": url} for system_id, url in enumerate(urls, 1)
        ]
        write_files(tmp_path, vehicle_configs, task=task, policy=policy, duration_s=12)
        with start_run(tmp_path, "--policy-argument", "height_m=12") as run:
            result = read_result(run)
    assert result["score"] == 1
    # Each radio overhears every token, but only its destination counts it.
    assert result["link"]["sent"] == result["link"]["delivered"] == 2 * 12
    assert result["link"]["rejected"] == 0
    comparison = hil.replay(tmp_path / "run", policy, task=task)
    assert (comparison["verdict"], comparison["max_action_difference"]) == ("pass", 0)


@is_slow
def test_agents_relay_over_radios(tmp_path):
    with start_radios(2, byte_error_rate=0) as (urls, _):
        vehicle_configs = [
            {"system_id": system_id, "simulated": "builtin", "radio": url} for system_id, url in enumerate(urls, 1)
        ]
        write_files(tmp_path, vehicle_configs, link={"relay": {}}, **RESCUE_SETTINGS)
        with start_run(tmp_path) as run:
            result = read_result(run)
    link = result["link"]
    assert link["delivered"] == link["sent"] > 0
    assert link["rejected"] == 0
    frame_bytes = TokenFormat(tuple(result["token_bits"])).size + 4 + 4  # The relay header and the framing.
    assert link["bytes_on_air"] == 2 * link["sent"] * frame_bytes


@is_slow
def test_reports_reach_the_ground_station_through_the_proxy(tmp_path):
    vehicle_configs = [{"system_id": system_id, "simulated": "builtin"} for system_id in (1, 2)]
    link = {"blocked": [[1, 3]], "relay": {}}
    write_files(tmp_path, vehicle_configs, link=link, ground_station={}, **RESCUE_SETTINGS)
    with start_run(tmp_path) as run:
        assert read_result(run)["measures"]["reported_share"] > 0
    hops = [
        row
        for _, message in read_topic(tmp_path / "run" / "flight.mcap", "/hops")
        for row in zip(*map(message.get, ("origin", "sender", "receiver", "fate")), strict=True)
    ]
    assert (1, 2, 3, "delivered") in hops


@pytest.mark.parametrize("firmware", WALL_CLOCK_BACKENDS)
def test_flight_scenarios(firmware, run_concurrently):
    common_scenarios = check_serial_udp_and_simulated_vehicles, check_field_flight_over_noisy_radios_after_ground_loss
    if firmware == "sitl":
        run_concurrently(firmware, *common_scenarios, check_sensor_feed_on_the_command_port)
    else:
        run_concurrently(
            firmware,
            *common_scenarios,
            check_shadow_mode_over_udp_broadcast,
            check_return_on_ground_loss_with_mqtt_radio,
            check_scripted_faults_on_simulated_vehicles,
        )
