import csv
import json
from pathlib import Path
from xml.etree import ElementTree

import pytest
import shapely
import yaml
from helpers import run_hil, write_scenario
from hypothesis import given, settings
from hypothesis import strategies as st
from pyproj import Geod
from report_helpers import INJECTION_TEXT, SCENARIO, copy_modified_run, copy_run, count_recorded_ticks

import hil
from hil.config.run_config import load_run_config
from hil.report.runs import open_run


def read_csv(path):
    with Path(path).open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def test_csv_files_match_result_and_escape_formulas(reference_run):
    process = run_hil("export", reference_run, "--out", "out", "--json")
    assert sorted(map(Path, process.json["files"])) == sorted(Path("out").iterdir())
    link = json.loads((reference_run / "result.json").read_text())["link"]
    tokens = read_csv("out/tokens.csv")
    assert sum(row["fate"] == "delivered" for row in tokens) == link["delivered"]
    assert {row["sent_s"] for row in tokens if row["fate"] == "lost"} == {"10.0", "12.0"}
    assert sum(int(row["sent"]) for row in read_csv("out/decisions.csv")) == link["sent"]
    tracks = read_csv("out/tracks.csv")
    assert len(tracks) == 3 * count_recorded_ticks(reference_run)
    assert sum(row["phase"] == "task" for row in tracks) == 3 * 400
    inbox_rows = [row for row in read_csv("out/heard.csv") if (row["time_s"], row["vehicle"]) == ("13.0", "2")]
    assert [(row["sender"], row["age_s"], row["attention"]) for row in inbox_rows] == [
        ("1", "5.0", "0.1"),
        ("3", "5.0", "0.3"),
    ]
    assert read_csv("out/summary.csv")[0]["name"] == f"'{INJECTION_TEXT}"
    assert read_csv("out/events.csv")[0]["text"] == f"link {INJECTION_TEXT}"
    with pytest.raises(hil.InputError, match="never overwritten"):
        hil.export(reference_run, "out")


def test_geojson_matches_tracks_and_fence_plan_round_trips(reference_run):
    hil.export(reference_run, "out")
    feature = json.loads(Path("out/tracks.geojson").read_text())["features"][2]
    last = read_csv("out/tracks.csv")[-1]
    longitude, latitude, altitude = feature["geometry"]["coordinates"][-1]
    distance_m = Geod(ellps="WGS84").inv(8.545594, 47.397742, longitude, latitude)[2]
    assert distance_m == pytest.approx(abs(complex(float(last["north_m"]), float(last["east_m"]))), abs=0.01)
    assert (latitude, altitude) == pytest.approx((float(last["latitude_deg"]), 488 + float(last["up_m"])), abs=0.01)
    assert feature["properties"]["time_s"][-1] == (count_recorded_ticks(reference_run) - 1) / 10

    scenario = write_scenario(area="out/fence.plan", origin={"latitude_deg": 47.397742})
    assert (
        shapely.hausdorff_distance(
            load_run_config(scenario).briefing.area.airspace, open_run(reference_run).area.airspace
        )
        < 0.01
    )


def test_track_is_split_at_antimeridian():
    scenario = write_scenario(origin={"latitude_deg": 0, "longitude_deg": 179.9997}, duration_s=60)
    hil.export(hil.run(scenario, backend="fast").folder, "out")
    lines = [
        feature["geometry"]["coordinates"] for feature in json.loads(Path("out/tracks.geojson").read_text())["features"]
    ]
    assert {frozenset(point[0] > 0 for point in line) for line in lines} == {frozenset([True]), frozenset([False])}


def test_suite_names_are_escaped_in_junit_and_csv():
    scenario = write_scenario(duration_s=2, expect=SCENARIO["expect"])
    suite = {"name": INJECTION_TEXT + "\x01", "scenarios": [{"scenario": str(scenario), "name": INJECTION_TEXT}]}
    Path("suite.yaml").write_text(yaml.safe_dump(suite))
    hil.suite("suite.yaml", backend="fast", out="suite", jobs=1)
    root = ElementTree.parse("suite/junit.xml")
    assert (root.find("testsuite").get("name"), root.find("*/testcase").get("classname")) == (
        INJECTION_TEXT + "?",
        INJECTION_TEXT,
    )
    (row,) = read_csv(*hil.export("suite"))
    assert (row["scenario"], row["runs"], row["passed"]) == (f"'{INJECTION_TEXT}", "1", "0")


@pytest.mark.parametrize("api_function", [hil.write_report, hil.export, hil.replay])
def test_invalid_run_directory_error_names_the_file(api_function, reference_run):
    with pytest.raises(hil.InputError, match=r"nowhere: has no result\.json"):
        api_function("nowhere")
    with pytest.raises(hil.InputError, match=r"flight\.mcap: has a message that does not fit"):
        api_function(
            copy_modified_run(
                reference_run, "/link", lambda message: message["sender"].__setitem__(0, 0), "invalid-sender"
            )
        )
    directory = copy_run(reference_run)
    (directory / "flight.mcap").write_text("not a recording")
    with pytest.raises(hil.InputError, match=r"flight\.mcap: is damaged"):
        api_function(directory)
    (directory / "result.json").write_text('{"verdict": "pass"}')
    with pytest.raises(hil.InputError, match=r"result\.json: name: is missing"):
        api_function(directory)


def test_oversized_run_is_rejected_before_recording_is_read(reference_run):
    directory = copy_run(reference_run)
    (directory / "flight.mcap").unlink()
    changes = {
        "result.json": {"vehicles": 64, "decision_s": 0.1},
        "scenario.yaml": {"vehicles": 64, "duration_s": 7200},
    }
    for name, change in changes.items():
        (directory / name).write_text(json.dumps(yaml.safe_load((directory / name).read_text()) | change))
    with pytest.raises(hil.InputError, match="past the limit of 30,000,000"):
        hil.write_report(directory)


JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-2, 70) | st.floats(-9, 1e30) | st.text(max_size=3), st.lists, max_leaves=4
)


def test_arbitrary_result_value_renders_or_raises_input_error(reference_run):
    directory = copy_run(reference_run)
    original = json.loads((directory / "result.json").read_text())

    @settings(max_examples=25)
    @given(st.sampled_from(sorted(original)), JSON_VALUES)
    def check_value(key, value):
        (directory / "result.json").write_text(json.dumps(original | {key: value}))
        try:
            assert hil.write_report(directory).stat().st_size > 10**6
        except hil.InputError as error:
            assert str(directory) in str(error)

    check_value()
