"""Reading scenarios, link profiles and bundles."""

import json
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import ROOT, run_hil
from hypothesis import given
from hypothesis import strategies as st

import hil
from hil.cli.output import replace_parameters_with_options
from hil.config.run_config import load_briefing, load_run_config
from hil.policy.manifest import hash_graphs, read_manifest
from hil.policy.scripted import list_scripts
from hil.scenario.link_profile import LinkProfile
from hil.scenario.loading import dump_yaml
from hil.scenario.schema import Scenario


def check_text(text, encoding="utf-8"):
    Path("site.yaml").write_bytes(text.encode(encoding))
    return hil.check("site.yaml")


def test_built_in_files_are_valid():
    listed = run_hil("list", "--json").json
    assert {"ideal", "lossy20", "blackout", "sik", "lora", "espnow", "wifi", "lte"} <= set(listed["links"])
    assert {hil.check(name)["kind"] for name in listed["links"]} == {"link"}
    assert {hil.check(name)["kind"] for name in listed["scenarios"]} == {"scenario"}
    assert hil.check(ROOT / "models/rescue/student")["kind"] == "bundle"


def test_assumed_values_name_real_keys():
    for name in hil.built_in()["links"]:
        assert set(hil.check(name)["assumed"]) <= set(LinkProfile.model_fields)


def test_only_task_key_is_required():
    resolved = check_text("task: rescue")
    assert (resolved["name"], resolved["vehicles"], resolved["area_m2"]) == ("site", 4, 90_000)
    assert resolved["link"]["loss"] == 0.2
    assert resolved["expect"]["collisions"] == {"max": 0}


def test_check_output_is_a_valid_scenario():
    assert check_text(run_hil("check", "rescue").stdout) == hil.check("rescue")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_encodings_crlf_and_yaml_1_1_scalars_are_read_as_written(encoding):
    resolved = check_text(
        "name: 2026-05-01\r\ndescription: Größe\r\ntask: rescue\r\nseed: 010\r\nduration_s: 1e2\r\n", encoding
    )
    assert [resolved[key] for key in ("name", "description", "seed", "duration_s")] == ["2026-05-01", "Größe", 10, 100]


def test_link_path_is_relative_to_scenario():
    Path("nested").mkdir()
    Path("nested/radio.yaml").write_text("loss: 0.15")
    Path("nested/site.yaml").write_text("task: rescue\nlink: radio.yaml")
    assert hil.check("nested/site.yaml")["link"]["loss"] == 0.15


@pytest.mark.parametrize(
    ("text", "expected_error"),
    [
        ("vehicels: 3", "vehicels: unknown key. Did you mean vehicles?"),
        ("seed: 1\nseed: 2", "line 3: seed: appears twice"),
        ("duration_s: .nan", "duration_s: should be a finite number"),
        ("vehicles: 65", "vehicles: should be less than or equal to 64"),
        ("vehicles: yes", "vehicles: should be a number"),
        ("link: losy20", "link: losy20 is neither built in nor a file. Did you mean lossy20?"),
        ("link: {los: 0.1}", "link.los: unknown key. Did you mean loss?"),
        ("link: {loss: 20}", "link.loss: should be less than or equal to 1"),
        ("link: {max_frame_bytes: 4}", "cannot carry the 5-byte tokens"),
        ("link: {partition: [[1, 9]]}", "names vehicle 9"),
        ("policy: studnet", "Did you mean student?"),
        ("area: {north_m: 10, east_m: 10}", "area: is 100 m², under the limit"),
        ("rules: {peeple: 2}", "rules: peeple: unknown key. Did you mean people?"),
        ("expect: {scor: {min: 1}}", "expect.scor: is not a measure of rescue. Did you mean score?"),
        ("expect: {score: {min: 1, max: 0}}", "expect.score: min is above max"),
        ("events: [{at_s: 999, link: ideal}]", "events[1].at_s: should be below duration_s"),
        ("events: [{at_s: 9}]", "events[1]: an event takes exactly one"),
        ("name: !!python/object/apply:os.getcwd []", "line 2: could not determine a constructor"),
        ("rules: " + "[" * 30 + "]" * 30, "past the limits"),
        ("a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40)), "past the limits"),
    ],
    ids=lambda value: value[:30],
)
def test_invalid_input_names_file_field_and_fix(text, expected_error):
    with pytest.raises(hil.InputError) as caught:
        check_text(f"task: rescue\n{text}")
    assert str(caught.value).startswith("site.yaml: ")
    assert expected_error in str(caught.value)


leaves = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5)
keys = st.sampled_from(["at_s", "link", "loss", "north_m", "east_m", "min", "score", "people", "replay", "fault", 3])
values = st.recursive(
    leaves, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(keys, inner, max_size=3), max_leaves=6
)


