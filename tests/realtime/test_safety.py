"""Safety under failures in flight. The assertions use the cables' logs, which are independent of the recording."""

import contextlib
import json
import os
import re
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from boards import start_board
from cli_driver import read_result, read_tracks, run_cli, start_run, wait_while_running, write_files
from helpers import WALL_CLOCK_BACKENDS, find_free_port
from pymavlink.dialects.v20 import common as mavlink

import hil
from firmware_bridge.mavlink.modes import Mode

FAULTS = ("raise", "hang", "block", "pilot", "kill", "pull")
NO_ULOG = {"ulog_limit_s": 0}
NO_WAIT = {**NO_ULOG, "observation_timeout_s": 1}


def check_every_failure_at_5_mps_ends_offboard_permanently(firmware, directory):
    with contextlib.ExitStack() as stack:
        with ThreadPoolExecutor(len(FAULTS)) as pool:
            boards = [start_board(firmware, vehicle_id, COM_OBL_RC_ACT=5) for vehicle_id in range(1, len(FAULTS) + 1)]
            cables = dict(zip(FAULTS, pool.map(stack.enter_context, boards), strict=True))
        vehicle_configs = [cable.vehicle_config for cable in cables.values()]
        field = {"north_m": 400, "east_m": 60}
        write_files(directory, vehicle_configs, NO_WAIT, policy="faulty", top_speed_mps=5, duration_s=60, area=field)
        run = stack.enter_context(start_run(directory))
        injected_at = {}

        def inject_faults(*faults):
            for fault in faults:
                cable = cables[fault]
                injected_at[fault] = time.monotonic()
                assert cable.speed_mps == pytest.approx(5, abs=0.5)
                if fault == "pilot":
                    cable.set_mode(Mode.HOLD)
                elif fault == "kill":
                    os.kill(int((directory / f"pid-{cable.system_id}").read_text()), signal.SIGKILL)
                elif fault == "pull":
                    cable.is_unplugged = True
                else:
                    (directory / f"{fault}.{cable.system_id}").touch()

        wait_while_running(run, lambda: all(cable.speed_mps > 4.8 for cable in cables.values()))
        inject_faults("raise", "hang", "block", "pilot")
        time.sleep(4)  # The stalls end, and those agents run on.
        inject_faults("kill", "pull")
        time.sleep(1.6)
        cables["pull"].is_unplugged = False
        error = read_result(run, exit_code=3)["error"]
        time.sleep(0.5)

    for fault, cable in cables.items():
        later_modes = [(at - injected_at[fault], mode) for at, mode in cable.modes if at > injected_at[fault]]
        left_after_s = next(after_s for after_s, mode in later_modes if mode is not Mode.OFFBOARD)
        print(f"{firmware}, {fault}: left offboard after {left_after_s:.2f} s")
        assert left_after_s < 2, fault
        assert {mode for after_s, mode in later_modes if after_s >= left_after_s} == {Mode.HOLD}, fault
        assert cable.from_host["SET_POSITION_TARGET_LOCAL_NED"][-1][0] < injected_at[fault] + left_after_s + 0.3, fault
        # The kill recalls the fleet, so an agent may command a landing before it detects the unplugged cable.
        detection_delay_s = 0.8 if fault == "pull" else 0
        assert cable.get_commands(mavlink.MAV_CMD_DO_SET_MODE)[-1][0] < injected_at[fault] + detection_delay_s, fault
    for pattern in (
        "1: .*raised ZeroDivisionError",
        "2: .*no setpoint",
        "3: .*no setpoint",
        "4: .*someone else",
        "5: .*died",
        "6: .*no answer",
    ):
        assert re.search(f"vehicle {pattern}", error), error


