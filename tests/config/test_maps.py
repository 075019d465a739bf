import json
from pathlib import Path

import numpy as np
import pytest
import shapely
from helpers import create_simulator, public_data
from helpers import run_hil as run_cli
from hypothesis import given, settings
from hypothesis import strategies as st
from map_builders import EARTH, make_feature, make_square, write_geojson

import hil


@settings(max_examples=60)
@given(
    st.sampled_from([-180, 179.9999, 0]) | st.floats(-180, 180),
    st.sampled_from([-90, 89.999]) | st.floats(-89, 89),
    st.sampled_from([40, 3000]),
)
def test_area_with_holes_parts_and_zones_is_correct_at_any_position(longitude, latitude, side):
    centre = longitude, latitude
    parts = [[make_square(side, centre), make_square(side / 2, centre)], [make_square(side / 2, centre, side)]]
    resolved = hil.check(
        "recon",
        write_geojson(
            make_feature("MultiPolygon", parts),
            make_feature("Polygon", [make_square(side / 4, centre, side)], kind="No-Fly"),
        ),
    )
    assert resolved["area_m2"] == pytest.approx(side**2 * (1 - 1 / 16), rel=0.001)


@pytest.mark.parametrize(
    ("name", "area_m2", "zone_count"),
    [
        ("geojson-fields2cover/test.json", 35_955, 0),
        ("mavsdk/qgroundcontrol_sample_with_survey.plan", 1864, 0),
        ("px4-geofence/multicopter_mission_geofence_avoid.plan", None, 2),
    ],
)
def test_public_maps_give_expected_area(name, area_m2, zone_count):
    path = public_data(f"areas/{name}")
    resolved = hil.check("recon", path)
    if area_m2 is None:
        fence = json.loads(path.read_text())["geoFence"]
        excluded, included = (
            abs(EARTH.polygon_area_perimeter(*np.fliplr(polygon["polygon"]).T)[0]) for polygon in fence["polygons"]
        )
        area_m2 = included - excluded - np.pi * fence["circles"][0]["circle"]["radius"] ** 2
    assert resolved["area_m2"] == pytest.approx(area_m2, rel=0.01)
    assert len(resolved["no_fly_m"]) + len(resolved["no_fly_circles_m"]) == zone_count
    measures = create_simulator("recon", range(2), area=path, duration_s=400).run_episodes()
    assert measures["fence_breaches"].sum() == 0
    assert measures["coverage"].min() > (0.4 if zone_count else 0.9)


@pytest.mark.parametrize(
    "name",
    [
        "mavsdk/qgroundcontrol_sample.plan",
        "mavsdk/qgroundcontrol_sample_without_mission.plan",
        "mavsdk-python-rally/example-mission.plan",
    ],
)
def test_public_plans_without_area_are_rejected(name):
    with pytest.raises(hil.InputError, match="holds no area"):
        hil.check("recon", public_data(f"areas/{name}"))


def test_plan_gives_area_fence_zones_and_sites_and_lists_unused_items():
    def make_vertices(side, shift_m=0):
        return [point[::-1] for point in make_square(side, shift_m=shift_m)[:4]]

    plan = {
        "fileType": "Plan",
        "mission": {
            "items": [
                {"command": 22},
                {"complexItemType": "survey", "polygon": make_vertices(200)},
                {"complexItemType": "fwLandingPattern"},
            ]
        },
        "geoFence": {
            "polygons": [{"inclusion": True, "polygon": make_vertices(400)}],
            "circles": [{"inclusion": False, "circle": {"center": [47.4, 8.5], "radius": 20}}],
        },
        "rallyPoints": {"points": [[*make_vertices(100)[0], 50]]},
    }
    Path("mine.plan").write_text(json.dumps(plan))
    process = run_cli("check", "delivery", "--area", "mine.plan", "--json")
    assert process.json["area_m2"] == pytest.approx(200**2 - np.pi * 20**2, rel=0.001)
    assert process.json["sites_m"][0] == pytest.approx([50, 50], abs=0.05)
    assert shapely.Polygon(process.json["fence_m"][0]).area == pytest.approx(400**2, rel=0.001)
    assert "mission.items[1]: command 22" in process.stderr
    assert "mission.items[3]: fwLandingPattern" in process.stderr
    assert "1 sites" in hil.check("recon", "mine.plan")["notes"][-1]