@given(st.dictionaries(st.sampled_from([*Scenario.model_fields, 7]), values, max_size=2))
def test_any_document_is_valid_or_refused(fields):
    try:
        assert check_text(dump_yaml({"task": "rescue", **fields}))["area_m2"] >= 1000
    except hil.InputError as error:
        assert "site.yaml" in str(error) or "manifest.json" in str(error)


def test_invalid_options_exit_2_before_anything_starts():
    for option in (["--vehicles", 0], ["--link", "nope"], ["--backend", "bench"], ["--speed", 0], ["--broker", "x"]):
        process = run_hil("run", "rescue", *option, "--json")
        assert process.returncode == 2
        assert option[0] in process.json["error"]
    assert not Path("runs").exists()


def test_library_error_names_parameter_and_cli_names_option():
    with pytest.raises(hil.InputError) as caught:
        hil.link_budget("sik", rate_hz=0)
    assert str(pickle.loads(pickle.dumps(caught.value))).startswith("`rate_hz=`: should be from")
    process = run_hil("link", "budget", "sik", "--rate", 0, "--json")
    assert process.json["error"].startswith("--rate: should be from")
    assert process.stderr.startswith("error: --rate: should be from")


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("`live_port=`: needs `live=True`", "--live-port: needs --live"),
        ("use `backend='field'` and `out='it's here'`", "use --backend field and --out it's here"),
        ("run `hil doctor` with seed=3 or `a=b`", "run `hil doctor` with seed=3 or `a=b`"),
    ],
)
def test_only_parameter_notation_is_replaced_with_options(message, expected):
    assert replace_parameters_with_options(message) == expected


def test_briefing_loads_for_task_without_policy(monkeypatch):
    monkeypatch.delitem(list_scripts("rescue"), "scripted")
    Path("site.yaml").write_text("{task: rescue, policy: scripted}")
    assert load_briefing("site.yaml", {"vehicles": 2}).scenario.vehicles == 2
    with pytest.raises(hil.InputError, match="scripted is neither built in nor a file"):
        load_run_config("site.yaml")


@pytest.mark.parametrize(
    ("damage", "expected_error"),
    [
        ({"sha256": {}}, "does not match"),
        ({"task_version": 99}, "version 99"),
        ({"token_bits": [8]}, "token: for 2 agents should have the shape"),
        ({}, "cannot load"),
    ],
)
def test_damaged_bundle_is_refused(damage, expected_error):
    bundle = Path(shutil.copytree(ROOT / "models/formation/student", "bundle"))
    original_manifest = read_manifest(bundle)
    if not damage:
        (bundle / "act.onnx").write_bytes(b"not a graph")
    manifest = (
        json.loads((bundle / "manifest.json").read_text()) | {"sha256": hash_graphs(bundle, original_manifest)} | damage
    )
    (bundle / "manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(hil.InputError, match=expected_error):
        hil.check(bundle)


def test_listing_and_checking_import_no_slow_library(monkeypatch):
    monkeypatch.setenv("HIL_PX4", "")  # `doctor` boots any PX4 that it finds.
    monkeypatch.setenv("PATH", "")
    script = "import sys, hil.cli.app; hil.check('rescue'); hil.built_in(); hil.doctor(); print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert "hil.config.run_config" in loaded
    assert not loaded & {"numba", "mavsdk", "torch", "onnxruntime"}


def test_doctor_prints_px4_installation_advice():
    process = run_hil("doctor", PATH="", HIL_PX4="")
    assert process.returncode == 0
    for expected in ("will use builtin", "sudo apt install ./px4_*.deb", "px4io/px4-sitl", "1.18", "macOS", "untested"):
        assert expected in process.stdout
