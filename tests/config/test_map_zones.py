import json
from pathlib import Path

import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from map_builders import make_feature, make_square, write_geojson

import hil
from hil.config.run_config import load_run_config
from hil.scenario.maps.contents import Role
from hil.scenario.maps.features import classify_feature
from hil.scenario.maps.reading import read_map

CASES = Path(__file__).parent / "map_cases"
FIELD = make_feature("Polygon", [make_square(300)], name="Field")


def load_area(path, scenario="recon"):
    return load_run_config(scenario, {"area": path}).briefing.area


def write_plan(*items):
    Path("map.plan").write_text(json.dumps({"fileType": "Plan", "mission": {"items": items}}))
    return Path("map.plan")


@pytest.mark.parametrize(("name", "expected_m2"), [("corridor.plan", 17_924), ("field.kml", 15_949)])
def test_case_gives_expected_area(name, expected_m2):
    assert hil.check(CASES / name)["area_m2"] == pytest.approx(expected_m2, abs=1)


@pytest.mark.parametrize(("name", "zone_m2"), [("title-marks-no-fly.geojson", 3987), ("prohibited.geojson", 8394)])
def test_case_gives_one_area_and_one_zone(name, zone_m2):
    resolved = hil.check("recon", CASES / name)
    assert len(resolved["area"]["polygons_m"]) == 1
    assert [shapely.Polygon(ring).area for ring in resolved["no_fly_m"]] == pytest.approx([zone_m2], abs=2)


def test_single_word_in_name_is_ambiguous():
    with pytest.raises(hil.InputError, match=r'features\[2\] \(Obstacle-free strip\): .*"no-fly".*"search area"'):
        hil.check("recon", CASES / "name-obstacle.geojson")


def test_inclusion_fences_intersect_and_circle_does_not_grow():
    area = load_area(CASES / "two-inclusion-fences.plan")
    circle = shapely.Point(-50, 0).buffer(100, quad_segs=256)
    expected = circle.intersection(shapely.box(-130, -130, 130, 130))
    assert expected.buffer(0.02).covers(area.airspace)
    assert area.airspace.area == pytest.approx(expected.area, rel=0.01)


def test_exclusion_circles_stay_circles_and_do_not_shrink():
    area = load_area(CASES / "two-circles.plan")
    assert area.exclusion_zones.polygons == []
    assert area.exclusion_zones.circles == pytest.approx(np.array([[0, -50, 15], [0, 50, 15]]), abs=0.01)
    assert shapely.distance(area.airspace, shapely.points(area.exclusion_zones.circles[:, :2])).min() >= 15 - 1e-9


def test_disjoint_fences_are_rejected_unless_parts_of_one_feature():
    rings = [make_square(400), make_square(100, shift_m=1000)]
    with pytest.raises(hil.InputError, match=r"features\[3\]: does not overlap"):
        load_area(write_geojson(FIELD, *(make_feature("Polygon", [ring], kind="fence") for ring in rings)))
    fence = make_feature("MultiPolygon", [[ring] for ring in rings], kind="fence")
    assert load_area(write_geojson(FIELD, fence)).fence.area == pytest.approx(170_000, rel=0.001)


def test_scenario_fence_intersects_map_fence():
    write_geojson(FIELD, make_feature("Polygon", [make_square(400)], kind="fence"))
    Path("fenced.yaml").write_text(
        "task: recon\narea: map.geojson\norigin: {latitude_deg: 47.4, longitude_deg: 8.5}\n"
        "fence_m: [[[0, -900], [0, 900], [900, 900], [900, -900]]]"
    )
    assert load_run_config("fenced.yaml").briefing.area.fence.area == pytest.approx(200 * 400, rel=0.001)


@pytest.mark.parametrize(
    ("properties", "expected_role"),
    [
        ({"title": "NFZ 2"}, Role.NO_FLY),
        ({"Name": "Prison NoFlyZone"}, Role.NO_FLY),
        ({"name": "No-fly zone around the school"}, Role.NO_FLY),
        ({"description": "<b>Keep out</b>: livestock"}, Role.NO_FLY),
        ({"status": "RESTRICTED AREA"}, Role.NO_FLY),
        ({"tags": {"kind": ["tall", "obstacle"]}}, Role.NO_FLY),
        ({"isNoFly": 1}, Role.NO_FLY),
        ({"no_fly": False}, Role.UNMARKED),
        ({"restricted": "no"}, Role.UNMARKED),
        ({"name": "Obstacle-free strip"}, Role.AMBIGUOUS),
        ({"name": "Not a no-fly zone"}, Role.AMBIGUOUS),
        ({"name": "North of the NFZ"}, Role.AMBIGUOUS),
        ({"description": "No-fly zone to the north"}, Role.AMBIGUOUS),
        ({"name": "Obstacle-free strip", "description": "Search area"}, Role.AREA),
        ({"kind": "search area", "no_fly": True}, Role.NO_FLY),
        ({"type": "Geo-Fence"}, Role.FENCE),
    ],
)
def test_classify_feature(properties, expected_role):
    assert classify_feature(properties, []) is expected_role