def test_bom_crlf_unicode_and_altitudes_do_not_change_result():
    expected = hil.check("recon", write_geojson(make_feature("Polygon", [make_square(200)])))
    ring_3d = [[*point, 512.5] for point in make_square(200)]
    name = write_geojson(
        make_feature("Polygon", [ring_3d], Name="Süd 北"), make_feature("LineString", ring_3d), name="Süd 北.GEOJSON"
    )
    Path(name).write_bytes(b"\xef\xbb\xbf" + Path(name).read_bytes().replace(b"\n", b"\r\n"))
    actual = hil.check("recon", name)
    assert actual.pop("notes") == [f"{name}: not used: features[2]: LineString"]
    assert {**actual, "notes": []} == expected


def test_area_option_replaces_map_keys_and_run_directory_is_self_contained():
    Path("directory").mkdir()
    write_geojson(make_feature("Polygon", [make_square(60)]), name="directory/relative.geojson")
    Path("directory/mine.yaml").write_text("task: recon\nduration_s: 5\narea: relative.geojson")
    Path("zoned.yaml").write_text("task: recon\nno_fly_m: [[[0, 0], [0, 50], [50, 0]]]\norigin: {latitude_deg: 1}")
    assert hil.check("zoned.yaml", write_geojson(make_feature("Polygon", [make_square(100)])))[
        "area_m2"
    ] == pytest.approx(10_000, rel=0.001)
    result = hil.run("directory/mine.yaml", backend="fast")
    Path("directory/relative.geojson").unlink()
    assert hil.check(Path(result.folder) / "scenario.yaml")["area_m2"] == pytest.approx(3600, rel=0.001)


SELF_INTERSECTING_RING = [make_square(100)[index] for index in (0, 2, 1, 3, 0)]


@pytest.mark.parametrize(
    ("features", "expected_error"),
    [
        (
            [make_feature("Polygon", [[point[::-1] for point in make_square(100, (-122, 37))]])],
            r"features\[1\]: latitude 122.* swapped",
        ),
        (
            [make_feature("Polygon", [SELF_INTERSECTING_RING], name="field")],
            r"features\[1\] \(field\): the outline crosses itself",
        ),
        ([make_feature("Polygon", [[[5e5, 5e6], [5e5, 6e6], [6e5, 5e6]]])], "not degrees"),
        ([make_feature("Polygon", [make_square(50_000)])], "over 20 km"),
        (
            [make_feature("Polygon", [make_square(100)]), make_feature("Point", [47.4, 8.5])],
            r"features\[2\]: .* order of latitude and longitude",
        ),
        ([make_feature("Polygon", [[[8.5, float("nan")], *make_square(100)]])], "line"),
        ([make_feature("Point", [8.5, 47.4])], "holds no area"),
        ([make_feature("Polygon", [make_square(20)])], "under the limit of 1,000"),
        (
            [
                make_feature("Polygon", [make_square(300)]),
                make_feature("Polygon", [make_square(250)], no_fly=True),
                make_feature("Polygon", [make_square(260)], kind="fence"),
            ],
            "no room to fly",
        ),
    ],
)
def test_invalid_maps_name_file_field_and_fix(features, expected_error):
    with pytest.raises(hil.InputError, match=expected_error) as caught:
        hil.check("recon", write_geojson(*features))
    assert "map.geojson" in str(caught.value)


json_keys = st.sampled_from(
    [
        "type",
        "features",
        "geometry",
        "coordinates",
        "properties",
        "mission",
        "items",
        "geoFence",
        "polygons",
        "polygon",
        "circles",
        "circle",
        "rallyPoints",
        "points",
        "crs",
        "geometries",
        "radius",
        "center",
        "inclusion",
    ]
)
json_leaves = st.sampled_from(
    [None, True, 1, 8.5, "Polygon", "Point", "FeatureCollection", "MultiPolygon", make_square(100), [make_square(100)]]
)


@given(
    st.dictionaries(
        json_keys,
        st.recursive(
            json_leaves,
            lambda inner: st.lists(inner, max_size=2) | st.dictionaries(json_keys, inner, max_size=3),
            max_leaves=8,
        ),
        max_size=3,
    )
)
def test_arbitrary_json_parses_or_raises_input_error(document):
    Path("map.json").write_text(json.dumps(document))
    try:
        assert hil.check("recon", "map.json")["area_m2"] > 999
    except hil.InputError as error:
        assert "map.json" in str(error)
