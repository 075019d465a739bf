"""A simulated PX4's environment and parameters, and their record in the result."""

import os
from pathlib import Path

import pyulog
from helpers import needs_px4, run_hil, write_scenario

from firmware_bridge.mavlink.identity import decode_git_hash


def test_git_hash_is_decoded_without_vendor_version():
    assert decode_git_hash([1, 2, 3, 0x83, 0x29, 0x53, 0x1C, 0x0A]) == "0a1c532983"
    assert decode_git_hash([1, 2, 3, 0, 0, 0, 0, 0]) is None


def test_px4_inherits_no_variable_that_changes_a_flight(short):
    Path("px4/etc/init.d-posix").mkdir(parents=True)
    Path("px4/etc/init.d-posix/rcS").touch()
    binary = Path("px4/bin/px4")
    binary.parent.mkdir()
    binary.write_text(f"#!/bin/sh\nenv > {Path.cwd()}/environment-$PX4_PARAM_MAV_SYS_ID\n")
    binary.chmod(0o755)
    inherited = dict.fromkeys(["PX4_PARAM_MPC_XY_VEL_MAX", "PX4_SIM_SPEED_FACTOR", "PX4_HOME_LAT", "replay"], "2")

    run_hil("run", short, HIL_PX4=str(binary), LD_LIBRARY_PATH="/libraries", **inherited)

    environment = dict(line.split("=", 1) for line in Path("environment-1").read_text().splitlines())
    assert not inherited.keys() & environment.keys()
    assert environment["LD_LIBRARY_PATH"] == "/libraries"


@needs_px4
def test_result_matches_ulog_despite_inherited_settings():
    Path("scripts").mkdir()
    Path("scripts/px4-rc.mavlinksim").write_text("exit 1\n")
    inherited = {"PX4_PARAM_MPC_XY_VEL_MAX": "1", "PATH": f"{Path('scripts').resolve()}:{os.environ['PATH']}"}

    result = run_hil("run", write_scenario(vehicles=2), "--ulog", "--out", "run", "--json", **inherited).json

    assert result["error"] is None
    assert list(result["parameters"]) == ["1", "2"]
    for system_id, parameters in result["parameters"].items():
        ulog = pyulog.ULog(str(next(Path(f"run/ulog/px4-{system_id}").rglob("*.ulg"))), parse_header_only=True)
        assert ulog.initial_parameters["MPC_XY_VEL_MAX"] == 12
        assert result["firmware_git_hash"] == ulog.msg_info_dict["ver_sw"][:10]
        assert {"MAV_SYS_ID": int(system_id), "COM_OBL_RC_ACT": 5, "SDLOG_BACKEND": 1}.items() <= parameters.items()
        # The ULog omits the parameters of modules that the build lacks.
        for name in parameters.keys() & ulog.initial_parameters.keys():
            assert ulog.initial_parameters[name] == parameters[name]
