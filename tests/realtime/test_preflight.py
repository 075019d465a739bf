"""Each cause gives its own no-go, which names the device. No vehicle is armed or reconfigured."""

import contextlib
import os
import random
import shutil
import time

import pytest
from boards import open_terminal, repeat_in_thread, start_board, write_bytes
from cli_driver import run_cli, write_files
from helpers import FLIGHT_BACKENDS, HIL, find_free_port, needs_px4
from pymavlink.dialects.v20 import common as mavlink

import hil

# Root may open any file, unless it drops these capabilities.
DROP_PRIVILEGES = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] * (os.geteuid() == 0)


def list_no_go_details(report):
    return [[check["detail"] for check in row["checks"] if check["result"] == "no-go"] for row in report["vehicles"]]


def make_real_board_rewriter(hil_flag=False):
    def rewrite_message(message):
        if message.get_type() == "AUTOPILOT_VERSION":
            message.uid = 0x1234
        if message.get_type() == "HEARTBEAT":
            message.autopilot = mavlink.MAV_AUTOPILOT_PX4
            message.base_mode |= mavlink.MAV_MODE_FLAG_HIL_ENABLED * hil_flag
        return message.get_type() in ("AUTOPILOT_VERSION", "HEARTBEAT")

    return rewrite_message


def assert_untouched(cable):
    assert not {"PARAM_SET", "MISSION_COUNT", "SET_POSITION_TARGET_LOCAL_NED"} & set(cable.from_host)
    assert not cable.get_commands(mavlink.MAV_CMD_COMPONENT_ARM_DISARM) + cable.get_commands(
        mavlink.MAV_CMD_DO_SET_MODE
    )


@pytest.mark.skipif(
    bool(DROP_PRIVILEGES) and not shutil.which("setpriv"), reason="root needs setpriv to be refused a file"
)
@pytest.mark.parametrize("firmware", FLIGHT_BACKENDS)
def test_each_link_failure_is_diagnosed_within_15_seconds(firmware, tmp_path):
    with contextlib.ExitStack() as stack:
        (_, silent), (noisy_end, noisy), (_, locked) = (stack.enter_context(open_terminal()) for _ in range(3))
        noise = random.Random(0)
        stack.enter_context(repeat_in_thread(lambda: (write_bytes(noisy_end, noise.randbytes(100)), time.sleep(0.05))))
        os.chmod(locked, 0)  # noqa: PTH101
        slow = stack.enter_context(start_board(firmware, 4, baud=4800))
        real = stack.enter_context(start_board(firmware, 5))
        real.rewrite = make_real_board_rewriter()
        vehicle_configs = [
            {"system_id": system_id, "url": f"serial://{device}:57600"}
            for system_id, device in enumerate((silent, noisy, locked), 1)
        ]
        vehicle_configs += [slow.vehicle_config, real.vehicle_config]
        write_files(tmp_path, vehicle_configs)
        started_at = time.monotonic()
        report = run_cli(tmp_path, "preflight", "fleet.yaml", exit_code=3, command=[*DROP_PRIVILEGES, *HIL])
        print(f"{firmware}: five no-gos in {time.monotonic() - started_at:.1f} s")
    causes = (
        "sent no bytes",
        "no autopilot's heartbeat",
        "no permission",
        "too slow for the policy",
        "not report simulation",
    )
    for vehicle_config, cause, details in zip(vehicle_configs, causes, list_no_go_details(report), strict=True):
        assert any(cause in detail and vehicle_config["url"] in detail for detail in details), details
    # Each agent's own time, since five interpreters that start at once can take any time on a busy computer.
    assert max(row["seconds"] for row in report["vehicles"]) < 12
    assert_untouched(real)


def test_wrong_id_duplicate_id_and_missing_agent_are_no_go(tmp_path):
    port = find_free_port()
    with start_board("builtin", 1, udp_port=port) as duplicate, start_board("builtin", 1, udp_port=port):
        radio = {"radio": f"udp://127.255.255.255:{find_free_port()}", "url": duplicate.url}
        absent = {"system_id": 3, "agent": f"127.0.0.1:{find_free_port()}"}
        write_files(tmp_path, [{**config, **radio} for config in ({"system_id": 1}, {"system_id": 2}, absent)])
        details = list_no_go_details(hil.preflight("fleet.yaml").model_dump())
    assert any("2 on udpin" in detail and "with system id 1" in detail for detail in details[0])
    assert "has system 1, and no system 2" in details[1][0]
    assert "does not answer" in details[2][0]


@needs_px4
def test_field_refuses_stock_failsafes_and_bench_a_hil_flag_without_its_modules(tmp_path):
    unsafe_parameters = {"COM_DLL_EXCEPT": 4, "NAV_RCL_ACT": 6, "RTL_TYPE": 2}
    with start_board("sitl", 1, **unsafe_parameters) as stock, start_board("sitl", 2, SYS_HITL=2) as flagged:
        flagged.rewrite = make_real_board_rewriter(hil_flag=True)
        write_files(tmp_path, [stock.vehicle_config, flagged.vehicle_config])
        field_details = list_no_go_details(hil.preflight("fleet.yaml", "scenario.yaml", backend="field").model_dump())
        bench_details = list_no_go_details(hil.preflight("fleet.yaml").model_dump())
    for name in (
        "COM_OBL_RC_ACT",
        "NAV_DLL_ACT",
        "GF_MAX_HOR_DIST",
        "GF_MAX_VER_DIST",
        "RTL_RETURN_ALT",
        "SYS_FAILURE_EN",
        *unsafe_parameters,
    ):
        assert name in field_details[0][0]
    assert "simulates its sensors" in field_details[1][0]
    assert bench_details[0] == []
    assert "firmware without simulation: pwm_out_sim is missing" in bench_details[1][0]
    assert_untouched(stock)


def test_vehicle_far_from_its_pad_or_near_another_is_no_go(tmp_path):
    with (
        start_board("builtin", 1, (0, 16)) as one,
        start_board("builtin", 2, (0, 18)) as two,
        start_board("builtin", 3, (900, 0)) as far,
    ):
        write_files(tmp_path, [one.vehicle_config, two.vehicle_config, far.vehicle_config])
        consent = hil.Consent(real_flight=True, upload_fence=True)
        result = hil.run("scenario.yaml", backend="field", fleet="fleet.yaml", consent=consent)
    assert result.verdict == "invalid"
    assert result.error.startswith("NoGo: vehicle 1: spacing: 2.0 m")
    assert "vehicle 3: place: 900 m from the origin" in result.error
    assert_untouched(one)
