"""Reading a scenario's `px4_parameters`, and their effect on each backend."""

from pathlib import Path

import numpy as np
import pytest
import yaml
from helpers import FLIGHT_BACKENDS, create_simulator, needs_px4, public_data, write_scenario
from hypothesis import given
from hypothesis import strategies as st

import hil
from firmware_bridge.errors import Px4MissingError
from firmware_bridge.flight_limits import FlightLimits
from firmware_bridge.parameters.text import NAME_PATTERN, parse_parameters
from firmware_bridge.sitl.install import check_version
from firmware_bridge.sitl.parameters import encode_parameters
from hil.backends.phases import Phase, compute_timeout_ticks
from hil.backends.realtime.preflight.limits import check_limits
from hil.config.overrides import Overrides
from hil.config.run_config import load_run_config
from hil.recording.reader import read_topic

LINE_FORMATS = [
    "1\t1\t{}\t{!r}\t9",
    "{},{!r}",
    "{}  {!r}  # a comment",
    '"{}";"{!r}"',
    "x +   {} [12,345] : {!r}",
    "      {} [-1,7] : {!r}",
    "param set-default {} {!r}",
]
AIRCRAFT_FILE = """\
# Onboard parameters for Vehicle 1
1\t1\tCAL_ACC0_XOFF\t-0.088\t9
1\t1\tMPC_XY_VEL_MAX\t4.199999809265136719\t9
1\t1\tNAV_DLL_ACT\t2\t6
1\t1\tVENDOR_GAIN\t1\t6
1\t154\tMPC_XY_VEL_MAX\t1\t9
"""


def load_parameters(parameters, **fields):
    return load_run_config(write_scenario(px4_parameters=parameters, **fields))


@given(
    st.dictionaries(st.from_regex(NAME_PATTERN, fullmatch=True).map(str.upper), st.floats(allow_nan=False), max_size=5),
    st.sampled_from(LINE_FORMATS),
    st.sampled_from(["\n", "\r\n", "\n\n"]),
)
def test_every_format_round_trips(values, line_format, newline):
    lines = ["Name,Value", *(line_format.format(name, value) for name, value in values.items())]
    assert parse_parameters(newline.join(lines)) == values


@given(st.text('MPC_X 019.,;:=#\t\n-e$()`[]x+"', max_size=40))
def test_any_text_gives_numbers_or_a_line_number(text):
    try:
        values = parse_parameters(text)
    except ValueError as error:
        assert str(error).startswith("line ")
    else:
        assert all(name.isidentifier() and isinstance(value, float) for name, value in values.items())


def test_file_is_classified_and_read_relative_to_the_scenario():
    Path("site").mkdir()
    Path("site/aircraft.params").write_text(AIRCRAFT_FILE)
    scenario = write_scenario("site/s.yaml", px4_parameters="aircraft.params")

    run_config = load_run_config(scenario)
    varied = load_run_config(scenario, Overrides({"px4_parameters.MPC_XY_VEL_MAX": 2}))

    assert run_config.scenario.px4_parameters == {"MPC_XY_VEL_MAX": 4.2, "NAV_DLL_ACT": 2}
    assert "calibration" in run_config.parameters.skipped["CAL_ACC0_XOFF"]
    assert list(run_config.parameters.unknown) == ["VENDOR_GAIN"]
    assert run_config.scenario.top_speed_mps == 4.2
    assert varied.scenario.px4_parameters == {"MPC_XY_VEL_MAX": 2, "NAV_DLL_ACT": 2}


@pytest.mark.parametrize(
    ("parameters", "expected_message"),
    [
        ({"MPC_XY_VELMAX": 3}, "Did you mean MPC_XY_VEL_MAX"),
        ({"RC_LOSS_T": 3}, "Did you mean COM_RC_LOSS_T"),
        ({"MPC_XY_P; touch x": 3}, "is not a parameter"),
        ({"MPC_XY_P": "$(touch x)"}, "should be a number"),
        ({"MPC_XY_P": True}, "should be a number"),
        ({"MPC_XY_P": 1, "mpc_xy_p": 2}, "appears twice"),
        ({"GF_ACTION": 2.5}, "should be an integer"),
        ({"MPC_XY_VEL_MAX": 0}, "should be from 1 to"),
        ({"MPC_Z_VEL_ALL": 0}, "which PX4 derives"),
        ("missing.params", "cannot be read"),
    ],
)
def test_invalid_parameters_are_refused(parameters, expected_message):
    with pytest.raises(hil.InputError, match=expected_message):
        load_parameters(parameters)


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        ("MPC_XY_P,1\nMPC_XY_VEL_MAX,3,5\n", "line 2"),
        ("MPC_XY_P,1\nMPC_XY_P,2\n", "line 2: MPC_XY_P is 2, but 1 above"),
        ("MPC_XY_P,nan\n", "MPC_XY_P: should be from"),
        ("WPNAV_SPEED,500\n", "no PX4 parameter that governs flight"),
        ("#" * 2_000_001, "larger than the limit of 2 MB"),
    ],
    ids=["decimal comma", "conflict", "not finite", "ArduPilot", "too large"],
)
def test_invalid_files_are_refused(content, expected_message):
    Path("bad.params").write_text(content)
    with pytest.raises(hil.InputError, match=expected_message):
        load_parameters("bad.params")


