"""The checks that only `field` makes: the pilot, the fence and the failsafe return."""

import asyncio
import json
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import shapely
from boards import FRAME, repeat_in_thread, start_board
from cli_driver import write_files
from helpers import needs_px4, write_scenario
from hypothesis import given, settings
from hypothesis import strategies as st
from mavsdk.plugins import mission_raw
from pymavlink.dialects.v20 import common as mavlink
from test_preflight import assert_untouched, list_no_go_details, make_real_board_rewriter

import hil
from firmware_bridge.errors import TransferError, UnknownParameterError
from firmware_bridge.mavlink.identity import AutopilotKind
from firmware_bridge.realtime import hub
from firmware_bridge.realtime.fence import FenceItem, Zone, encode_zones
from firmware_bridge.realtime.transfers import FenceClient, ParameterClient, read_rally_points
from firmware_bridge.realtime.urls import Url
from firmware_bridge.realtime.vehicle import RealtimeVehicle
from firmware_bridge.world_frame import WorldFrame
from hil.backends.realtime.journal import Journal
from hil.backends.realtime.preflight.failsafes import NO_RETURN_RULES, PILOT_RULES, build_rules, check_failsafes
from hil.backends.realtime.preflight.fence import build_fence, can_return_leave_airspace, check_fence
from hil.backends.realtime.preflight.firmware import _find_hitl_error
from hil.config.run_config import load_run_config
from hil.scenario.area import Area
from hil.scenario.schema import Scenario

SQUARE = [[0, 0], [200, 0], [200, 200], [0, 200]]
L_SHAPE = [[0, 0], [200, 0], [200, 100], [100, 100], [100, 200], [0, 200]]
TWO_CIRCLES = [[100, 50, 15], [100, 150, 15]]
CIRCLE = mavlink.MAV_CMD_NAV_FENCE_CIRCLE_EXCLUSION
INCLUSION_VERTEX = mavlink.MAV_CMD_NAV_FENCE_POLYGON_VERTEX_INCLUSION
SAFE_PARAMETERS = {name: rule.safe_value for name, rule in (build_rules(0, None) | PILOT_RULES).items()}


def create_area(**keys):
    return Area.from_scenario(
        Scenario.model_validate({"task": "rescue", "area": {"north_m": 200, "east_m": 200}, **keys})
    )


