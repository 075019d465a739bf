import json
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest
import yaml
from helpers import ROOT, run_hil

import hil


def test_python_calls_example_runs():
    output = subprocess.check_output([sys.executable, ROOT / "examples/python_calls.py"], text=True)
    assert "run: pass" in output
    assert "suite: pass" in output
    assert "airtime: 51.456 ms" in output


def test_task_example_needs_its_link():
    scenario = ROOT / "examples/own_task/beacon.yaml"
    ideal_row, blackout_row = hil.sweep(scenario, links=["ideal", "blackout"], seeds=9, jobs=2)["rows"]
    assert (ideal_row["score"], blackout_row["score"]) == (1, 0.25)


@pytest.mark.parametrize("name", ["delivery", "full", "sik"])
def test_init_copy_equals_original_and_matches_its_schema(name):
    assert run_hil("init", name, "--json").json == {"file": f"{name}.yaml"}
    assert hil.check(f"./{name}.yaml") == hil.check(name)
    text = Path(f"{name}.yaml").read_text()
    jsonschema.validate(yaml.safe_load(text), json.loads(Path(text.splitlines()[0].partition("=")[2]).read_text()))
    assert run_hil("init", name).returncode == 2


@pytest.mark.parametrize(
    "invalid_fields", [{"vehicles": 65}, {"rules": {"depots": 2}}, {"expect": {"coverage": {"min": 1}}}, {"colour": 1}]
)
def test_schema_rejects_invalid_fields(invalid_fields):
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"task": "rescue", **invalid_fields}, hil.schema())


@pytest.mark.parametrize("fleet", ["wingmen", "one-board"])
def test_built_in_fleet_has_enough_vehicles_to_pass_rescue(fleet):
    assert hil.run("rescue", backend="fast", vehicles=len(hil.check(fleet)["vehicles"])).verdict == "pass"