@given(st.text(max_size=12), st.sampled_from(["no fly", "keep out", "prohibited"]), st.sampled_from(" -_"), st.data())
def test_mark_is_recognized_under_any_key_case_and_separator(key, mark, separator, data):
    change_case = data.draw(st.sampled_from([str.lower, str.upper, str.title]))
    other_properties = data.draw(st.dictionaries(st.text(max_size=8), st.text(max_size=20), max_size=3))
    assert classify_feature(other_properties | {key: change_case(mark.replace(" ", separator))}, []) is Role.NO_FLY


@pytest.mark.parametrize(
    ("features", "expected_error"),
    [
        ([make_feature("Polygon", [make_square(50)], title="Pond"), FIELD], r"\(Pond\): lies inside .*\(Field\)"),
        ([FIELD, make_feature("Polygon", [make_square(50, shift_m=135)])], "lies inside"),
        ([make_feature("MultiPolygon", [[make_square(300)], [make_square(50)]])], "lies inside"),
        (
            [make_feature("Polygon", [make_square(300), make_square(50)]), make_feature("Polygon", [make_square(50)])],
            "lies inside",
        ),
        ([FIELD, make_feature("Polygon", [make_square(50, shift_m=170)], name="Obstacle crane")], "mention a zone"),
        ([FIELD, make_feature("LineString", make_square(50)[:2], kind="obstacle")], "open line"),
        ([FIELD, make_feature("Polygon", [make_square(50), [["a", 1]]], kind="no-fly")], "invalid geometry"),
    ],
)
def test_possible_zone_is_never_searched_or_dropped(features, expected_error):
    with pytest.raises(hil.InputError, match=expected_error):
        read_map(Path(write_geojson(*features)))


@pytest.mark.parametrize(
    ("feature", "expected_m2"),
    [
        (make_feature("Polygon", [make_square(50)], name="Search area"), 90_000),
        (make_feature("Polygon", [make_square(300, shift_m=250)]), 165_000),
        (make_feature("LineString", make_square(100), name="No fly"), 80_000),
        *((make_feature(kind, [], name="No fly"), 90_000) for kind in ("Polygon", "Point", "MultiPolygon")),
        (make_feature("Polygon", [[]]), 90_000),
        (make_feature("Point", [8.5, 47.4, 0, 1700000000]), 90_000),
    ],
)
def test_second_feature_gives_expected_area(feature, expected_m2):
    assert load_area(write_geojson(FIELD, feature)).area_m2 == pytest.approx(expected_m2, rel=0.001)


def test_structure_scan_is_a_band_around_a_no_fly_zone():
    polygon = [point[::-1] for point in make_square(40)[:4]]
    item = {"complexItemType": "StructureScan", "polygon": polygon, "CameraCalc": {"DistanceToSurface": 20}}
    area = load_area(write_plan(item))
    assert area.area_m2 == pytest.approx(80**2 - 40**2, rel=0.001)
    assert not area.airspace.intersects(shapely.Point(0, 0))


@given(
    st.fixed_dictionaries(
        {"complexItemType": st.sampled_from(["survey", "CorridorScan", "StructureScan"])},
        optional={
            **dict.fromkeys(
                ["polygon", "polyline"],
                st.none() | st.lists(st.sampled_from([*make_square(100), [1], "a", [1e300, 0]]), max_size=4),
            ),
            "CorridorWidth": st.sampled_from([None, "5", -1, 1e-9, 30, 1e300]),
            "CameraCalc": st.sampled_from([None, 3, {"DistanceToSurface": 10}, {"DistanceToSurface": None}]),
        },
    )
)
def test_arbitrary_scan_item_parses_or_raises_input_error(item):
    try:
        keys, _ = read_map(write_plan(item))
    except hil.InputError as error:
        assert "map.plan" in str(error)
    else:
        assert all(shapely.Polygon(rings[0], rings[1:]).is_valid for rings in keys["area"]["polygons_m"])