def create_circle_grid(count):
    return [[30 + 20 * (index // 8), 30 + 20 * (index % 8), 1] for index in range(count)]


def decode_fence(items):
    """Return the region that PX4 allows."""
    region = shapely.box(-1e4, -1e4, 1e4, 1e4)
    while items:
        count = 1 if items[0].command == CIRCLE else round(items[0].param1)
        points = [FRAME.to_world(item.latitude_e7 / 1e7, item.longitude_e7 / 1e7, 0)[:2] for item in items[:count]]
        shape = shapely.Point(points[0]).buffer(items[0].param1, 64) if count == 1 else shapely.Polygon(points)
        shape = shapely.make_valid(shape, method="structure")
        region = region & shape if items[0].command == INCLUSION_VERTEX else region - shape
        items = items[count:]
    return region


def get_checks(report, name):
    return [next(check for check in row["checks"] if check["name"] == name) for row in report.model_dump()["vehicles"]]


def attach_vehicle(cable):
    return RealtimeVehicle.attach_link(hub.join_url(Url.parse(cable.url)), cable.url, cable.system_id, FRAME)


class FakeParameters:
    """A read of any name that is not in `values` times out, as on PX4 before 1.18."""

    def __init__(self, values):
        self.values = values

    async def read_parameter(self, name, _value_type):
        if name not in self.values:
            raise TransferError(f"{name} could not be read: timeout")
        return self.values[name]


@pytest.mark.parametrize(("circle_count", "expected"), [(60, "go"), (61, "no-go")])
def test_fence_limit_is_64_items(circle_count, expected):
    check = check_fence(create_area(no_fly_circles_m=create_circle_grid(circle_count)), FRAME)
    assert check.result == expected
    assert check.detail.startswith(f"{circle_count + 4} items")


def test_preflight_rejects_too_many_fence_items(tmp_path):
    with start_board("builtin") as cable:
        area = {"north_m": 200, "east_m": 200}
        write_files(tmp_path, [cable.vehicle_config], area=area, no_fly_circles_m=create_circle_grid(61))
        (check,) = get_checks(hil.preflight("fleet.yaml", "scenario.yaml", backend="field"), "fence")
    assert check["result"] == "no-go"


@settings(max_examples=30, deadline=None)
@given(
    st.lists(st.tuples(st.integers(40, 260), st.integers(-60, 260), st.integers(3, 30), st.integers(0, 30)), max_size=6)
)
def test_uploaded_fence_is_within_the_airspace_and_contains_the_safety_filter_bounds(zones):
    circles = [[north, east, radius] for north, east, radius, segment_count in zones if segment_count < 10]
    polygons = [
        shapely.Point(north, east).buffer(radius, segment_count - 9)
        for north, east, radius, segment_count in zones
        if segment_count >= 10
    ]
    area = create_area(
        fence_m=[L_SHAPE], no_fly_circles_m=circles, no_fly_m=[zone.exterior.coords[:-1] for zone in polygons]
    )
    no_fly = shapely.union_all([*polygons, *(shapely.Point(circle[:2]).buffer(circle[2], 64) for circle in circles)])
    allowed = decode_fence(build_fence(area, FRAME))
    assert (shapely.Polygon(L_SHAPE) - no_fly).buffer(0.02).covers(allowed)  # The wire's resolution is 1 cm.
    assert allowed.covers(area.reachable)


def test_circle_does_not_shrink_on_px4_spherical_earth():
    equator = WorldFrame(0, 0, 0)
    circle = build_fence(create_area(no_fly_circles_m=[[5150, 100, 5000]]), equator)[-1]
    southern_edge_deg = equator.to_geodetic(150, 100, 0)[0]
    px4_distance_m = 6_371_000 * np.radians(circle.latitude_e7 / 1e7 - southern_edge_deg)
    assert circle.param1 == pytest.approx(px4_distance_m, abs=0.02)


@pytest.mark.parametrize(
    ("keys", "home_m", "rally_points_m", "expected"),
    [
        ({}, (0, 100), [], False),
        ({"no_fly_circles_m": TWO_CIRCLES}, (0, 100), [], True),
        ({"no_fly_m": [[[90, 90], [110, 90], [100, 110]]]}, (0, 100), [], True),
        ({"no_fly_circles_m": [[500, 500, 15]]}, (0, 100), [], False),
        ({"fence_m": [L_SHAPE]}, (10, 95), [], False),
        ({"fence_m": [L_SHAPE[::-1]]}, (10, 95), [], False),
        ({"fence_m": [L_SHAPE]}, (10, 105), [], True),
        ({"fence_m": [SQUARE]}, (10, 100), [(150, 100)], False),
        ({"fence_m": [SQUARE]}, (10, 100), [(220, 100)], True),
        ({"fence_m": [SQUARE]}, (10, 100), [(5000, 100)], False),
    ],
)
def test_straight_return_geometry(keys, home_m, rally_points_m, expected):
    assert can_return_leave_airspace(create_area(**keys), home_m, rally_points_m) is expected


@pytest.mark.parametrize(
    ("version", "name", "value", "expected"),
    [
        ((1, 15), "COM_RC_OVERRIDE", 1, 3),
        ((1, 17), "COM_RC_OVERRIDE", 2, 3),
        ((1, 18), "MAN_OVERRIDE_SPD", -1.0, 1.0),
        ((1, 18), "COM_RCL_EXCEPT", 4, 0),
        ((1, 18), "COM_OBL_RC_ACT", 3, 5),
        ((1, 18), "NAV_DLL_ACT", 2, 1),
        ((1, 18), "NAV_DLL_ACT", 0, 1),
        ((1, 18), "NAV_RCL_ACT", 2, 1),
        ((1, 18), "COM_LOW_BAT_ACT", 3, 2),
        ((1, 18), "COM_LOW_BAT_ACT", 0, 2),
        ((1, 18), "GF_ACTION", 3, 2),
        ((1, 18), "COM_FLT_TIME_MAX", 600, -1),
        ((1, 16), "COM_FLTT_LOW_ACT", 3, 1),
        ((1, 17), "COM_IMB_PROP_ACT", 1, 2),
        ((1, 15), "COM_POS_LOW_EPH", 5.0, -1.0),
    ],
)
async def test_unsafe_parameter_is_rejected_or_changed(version, name, value, expected):
    values = SAFE_PARAMETERS | {key: rule.safe_value for key, rule in NO_RETURN_RULES.items()} | {name: value}
    arguments = FakeParameters(values), [build_rules(0, None), PILOT_RULES, NO_RETURN_RULES], version, "field"
    check, changes = await check_failsafes(*arguments, may_set=False)
    assert (check.result, changes) == ("no-go", {})
    assert check.detail.startswith(f"{name} is {value:g}")
    assert (await check_failsafes(*arguments, may_set=True))[1] == {name: expected}


async def test_parameter_is_absent_only_by_version_and_never_by_timeout():
    absent_in_1_15 = "COM_DLL_EXCEPT", "MAN_OVERRIDE_SPD"
    parameters = FakeParameters({name: value for name, value in SAFE_PARAMETERS.items() if name not in absent_in_1_15})
    rule_sets = [build_rules(0, None), PILOT_RULES]
    assert (await check_failsafes(parameters, rule_sets, (1, 15), "field", False))[0].result == "go"
    with pytest.raises(TransferError, match="COM_DLL_EXCEPT could not be read: timeout"):
        await check_failsafes(parameters, rule_sets, (1, 16), "field", False)


async def test_timeout_is_not_reported_as_a_missing_simulation_module():
    error = await _find_hitl_error(FakeParameters({"SYS_HITL": 2}), SimpleNamespace(feed_sensors=False))
    assert error.startswith("did not confirm that it has pwm_out_sim: HIL_ACT_FUNC1 could not be read: timeout")


def test_journal_of_first_release_is_migrated():
    vehicle = SimpleNamespace(kind=AutopilotKind.REAL, unique_id=1)
    zones = [[True, [[47.0, 8.0], [47.1, 8.0], [47.0, 8.1]], 0.0], [False, [[47.01, 8.01]], 15.0]]
    Journal(vehicle, "").path.write_text(json.dumps({"parameters": {"NAV_DLL_ACT": 0}, "fence": zones}))
    assert [(item.command, item.param1, item.latitude_e7) for item in Journal(vehicle, "")._originals.fence] == [
        (INCLUSION_VERTEX, 3, 470_000_000),
        (INCLUSION_VERTEX, 3, 471_000_000),
        (INCLUSION_VERTEX, 3, 470_000_000),
        (CIRCLE, 15, 470_100_000),
    ]


@needs_px4
async def test_px4_stores_circles_and_restore_keeps_the_breach_return_point():
    latitude, longitude, _ = FRAME.to_geodetic(20, 20, 0)
    command = mavlink.MAV_CMD_NAV_FENCE_RETURN_POINT
    return_point = FenceItem(command, mavlink.MAV_FRAME_GLOBAL, 0, round(latitude * 1e7), round(longitude * 1e7), 520)
    with start_board("sitl") as cable:
        async with attach_vehicle(cable) as vehicle:
            await vehicle.read_identity()
            fence = FenceClient(vehicle.connection)
            await fence.write_zones([*encode_zones([Zone(True, [(latitude, longitude)], 500)]), return_point])
            original = await fence.read_zones()
            assert original[1][2:] == return_point[2:]

            journal = Journal(vehicle, cable.url)
            await journal.set_fence(build_fence(create_area(no_fly_circles_m=TWO_CIRCLES), FRAME))
            assert [item.command for item in await fence.read_zones()] == [INCLUSION_VERTEX] * 4 + [CIRCLE] * 2
            await journal.set_fence(build_fence(create_area(no_fly_circles_m=create_circle_grid(60)), FRAME))
            with pytest.raises(TransferError, match="too many"):
                await journal.set_fence(build_fence(create_area(no_fly_circles_m=create_circle_grid(61)), FRAME))
            await Journal(vehicle, cable.url).restore_originals()
            assert await fence.read_zones() == original

            assert await read_rally_points(vehicle.connection) == []
            item = mission_raw.MissionItem(
                frame=mavlink.MAV_FRAME_GLOBAL_INT,
                command=mavlink.MAV_CMD_NAV_RALLY_POINT,
                current=1,
                x=470_000_000,
                y=80_000_000,
                mission_type=mavlink.MAV_MISSION_TYPE_RALLY,
            )
            await asyncio.to_thread(mission_raw.MissionRaw(vehicle.connection.system).upload_rally_points, [item])
            assert await read_rally_points(vehicle.connection) == [(47, 8)]

            parameters = ParameterClient(vehicle.connection)
            with pytest.raises(UnknownParameterError):
                await parameters.read_parameter("COM_RC_OVERRIDE", int)
            cable.is_unplugged = True
            with pytest.raises(TransferError, match="COM_DLL_EXCEPT could not be read: timeout") as raised:
                await parameters.read_parameter("COM_DLL_EXCEPT", int)
            assert raised.type is TransferError


def run_field_preflight():
    return hil.preflight("fleet.yaml", "scenario.yaml", backend="field")


@needs_px4
def test_px4_preflight_requires_a_pilot_and_a_safe_return(tmp_path):
    def send_sticks():
        cable.send_as_pilot(mavlink.MAVLink_manual_control_message(1, 0, 0, 0, 0, 0))
        time.sleep(0.05)

    parameters = {name: value for name, value in SAFE_PARAMETERS.items() if name != "COM_RC_OVERRIDE"}
    area = {"north_m": 200, "east_m": 200}
    with start_board("sitl", start=(6, 106), **parameters) as cable:
        cable.rewrite = make_real_board_rewriter()
        write_files(tmp_path, [cable.vehicle_config], area=area)
        report = run_field_preflight()
        assert get_checks(report, "failsafes")[0]["result"] == "go"
        assert get_checks(report, "pilot")[0]["result"] == "no-go"

        with repeat_in_thread(send_sticks):
            assert list_no_go_details(run_field_preflight().model_dump()) == [[]]
            # Return is safe to the pad at east 100, but not to the take-off position at east 106.
            concave = [[0, 0], [200, 0], [200, 103], [100, 103], [100, 200], [0, 200]]
            for keys in ({"no_fly_circles_m": TWO_CIRCLES}, {"fence_m": [concave]}):
                write_files(tmp_path, [cable.vehicle_config], area=area, **keys)
                (check,) = get_checks(run_field_preflight(), "failsafes")
                assert check["result"] == "no-go"
                assert "NAV_DLL_ACT is 2, so its straight Return could cross a no-fly zone" in check["detail"]

            write_files(tmp_path, [cable.vehicle_config], area=area)
            cable.set_parameter("COM_RC_IN_MODE", 4)
            assert "COM_RC_IN_MODE is 4" in get_checks(run_field_preflight(), "pilot")[0]["detail"]
    assert_untouched(cable)


@needs_px4
def test_px4_preflight_requires_terrain_and_refuses_a_return_through_a_ridge(tmp_path):
    parameters = {name: value for name, value in SAFE_PARAMETERS.items() if name != "COM_RC_OVERRIDE"}
    area = {"north_m": 200, "east_m": 200}
    with start_board("sitl", start=(0, 100), **parameters) as cable:
        write_files(tmp_path, [cable.vehicle_config], area=area, terrain=None)
        assert get_checks(run_field_preflight(), "terrain")[0]["result"] == "no-go"
        write_files(tmp_path, [cable.vehicle_config], area=area, terrain={"ridge_height_m": 40, "ridge_width_m": 200})
        (check,) = get_checks(run_field_preflight(), "failsafes")
    assert check["result"] == "no-go"
    assert "NAV_DLL_ACT is 2, so its straight Return would hit the ground" in check["detail"]


def test_two_circles_plan_uploads_two_circles():
    run_config = load_run_config(
        write_scenario(area=str(Path(__file__).parents[1] / "config/map_cases/two-circles.plan"))
    )
    items = build_fence(run_config.briefing.area, FRAME)
    assert [item.command for item in items] == [INCLUSION_VERTEX] * 4 + [CIRCLE] * 2
    assert [item.param1 for item in items[4:]] == pytest.approx([15, 15], abs=0.01)
