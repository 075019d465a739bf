"""The content of a recording, and its readability after a kill, a full disk or corruption."""

import json
import random
import re
import resource
import subprocess
from pathlib import Path

import numpy as np
import pytest
from foxglove_schemas_protobuf.LocationFixes_pb2 import LocationFixes
from foxglove_schemas_protobuf.PosesInFrame_pb2 import PosesInFrame
from helpers import HIL, write_scenario
from jsonschema import validate
from mcap.reader import make_reader
from pyproj import Geod
from report_helpers import INJECTION_TEXT, copy_run

import hil
from hil.recording.reader import is_complete, read_topic
from hil.recording.result import Result
from hil.recording.topics import TOPICS


def read_run_topic(directory, topic):
    return list(read_topic(Path(directory) / "flight.mcap", topic))


def test_attention_faults_and_interventions_are_recorded(reference_run):
    assert [(time, *event.values()) for time, event in read_run_topic(reference_run, "/events")] == [
        (10, "link", 0, True, f"link {INJECTION_TEXT}"),
        (14, "link", 0, False, f"link {INJECTION_TEXT}"),
        (30, "agent_crash", 3, True, "agent_crash"),
        (31, "failsafe", 3, True, "the agent lost control"),
    ]
    decision = read_run_topic(reference_run, "/decisions")[5][1]
    assert decision["attention"] == [[0.2, 0.3], [0.1, 0.3], [0.1, 0.2]]
    assert decision["speaking_weight"] == [0.3] * 3
    bits = np.array([[0] * 3] + [message["guard"] for _, message in read_run_topic(reference_run, "/setpoints")])
    rising_edge_count = np.count_nonzero(bits[1:] & ~bits[:-1])
    assert (
        rising_edge_count
        == json.loads((reference_run / "result.json").read_text())["measures"]["guard_interventions"]
        > 0
    )


@pytest.mark.parametrize(
    ("task", "kind", "measure"),
    [("rescue", "person", "score"), ("recon", "point", "confirmed_share"), ("delivery", "order", "score")],
)
def test_final_site_states_match_score(task, kind, measure):
    result = hil.run(task, backend="fast", policy="scripted-silent", seed=1)
    final_sites = {}
    for _, message in read_run_topic(result.folder, "/sites"):
        final_sites |= dict(zip(message["number"], zip(message["kind"], message["state"], strict=True), strict=True))
    done = [state == "done" for site_kind, state in final_sites.values() if site_kind == kind]
    assert 0 < np.mean(done) == pytest.approx(result.measures[measure], abs=1e-6)


def test_mcap_reader_finds_valid_schemas_and_foxglove_poses(reference_run):
    with (reference_run / "flight.mcap").open("rb") as file:
        records = list(
            make_reader(file, validate_crcs=True).iter_messages(starting_at=10**10, ending_before=11 * 10**9)
        )
    first_by_topic = {channel.topic: (schema, message.data) for schema, channel, message in reversed(records)}
    for topic in set(TOPICS) & set(first_by_topic):
        validate(json.loads(first_by_topic[topic][1]), json.loads(first_by_topic[topic][0].data))
    assert first_by_topic["/foxglove/poses"][0].name == "foxglove.PosesInFrame"
    assert first_by_topic["/foxglove/log"][0].name == "foxglove.Log"
    north, east, up = json.loads(first_by_topic["/truth"][1])["position_m"][2]
    position = PosesInFrame.FromString(first_by_topic["/foxglove/poses"][1]).poses[2].position
    assert (position.x, position.y, position.z) == (east, north, up)
    fix = LocationFixes.FromString(first_by_topic["/foxglove/locations"][1]).fixes[2]
    bearing, _, distance_m = Geod(ellps="WGS84").inv(8.545594, 47.397742, fix.longitude, fix.latitude)
    assert distance_m * np.exp(1j * np.radians(bearing)) == pytest.approx(north + 1j * east, abs=0.01)


def test_killed_run_is_readable_up_to_last_second():
    command = [*HIL, "run", write_scenario(duration_s=100, policy="student"), "--backend", "builtin", "--out", "killed"]
    with subprocess.Popen([*command, "--live", "--speed", "1000"], stderr=subprocess.PIPE, text=True) as run:
        assert run.stderr.readline().startswith("Live view: http://127.0.0.1:")
        reached_s = [
            int(next(filter(None, (re.match(r"task +(\d+) s", line) for line in run.stderr)))[1]) for _ in range(2)
        ][-1]
        run.kill()
    assert not is_complete(Path("killed/flight.mcap"))
    assert read_run_topic("killed", "/truth")[-1][0] >= reached_s - 1.1 - 1e-9
    assert hil.replay("killed")["max_action_difference"] < 1e-5
    page = hil.write_report("killed").read_text()
    assert "Interrupted" in page
    assert "The recording is truncated" in page
    assert len(hil.export("killed")) == 9


def test_write_failure_invalidates_run_and_keeps_partial_recording():
    process = subprocess.run(
        [*HIL, "run", write_scenario(duration_s=300), "--backend", "fast", "--out", "full", "--json"],
        capture_output=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (400_000, 400_000)),
    )
    assert process.returncode == 3
    assert "Check that its disk has room" in json.loads(Path("full/result.json").read_text())["error"]
    assert 50 < read_run_topic("full", "/truth")[-1][0] < 300


def test_result_is_overwritten_in_place_on_full_disk(reference_run):
    directory = copy_run(reference_run)
    result = Result.model_validate_json((directory / "result.json").read_bytes())
    (directory / "result.json.part").symlink_to("/dev/full")
    result.model_copy(update={"name": "later"}).write(directory)
    assert json.loads((directory / "result.json").read_text())["name"] == "later"
    assert not (directory / "result.json.part").is_symlink()


def test_truncation_yields_prefix_and_corruption_is_never_misread(reference_run):
    content = (reference_run / "flight.mcap").read_bytes()
    expected = read_run_topic(reference_run, "/truth")
    rng = random.Random(0)
    lengths = []
    rejected_count = 0
    for size in sorted(rng.sample(range(200, len(content)), 30)):
        Path("flight.mcap").write_bytes(content[:size])
        prefix = read_run_topic(".", "/truth")
        assert prefix == expected[: len(prefix)]
        lengths.append(len(prefix))
    assert lengths == sorted(lengths)
    assert len(set(lengths)) >= 4
    for _ in range(60):
        corrupted = bytearray(content)
        corrupted[rng.randrange(len(content))] ^= 1 << rng.randrange(8)
        Path("flight.mcap").write_bytes(corrupted)
        try:
            assert read_run_topic(".", "/truth") == expected
        except hil.InputError:
            rejected_count += 1
    assert rejected_count > 30