def check_hostile_policy_is_contained_and_stop_works_in_a_blackout(firmware, directory):
    port = find_free_port()
    with start_board("builtin", 1, udp_port=port) as low, start_board(firmware, 2, udp_port=port) as high:
        events = [{"at_s": 3, "link": "blackout"}]
        write_files(
            directory,
            [low.vehicle_config, high.vehicle_config],
            NO_WAIT,
            policy="hostile",
            duration_s=60,
            events=events,
        )
        with start_run(directory) as run:
            wait_while_running(run, lambda: low.speed_mps > 2)
            time.sleep(19)
            assert (
                run_cli(directory, "stop", "fleet.yaml", "--vehicle", 2, "--action", "return")["vehicles"][0]["answer"]
                == "return"
            )
            assert (low.modes[-1][1], high.modes[-1][1]) == (Mode.OFFBOARD, Mode.RETURN)
            run_cli(directory, "stop", "fleet.yaml")
            measures = read_result(run, exit_code=1)["measures"]
        assert low.modes[-1][1] is high.modes[-1][1] is Mode.HOLD
        assert run_cli(directory, "stop", "fleet.yaml", "--action", "land", "--vehicle", 1)["confirmed"]
        assert (low.modes[-1][1], high.modes[-1][1]) == (Mode.LAND, Mode.HOLD)
    positions = read_tracks(directory)
    assert (measures["fence_breaches"], measures["collisions"], measures["failsafes"]) == (0, 0, 2)
    assert -25 < positions[..., 0].min() < -18
    assert np.linalg.norm(positions[:, 0, :2] - positions[:, 1, :2], axis=1).min() < 1.5
    descent_tick = (positions[:, 1, 2] > 19.5).nonzero()[0][-1]
    assert np.linalg.norm(positions[:descent_tick, 0] - positions[:descent_tick, 1], axis=1).min() > 4


def interrupt_flight(firmware, directory, backend):
    with start_board(firmware, start=(0, 20)) as cable:
        cable.set_mode(Mode.OFFBOARD)  # As PX4 is left by an earlier flight.
        write_files(directory, [cable.vehicle_config], NO_ULOG)
        with start_run(directory, "--set-parameters", backend=backend) as run:
            wait_while_running(run, lambda: cable.height_m > 3)
            run.send_signal(signal.SIGINT)
            read_result(run, exit_code=130)
        assert not cable.armed
        assert firmware == "builtin" or cable.read_parameter("NAV_DLL_ACT") == 0
    assert read_tracks(directory)[..., 2].max() > 2.5
    assert json.loads((directory / "run" / "result.json").read_text())["verdict"] == "invalid"


def check_ctrl_c_on_bench_lands_and_keeps_the_recording(firmware, directory):
    interrupt_flight(firmware, directory, "bench")


def check_ctrl_c_in_field_waits_for_the_landing(firmware, directory):
    interrupt_flight(firmware, directory, "field")


def check_rejected_arm_command_reports_the_reason(firmware, directory):
    with start_board(firmware) as cable:

        def break_compass_check(message):
            if message.get_type() == "SET_POSITION_TARGET_LOCAL_NED" and not cable.from_host["spoiled"]:
                cable.from_host["spoiled"] = [True]
                cable.set_parameter("SYS_HAS_MAG", 3)

        cable.on_host_message = break_compass_check
        write_files(directory, [cable.vehicle_config], NO_ULOG)
        with start_run(directory) as run:
            error = read_result(run, exit_code=3)["error"]
    assert "did not arm" in error
    assert "compass (required: 3)" in error


def check_stop_during_preflight_prevents_arming(firmware, directory):
    with start_board(firmware) as cable:
        write_files(directory, [cable.vehicle_config])
        with start_run(directory) as run:
            wait_while_running(run, lambda: cable.from_host.get("PING"))
            assert hil.stop(directory / "fleet.yaml")["vehicles"][0]["answer"] == "disarmed"
            assert "`hil stop` was run" in read_result(run, exit_code=3)["error"]
    assert not cable.get_commands(mavlink.MAV_CMD_COMPONENT_ARM_DISARM)


@pytest.mark.parametrize("firmware", WALL_CLOCK_BACKENDS)
def test_safety_scenarios(firmware, run_concurrently):
    firmware_scenarios = {
        "sitl": [check_rejected_arm_command_reports_the_reason],
        "builtin": [check_ctrl_c_in_field_waits_for_the_landing, check_stop_during_preflight_prevents_arming],
    }
    run_concurrently(
        firmware,
        check_every_failure_at_5_mps_ends_offboard_permanently,
        check_hostile_policy_is_contained_and_stop_works_in_a_blackout,
        check_ctrl_c_on_bench_lands_and_keeps_the_recording,
        *firmware_scenarios[firmware],
    )