def test_real_file_has_a_reason_for_every_parameter():
    parameters = load_parameters(str(public_data("params/amovlab-f410-1.15.4.params"))).parameters
    assert len(parameters.values) + len(parameters.skipped) == 1097
    assert parameters.values["MC_ROLLRATE_P"] == 0.14
    assert {"CAL_MAG0_XOFF", "PWM_MAIN_MIN1", "CA_ROTOR0_PX", "SYS_AUTOSTART", "MAV_SYS_ID"} <= set(parameters.skipped)


def test_parameters_are_encoded_as_typed_bson():
    expected = b"\x17\0\0\0" + b"\x10A\0\xff\xff\xff\xff" + b"\x01B\0\0\0\0\0\0\0\xf0\x3f" + b"\0"
    assert encode_parameters({"A": -1, "B": 1.0}) == expected


def test_sliders_replace_the_limits():
    limits = FlightLimits.from_parameters({"MPC_XY_VEL_MAX": 10, "MPC_XY_VEL_ALL": 5, "MPC_Z_VEL_ALL": 2})
    assert limits.clip_velocities(np.array([[6.0, 8, 9], [1, 0, -9]])).tolist() == [[3, 4, 2], [1, 0, -1.5]]
    assert limits.land_speed_mps == 1


def test_timeouts_and_reserve_follow_the_limits():
    slow_parameters = {"MPC_XY_VEL_MAX": 1, "MPC_Z_VEL_MAX_UP": 0.5, "MPC_Z_VEL_MAX_DN": 0.5}
    briefing = load_parameters(slow_parameters, vehicles=21, area={"north_m": 300, "east_m": 300}).briefing
    assert compute_timeout_ticks(briefing, Phase.TAKE_OFF) > 10 * 115 / 0.5
    assert compute_timeout_ticks(briefing, Phase.RETURN) > 10 * 425 / 1
    assert compute_timeout_ticks(briefing, Phase.LAND) > 10 * 115 / 0.5

    measures = create_simulator(policy="scripted", endurance_s=150, px4_parameters=slow_parameters).run_episodes()
    assert measures["flat_batteries"][0] == 0


@pytest.mark.parametrize("backend", ["fast", *FLIGHT_BACKENDS])
def test_limits_bind_and_every_parameter_is_reported(backend):
    parameters = {
        "MPC_XY_VEL_MAX": 3,
        "MPC_Z_VEL_MAX_UP": 1.5,
        "MPC_XY_CRUISE": 6,
        "NAV_DLL_ACT": 2,
        "COM_DL_LOSS_T": 5,
        "COM_OBL_RC_ACT": 0,
        "COM_POS_FS_DELAY": 2,  # Removed from PX4 after 1.16.
        "CAL_ACC0_XOFF": 5,
    }

    result = hil.run(write_scenario(vehicles=1, duration_s=10, px4_parameters=parameters), backend=backend, out="run")

    assert result.verdict == "pass", result.error
    velocities = np.array([message["velocity_mps"] for _, message in read_topic(Path("run/flight.mcap"), "/truth")])
    assert 2.7 < np.hypot(velocities[..., 0], velocities[..., 1]).max() < 3.5
    assert velocities[..., 2].max() < 1.8
    report = result.px4_parameters
    assert sorted([*report.applied, *report.skipped, *report.unknown, *report.overridden, *report.not_modelled]) == (
        sorted(parameters)
    )
    assert report.applied["MPC_XY_VEL_MAX"] == 3
    assert list(report.skipped) == ["CAL_ACC0_XOFF"]
    if backend == "sitl":
        assert report.applied["NAV_DLL_ACT"] == 2
        assert "changed 6 to 3" in report.overridden["MPC_XY_CRUISE"]
        assert "pilot" in report.overridden["COM_OBL_RC_ACT"]
        assert result.parameters["1"]["COM_OBL_RC_ACT"] == 5
        assert list(report.unknown) == ["COM_POS_FS_DELAY"]
    else:
        assert "NAV_DLL_ACT" in report.not_modelled


@pytest.mark.parametrize(("board_speed_mps", "expected_result"), [(12, "go"), (3, "no-go")])
async def test_field_refuses_a_board_that_is_slower_than_the_plan(board_speed_mps, expected_result):
    class BoardParameters:
        async def read_parameter(self, name, value_type):
            defaults = {"MPC_Z_VEL_MAX_UP": 3, "MPC_Z_VEL_MAX_DN": 1.5, "MPC_TILTMAX_AIR": 45}
            return defaults.get(name, board_speed_mps)

    check = await check_limits(BoardParameters(), load_parameters({}).scenario, is_required=True)
    assert check.result == expected_result


def test_old_px4_is_refused_with_the_needed_versions():
    check_version("PX4 version: Release 1.15.4 (17761535)")
    check_version("PX4 version: 0.0.0 0 (0)")  # A build without git tags.
    with pytest.raises(Px4MissingError, match=r"PX4 1\.14 is too old: sitl needs PX4 1\.15 to 1\.18"):
        check_version("HW arch: PX4_SITL\nPX4 version: Release 1.14.3 (17695743)")


@needs_px4
def test_suite_keeps_ulogs():
    write_scenario(vehicles=1, duration_s=1)
    Path("suite.yaml").write_text(yaml.safe_dump({"scenarios": ["short.yaml"], "seeds": 1}))

    summary = hil.suite("suite.yaml", backend="sitl", ulog=True, jobs=1, out="out")

    assert summary["verdict"] == "pass"
    assert len(list(Path("out").glob("001-*/seed-0/ulog/px4-1/**/*.ulg"))) == 1


def test_suite_refuses_ulog_without_px4():
    with pytest.raises(hil.InputError, match="does not work on fast"):
        hil.suite("smoke", backend="fast", ulog=True)
